"""python -m benchmarks.cluster [CASE...], on an otherwise idle Linux machine."""

from typing import NamedTuple

import click

from benchmarks.cluster.bench import Bench
from benchmarks.cluster.cases import Trial, burst, compare, one_job, replica_during_a_gang
from benchmarks.cluster.footprint import footprint
from benchmarks.cluster.sides import Side
from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane


class Case(NamedTuple):
    nodes: int
    trial: Trial
    stock_limits: bool = False
    sides: tuple[Side, ...] = (Side.PLAIN, Side.LEAFWISE)


# Nodes are only ever added, so the small clusters come first.
CASES = {
    "small": Case(1024, one_job(8)),
    "large": Case(1024, one_job(512)),
    "burst": Case(1024, burst(250), sides=(Side.PLAIN, Side.WITH_SERVICE, Side.LEAFWISE)),
    "large-stock": Case(1024, one_job(512), stock_limits=True),
    "burst-stock": Case(1216, burst(300, with_replica=True), stock_limits=True),
    "small-5000": Case(5000, one_job(8)),
    "large-5000": Case(5000, one_job(512)),
    "replica": Case(5000, replica_during_a_gang),
}
# Each needs a cluster to itself.
FOOTPRINTS = ("footprint", "footprint-devices")


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice([*CASES, *FOOTPRINTS]))
@click.option("--rounds", default=3, show_default=True, help="Runs of each side, in alternating order.")
@click.option("--nodes", type=int, help="In place of each case's own number.")
@click.option(
    "--side",
    "sides",
    multiple=True,
    type=click.Choice(Side, case_sensitive=False),
    help="In place of each case's own sides. It can be repeated, and the first is the baseline.",
)
@click.option(
    "--kueue",
    metavar="COMMAND",
    help="Adds Kueue as a side. The command must install its CRDs and webhooks on the cluster in "
    "$KUBECONFIG, and then become its manager.",
)
@click.option("--details", is_flag=True, help="Print each run's CPU time by program, and its writes.")
@click.option("--bare", is_flag=True, help="Run the operator as an administrator, without the chart.")
def main(
    cases: tuple[str, ...],
    rounds: int,
    nodes: int | None,
    sides: tuple[Side, ...],
    kueue: str | None,
    details: bool,
    bare: bool,
) -> None:
    if Side.KUEUE in sides and not kueue:
        raise click.UsageError("--side kueue needs --kueue.")
    with ControlPlane(crds=all_crds()) as plane:
        bench = Bench(plane, details=details, bare=bare)
        for name, case in CASES.items():
            if name in cases or not cases:
                bench.grow(nodes or case.nodes)
                bench.set_limits(stock=case.stock_limits)
                chosen = dict.fromkeys([*(sides or case.sides), *([Side.KUEUE] if kueue else [])])
                click.echo(f"{name}, {len(bench.nodes)} nodes:")
                click.echo(compare(bench, case.trial, list(chosen), rounds, kueue))
        for name in (each for each in FOOTPRINTS if each in cases):
            bench.grow(nodes or 5000)
            bench.set_limits(stock=False)
            click.echo(f"{name}, {len(bench.nodes)} nodes: {footprint(bench, devices=name != 'footprint')}")
        bench.stop()


main()
