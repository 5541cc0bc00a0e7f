"""``leafwise map``: who is where on the fabric."""

import click

from leafwise.cli.connection import connected, context_option, namespace_option, output_option
from leafwise.cli.viewing import accelerator_option, complete_workload, one_line_errors, show


@click.command("map")
@click.argument("name", required=False, shell_complete=complete_workload)
@click.option("--fabric", metavar="NAME", help="Show only this Fabric.")
@accelerator_option
@context_option
@namespace_option
@output_option
def command(
    name: str | None,
    fabric: str | None,
    accelerators: tuple[str, ...],
    context: str | None,
    namespace: str | None,
    output: str,
) -> None:
    """Show the spines and leaf groups, what their GPUs do, and the largest gang that could start now.

    NAME narrows it to a job, a node, a leaf group or a leaf. Where two have one name, say KIND/NAME, such as
    trainingjob/a, node/a, group/a or leaf/a.
    """
    from leafwise.controllers.offline import read_cluster
    from leafwise.views.map_text import map_lines
    from leafwise.views.narrowing import narrowed, on_fabric
    from leafwise.views.overview import overview
    from leafwise.views.report import Report

    with connected(context) as server, one_line_errors():
        found = overview(Report(read_cluster(server.read_only(), accelerators)))
        if fabric:
            found = on_fabric(found, fabric)
        if name:
            found = narrowed(found, name, namespace or server.default_namespace())
    show(found, output, map_lines)
