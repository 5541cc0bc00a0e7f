"""python -m benchmarks.cluster [CASE...], on an otherwise idle Linux machine."""

import itertools
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.cluster.bench import PATIENCE_SECONDS, Bench, gang, service, template
from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane, wait_for

Trial = Callable[[Bench, str, bool], float]

_names = (f"run-{number}" for number in itertools.count())
_IDLE_SECONDS = 20


def one_job(workers: int) -> Trial:
    return lambda bench, app, plain: bench.time_to_bind([gang(app, app, workers, plain=plain)], app, workers)


def burst(bench: Bench, app: str, plain: bool) -> float:
    return bench.time_to_bind([gang(f"{app}-{n}", app, 4, plain=plain) for n in range(250)], app, 1000)


def replica_during_a_gang(bench: Bench, app: str, plain: bool) -> float:
    first = service(app, plain=plain)
    bench.time_to_bind([first], app, 1)
    bench.create([gang(f"{app}-gang", f"{app}-gang", 2000, plain=plain)])
    bench.until_bound(f"{app}-gang", 200)
    started = time.monotonic()
    bench.client.patch(first["kind"], app, {"spec": {"replicas": 2}})
    bench.until_bound(app, 2)
    return time.monotonic() - started


def compare(bench: Bench, title: str, trial: Trial, rounds: int) -> None:
    times: dict[bool, list[float]] = {True: [], False: []}
    for number in range(rounds):
        for plain in (True, False) if number % 2 == 0 else (False, True):
            with bench.side(plain=plain):
                times[plain].append(trial(bench, next(_names), plain))
    plain_s, ours = statistics.median(times[True]), statistics.median(times[False])
    each = "; ".join(" ".join(f"{seconds:.2f}" for seconds in row) for row in times.values())
    click.echo(f"{title}: plain {plain_s:.2f} s, Leafwise {ours:.2f} s, {ours / plain_s:.2f}x ({each})")


def footprint(bench: Bench) -> None:
    """Six pods on each node take its GPUs, so that every job waits."""
    spec = template("filler", 1)["spec"]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{node}-{n}"},
            "spec": spec | {"nodeName": node},
        }
        for node in bench.nodes
        for n in range(6)
    ]
    bench.plane.kubelet.stop()
    bench.stop()
    bench.create(pods)
    jobs = len(bench.nodes) // 5
    bench.create([gang(f"waits-{n}", "waits", 2 + n % 63, plain=False) for n in range(jobs)])
    started = time.monotonic()
    bench.operator.start(wait=False)
    wait_for(lambda: ": InsufficientCapacity: " in bench.operator.log(), timeout=PATIENCE_SECONDS)
    deciding = time.monotonic() - started
    wait_for(lambda: bench.operator.log().count(": InsufficientCapacity: ") >= jobs, timeout=PATIENCE_SECONDS)
    time.sleep(_IDLE_SECONDS / 2)
    process = Path(f"/proc/{bench.operator.pid}")

    def used() -> tuple[float, int]:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        metrics = bench.client.open("GET", "/metrics").data.decode()
        rows = re.findall(
            r'^apiserver_request_total\{(.*)verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)', metrics, re.M
        )
        writes = sum(int(float(count)) for labels, count in rows if 'resource="leases"' not in labels)
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), writes

    before = used()
    time.sleep(_IDLE_SECONDS)
    after = used()
    peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    busy, writes = (after[0] - before[0]) / _IDLE_SECONDS, after[1] - before[1]
    click.echo(f"{len(bench.nodes)} nodes, {len(pods)} pods, {jobs} waiting jobs: ", nl=False)
    click.echo(f"first reason after {deciding:.1f} s, peak {peak:.0f} MB, ", nl=False)
    click.echo(f"idle at {busy:.1%} of a core with {writes} writes")


CASES: dict[str, tuple[int, Callable[[Bench, int], None]]] = {
    "small": (1024, lambda bench, rounds: compare(bench, "8 workers, 1,024 nodes", one_job(8), rounds + 2)),
    "large": (1024, lambda bench, rounds: compare(bench, "512 workers, 1,024 nodes", one_job(512), rounds)),
    "burst": (1024, lambda bench, rounds: compare(bench, "250 jobs of 4, 1,024 nodes", burst, rounds)),
    "large-5000": (
        5000,
        lambda bench, rounds: compare(bench, "512 workers, 5,000 nodes", one_job(512), rounds),
    ),
    "replica": (
        5000,
        lambda bench, rounds: compare(
            bench, "a replica during a gang of 2,000", replica_during_a_gang, rounds
        ),
    ),
    "footprint": (5000, lambda bench, rounds: footprint(bench)),
}


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rounds", default=3, show_default=True, help="Runs of each side, in alternating order.")
def main(cases: tuple[str, ...], rounds: int) -> None:
    with ControlPlane(crds=all_crds()) as plane:
        bench = Bench(plane)
        for name, (nodes, run) in CASES.items():
            if name in cases or not cases:
                if len(bench.nodes) < nodes:
                    bench.grow(nodes)
                run(bench, rounds)
        bench.stop()


main()
