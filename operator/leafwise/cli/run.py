"""``leafwise run``."""

import logging

import click

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.cli.connection import connected, context_option


@click.command("run")
@context_option
@click.option(
    "--accelerator",
    "accelerators",
    metavar="RESOURCE",
    multiple=True,
    default=DEFAULT_ACCELERATORS,
    show_default=True,
    help="A resource that counts towards making a gang bulk. Repeat it for several.",
)
@click.option(
    "--gang-deadline",
    type=click.FloatRange(min=1),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How long a gang may take to be bound whole. Every 400 pods add as much again.",
)
@click.option(
    "--stuck-after",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How long past its grace period a terminating pod, as on a dead node, delays the next attempt.",
)
@click.option("--health-port", type=click.IntRange(1, 65535), help="Serve /healthz on this port.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("-v", "--verbose", is_flag=True, help="Log more.")
def command(
    context: str | None,
    accelerators: tuple[str, ...],
    gang_deadline: float,
    stuck_after: float,
    health_port: int | None,
    log_format: str,
    verbose: bool,
) -> None:
    """Run the operator on all namespaces, with a kubeconfig or the pod's service account."""
    import kopf

    from leafwise.controllers.context import Settings
    from leafwise.controllers.runner import run

    kopf.configure(
        verbose=verbose, log_format=kopf.LogFormat.JSON if log_format == "json" else kopf.LogFormat.FULL
    )
    if not verbose:
        # kopf would log every event that it passes on, and aiohttp every probe.
        for name in ("kopf", "aiohttp.access"):
            logging.getLogger(name).setLevel(logging.WARNING)
    with connected(context) as client:
        run(
            client,
            Settings(
                accelerators=frozenset(accelerators), gang_deadline=gang_deadline, stuck_after=stuck_after
            ),
            health_port,
        )
