"""Evicts running gangs so that a waiting one can start."""

from collections.abc import Callable

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Eviction, Gang, Running
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.preemption.victims import choose_victims, lowest_and_smallest, without_gangs
from leafwise.placement.snapshot.allocations import PASSING, TERMINATING
from leafwise.placement.topology.gangs import Nodes, fits


def preempt(
    cycle: CycleState,
    gang: Gang,
    node_filter: NodeFilter,
    backfilled: list[Running],
    place: Callable[[Gang, NodeFilter], Nodes | None],
) -> Nodes | None:
    """Records the evictions that make capacity for the gang, and returns its nodes. None if none would."""
    outranks = cycle.policy.preempts and gang.may_preempt
    serves = gang.traffic_class is TrafficClass.LATENCY
    if not gang.ready or not (outranks or serves or backfilled):
        return None
    reasons = {each.gang.ref: StopReason.HOLD_RECLAIMED for each in backfilled}
    for each in cycle.inputs.running if serves or outranks else ():
        if serves and each.gang.preemptible:
            reasons[each.gang.ref] = StopReason.ROOM_RECLAIMED
        elif (
            outranks
            and each.gang.priority < gang.priority
            and each.gang.kind & PASSING
            and (not cycle.policy.teams or cycle.policy.teams.compares_priority(gang.ref, each.gang.ref))
        ):
            reasons[each.gang.ref] = StopReason.PREEMPTED
    candidates = cycle.evictable(lambda each: each.gang.ref in reasons) if serves or outranks else backfilled
    soon = node_filter.once_gone(TERMINATING)
    victims = choose_victims(
        cycle.snapshot,
        candidates,
        lambda snapshot: fits(snapshot, gang, soon),
        lowest_and_smallest,
        cycle.disruptions_allowed,
    )
    if not victims:
        return None
    before = cycle.snapshot
    cycle.snapshot = without_gangs(before, victims)
    nodes = place(gang, node_filter)
    cycle.snapshot = before
    for victim in victims if nodes else ():
        cycle.evict([victim], Eviction(reasons[victim.gang.ref], gang.ref))
    return nodes
