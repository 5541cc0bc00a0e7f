"""``leafwise plan``: what would happen if these manifests were applied."""

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from leafwise.cli.connection import connected, context_option, namespace_option, output_option
from leafwise.cli.viewing import (
    GPUS_PER_NODE,
    accelerator_option,
    fabric_file_option,
    gpus_per_node_option,
    one_line_errors,
    show,
)


@click.command("plan")
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(allow_dash=True, path_type=Path),
    multiple=True,
    required=True,
    help="Manifests, or - for standard input. It can be repeated.",
)
@fabric_file_option
@gpus_per_node_option
@click.option(
    "--nvlink-domain-size",
    type=click.IntRange(2, 1024),
    metavar="N",
    help="With --fabric, the nodes in each NVLink domain: 18 for NVL72.",
)
@accelerator_option
@context_option
@namespace_option
@output_option
def command(
    files: tuple[Path, ...],
    fabric: Path | None,
    gpus_per_node: int | None,
    nvlink_domain_size: int | None,
    accelerators: tuple[str, ...],
    context: str | None,
    namespace: str | None,
    output: str,
) -> None:
    """Say where manifests would land, and whom they would delay or evict. Nothing is applied."""
    from leafwise.discovery.load import load_fabric
    from leafwise.discovery.sources import read_file, read_stream
    from leafwise.views.errors import ViewError
    from leafwise.views.forecast import forecast
    from leafwise.views.manifests import read_manifests
    from leafwise.views.plan_text import plan_lines
    from leafwise.views.report import Report
    from leafwise.views.what_if import WhatIf

    if gpus_per_node and not fabric:
        raise click.UsageError("--gpus-per-node goes with --fabric: a cluster's nodes say what they have")
    if nvlink_domain_size and not fabric:
        raise click.UsageError(
            "--nvlink-domain-size goes with --fabric: a cluster's nodes have a label for it"
        )
    with one_line_errors():
        sources = (read_stream("stdin", sys.stdin.buffer) if str(f) == "-" else read_file(f) for f in files)
        manifests = [manifest for source in sources for manifest in read_manifests(source)]
    with nullcontext() if fabric else connected(context) as server, one_line_errors():
        what_if = WhatIf(
            server.read_only() if server else None,
            namespace or (server.default_namespace() if server else "default"),
            accelerators,
        )
        if server:
            what_if.reader.list_all()
        before = Report(what_if.reader.refresh())
        what_if.apply(manifests)
        if fabric:
            what_if.add_fabric(*load_fabric(fabric), gpus_per_node or GPUS_PER_NODE, nvlink_domain_size)
        for warning in (*what_if.warnings, *what_if.remarks):
            click.echo(f"Warning: {warning}", err=True)
        if not what_if.workloads and len(what_if.warnings) >= len(manifests):
            raise ViewError("there is nothing to plan: give a workload, a PlacementPolicy or a Fabric")
        found = forecast(what_if, before)
    if found["partitionProblem"]:
        click.echo(f"Warning: {found['partitionProblem']}", err=True)
    show(found, output, plan_lines)
