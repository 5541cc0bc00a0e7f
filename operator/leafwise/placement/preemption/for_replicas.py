"""Evicts work of lower priority for replicas that wait. Capacity that is only reserved evicts nobody."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Running, Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.pending.reasons import counted, why_not_yet
from leafwise.placement.preemption.preempt import displace, displacement, is_left_to_scheduler
from leafwise.placement.preemption.priority import may_preempt, outranked_gangs, outranked_pods
from leafwise.placement.preemption.victims import (
    choose_victims,
    lowest_and_smallest,
    within_budgets,
    without_gangs,
)
from leafwise.placement.result import Eviction
from leafwise.placement.snapshot.allocations import (
    NOMINATED,
    SERVICE,
    STAYING,
    TERMINATING,
    AllocationMask,
    Kinds,
)
from leafwise.placement.snapshot.snapshot import Snapshot


class Growth(Protocol):
    """The progress of one service in a cycle."""

    cycle: CycleState
    service: Service
    nodes: list[str]
    unserved: int

    def node_filter(self, mask: AllocationMask) -> NodeFilter: ...

    def find(self, node_filter: NodeFilter, count: int, snapshot: Snapshot | None = None) -> list[str]: ...

    def take(self, nodes: Sequence[str], kind: Kinds) -> None: ...


def start_over_evicted(growth: Growth, mask: AllocationMask, goal: int) -> None:
    """Starts replicas on the nodes of terminating pods whose replacements would otherwise get there first."""
    cycle, service = growth.cycle, growth.service
    count = min(growth.unserved, goal - len(growth.nodes))
    if count <= 0 or not may_preempt(cycle, service) or not cycle.snapshot.has(TERMINATING):
        return
    now = _loosest(growth, mask)
    nodes = growth.find(now.once_gone(TERMINATING), count)
    found = displacement(cycle, service, is_first_try=False).victims(
        cycle.snapshot, service.allocations(nodes)
    )
    leaving = [each for each in found if each.allocations[0].is_deleted]
    if leaving:
        _start(growth, _startable(service, without_gangs(cycle.snapshot, leaving), now, nodes))


def preempt_for_replicas(growth: Growth, mask: AllocationMask, goal: int) -> bool:
    """Makes room for waiting replicas, up to `goal` in all. True if each has now started or has its reason.

    No nomination of a replica is stored, so every cycle first takes the capacity that earlier ones freed.
    """
    cycle, service = growth.cycle, growth.service
    count = min(growth.unserved, goal - len(growth.nodes))
    if count <= 0 or not may_preempt(cycle, service):
        return False
    now = _loosest(growth, mask)
    soon, before = now.once_gone(TERMINATING), cycle.snapshot
    victims = [] if service.ref in cycle.inputs.futile else _victims(growth, soon, count)
    nodes = growth.find(soon, count, without_gangs(before, victims))

    rule = displacement(cycle, service, is_first_try=True)
    evicted = [each for each in victims if not is_left_to_scheduler(each)]
    cleared = without_gangs(before, evicted)
    displaced = rule.victims(cleared, service.allocations(nodes), STAYING)
    if _with_room(without_gangs(cleared, displaced), soon, nodes) != nodes:
        evicted, displaced = victims, []
    at_once = [
        each
        for each in rule.victims(before, service.allocations(nodes))
        if each in displaced or each.allocations[0].is_deleted
    ]
    starting = _startable(service, without_gangs(before, at_once), now, nodes)

    for victim in evicted:
        is_borrower = victim.gang.preemptible and service.traffic_class is TrafficClass.LATENCY
        reason = StopReason.ROOM_RECLAIMED if is_borrower else StopReason.PREEMPTED
        cycle.evict([victim], Eviction(reason, service.ref))
    displace(cycle, service, displaced)
    _start(growth, starting)
    growth.take([node for node in nodes if node not in starting], NOMINATED)
    if growth.unserved:
        return False
    waiting = service.waiting - len(cycle.result.starts.get(service.ref, ()))
    if waiting:
        what = counted(waiting, "replica")
        cycle.result.pending[service.ref] = why_not_yet(
            cycle.snapshot, service, growth.nodes[-waiting:], what
        )
    else:
        cycle.result.pending.pop(service.ref, None)
    return True


def _victims(growth: Growth, soon: NodeFilter, count: int) -> list[Running]:
    """The cheapest set found that makes room for as many of the replicas as any set can."""
    cycle, service = growth.cycle, growth.service
    free = len(growth.find(soon, count))
    if free == count:
        return []
    lower = [*outranked_gangs(cycle, service), *outranked_pods(cycle, service, [service.requirements])]
    if lower and service.traffic_class is TrafficClass.LATENCY:
        refs = {each.gang.ref for each in lower}
        lower += cycle.evictable(lambda each: each.gang.preemptible and each.gang.ref not in refs)
    for pool in (lower, _affordable(lower, cycle)) if lower else ():
        reachable = len(growth.find(soon, count, without_gangs(cycle.snapshot, pool)))
        victims = _room_for(growth, soon, reachable, pool) if reachable > free else None
        if victims:
            return victims
    return []


def _room_for(growth: Growth, soon: NodeFilter, count: int, pool: list[Running]) -> list[Running] | None:
    def enough(snapshot: Snapshot) -> bool:
        return soon.capacity(snapshot) >= count and len(growth.find(soon, count, snapshot)) >= count

    cycle = growth.cycle
    return choose_victims(
        cycle.snapshot, pool, enough, lowest_and_smallest(cycle.snapshot.wiring), cycle.disruptions_allowed
    )


def _affordable(candidates: list[Running], cycle: CycleState) -> list[Running]:
    """As many as the budgets let go together, so that some replicas start where not all can."""
    charged: list[Running] = []
    for each in sorted(candidates, key=lambda each: (-each.accelerators, each.gang.ref)):
        if each.budgets and within_budgets([*charged, each], cycle.disruptions_allowed):
            charged.append(each)
    return [*charged, *(each for each in candidates if not each.budgets)]


def _loosest(growth: Growth, mask: AllocationMask) -> NodeFilter:
    """Where leaves may be shared, nobody is evicted to avoid that."""
    node_filter = growth.node_filter(mask)
    return node_filter._replace(shareable=ALL_LEAVES) if growth.cycle.policy.may_share else node_filter


def _start(growth: Growth, nodes: list[str]) -> None:
    if nodes:
        starts, ref = growth.cycle.result.starts, growth.service.ref
        starts[ref] = (*starts.get(ref, ()), *nodes)
        growth.take(nodes, SERVICE)


def _startable(service: Service, snapshot: Snapshot, node_filter: NodeFilter, nodes: list[str]) -> list[str]:
    """Pod constraints were worked out for all of these replicas together, so with those it is all or none."""
    found = _with_room(snapshot, node_filter, nodes)
    return [] if service.requirements.constraints and found != nodes else found


def _with_room(snapshot: Snapshot, node_filter: NodeFilter, nodes: list[str]) -> list[str]:
    """Those of the nodes that have room for all the replicas that are to go there."""
    room = {node: pods for offer in node_filter.offers(snapshot) for pods, node in offer.slots}
    wanted = Counter(nodes)
    return [node for node in nodes if room.get(node, 0) >= wanted[node]]
