"""Waiting for a gang that has begun to end, whose pods free their nodes one by one over seconds or minutes.

Its nodes count as about to be free for the queue alone. Nothing is stored or evicted on the strength of that,
and no reservation moves, so nothing is lost if the rest of its pods run on.
"""

from collections import Counter
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import clipped, counted, listed
from leafwise.placement.preemption.priority import may_preempt, without_outranked
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import NOMINATED, STAYING, TERMINATING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import Nodes, fits, place_gang
from leafwise.placement.topology.preferences import preferences


class EndingWait(NamedTuple):
    pending: PendingReason
    kept: list[Allocation]
    """What to set aside for the gang in this cycle."""


def await_closer_nodes(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> EndingWait | None:
    """For a gang that would scatter over the first nodes of an ending gang, and be closer if it waited.

    It would also scatter if it were only nominated to them, since a gang keeps its nomination.
    """
    snapshot, soon = cycle.snapshot, node_filter.once_gone(TERMINATING)
    if gang.traffic_class is not TrafficClass.BULK or gang.size <= 1:
        return None
    now = _place(cycle, snapshot, gang, node_filter) or _place(cycle, snapshot, gang, soon)
    vacated = {node for each in cycle.ending.values() for node in each.nodes}
    if not now or vacated.isdisjoint(now):
        return None
    later = _place(cycle, _once_ended(cycle, snapshot), gang, soon)
    if not later or _groups(snapshot, gang, later) >= _groups(snapshot, gang, now):
        return None
    # It keeps the scattered nodes as well, to start there if the wait comes to nothing.
    kept = Counter(gang.allocations(_free_first(snapshot, gang, node_filter, later), NOMINATED))
    kept |= Counter(gang.allocations(now, NOMINATED))
    spread = f" It could start sooner in {_groups(snapshot, gang, now)} leaf groups, and then needs fewer."
    return EndingWait(_why(cycle, gang, later, spread), list(kept.elements()))


def await_ending(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> EndingWait | None:
    """For a gang that does not fit now, and will once the ending gangs are gone."""
    snapshot, soon = cycle.snapshot, node_filter.once_gone(TERMINATING)
    nodes = _place(cycle, _once_ended(cycle, snapshot), gang, soon)
    emptied = without_outranked(cycle, gang) if not nodes and may_preempt(cycle, gang) else None
    if emptied and not fits(emptied, gang, soon):
        # It will have to preempt for the rest, but not before these nodes are really free.
        nodes = _place(cycle, _once_ended(cycle, emptied), gang, soon)
    if not nodes:
        return None
    kept = gang.allocations(_free_first(snapshot, gang, soon, nodes), NOMINATED)
    return EndingWait(_why(cycle, gang, nodes), kept)


def _once_ended(cycle: CycleState, snapshot: Snapshot) -> Snapshot:
    def ended() -> Snapshot:
        nodes = {node for each in cycle.ending.values() for node in each.nodes}
        pods = (each for state in filter(None, map(snapshot.state, nodes)) for each in state.allocations)
        return snapshot.changed(
            removed=[each for each in pods if each.ref in cycle.ending and each.kind & STAYING]
        )

    return cycle.remember((_once_ended, snapshot), ended)


def _place(cycle: CycleState, snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
    if not fits(snapshot, gang, node_filter):
        return None
    preferred = preferences(snapshot, gang, cycle.near(gang))
    return place_gang(snapshot, gang, node_filter, preferred, cycle.inputs.uplink_load)


def _groups(snapshot: Snapshot, gang: Gang, nodes: Nodes) -> int:
    workers = [node for pods, node in zip(gang.ranks(), nodes, strict=True) if not pods.auxiliary]
    return len(snapshot.wiring.count_by_group(workers, gang.use))


def _free_first(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, nodes: Nodes) -> Nodes:
    """The nodes, with each that is still occupied swapped for a free one of its cell, if there is one."""
    if gang.is_constrained:
        return nodes
    offers = node_filter.offers(snapshot)
    room = Counter({node: pods for offer in offers for pods, node in offer.slots})
    peers = {offer.key: [node for _, node in offer.slots] for offer in offers}
    chosen, occupied = list(nodes), []
    for rank, pods in enumerate(gang.ranks()):
        if pods.requirements == gang.main.requirements and room[nodes[rank]]:
            room[nodes[rank]] -= 1
        elif pods.requirements == gang.main.requirements:
            occupied.append(rank)
    for rank in occupied:
        cell = snapshot.cell(nodes[rank])
        free = next((node for node in peers.get(cell.key, ()) if room[node]), None) if cell else None
        if free:
            chosen[rank] = free
            room[free] -= 1
    return tuple(chosen)


def _why(cycle: CycleState, gang: Gang, nodes: Nodes, more: str = "") -> PendingReason:
    """It also has the next cycle run when the wait is over."""
    there = [each for each in cycle.ending.values() if not set(nodes).isdisjoint(each.nodes)]
    first_lapse = min(each.until for each in cycle.ending.values())
    cycle.result.wake_at = min(cycle.result.wake_at, first_lapse)
    names = listed(sorted(each.ref for each in there or cycle.ending.values()))
    text = f"Room for {counted(gang.size, 'pod')} is kept while the last pods of {names} end.{more}"
    return PendingReason(Reason.PODS_TERMINATING, clipped(text))
