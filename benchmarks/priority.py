"""What priority costs a plan that explains a long queue, on a full cluster with many pods of other people.

    python benchmarks/priority.py --nodes 128 --waiting 1000

One pod changes between plans. With one priority nothing outranks anything, so that row is the baseline.
"""

import argparse
import statistics
import time
from dataclasses import replace

from decision import Cluster

from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.allocations import SERVICE, Allocation, Removal, Standing

PODS_PER_NODE = 6
SMALL = PodRequirements((("cpu", 10), ("pods", 1)))


def small_pod(node: str, name: str) -> list[Allocation]:
    standing = Standing(name, 0, Removal.UNPLACED)
    return [Allocation(node, SMALL, name, SERVICE, pod=PodIdentity("other", {}), standing=standing)]


def median_ms(nodes: int, waiting: int, priorities: int, policy: Policy, plans: int) -> float:
    """Running jobs have the priorities 0 to 3, and the waiting ones are too large to gain by preemption."""
    cluster = Cluster(nodes, 1, seed=1)
    state, hosts = cluster.cluster_state, list(cluster.cluster_state.nodes)
    for number in range(nodes * PODS_PER_NODE):
        state.set_allocations(number, small_pod(hosts[number % len(hosts)], f"pod-{number}"))
    running = [
        replace(each, gang=replace(each.gang, priority=number % 4))
        for number, each in enumerate(cluster.running.values())
    ]
    sizes = [len(hosts) * 85 // 100 - number % 4 for number in range(waiting)]
    gangs = [
        replace(cluster.gang(f"job-{number}", size), priority=number % priorities)
        for number, size in enumerate(sizes)
    ]
    inputs, times = SchedulingInput(gangs=gangs, running=running), []
    for number in range(plans):
        state.set_allocations("new", small_pod(hosts[number % len(hosts)], f"new-{number}"))
        before = time.process_time()
        result = plan(state.snapshot(), inputs, policy, now=0)
        times.append((time.process_time() - before) * 1000)
        assert len(result.pending) == waiting and not result.evictions
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--waiting", type=int, default=1000)
    parser.add_argument("--plans", type=int, default=40)
    arguments = parser.parse_args()
    print(f"{arguments.nodes} nodes, {arguments.waiting} waiting gangs; median ms of CPU time")
    for name, priorities, policy in (
        ("Never, one priority", 1, Policy()),
        ("Never, three priorities", 3, Policy()),
        ("LowerPriority, three priorities", 3, Policy(preempts=True)),
    ):
        took = median_ms(arguments.nodes, arguments.waiting, priorities, policy, arguments.plans)
        print(f"{name:<34}{took:8.2f}")


if __name__ == "__main__":
    main()
