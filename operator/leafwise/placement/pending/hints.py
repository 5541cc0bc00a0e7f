"""Hints for pending messages: causes that a count of nodes does not show."""

from collections import Counter
from collections.abc import Callable

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Gang, Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.pending.reasons import hinted, listed
from leafwise.placement.preemption.priority import entitlement, may_preempt, outranks, without_outranked
from leafwise.placement.preemption.single_pods import as_running, is_below, lowest_priority
from leafwise.placement.preemption.victims import without_gangs
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import fits

_FENCED = (Reason.ISOLATION_CONFLICT, Reason.ROOM_RESERVED)


def with_hints(
    cycle: CycleState, gang: Gang, node_filter: NodeFilter, pending: PendingReason
) -> PendingReason:
    """The pending reason, with a sentence added if a footprint that could be narrower, a rollout's surge or a
    bar on preemption blocks the gang.
    """
    footprint = own_obstacle(cycle.snapshot, gang, node_filter) or _obstacle_of_service(cycle, gang, pending)
    for hint in filter(
        None, (footprint, _surge(cycle, pending), _shared_gpus(cycle.snapshot, gang, node_filter))
    ):
        pending = hinted(pending, hint)
    return with_priority_hint(cycle, gang, node_filter, pending)


def name_unready_fabrics(cycle: CycleState) -> None:
    """Says what a Fabric lacks, in each reason that counts nodes of unknown cabling."""
    hint = " ".join(each.text for each in cycle.inputs.unready_fabrics)
    for ref, pending in cycle.result.pending.items() if hint else ():
        causes = pending.shortage.tally.causes if pending.shortage else ()
        if any(cause.is_uncabled for cause in causes):
            cycle.result.pending[ref] = hinted(pending, hint)


def _shared_gpus(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> str:
    if node_filter.whole_gpus and fits(snapshot, gang, node_filter._replace(whole_gpus=False)):
        return "Bulk work takes shared GPUs only if its node selector or affinity asks for them."
    return ""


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


def with_priority_hint(
    cycle: CycleState, demand: Gang | Service, node_filter: NodeFilter, pending: PendingReason
) -> PendingReason:
    """The pending reason, with what stops the workload from evicting lower priorities, if that would help."""
    if demand.priority <= cycle.lowest_priority or pending.reason is Reason.NEVER_FITS:
        return pending
    # Gangs that are alike share one pending reason. It is kept with the answer, so its id stays its own.
    question = (id(pending), entitlement(cycle, demand), demand.may_preempt)
    return cycle.remember(question, lambda: (pending, _with_obstacle(cycle, demand, node_filter, pending)))[1]


def _with_obstacle(
    cycle: CycleState, demand: Gang | Service, node_filter: NodeFilter, pending: PendingReason
) -> PendingReason:
    soon = node_filter.once_gone(TERMINATING)

    def helps(emptied: Snapshot | None) -> bool:
        if emptied is None:
            return False
        if isinstance(demand, Gang):
            return fits(emptied, demand, soon)
        return soon.capacity(emptied) > soon.capacity(cycle.snapshot)

    if demand.ref in cycle.inputs.futile:
        obstacle = "reservations that are not yet met, which would get the room first"
    elif may_preempt(cycle, demand):
        names = cycle.disruptions_allowed and _budgets_in_the_way(cycle, demand, helps)
        obstacle = f"the PodDisruptionBudget {names}" if names else ""
    elif not helps(without_outranked(cycle, demand)):
        obstacle = ""
    elif demand.may_preempt:
        obstacle = "the PlacementPolicy, whose preemption is Never"
    else:
        obstacle = "its own preemptionPolicy of Never"
    return hinted(pending, f"It could preempt lower priorities, but for {obstacle}.") if obstacle else pending


def _budgets_in_the_way(cycle: CycleState, demand: Demand, helps: Callable[[Snapshot], bool]) -> str:
    def survey() -> tuple[str, Snapshot | None]:
        snapshot, selectors = cycle.snapshot, cycle.inputs.budget_selectors
        lower = [each for each in cycle.inputs.running if each.gang.ref not in cycle.result.evictions]
        if lowest_priority(snapshot) < demand.priority:
            states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
            pods = (each for state in states for each in state.allocations if is_below(each, demand.priority))
            lower += (as_running(each, selectors) for each in pods)
        lower = [each for each in lower if outranks(cycle, demand, each)]
        covered = Counter[str]()
        for each in lower:
            covered.update(dict(each.budgets))
        names = sorted(name for name, pods in covered.items() if pods > cycle.disruptions_allowed[name])
        return listed(names), without_gangs(snapshot, lower) if names else None

    names, emptied = cycle.remember((_budgets_in_the_way, entitlement(cycle, demand)), survey)
    return names if emptied and helps(emptied) else ""
