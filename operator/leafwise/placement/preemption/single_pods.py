"""Pods that can be evicted one by one: the replicas of Deployments, and pods that Leafwise did not place.

A cluster has too many to list for every cycle. Their allocations say what they are, so they are found in the
snapshot when a workload needs them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang, PodSet, Running
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.requirements import PodRequirements, refusal
from leafwise.placement.inputs import BudgetSelectors
from leafwise.placement.snapshot.allocations import STAYING, Allocation, Removal
from leafwise.placement.snapshot.cells import Cell, NodeState
from leafwise.placement.snapshot.snapshot import Snapshot

# The Eviction API refuses a pod that two budgets cover. No budget has this name, so it allows nothing.
_AMBIGUOUS = "more than one budget"


def budgets_over(pods: Sequence[PodIdentity], selectors: BudgetSelectors) -> tuple[tuple[str, int], ...]:
    """How many of these pods each PodDisruptionBudget covers."""
    covered = Counter[str]()
    for pod in pods:
        names = [name for name, selector in selectors.get(pod.namespace, ()) if selector.matches(pod.labels)]
        covered.update(names if len(names) < 2 else [_AMBIGUOUS])
    return tuple(sorted(covered.items()))


def is_below(allocation: Allocation, priority: float) -> bool:
    """Whether it belongs to a single pod that can be evicted, and has a lower priority than this."""
    standing = allocation.standing
    return (
        standing is not None
        and standing.removal is not Removal.NEVER
        and standing.priority < priority
        and bool(allocation.kind & STAYING)
    )


def lowest_priority(snapshot: Snapshot) -> float:
    """Of the single pods that can be evicted. Infinity if there is none."""

    def of_cell(cell: Cell) -> float:
        allocations = (each for state in cell.nodes.values() for each in state.allocations)
        lower = (each.standing for each in allocations if each.standing and is_below(each, math.inf))
        return min((each.priority for each in lower), default=math.inf)

    def of_all() -> float:
        cells = snapshot.cells.values()
        return min(
            (each.remember(lowest_priority, partial(of_cell, each)) for each in cells), default=math.inf
        )

    return snapshot.remember(lowest_priority, of_all)


def as_running(allocation: Allocation, selectors: BudgetSelectors) -> Running:
    """A single pod as a gang of one, named after the pod. Only one that serves costs its budget anything."""
    standing, pod = allocation.standing, allocation.pod
    assert standing is not None and pod is not None
    gang = Gang(
        ref=f"Pod {pod.namespace}/{standing.name}",
        traffic_class=allocation.traffic_class,
        use=allocation.use,
        priority=standing.priority,
        pod_sets=(PodSet(1, allocation.requirements),),
    )
    budgets = budgets_over([pod], selectors) if standing.is_ready and not allocation.is_deleted else ()
    return Running(gang=gang, allocations=(allocation,), started=standing.started, budgets=budgets)


def in_the_way(
    snapshot: Snapshot, emptied: Snapshot, priority: int, asked: Sequence[PodRequirements]
) -> Iterator[Allocation]:
    """The single pods below this priority whose going might help pods that ask for this.

    `emptied` is the snapshot without any lower priority. Most pods have no accelerator and are in nobody's
    way, and leaving those out keeps the search for victims short.
    """
    is_constrained = any(each.constraints for each in asked)
    for key, cell in snapshot.cells.items():
        for name, state in cell.nodes.items():
            lower = [each for each in state.allocations if is_below(each, priority)]
            small = tuple(each for each in lower if _is_small(each))
            empty = emptied.cells[key].nodes[name]
            if small and not (is_constrained or any(_crowd_out(small, empty, each) for each in asked)):
                lower = [each for each in lower if not _is_small(each)]
            yield from lower


def _is_small(allocation: Allocation) -> bool:
    return allocation.traffic_class is TrafficClass.LIGHT and not allocation.requirements.accelerators


def _crowd_out(pods: tuple[Allocation, ...], empty: NodeState, asked: PodRequirements) -> bool:
    """Whether the node would take fewer such pods with these on it."""
    room = empty.slots(asked, (STAYING,))
    if not room or refusal(empty.node, asked):
        return False
    return NodeState(empty.node, empty.allocations + pods).slots(asked, (STAYING,)) < room
