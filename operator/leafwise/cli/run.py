"""``leafwise run``."""

import logging
from pathlib import Path

import click

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.cli.connection import connected, context_option
from leafwise.cli.parameters import Number
from leafwise.cli.prometheus import prometheus_options
from leafwise.telemetry.source import Source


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
    type=Number(min=1),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How long a gang may take to bind all pods. Every 400 pods add as much again.",
)
@click.option(
    "--stuck-after",
    type=Number(min=0),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How long past its grace period a terminating pod, as on a dead node, delays the next attempt.",
)
@click.option(
    "--observe-only", is_flag=True, help="Change no pod: label nodes, and report who shares a leaf."
)
@click.option(
    "--lease",
    metavar="NAMESPACE/NAME",
    help="Elect a leader with this Lease, so that several replicas can run.",
)
@click.option("--listen-address", default="0.0.0.0", show_default=True, help="Where the ports below listen.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Serve /healthz on this port.")
@click.option(
    "--unhealthy-after",
    type=Number(min=1, max=86400),
    metavar="SECONDS",
    default=60,
    show_default=True,
    help="How long the loop or a watch may be stuck before /healthz fails and the Lease is given up.",
)
@click.option("--webhook-port", type=click.IntRange(1, 65535), help="Serve the webhook on this port.")
@click.option(
    "--webhook-certs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with the webhook's tls.crt and tls.key.",
)
@click.option(
    "--webhook-configuration",
    metavar="NAME",
    help="In place of --webhook-certs: issue and renew the certificate of this MutatingWebhookConfiguration.",
)
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics on this port.")
@prometheus_options
@click.option(
    "--allow-slo-queries",
    is_flag=True,
    help="Run each InferenceJob's slo.query. Its author then reads Prometheus with these credentials.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("-v", "--verbose", is_flag=True, help="Log more.")
def command(
    context: str | None,
    accelerators: tuple[str, ...],
    gang_deadline: float,
    stuck_after: float,
    observe_only: bool,
    lease: str | None,
    listen_address: str,
    health_port: int | None,
    unhealthy_after: float,
    webhook_port: int | None,
    webhook_certs: Path | None,
    webhook_configuration: str | None,
    metrics_port: int | None,
    source: Source | None,
    allow_slo_queries: bool,
    log_format: str,
    verbose: bool,
) -> None:
    """Run the operator on all namespaces, with a kubeconfig or the pod's service account."""
    lease_namespace, _, lease_name = (lease or "").partition("/")
    if lease and not (lease_namespace and lease_name):
        raise click.UsageError("--lease takes NAMESPACE/NAME.")
    if webhook_port and observe_only:
        raise click.UsageError("The webhook changes pods, so it does not go with --observe-only.")
    if webhook_configuration and (webhook_certs or not webhook_port):
        raise click.UsageError("--webhook-configuration needs --webhook-port, and replaces --webhook-certs.")
    has_files = webhook_certs and all((webhook_certs / name).is_file() for name in ("tls.crt", "tls.key"))
    if webhook_port and not (has_files or webhook_configuration):
        raise click.UsageError(
            "--webhook-port needs --webhook-certs, a folder with tls.crt and tls.key, "
            "or --webhook-configuration."
        )

    import kopf

    from leafwise.controllers.allocator import use_one_arena
    from leafwise.controllers.runner import Ports, run
    from leafwise.controllers.telemetry.attach import Observability
    from leafwise.workload.settings import Settings

    use_one_arena()
    kopf.configure(
        verbose=verbose, log_format=kopf.LogFormat.JSON if log_format == "json" else kopf.LogFormat.FULL
    )
    if not verbose:
        # kopf would log every event that it passes on, and aiohttp every probe.
        for name in ("kopf", "aiohttp.access"):
            logging.getLogger(name).setLevel(logging.WARNING)
    settings = Settings(
        accelerators=frozenset(accelerators),
        gang_deadline=gang_deadline,
        stuck_after=stuck_after,
        observe_only=observe_only,
        webhook=bool(webhook_port),
    )
    ports = Ports(
        address=listen_address,
        health=health_port,
        webhook=webhook_port,
        certificates=webhook_certs,
        configuration=webhook_configuration,
    )
    metrics_address = (listen_address, metrics_port) if metrics_port else None
    observability = Observability(
        source=source, runs_slo_queries=allow_slo_queries, metrics_address=metrics_address
    )
    with connected(context) as server:
        lease_key = (lease_namespace, lease_name) if lease else None
        run(server, settings, ports, observability, lease_key, unhealthy_after)
