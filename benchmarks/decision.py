"""How long one decision takes in the placement library: `python benchmarks/decision.py`.

The cluster is kept 70% full. Between two decisions the last gang starts and random jobs end, so up to 2,000
nodes change. A decision is `Snapshot.occupancy` and `plan`, with any garbage collection that falls into them.
Recording each pod's claim, which the operator does as events arrive, is timed apart. The time is the
process's CPU time, so that other work on the machine counts as little as possible.
"""

import argparse
import gc
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.controllers.runner import GC_THRESHOLD
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.placement.demands import Gang, PodSet, Running, Service
from leafwise.placement.fit.requirements import Node, PodRequirements, Taint
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Wiring

TARGET_P99_MS = 10
FULL = 0.7
NODES_PER_GROUP = 20
SIZES = [2**power for power in range(1, 11)]
ALLOCATABLE = {"cpu": 128_000, "memory": 2 << 40, "nvidia.com/gpu": 8, "pods": 110}
WORKER = PodRequirements((("cpu", 96_000), ("memory", 1 << 40), ("nvidia.com/gpu", 8), ("pods", 1)), 8)
REPLICA = PodRequirements((("cpu", 8_000), ("memory", 1 << 36), ("nvidia.com/gpu", 1), ("pods", 1)), 1)


class Timing(NamedTuple):
    gang_size: int
    decision_ms: float
    recording_ms: float


class Variety(NamedTuple):
    """How the nodes differ."""

    gpu_types: int = 1
    nodes_in_a_row: int = NODES_PER_GROUP
    """How many neighbouring nodes have one type before the next type has its turn."""
    softly_tainted: float = 0
    """The share of the nodes, picked at random, with a PreferNoSchedule taint."""

    def nodes(self, hosts: list[str], seed: int) -> Iterator[Node]:
        chance = random.Random(f"taints {seed}")
        for index, host in enumerate(hosts):
            yield Node(
                name=host,
                allocatable=ALLOCATABLE,
                accelerators=8,
                gpu_type=f"type-{index // self.nodes_in_a_row % self.gpu_types}",
                soft_taints=(Taint("worn"),) if chance.random() < self.softly_tainted else (),
            )


ALL_ALIKE = Variety()


class Cluster:
    def __init__(self, nodes: int, segment_size: int, seed: int, variety: Variety = ALL_ALIKE) -> None:
        self.random = random.Random(seed)
        self.segment_size = segment_size
        spec = rail_optimised(nodes // NODES_PER_GROUP, NODES_PER_GROUP, rails=8, groups_per_spine=10)
        graph = build_graph("compute", spec)
        hosts = list(graph.attachments)
        self.cluster_state = ClusterState(Wiring([graph]), variety.nodes(hosts, seed))
        self.running: dict[str, Running] = {}
        serving = hosts[: len(hosts) // 50]
        self.service = Service(
            ref="chat",
            traffic_class=TrafficClass.LATENCY,
            requirements=REPLICA,
            running=tuple(serving * 8),
            replicas=len(serving) * 8,
            surge=len(serving) * 2,
        )
        self.cluster_state.set_allocations("chat", self.service.allocations(self.service.running))
        self.most_busy = int(len(hosts) * FULL) - len(serving)
        # Small jobs all over the cluster, so that the free nodes start out scattered.
        for index in range(len(serving) * 2, len(hosts), 4):
            self.start(self.gang(f"first-{index}", 4), tuple(hosts[index : index + 4]))
        self.end_jobs()

    def gang(self, work: str, size: int) -> Gang:
        return Gang(
            ref=work,
            traffic_class=TrafficClass.BULK,
            use=COMPUTE_ONLY,
            pod_sets=(PodSet(size, WORKER),),
            segment_size=self.segment_size,
        )

    def start(self, gang: Gang, nodes: tuple[str, ...]) -> None:
        allocations = tuple(gang.allocations(nodes))
        self.cluster_state.set_allocations(gang.ref, allocations)
        self.running[gang.ref] = Running(gang=gang, allocations=allocations, started=0)

    def end_jobs(self, spared: str = "") -> None:
        """Large jobs end first, or a few of them would soon be all that runs."""
        while sum(len(each.allocations) for each in self.running.values()) > self.most_busy:
            weights = [len(each.allocations) ** 2 * (work != spared) for work, each in self.running.items()]
            (work,) = self.random.choices(list(self.running), weights)
            self.cluster_state.set_allocations(work, ())
            del self.running[work]

    def decisions(self, count: int) -> Iterator[Timing]:
        sizes = [size for size in SIZES if size <= len(self.cluster_state.nodes) / 4]
        for number in range(count):
            gang = self.gang(f"job-{number}", self.random.choice(sizes))
            inputs = SchedulingInput(
                gangs=[gang], services=[self.service], running=list(self.running.values())
            )
            before = time.process_time()
            answer = plan(self.cluster_state.snapshot(), inputs, Policy(), now=0)
            decided = time.process_time()
            if gang.ref not in answer.starts:
                sys.exit(f"A gang of {gang.size} was not placed: {answer.pending[gang.ref].message}")
            self.start(gang, answer.starts[gang.ref])
            yield Timing(gang.size, (decided - before) * 1000, (time.process_time() - decided) * 1000)
            self.end_jobs(spared=gang.ref)


def percentile(times: list[float], percent: int) -> float:
    return sorted(times)[math.ceil(len(times) * percent / 100) - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--decisions", type=int, default=1000)
    parser.add_argument("--segment-size", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gpu-types", type=int, default=1)
    parser.add_argument("--nodes-in-a-row", type=int, default=NODES_PER_GROUP, help="that have one GPU type")
    parser.add_argument("--softly-tainted", type=float, default=0, help="a share of the nodes, such as 0.1")
    arguments = parser.parse_args()
    gc.set_threshold(GC_THRESHOLD)
    variety = Variety(arguments.gpu_types, arguments.nodes_in_a_row, arguments.softly_tainted)
    cluster = Cluster(arguments.nodes, arguments.segment_size, arguments.seed, variety)
    gc.collect()
    first, *rest = cluster.decisions(arguments.decisions + 1)
    by_size = defaultdict(list)
    for timing in sorted(rest):
        by_size[str(timing.gang_size)].append(timing)
    print(f"{arguments.nodes} nodes, {FULL:.0%} full; ms of CPU time")
    print(f"The first decision, which builds the whole index, took {first.decision_ms:.0f}.")
    print(f"{'gang':>7}{'runs':>7}{'p50':>8}{'p99':>8}")
    for label, timings in (by_size | {"all": rest}).items():
        times = [each.decision_ms for each in timings]
        print(f"{label:>7}{len(timings):>7}{percentile(times, 50):8.2f}{percentile(times, 99):8.2f}")
    each_pod = sum(each.recording_ms for each in rest) / sum(each.gang_size for each in rest)
    print(f"Recording a pod's claim took {each_pod * 1000:.1f} microseconds.")
    print(f"The target is a p99 of at most {TARGET_P99_MS} ms.")


if __name__ == "__main__":
    main()
