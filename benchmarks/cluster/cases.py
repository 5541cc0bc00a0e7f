"""The work that is timed on each side, and the comparison of the sides."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from benchmarks.cluster.bench import Bench, service
from benchmarks.cluster.sides import Side, job, turn

Figures = dict[str, float]
"""What one run measured, by name. The first is compared with the baseline's."""
Trial = Callable[[Bench, str, Side], Figures]

_names = (f"run-{number}" for number in itertools.count())


def one_job(workers: int) -> Trial:
    return lambda bench, app, side: {"s": bench.time_to_bind(job(side, app, app, workers), app, workers)}


def burst(jobs: int, *, with_replica: bool = False) -> Trial:
    """Jobs of four workers. With a replica, a service is scaled up once a third of their pods are bound."""

    def trial(bench: Bench, app: str, side: Side) -> Figures:
        objects = [each for n in range(jobs) for each in job(side, f"{app}-{n}", app, 4)]
        if not with_replica:
            return {"s": bench.time_to_bind(objects, app, 4 * jobs)}
        scale_up = _start_service(bench, f"{app}-serving", side)
        with ThreadPoolExecutor(1) as pool:
            replica = pool.submit(scale_up, app, 4 * jobs // 3)
            seconds = bench.time_to_bind(objects, app, 4 * jobs)
        aborted = sum(each["spec"]["attempt"] - 1 for each in bench.client.list("Placement"))
        return {"s": seconds, "s for the replica": replica.result(), "aborted attempts": aborted}

    return trial


def replica_during_a_gang(bench: Bench, app: str, side: Side) -> Figures:
    scale_up = _start_service(bench, app, side)
    bench.create(job(side, f"{app}-gang", f"{app}-gang", 2000))
    return {"s": scale_up(f"{app}-gang", 200)}


def _start_service(bench: Bench, name: str, side: Side) -> Callable[[str, int], float]:
    """Returns a function that waits for so many bound pods of an app, and then times one more replica."""
    first = service(name, plain=not side.has_leafwise)
    bench.create([first])
    bench.until_bound(name, 1)

    def scale_up(app: str, pods: int) -> float:
        bench.until_bound(app, pods)
        started = time.monotonic()
        bench.client.patch(first["kind"], name, {"spec": {"replicas": 2}})
        bench.until_bound(name, 2)
        return time.monotonic() - started

    return scale_up


def compare(bench: Bench, trial: Trial, sides: Sequence[Side], rounds: int, kueue: str | None) -> str:
    """A line for each side, with its median against the first side's and then every run."""
    runs: dict[Side, dict[str, list[float]]] = {side: defaultdict(list) for side in sides}
    for number in range(rounds):
        for side in sides if number % 2 == 0 else reversed(sides):
            with turn(bench, side, kueue):
                # The first job pays for new connections, and for compiling the API server's rules.
                name = next(_names)
                bench.create(job(side, name, name, 2))
                bench.until_bound(name, 2)
                bench.until_quiet()
                bench.title = side
                for figure, value in trial(bench, next(_names), side).items():
                    runs[side][figure].append(value)
                    click.echo(f"    {side}: {value:.3g} {figure}", err=True)
    medians = {side: statistics.median(each["s"]) for side, each in runs.items()}
    lines = []
    for side, figures in runs.items():
        rows = (f"{', '.join(f'{value:.3g}' for value in row)} {name}" for name, row in figures.items())
        lines.append(
            f"  {side}: {medians[side]:.2f} s, {medians[side] / medians[sides[0]]:.2f}x ({'; '.join(rows)})"
        )
    return "\n".join(lines)
