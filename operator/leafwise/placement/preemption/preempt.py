"""Evicts running work so that a waiting gang can start."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Gang, Running
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.preemption.displacement import Displacement
from leafwise.placement.preemption.priority import (
    entitlement,
    may_preempt,
    outranked_gangs,
    outranked_pods,
    outranks,
    without_outranked,
)
from leafwise.placement.preemption.victims import choose_victims, lowest_and_smallest, without_gangs
from leafwise.placement.result import Eviction
from leafwise.placement.snapshot.allocations import PRESENT, STAYING, TERMINATING, Kinds, Removal
from leafwise.placement.topology.gangs import Nodes, fits, layout_of
from leafwise.placement.topology.repair import place_as_before


class Room(NamedTuple):
    """The nodes that preemption has won for a gang."""

    nodes: Nodes
    is_ready: bool
    """Whether it can start at once, as kube-scheduler will preempt all that is in its way."""


def preempt(
    cycle: CycleState,
    gang: Gang,
    node_filter: NodeFilter,
    backfilled: list[Running],
    place: Callable[[Gang, NodeFilter], Nodes | None],
) -> Room | None:
    """Records the evictions that make capacity for the gang, and returns its nodes. None if none would."""
    serves = gang.traffic_class is TrafficClass.LATENCY
    emptied = without_outranked(cycle, gang) if gang.ready and may_preempt(cycle, gang) else None
    if not gang.ready or not (emptied or serves or backfilled):
        return None
    soon = node_filter.once_gone(TERMINATING)
    if emptied and not (serves or backfilled or fits(emptied, gang, soon)):
        return None
    # A long queue has few kinds of gang, and a search that fails for one fails for the next.
    fruitless = cycle.remember(preempt, set[object])
    search = (entitlement(cycle, gang), bool(emptied), gang.pod_sets, layout_of(gang), node_filter)
    if search in fruitless and not backfilled:
        return None
    candidates = {each.gang.ref: (each, StopReason.HOLD_RECLAIMED) for each in backfilled}
    if emptied:
        asked = (pods.requirements for pods in gang.pod_sets)
        lower = (*outranked_gangs(cycle, gang), *outranked_pods(cycle, gang, asked))
        candidates |= {each.gang.ref: (each, StopReason.PREEMPTED) for each in lower}
    for each in cycle.evictable(lambda each: each.gang.preemptible) if serves else ():
        candidates[each.gang.ref] = (each, StopReason.ROOM_RECLAIMED)
    victims = choose_victims(
        cycle.snapshot,
        [each for each, _ in candidates.values()],
        lambda snapshot: fits(snapshot, gang, soon),
        lowest_and_smallest(cycle.snapshot.wiring),
        cycle.disruptions_allowed,
    )
    if not victims:
        fruitless.add(search)
        return None
    with cycle.as_if_gone(victims):
        nodes = place(gang, node_filter)
    if not nodes:
        return None
    placed = replace(gang, nominated=nodes)
    evicted = [each for each in victims if not is_left_to_scheduler(each)]
    displaced = [] if evicted else displaced_for(cycle, placed, node_filter, is_first_try=True)
    if displaced:
        displace(cycle, gang, displaced)
        return Room(nodes, is_ready=True)
    with cycle.as_if_gone(evicted):
        displaced = displaced_for(cycle, placed, soon, STAYING, is_first_try=True)
    for victim in evicted if displaced else victims:
        cycle.evict([victim], Eviction(candidates[victim.gang.ref][1], gang.ref))
    displace(cycle, gang, displaced)
    return Room(nodes, is_ready=False)


def is_left_to_scheduler(victim: Running) -> bool:
    """Whether kube-scheduler might preempt it instead. A pod under a budget goes through the Eviction API,
    which alone charges the budget atomically."""
    standing = victim.allocations[0].standing
    return standing is not None and standing.removal is Removal.UNPLACED and not victim.budgets


def displacement(cycle: CycleState, demand: Demand, *, is_first_try: bool) -> Displacement:
    """After the first try, a pod under a budget that allows it may be displaced too, since it has taken the
    place of one that was evicted."""
    return Displacement(
        demand.priority,
        cycle.inputs.budget_selectors,
        cycle.disruptions_allowed,
        lambda each: outranks(cycle, demand, each) and not (is_first_try and each.budgets),
    )


def displaced_for(
    cycle: CycleState,
    gang: Gang,
    node_filter: NodeFilter,
    kinds: Kinds = PRESENT,
    *,
    is_first_try: bool = False,
) -> list[Running]:
    """The pods that kube-scheduler would preempt if the gang started on its nominated nodes. Empty unless
    that is all it takes."""
    if not may_preempt(cycle, gang):
        return []
    if cycle.policy.may_share:
        node_filter = node_filter._replace(shareable=ALL_LEAVES)
    found = displacement(cycle, gang, is_first_try=is_first_try).victims(
        cycle.snapshot, gang.allocations(gang.nominated), kinds
    )
    is_enough = (
        found and place_as_before(without_gangs(cycle.snapshot, found), gang, node_filter) == gang.nominated
    )
    return found if is_enough else []


def displace(cycle: CycleState, demand: Demand, victims: Sequence[Running]) -> None:
    """Records evictions that kube-scheduler will carry out, once the demand's pods are ungated."""
    alive = [each for each in victims if not each.allocations[0].is_deleted]
    cycle.evict(alive, Eviction(StopReason.PREEMPTED, demand.ref))
    cycle.result.displaced.update(each.gang.ref for each in alive)
