"""``leafwise advise``: what isolation costs here, and the policy that would cost less."""

from contextlib import nullcontext
from pathlib import Path

import click

from leafwise.cli.connection import connected, context_option, output_option
from leafwise.cli.parameters import Number
from leafwise.cli.progress import progress_bar
from leafwise.cli.viewing import (
    GPUS_PER_NODE,
    accelerator_option,
    fabric_file_option,
    gpus_per_node_option,
    one_line_errors,
    show,
)


@click.command("advise")
@fabric_file_option
@gpus_per_node_option
@click.option(
    "--separation",
    type=click.Choice(["Rail", "Lane"]),
    help="Print the policy for this separation, whatever the advice is.",
)
@click.option(
    "--load",
    type=Number(0.2, 1),
    default=0.75,
    show_default=True,
    help="The simulated demand for GPU time, serving included.",
)
@click.option(
    "--days", type=Number(0.01, 365), help="Of each simulated run. Default: 14, fewer past 128 nodes."
)
@click.option(
    "--gpu-hour-cost", type=Number(0, 1e9), default=2.0, show_default=True, help="What a GPU costs an hour."
)
@accelerator_option
@context_option
@output_option
def command(
    *,
    fabric: Path | None,
    gpus_per_node: int | None,
    separation: str | None,
    load: float,
    days: float | None,
    gpu_hour_cost: float,
    accelerators: tuple[str, ...],
    context: str | None,
    output: str,
) -> None:
    """Say what isolation costs here, simulate the alternatives, and print a policy. Nothing is applied."""
    from leafwise.api.network import Role
    from leafwise.api.partition import Separation
    from leafwise.discovery.load import load_fabric
    from leafwise.views.advise.alternatives import Assumptions
    from leafwise.views.advise.document import advice
    from leafwise.views.advise.text import advise_lines
    from leafwise.views.report import Report
    from leafwise.views.what_if import WhatIf

    if gpus_per_node and not fabric:
        raise click.UsageError("--gpus-per-node goes with --fabric: a cluster's nodes say what they have")
    with (
        nullcontext() if fabric else connected(context) as server,
        one_line_errors(),
        progress_bar() as progress,
    ):
        site = WhatIf(server.read_only() if server else None, "default", accelerators)
        if fabric:
            name, spec = load_fabric(fabric)
            site.add_fabric(
                name, spec.model_copy(update={"role": Role.COMPUTE}), gpus_per_node or GPUS_PER_NODE
            )
        else:
            site.reader.list_all()
        found = advice(
            Report(site.reader.refresh()),
            Assumptions(load=load, gpu_hour_cost=gpu_hour_cost, days=days),
            Separation(separation) if separation else None,
            is_live=not fabric,
            progress=progress,
        )
    show(found, output, advise_lines)
