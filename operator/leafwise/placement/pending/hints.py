"""Hints for pending messages: causes that a count of nodes does not show."""

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Gang, PendingReason
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.pending.reasons import hinted, listed
from leafwise.placement.preemption.victims import within_budgets, without_gangs
from leafwise.placement.snapshot.allocations import PASSING, TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import fits

_FENCED = (Reason.ISOLATION_CONFLICT, Reason.ROOM_RESERVED)


def with_hints(
    cycle: CycleState, gang: Gang, node_filter: NodeFilter, pending: PendingReason
) -> PendingReason:
    """The pending reason, with a sentence added if a footprint that could be narrower, a rollout's surge or a
    PodDisruptionBudget blocks the gang.
    """
    footprint = own_obstacle(cycle.snapshot, gang, node_filter) or _obstacle_of_service(cycle, gang, pending)
    for hint in filter(None, (footprint, _surge(cycle, pending), _budgets(cycle, gang, node_filter))):
        pending = hinted(pending, hint)
    return pending


def own_obstacle(snapshot: Snapshot, demand: Demand, node_filter: NodeFilter) -> str:
    """A sentence on what keeps the workload's pods from their rails or lane, if isolation costs it nodes."""
    if not demand.obstacle:
        return ""
    if node_filter._replace(shareable=ALL_LEAVES).capacity(snapshot) <= node_filter.capacity(snapshot):
        return ""
    other = "inference" if demand.traffic_class is TrafficClass.BULK else "bulk training"
    return f"It cannot run beside {other}, because {demand.obstacle}."


def _obstacle_of_service(cycle: CycleState, gang: Gang, pending: PendingReason) -> str:
    if gang.traffic_class is not TrafficClass.BULK or not pending.shortage or pending.reason not in _FENCED:
        return ""
    for service in cycle.inputs.services:
        cause = service.closes_group or service.obstacle
        if cause and service.ref in pending.shortage.tally.in_the_way:
            return f"{service.ref} closes its whole leaf group, because {cause}."
    return ""


def _surge(cycle: CycleState, pending: PendingReason) -> str:
    if pending.reason is not Reason.ROOM_RESERVED or not pending.shortage:
        return ""
    for service in cycle.inputs.services:
        if (
            service.surge
            and service.running
            and service.replicas + service.surge > service.reserved
            and service.ref in pending.shortage.tally.in_the_way
        ):
            surge = f"a rollout's surge of {service.surge}"
            return f"{service.ref} keeps room for {surge}; a maxSurge of 0 would free it."
    return ""


def _budgets(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> str:
    if not (cycle.policy.preempts and gang.may_preempt and cycle.disruptions_allowed):
        return ""
    lower = [
        each
        for each in cycle.inputs.running
        if each.gang.priority < gang.priority
        and each.gang.kind & PASSING
        and each.gang.ref not in cycle.result.evictions
    ]
    guarded = [each for each in lower if not within_budgets([each], cycle.disruptions_allowed)]
    if not (guarded and fits(without_gangs(cycle.snapshot, lower), gang, node_filter.once_gone(TERMINATING))):
        return ""
    names = listed(sorted({name for each in guarded for name, _ in each.budgets}))
    return f"It could preempt lower priorities, but for the PodDisruptionBudget {names}."
