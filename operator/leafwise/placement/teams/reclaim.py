"""Evicts what other teams have borrowed, for work that fits its own team's guarantee."""

from collections.abc import Callable

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Gang, Running, Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.preemption.victims import choose_victims, without_gangs
from leafwise.placement.result import Eviction
from leafwise.placement.snapshot.allocations import NOMINATED, STAYING, TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.borrowing import least_protected, reclaimable_for
from leafwise.placement.teams.shares import shares_in
from leafwise.placement.topology.gangs import Nodes, fits


def replicas_within_guarantee(cycle: CycleState, replica: Gang | Service) -> int:
    """How many more such replicas the guarantee has room for. Reservations are for them, so do not count."""
    teams = cycle.policy.teams
    if teams is None:
        return 0
    left = shares_in(cycle.snapshot, teams).guarantee_left(teams.name_of(replica.ref), STAYING | NOMINATED)
    return min((left[name] // amount for name, amount in teams.asked_by(replica.pod_sets)), default=0)


def reclaim_for_gang(
    cycle: CycleState, gang: Gang, node_filter: NodeFilter, place: Callable[[Gang, NodeFilter], Nodes | None]
) -> Nodes | None:
    """Records the evictions, and returns the gang's nodes. None if no eviction would make room."""
    if not (gang.ready and gang.may_preempt):
        return None
    soon = node_filter.once_gone(TERMINATING)
    victims = _victims(cycle, _candidates(cycle, gang), lambda snapshot: fits(snapshot, gang, soon))
    if not victims:
        return None
    with cycle.as_if_gone(victims):
        nodes = place(gang, node_filter)
    if nodes:
        _evict(cycle, victims, gang)
    return nodes


def reclaim_for_replicas(
    cycle: CycleState, service: Service, count: int, find: Callable[[int, Snapshot], list[str]]
) -> list[str]:
    """Nodes for as many of `count` replicas as the guarantee covers and evictions can make room for.

    `find` places replicas as if the terminating pods were gone.
    """
    count = min(count, replicas_within_guarantee(cycle, service))
    nodes = find(count, cycle.snapshot) if count > 0 else []
    candidates = _candidates(cycle, service) if len(nodes) < count else []
    reachable = len(find(count, without_gangs(cycle.snapshot, candidates))) if candidates else 0
    if reachable <= len(nodes):
        return nodes
    victims = _victims(cycle, candidates, lambda snapshot: len(find(count, snapshot)) >= reachable)
    _evict(cycle, victims, service)
    return find(count, cycle.snapshot) if victims else nodes


def _candidates(cycle: CycleState, demand: Demand) -> list[Running]:
    """Inference may evict any preemptible job as well, and may need both kinds gone to have a leaf."""
    borrowed = {each.gang.ref for each in reclaimable_for(cycle, demand.ref)}
    if not borrowed:
        return []
    serves = demand.traffic_class is TrafficClass.LATENCY
    return cycle.evictable(lambda each: each.gang.ref in borrowed or (serves and each.gang.preemptible))


def _victims(
    cycle: CycleState, candidates: list[Running], enough: Callable[[Snapshot], bool]
) -> list[Running]:
    if not candidates:
        return []
    return (
        choose_victims(cycle.snapshot, candidates, enough, least_protected, cycle.disruptions_allowed) or []
    )


def _evict(cycle: CycleState, victims: list[Running], demand: Demand) -> None:
    borrowed = {each.gang.ref for each in reclaimable_for(cycle, demand.ref)}
    for victim in victims:
        reason = StopReason.GUARANTEE_RECLAIMED if victim.gang.ref in borrowed else StopReason.ROOM_RECLAIMED
        cycle.evict([victim], Eviction(reason, demand.ref))
