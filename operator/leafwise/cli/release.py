"""``leafwise release``."""

import json

import click

from leafwise.cli.connection import connected, context_option, output_option

_REMEDY = (
    "A pod made from such a template waits for ever. Removing the gate from a template replaces its pods,\n"
    "and a Job's cannot be edited: make it again without, or run this command whenever it has replaced a pod."
)
_STILL_STARTING = "is still getting pods, which come gated. Run this command again once all exist."


@click.command("release")
@click.option("--all", "everything", is_flag=True, help="Release every workload. It is required.")
@click.option("-n", "--namespace", default="", help="Only in this namespace. The default is all of them.")
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@context_option
@output_option
def command(everything: bool, namespace: str, dry_run: bool, context: str | None, output: str) -> None:
    """Finish an uninstall: ungate all pods, and detach workloads so that they outlive the CRDs.

    Run it with the operator stopped or uninstalled. No pod is restarted, and pods that were waiting go to the
    plain scheduler, with no isolation.
    """
    if not everything:
        raise click.UsageError("Say --all: this hands every waiting pod to the plain scheduler.")

    with connected(context) as server:
        outcome = server.uninstall(namespace, dry_run=dry_run)
    done = {"detached": outcome.detached, "resumed": outcome.resumed, "released": outcome.released}
    if output == "json":
        left = {
            "stillGated": outcome.still_gated,
            "neverStart": outcome.never_start,
            "stillStarting": outcome.still_starting,
        }
        click.echo(json.dumps({**done, **left, "failures": outcome.failures}, indent=2))
    else:
        lines = [f"{name} {verb}{' (dry run)' * dry_run}" for verb, names in done.items() for name in names]
        if lines:
            lines.append(f"In all: {', '.join(f'{len(names)} {verb}' for verb, names in done.items())}.")
        lines += [f"{name} has no pods, and will not start without Leafwise" for name in outcome.never_start]
        lines += [f"{name} {_STILL_STARTING}" for name in outcome.still_starting]
        lines += [f"{name} still has the gate in its template" for name in outcome.still_gated]
        lines += [_REMEDY] * bool(outcome.still_gated)
        click.echo("\n".join(lines) or "Nothing is gated or attached.")
    if outcome.failures:
        raise click.ClickException(f"{len(outcome.failures)} could not be changed. {outcome.failures[0]}")
