"""Replicas, and the room that is kept for more of them.

The room is not stored. Every plan lays it out afresh before any job is considered, and firm work is placed
only outside it, so the last layout always remains possible. That lets the room follow the serving leaves as
they grow and shrink and move onto groups that only borrowers occupy, and leaves nothing to leak or to
recover after a crash.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Eviction, Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.fit.requirements import Requests
from leafwise.placement.pending.reasons import counted, why_not_yet, why_replicas_wait
from leafwise.placement.preemption.victims import (
    choose_victims,
    fewest_and_youngest,
    within_budgets,
    without_gangs,
)
from leafwise.placement.queue.start_estimate import delay_for_replicas
from leafwise.placement.serving.replicas import place_replicas
from leafwise.placement.snapshot.allocations import (
    FOR_NON_PREEMPTIBLE,
    FOR_RESERVATIONS,
    IGNORING_HOLDS,
    NOMINATED,
    PASSING,
    PREEMPTIBLE,
    RESERVED,
    SERVICE,
    STAYING,
    TERMINATING,
    AllocationMask,
    Kinds,
)
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.budget import affordable_leaves


@dataclass
class _Growth:
    """One service's way through a plan."""

    cycle: CycleState
    service: Service
    nodes: list[str] = field(init=False)
    """Of its replicas, and of the room laid out for it so far."""
    unserved: int = field(init=False)
    """Waiting replicas that have neither a node nor room yet."""
    awaited: int = 0
    """How much of its room is still in the hands of firm jobs."""

    def __post_init__(self) -> None:
        self.nodes = list(self.service.running)
        self.unserved = self.service.waiting

    @property
    def wanted(self) -> int:
        return max(self.service.replicas, len(self.service.running) + self.service.waiting)

    @property
    def most(self) -> int:
        return max(self.wanted, self.service.reserved, self.service.replicas + self.service.surge)

    @property
    def has_its_reservation(self) -> bool:
        return len(self.nodes) - self.awaited >= self.service.reserved

    def node_filter(self, mask: AllocationMask) -> NodeFilter:
        return self.cycle.node_filter(self.service, self.service.requirements, mask)

    def find(
        self,
        node_filter: NodeFilter,
        count: int,
        snapshot: Snapshot | None = None,
        delay: dict[str, tuple[float, int]] | None = None,
        idle: dict[str, float] | None = None,
    ) -> list[str]:
        return place_replicas(
            snapshot or self.cycle.snapshot,
            node_filter,
            count,
            beside=self.nodes,
            expected=self.most,
            min_groups=self.service.min_groups,
            max_serving_groups=self.cycle.max_serving_groups(self.service),
            delay=delay,
            idle=idle,
            near=self.cycle.near(self.service),
        )

    def take(self, nodes: Sequence[str], kind: Kinds) -> None:
        if nodes:
            self.cycle.allocate(partial(self.service.allocations, nodes, kind))
        self.nodes += nodes
        self.unserved = max(self.unserved - len(nodes), 0)

    def start(self, node_filter: NodeFilter, goal: int) -> None:
        if nodes := self.find(node_filter, min(self.unserved, goal - len(self.nodes))):
            starts = self.cycle.result.starts
            starts[self.service.ref] = (*starts.get(self.service.ref, ()), *nodes)
            self.take(nodes, SERVICE)

    def clear(self, count: int) -> int:
        """Keeps room that is free or about to be, and evicts borrowers for the rest. Returns how much."""
        cycle, soon = self.cycle, self.node_filter(IGNORING_HOLDS).once_gone(TERMINATING)
        nodes = self.find(soon, count)
        if len(nodes) < count and (borrowers := cycle.evictable(lambda each: each.gang.preemptible)):
            reachable = len(self.find(soon, count, without_gangs(cycle.snapshot, borrowers)))

            def enough(snapshot: Snapshot) -> bool:
                return (
                    soon.capacity(snapshot) >= reachable
                    and len(self.find(soon, count, snapshot)) >= reachable
                )

            victims = reachable > len(nodes) and choose_victims(
                cycle.snapshot, borrowers, enough, fewest_and_youngest, cycle.disruptions_allowed
            )
            if victims:
                cycle.evict(victims, Eviction(StopReason.ROOM_RECLAIMED, self.service.ref))
                nodes = self.find(soon, count)
        self.take(nodes, NOMINATED)
        return len(nodes)

    def await_jobs(self, count: int, kind: Kinds) -> None:
        """Keeps new work off the leaves that running jobs will give up soonest."""
        eventual = self.node_filter(FOR_RESERVATIONS).once_gone(PASSING)
        if count > 0 and eventual.capacity(self.cycle.snapshot):
            delay = delay_for_replicas(self.cycle.snapshot, eventual, self.cycle.ends())
            nodes = self.find(eventual, count, delay=delay)
            self.take(nodes, kind)
            self.awaited += len(nodes)

    def provide_for_waiting(self, goal: int) -> None:
        cycle, ref = self.cycle, self.service.ref
        if min(self.unserved, goal - len(self.nodes)) <= 0:
            return
        waiting = self.service.waiting - len(cycle.result.starts.get(ref, ()))
        before = cycle.snapshot, self.node_filter(IGNORING_HOLDS)
        if self.clear(min(self.unserved, goal - len(self.nodes))) and not self.unserved:
            nominated = self.nodes[-waiting:]
            cycle.result.pending[ref] = why_not_yet(
                cycle.snapshot, self.service, nominated, counted(waiting, "replica")
            )
            return
        if cycle.policy.may_share:
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES), goal)
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES, wired=False), goal)
        elif affordable := affordable_leaves(cycle):
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=affordable), goal)
        self.await_jobs(min(self.unserved, goal - len(self.nodes)), NOMINATED)
        self.explain(*before)

    def explain(self, snapshot: Snapshot, node_filter: NodeFilter) -> None:
        plan, ref = self.cycle.result, self.service.ref
        waiting = self.service.waiting - len(plan.starts.get(ref, ()))
        if not waiting:
            plan.pending.pop(ref, None)
        elif self.cycle.explain:
            plan.pending[ref] = why_replicas_wait(snapshot, self.service, node_filter, waiting)

    def idle_capacity(self) -> dict[str, float] | None:
        """By group. Room that lies under borrowers costs firm jobs nothing, so it goes there first, unless
        a disruption budget would stop it from being reclaimed."""
        cycle = self.cycle
        # Under a limit on groups, the room decides where others may serve, and so it must stay put.
        if not cycle.snapshot.has(PREEMPTIBLE) or cycle.max_serving_groups(self.service) is not None:
            return None
        idle: dict[str, float] = defaultdict(float)
        for offer in self.node_filter((STAYING,))._replace(shareable=ALL_LEAVES).offers(cycle.snapshot):
            idle[offer.reach.group] += offer.total
        for each in cycle.inputs.running:
            if (
                each.budgets
                and each.gang.preemptible
                and not within_budgets([each], cycle.disruptions_allowed)
            ):
                nodes = [allocation.node for allocation in each.allocations]
                idle |= dict.fromkeys(cycle.snapshot.wiring.count_by_group(nodes, self.service.use), math.inf)
        return idle

    def reserve(self, goal: int, headroom: int = 0) -> None:
        if self.unserved or goal <= len(self.nodes):
            return
        before = len(self.nodes)
        if headroom:
            self.clear(min(headroom, goal - before))
        self.take(
            self.find(self.node_filter(FOR_RESERVATIONS), goal - len(self.nodes), idle=self.idle_capacity()),
            RESERVED,
        )
        capacity = self.cycle.result.reserved_capacity
        capacity[self.service.ref] = capacity.get(self.service.ref, 0) + len(self.nodes) - before
        self.await_jobs(goal - len(self.nodes), RESERVED)


