"""How long one decision takes in the placement library: `python benchmarks/decision.py`.

The cluster is kept 70% full. Between two decisions the last gang starts and random jobs end, and the time
includes bringing the snapshot's index up to date. It is the process's CPU time, so that other work on the
machine counts as little as possible, and it includes garbage collection.
"""

import argparse
import gc
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from leafwise.api.network import TrafficClass
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.placement.demands import Agenda, Gang, PodSet, Policy, Running, Service
from leafwise.placement.fit import Node, Shape
from leafwise.placement.planner import plan
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import COMPUTE_ONLY, Wiring

TARGET_P99_MS = 10
FULL = 0.7
NODES_PER_GROUP = 20
SIZES = [2**power for power in range(1, 11)]
ALLOCATABLE = {"cpu": 128_000, "memory": 2 << 40, "nvidia.com/gpu": 8, "pods": 110}
WORKER = Shape((("cpu", 96_000), ("memory", 1 << 40), ("nvidia.com/gpu", 8), ("pods", 1)), 8)
REPLICA = Shape((("cpu", 8_000), ("memory", 1 << 36), ("nvidia.com/gpu", 1), ("pods", 1)), 1)


class Cluster:
    def __init__(self, nodes: int, segment_size: int, seed: int) -> None:
        self.random = random.Random(seed)
        self.segment_size = segment_size
        spec = rail_optimised(nodes // NODES_PER_GROUP, NODES_PER_GROUP, rails=8, groups_per_spine=10)
        graph = build_graph("compute", spec)
        hosts = list(graph.attachments)
        self.snapshot = Snapshot(
            Wiring([graph]), (Node(name=host, allocatable=ALLOCATABLE, accelerators=8) for host in hosts)
        )
        self.running: dict[str, Running] = {}
        serving = hosts[: len(hosts) // 50]
        self.service = Service(
            work="chat",
            traffic_class=TrafficClass.LATENCY,
            shape=REPLICA,
            running=tuple(serving * 8),
            replicas=len(serving) * 8,
            surge=len(serving) * 2,
        )
        self.snapshot.set_claims("chat", self.service.claims(self.service.running))
        self.most_busy = int(len(hosts) * FULL) - len(serving)
        # Small jobs all over the cluster, so that the free nodes start out scattered.
        for index in range(len(serving) * 2, len(hosts), 4):
            self.start(self.gang(f"first-{index}", 4), tuple(hosts[index : index + 4]))
        self.end_jobs()

    def gang(self, work: str, size: int) -> Gang:
        return Gang(
            work=work,
            traffic_class=TrafficClass.BULK,
            use=COMPUTE_ONLY,
            pod_sets=(PodSet(size, WORKER),),
            segment_size=self.segment_size,
        )

    def start(self, gang: Gang, nodes: tuple[str, ...]) -> None:
        claims = tuple(gang.claims(nodes))
        self.snapshot.set_claims(gang.work, claims)
        self.running[gang.work] = Running(gang=gang, claims=claims, started=0)

    def end_jobs(self, spared: str = "") -> None:
        """Large jobs end first, or a few of them would soon be all that runs."""
        while sum(len(each.claims) for each in self.running.values()) > self.most_busy:
            weights = [len(each.claims) ** 2 * (work != spared) for work, each in self.running.items()]
            (work,) = self.random.choices(list(self.running), weights)
            self.snapshot.set_claims(work, ())
            del self.running[work]

    def decisions(self, count: int) -> Iterator[tuple[int, float]]:
        """The size of each gang, and the milliseconds that it took to place."""
        sizes = [size for size in SIZES if size <= len(self.snapshot.nodes) / 4]
        for number in range(count):
            gang = self.gang(f"job-{number}", self.random.choice(sizes))
            agenda = Agenda(gangs=[gang], services=[self.service], running=list(self.running.values()))
            before = time.process_time()
            answer = plan(self.snapshot.occupancy(), agenda, Policy(), now=0)
            yield gang.size, (time.process_time() - before) * 1000
            if gang.work not in answer.starts:
                sys.exit(f"A gang of {gang.size} was not placed: {answer.waits[gang.work].message}")
            self.start(gang, answer.starts[gang.work])
            self.end_jobs(spared=gang.work)


def percentile(times: list[float], percent: int) -> float:
    return sorted(times)[math.ceil(len(times) * percent / 100) - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--decisions", type=int, default=1000)
    parser.add_argument("--segment-size", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    cluster = Cluster(arguments.nodes, arguments.segment_size, arguments.seed)
    gc.collect()
    (_, first), *rest = cluster.decisions(arguments.decisions + 1)
    by_size = defaultdict(list)
    for size, milliseconds in sorted(rest):
        by_size[str(size)].append(milliseconds)
    by_size["all"] = [milliseconds for _, milliseconds in rest]
    print(f"{arguments.nodes} nodes, {FULL:.0%} full; milliseconds of process CPU time")
    print(f"The first decision, which builds the index, took {first:.0f}.")
    print(f"{'gang':>6} {'runs':>6} {'p50':>7} {'p99':>7}")
    for label, times in by_size.items():
        print(f"{label:>6} {len(times):>6} {percentile(times, 50):>7.2f} {percentile(times, 99):>7.2f}")
    met = percentile(by_size["all"], 99) <= TARGET_P99_MS
    print(f"The target, a p99 of at most {TARGET_P99_MS} ms, is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
