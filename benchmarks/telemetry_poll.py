"""What one poll costs the operator, against a real Prometheus: `python -m benchmarks.telemetry_poll`.

Every node trains, and has 8 GPUs and 8 rails. The time is the operator's CPU time, on the poller's thread.
"""

import argparse
import time
from collections.abc import Iterator

from leafwise.controllers.telemetry.poller import Poller
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork
from leafwise.telemetry.prometheus import Prometheus
from leafwise.telemetry.source import Source
from tests.telemetry.backfill import Samples
from tests.telemetry.exporters import Machine, node_series
from tests.telemetry.servers import prometheus

GROUP = 32


def past(nodes: list[str]) -> Iterator[Samples]:
    # Some lie ahead, as writing them all takes a while.
    moments = range(int(time.time()) - 300, int(time.time()) + 301, 60)
    for number, node in enumerate(nodes):
        for name, labels, level, counts in node_series(node, number, Machine(), pod=("team", node)):
            if labels.get("gpu") == "0":
                copies = [{"gpu": str(gpu)} for gpu in range(8)]
            elif labels.get("device") == "mlx5_0":
                copies = [{"device": f"mlx5_{rail}"} for rail in range(8)]
            else:
                copies = [] if "gpu" in labels or "port" in labels else [{}]
            points = [(moment, level * (moment - moments[0]) if counts else level) for moment in moments]
            yield from (Samples({"__name__": name, **labels, **copy}, points) for copy in copies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=32, help=f"leaf groups of {GROUP} nodes")
    graph = build_graph("compute", rail_optimised(parser.parse_args().groups, GROUP, 8, 8))
    nodes = list(graph.attachments)
    members = [Member(("team", node), node, 8) for node in nodes]
    jobs = [ObservedWork(ref=f"job-{n}", members=tuple(members[n : n + 8])) for n in range(0, len(nodes), 8)]
    with prometheus(history=past(nodes)) as url:
        poller = Poller(Prometheus(Source(url=url)), runs_slo_queries=False)
        for _ in range(3):
            inventory = Inventory(nodes=dict.fromkeys(nodes, Host(8)), graphs=(graph,), workloads=jobs)
            cpu, wall = time.thread_time(), time.monotonic()
            poll = poller.poll(inventory, time.time())
            cpu, wall = time.thread_time() - cpu, time.monotonic() - wall
            verdicts = {remarks[0].reason for remarks in poll.remarks.values()}
            print(f"{len(nodes)} nodes, {len(jobs)} jobs: {cpu:.2f} CPU-s in {wall:.1f} s, {verdicts}")


if __name__ == "__main__":
    main()
