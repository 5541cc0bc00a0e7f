"""Runs the packet lab, and writes benchmarks/lab/results.json and the tables of docs/lab.md."""

import argparse
import json
import os
import platform
import signal
import sys
import time
from importlib import metadata, util
from pathlib import Path

from benchmarks.lab.network import LabError, Network
from benchmarks.lab.placements import place
from benchmarks.lab.report import remaining_share, tables, write_into
from leafwise.api.base import Json
from leafwise.discovery.load import load_fabric
from leafwise.fabric.graph import build_graph

HERE = Path(__file__).parent
WORKERS = 4
LONGEST_RUN_SECONDS = 240


def run(*, quick: bool) -> Json:
    if sys.platform != "linux" or util.find_spec("torch") is None:
        raise LabError("the lab needs Linux, and PyTorch: pip install torch")
    started, load = time.monotonic(), os.getloadavg()[0]
    graph = build_graph(*load_fabric(HERE / "fabric.yaml"))
    network = Network(graph)
    # Imported only now, so that any thread that PyTorch starts is inside the lab's namespaces too.
    from benchmarks.lab.experiments import CHECKS, Samples, check, measure, summarise

    seats = {"blind": place(graph, WORKERS, blind=True), "leafwise": place(graph, WORKERS, blind=False)}
    samples = {name: Samples() for name in seats}
    rounds, seconds = (1, 1) if quick else (3, 4)
    # The placements take turns, so that whatever else the machine does falls on both.
    for number in range(1, rounds + 1):
        for name in seats:
            print(f"Round {number} of {rounds}: {name}", file=sys.stderr)
            measure(network, graph, seats[name], seconds, samples[name])
    placements = {name: summarise(graph, seats[name], samples[name]) for name in seats}
    print("Checking the model", file=sys.stderr)
    checks = [check(network, graph, name) for name in list(CHECKS)[slice(1, 2) if quick else slice(None)]]
    return {
        "placements": placements,
        "remainingShare": remaining_share(placements),
        "checks": checks,
        "seconds": round(time.monotonic() - started),
        "machine": {
            "cores": os.cpu_count(),
            "architecture": platform.machine(),
            "torch": metadata.version("torch"),
            "loadAverage": round(load, 1),
        },
    }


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
