"""Start estimates: where and when a pending workload could start soonest, as running jobs end.

A job without a runtime limit ends at infinity. Among such jobs, less in the way counts as sooner. Since the
chosen nodes take no new workloads, the best choice only improves, and so the workload starts eventually.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PASSING
from leafwise.placement.snapshot.cells import NodeState, Offer, probe
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import split
from leafwise.placement.topology.gangs import Nodes, layout_of, place_gang
from leafwise.placement.topology.soonest import soonest_domains


class Slot(NamedTuple):
    """Capacity for one pod on a node, and when it becomes free."""

    free_at: float
    """0 when it is free now."""
    in_the_way: int
    """The pods that must end first, plus their accelerators."""
    node: str


class Outlook(NamedTuple):
    """The nodes on which a gang could start soonest, and when."""

    nodes: Nodes
    """A node for each pod, not in rank order."""
    start: float


def _slots(snapshot: Snapshot, offer: Offer, eventual: NodeFilter) -> list[Slot]:
    def of_node(state: NodeState) -> list[Slot]:
        mask = tuple(kinds | PASSING for kinds in eventual.mask)
        name, allocations = state.node.name, list(state.allocations)
        slots = [Slot(0, 0, name)] * state.slots(eventual.requirements, mask)
        in_the_way = 0
        for allocation in sorted(
            (each for each in allocations if each.kind & PASSING), key=lambda allocation: allocation.ends_at
        ):
            allocations.remove(allocation)
            in_the_way += 1 + math.ceil(allocation.requirements.accelerators)
            capacity = NodeState(state.node, tuple(allocations)).slots(eventual.requirements, mask)
            slots += [Slot(allocation.ends_at, in_the_way, name)] * (capacity - len(slots))
        return state.note(question, slots)

    cell = snapshot.cells[offer.key]
    question = ("slots", probe(eventual.requirements, eventual.use, eventual.mask))
    states = (cell.nodes[node] for _, node in offer.slots)
    return cell.remember(
        question,
        lambda: sorted([slot for state in states for slot in state.answers.get(question) or of_node(state)]),
    )


def soonest_for_gang(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Outlook | None:
    """The gang's earliest start and its nodes. None if it would not fit even after every job has ended."""
    if gang.is_exclusive:
        found = soonest_domains(snapshot, gang, node_filter)
        return found and Outlook(*found)
    eventual = node_filter.once_gone(PASSING)
    layout = layout_of(gang)
    best: tuple[float, int, list[Slot]] | None = None
    takes_any_slots = len(gang.pod_sets) == 1 and not gang.is_constrained
    domains = split(eventual.offers(snapshot), layout.domain) if takes_any_slots else {}
    for offers in domains.values():
        if layout.segment_size == 1:
            usable = [offer for offer in offers if layout.bin(offer) is not None]
            chosen = sorted(chain(*[_slots(snapshot, offer, eventual) for offer in usable]))[: gang.size]
        else:
            bins = split(
                offers, lambda o: None if layout.bin(o) is None else f"{o.reach.group} {layout.bin(o)}"
            )
            segments: list[list[Slot]] = []
            for members in bins.values():
                slots = sorted(slot for offer in members for slot in _slots(snapshot, offer, eventual))
                segments += map(list, zip(*[iter(slots)] * layout.segment_size, strict=False))
            segments.sort(key=lambda segment: segment[-1])
            chosen = [slot for segment in segments for slot in segment][: gang.size]
        if len(chosen) == gang.size:
            option = (max(chosen).free_at, sum(slot.in_the_way for slot in chosen), chosen)
            best = option if best is None else min(best, option)
    if best:
        return Outlook(tuple(slot.node for slot in best[2]), best[0])
    nodes = place_gang(snapshot, gang, eventual)
    return Outlook(nodes, _all_gone_at(snapshot, nodes)) if nodes else None


def _all_gone_at(snapshot: Snapshot, nodes: Nodes) -> float:
    states = filter(None, map(snapshot.state, set(nodes)))
    allocations = (allocation for state in states for allocation in state.allocations)
    return max((allocation.ends_at for allocation in allocations if allocation.kind & PASSING), default=0)


def delay_for_replicas(
    snapshot: Snapshot, eventual: NodeFilter, ends: Mapping[str, float]
) -> dict[str, tuple[float, int]]:
    """For each leaf group, when it can take a replica and how much is in the way. `ends` is by workload."""
    bulk = defaultdict(set)
    for reach, ref in snapshot.users(TrafficClass.BULK, NON_PREEMPTIBLE):
        bulk[reach.footprint].add(ref)
    delay: dict[str, tuple[float, int]] = {}
    for offer in eventual.offers(snapshot):
        refs = {ref for leaves, each in bulk.items() if leaves & offer.reach.footprint for ref in each}
        slots = _slots(snapshot, offer, eventual)
        free_at = max([slots[0].free_at, *(ends.get(ref, math.inf) for ref in refs)])
        this = (free_at, len(refs) * len(slots) + sum(bool(slot.in_the_way) for slot in slots))
        delay[offer.reach.group] = min(this, delay.get(offer.reach.group, this))
    return delay