def plan_latency_services(cycle: CycleState, services: Sequence[Service]) -> None:
    """Reservations come first, so that no service can grow into another's; then replicas; then surges."""
    services = [service for service in services if not cycle.lacks_fabric(service)]
    trial = cycle.fork()
    growths = _honour_reservations(trial, [services])
    if not all(growth.has_its_reservation for growth in growths):
        # Small replicas may have broken up the only nodes that large ones fit on.
        by_size = sorted(services, key=_size, reverse=True)
        rounds = [list(alike) for _, alike in groupby(by_size, _size)]
        if len(rounds) > 1:
            second = cycle.fork()
            repacked = _honour_reservations(second, rounds)
            if all(growth.has_its_reservation for growth in repacked):
                trial, growths = second, sorted(repacked, key=lambda growth: growth.service.queue_order)
    cycle.adopt(trial)
    for growth in growths:
        growth.cycle = cycle
    for growth in growths:
        growth.start(growth.node_filter(IGNORING_HOLDS), growth.wanted)
        growth.provide_for_waiting(growth.wanted)
    for growth in growths:
        growth.reserve(growth.most)


def _honour_reservations(cycle: CycleState, rounds: Sequence[Sequence[Service]]) -> list[_Growth]:
    """Within a round, replicas that wait come before room for those that may."""
    everyone = []
    for services in rounds:
        growths = [_Growth(cycle, service) for service in services]
        for growth in growths:
            growth.start(growth.node_filter(IGNORING_HOLDS), growth.service.reserved)
        for growth in growths:
            growth.provide_for_waiting(growth.service.reserved)
            growth.reserve(growth.service.reserved, growth.wanted * cycle.policy.headroom_percent // 100)
        everyone += growths
    return everyone


def _size(service: Service) -> tuple[int, Requests]:
    return service.requirements.accelerators, service.requirements.requests


def plan_light_service(cycle: CycleState, service: Service) -> None:
    if service.waiting and not cycle.lacks_fabric(service):
        growth = _Growth(cycle, service)
        growth.start(growth.node_filter(FOR_NON_PREEMPTIBLE), growth.wanted)
        growth.explain(cycle.snapshot, growth.node_filter(FOR_NON_PREEMPTIBLE))
