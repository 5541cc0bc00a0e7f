"""python -m benchmarks.cluster [CASE...], on an otherwise idle Linux machine."""

from collections.abc import Callable

import click

from benchmarks.cluster.bench import Bench
from benchmarks.cluster.cases import burst, compare, footprint, one_job, replica_during_a_gang
from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane

# Nodes are only ever added, so the small clusters come first.
CASES: dict[str, tuple[int, Callable[[Bench, int], str]]] = {
    "small": (1024, lambda bench, rounds: compare(bench, one_job(8), rounds + 2)),
    "large": (1024, lambda bench, rounds: compare(bench, one_job(512), rounds)),
    "burst": (1024, lambda bench, rounds: compare(bench, burst, rounds)),
    "small-5000": (5000, lambda bench, rounds: compare(bench, one_job(8), rounds + 2)),
    "large-5000": (5000, lambda bench, rounds: compare(bench, one_job(512), rounds)),
    "replica": (5000, lambda bench, rounds: compare(bench, replica_during_a_gang, rounds)),
    "footprint": (5000, lambda bench, rounds: footprint(bench)),
    "footprint-devices": (5000, lambda bench, rounds: footprint(bench, devices=True)),
}


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rounds", default=3, show_default=True, help="Runs of each side, in alternating order.")
@click.option("--nodes", type=int, help="In place of each case's own number.")
@click.option("--details", is_flag=True, help="Print each run's CPU time by program, and its writes.")
@click.option("--bare", is_flag=True, help="Run the operator as an administrator, without the chart.")
def main(cases: tuple[str, ...], rounds: int, nodes: int | None, details: bool, bare: bool) -> None:
    with ControlPlane(crds=all_crds()) as plane:
        bench = Bench(plane, details=details, bare=bare)
        for name, (usual, run) in CASES.items():
            # The two footprints each need a cluster to themselves.
            if name in cases or (not cases and name != "footprint-devices"):
                if len(bench.nodes) < (nodes or usual):
                    bench.grow(nodes or usual)
                click.echo(f"{name}, {len(bench.nodes)} nodes: {run(bench, rounds)}")
        bench.stop()


main()
