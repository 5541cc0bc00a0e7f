"""Runs the packet lab, and writes benchmarks/lab/results.json and the tables of docs/lab.md."""

import argparse
import json
import os
import platform
import signal
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from importlib import metadata, util
from pathlib import Path

from benchmarks.lab.network import LabError, Network
from benchmarks.lab.placements import place
from benchmarks.lab.pods import WORKERS, Case, Pods, run_pods
from benchmarks.lab.report import remaining_share, tables, write_into
from leafwise.api.base import Json
from leafwise.discovery.load import load_fabric
from leafwise.fabric.graph import FabricGraph, build_graph

HERE = Path(__file__).parent
LONGEST_RUN_SECONDS = 420
# With small frames, moving the packets of four rails would fill a core and set the step time.
JUMBO_FRAME_BYTES = 9000
LATENCY_RAIL = 3
LATENCY_CLASS, BULK_CLASS = 138, 106
CASES = {
    # The partition is there so that the pods are told all of their interfaces. The service wants none of it.
    "blind": Case({"latencyRails": [LATENCY_RAIL]}, "None"),
    "rails": Case({"latencyRails": [LATENCY_RAIL]}, "Rail"),
    "lanes": Case(
        {"lanes": {"latency": {"trafficClass": LATENCY_CLASS}, "bulk": {"trafficClass": BULK_CLASS}}}, "Lane"
    ),
}


def run(*, quick: bool) -> Json:
    if sys.platform != "linux" or util.find_spec("torch") is None:
        raise LabError("the lab needs Linux, and PyTorch: pip install torch")
    started, load = time.monotonic(), os.getloadavg()[0]
    name, rails = load_fabric(HERE / "rails.yaml")
    print("Asking the operator for pods", file=sys.stderr)
    pods = run_pods(rails, CASES)
    return {
        **_compare_placements(build_graph(*load_fabric(HERE / "fabric.yaml")), quick=quick),
        "partition": _compare_separations(build_graph(name, rails), pods, quick=quick),
        "seconds": round(time.monotonic() - started),
        "machine": {
            "cores": os.cpu_count(),
            "architecture": platform.machine(),
            "torch": metadata.version("torch"),
            "loadAverage": round(load, 1),
        },
    }


def _compare_placements(graph: FabricGraph, *, quick: bool) -> Json:
    network = Network(graph)
    # Imported only now, so that any thread that PyTorch starts is inside the lab's namespaces too.
    from benchmarks.lab.experiments import CHECKS, Samples, check, measure, summarise

    seats = {"blind": place(graph, WORKERS, blind=True), "leafwise": place(graph, WORKERS, blind=False)}
    samples = {name: Samples() for name in seats}
    for name, seconds in _turns("Placement", seats, quick=quick):
        measure(network, graph, seats[name], seconds, samples[name])
    placements = {name: summarise(graph, seats[name], samples[name]) for name in seats}
    print("Checking the model", file=sys.stderr)
    checks = [check(network, graph, name) for name in list(CHECKS)[slice(1, 2) if quick else slice(None)]]
    return {"placements": placements, "remainingShare": remaining_share(placements), "checks": checks}


def _compare_separations(graph: FabricGraph, pods: Mapping[str, Pods], *, quick: bool) -> Json:
    network = Network(graph, first_dscp=LATENCY_CLASS >> 2, mtu=JUMBO_FRAME_BYTES)
    from benchmarks.lab.separation import Tally, measure, summarise

    tallies = {name: Tally() for name in pods}
    for name, seconds in _turns("Separation", pods, quick=quick):
        measure(network, graph, pods[name], seconds, tallies[name])
    cases = {name: summarise(pods[name], tallies[name]) for name in pods}
    return {
        "latencyInterface": graph.rails[LATENCY_RAIL],
        "cases": cases,
        "remainingShares": {name: remaining_share(cases, name) for name in ("rails", "lanes")},
    }


def _turns(experiment: str, cases: Collection[str], *, quick: bool) -> Iterator[tuple[str, int]]:
    """Each case with its seconds. They take turns, so that whatever else the machine does falls on all."""
    rounds, seconds = (1, 1) if quick else (3, 4)
    for number in range(1, rounds + 1):
        for name in cases:
            print(f"{experiment}, round {number} of {rounds}: {name}", file=sys.stderr)
            yield name, seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lab", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="try it briefly, print JSON and write no file")
    quick = parser.parse_args().quick
    signal.alarm(LONGEST_RUN_SECONDS)
    try:
        result = run(quick=quick)
    except LabError as error:
        sys.exit(f"Error: {error}")
    if quick:
        print(json.dumps(result, indent=2))
        return
    (HERE / "results.json").write_text(json.dumps(result, indent=2) + "\n")
    write_into(HERE.parents[1] / "docs" / "lab.md", result)
    print(tables(result))


if __name__ == "__main__":
    main()
