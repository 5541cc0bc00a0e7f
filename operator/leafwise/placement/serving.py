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

from leafwise.placement.access import ALL_LEAVES, Access
from leafwise.placement.budget import affordable_leaves
from leafwise.placement.claims import (
    BORROWED,
    FOR_FIRM_WORK,
    FOR_ROOM,
    IGNORING_HOLDS,
    KEPT,
    LEAVING,
    PASSING,
    RESERVED,
    STANDING,
    STAYING,
    Tenures,
    View,
)
from leafwise.placement.demands import Eviction, Service
from leafwise.placement.draft import Draft
from leafwise.placement.fit import Requests
from leafwise.placement.foresight import delay_for_replicas
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.reasons import counted, why_not_yet, why_replicas_wait
from leafwise.placement.replicas import place_replicas
from leafwise.placement.victims import choose_victims, fewest_and_youngest, within_budgets, without_gangs


@dataclass
class _Growth:
    """One service's way through a plan."""

    draft: Draft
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
    def has_its_room(self) -> bool:
        return len(self.nodes) - self.awaited >= self.service.reserved

    def access(self, view: View) -> Access:
        return self.draft.access(self.service, self.service.shape, view)

    def find(
        self,
        access: Access,
        count: int,
        occupancy: Occupancy | None = None,
        delay: dict[str, tuple[float, int]] | None = None,
        idle: dict[str, float] | None = None,
    ) -> list[str]:
        return place_replicas(
            occupancy or self.draft.occupancy,
            access,
            count,
            beside=self.nodes,
            expected=self.most,
            min_groups=self.service.min_groups,
            max_serving_groups=self.draft.max_serving_groups(self.service),
            delay=delay,
            idle=idle,
            near=self.draft.near(self.service),
        )

    def take(self, nodes: Sequence[str], tenure: Tenures) -> None:
        if nodes:
            self.draft.claim(partial(self.service.claims, nodes, tenure))
        self.nodes += nodes
        self.unserved = max(self.unserved - len(nodes), 0)

    def start(self, access: Access, goal: int) -> None:
        if nodes := self.find(access, min(self.unserved, goal - len(self.nodes))):
            starts = self.draft.plan.starts
            starts[self.service.work] = (*starts.get(self.service.work, ()), *nodes)
            self.take(nodes, STANDING)

    def clear(self, count: int) -> int:
        """Keeps room that is free or about to be, and evicts borrowers for the rest. Returns how much."""
        draft, soon = self.draft, self.access(IGNORING_HOLDS).once_gone(LEAVING)
        nodes = self.find(soon, count)
        if len(nodes) < count and (borrowers := draft.evictable(lambda each: each.gang.preemptible)):
            reachable = len(self.find(soon, count, without_gangs(draft.occupancy, borrowers)))

            def enough(occupancy: Occupancy) -> bool:
                return (
                    soon.room(occupancy) >= reachable and len(self.find(soon, count, occupancy)) >= reachable
                )

            victims = reachable > len(nodes) and choose_victims(
                draft.occupancy, borrowers, enough, fewest_and_youngest, draft.disruptions_allowed
            )
            if victims:
                draft.evict(victims, Eviction("RoomReclaimed", self.service.work))
                nodes = self.find(soon, count)
        self.take(nodes, KEPT)
        return len(nodes)

    def await_jobs(self, count: int, tenure: Tenures) -> None:
        """Keeps new work off the leaves that running jobs will give up soonest."""
        eventual = self.access(FOR_ROOM).once_gone(PASSING)
        if count > 0 and eventual.room(self.draft.occupancy):
            delay = delay_for_replicas(self.draft.occupancy, eventual, self.draft.ends())
            nodes = self.find(eventual, count, delay=delay)
            self.take(nodes, tenure)
            self.awaited += len(nodes)

    def provide_for_waiting(self, goal: int) -> None:
        draft, work = self.draft, self.service.work
        if min(self.unserved, goal - len(self.nodes)) <= 0:
            return
        waiting = self.service.waiting - len(draft.plan.starts.get(work, ()))
        before = draft.occupancy, self.access(IGNORING_HOLDS)
        if self.clear(min(self.unserved, goal - len(self.nodes))) and not self.unserved:
            kept = self.nodes[-waiting:]
            draft.plan.waits[work] = why_not_yet(
                draft.occupancy, self.service, kept, counted(waiting, "replica")
            )
            return
        if draft.policy.may_share:
            self.start(self.access(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES), goal)
            self.start(self.access(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES, wired=False), goal)
        elif affordable := affordable_leaves(draft):
            self.start(self.access(IGNORING_HOLDS)._replace(shareable=affordable), goal)
        self.await_jobs(min(self.unserved, goal - len(self.nodes)), KEPT)
        self.explain(*before)

    def explain(self, occupancy: Occupancy, access: Access) -> None:
        plan, work = self.draft.plan, self.service.work
        waiting = self.service.waiting - len(plan.starts.get(work, ()))
        if not waiting:
            plan.waits.pop(work, None)
        elif self.draft.explain:
            plan.waits[work] = why_replicas_wait(occupancy, self.service, access, waiting)

    def idle_room(self) -> dict[str, float] | None:
        """By group. Room that lies under borrowers costs firm jobs nothing, so it goes there first, unless
        a disruption budget would stop it from being reclaimed."""
        draft = self.draft
        # Under a limit on groups, the room decides where others may serve, and so it must stay put.
        if not draft.occupancy.has(BORROWED) or draft.max_serving_groups(self.service) is not None:
            return None
        idle: dict[str, float] = defaultdict(float)
        for offer in self.access((STAYING,))._replace(shareable=ALL_LEAVES).offers(draft.occupancy):
            idle[offer.reach.group] += offer.total
        for each in draft.agenda.running:
            if (
                each.budgets
                and each.gang.preemptible
                and not within_budgets([each], draft.disruptions_allowed)
            ):
                nodes = [claim.node for claim in each.claims]
                idle |= dict.fromkeys(
                    draft.occupancy.wiring.count_by_group(nodes, self.service.use), math.inf
                )
        return idle

    def reserve(self, goal: int, headroom: int = 0) -> None:
        if self.unserved or goal <= len(self.nodes):
            return
        before = len(self.nodes)
        if headroom:
            self.clear(min(headroom, goal - before))
        self.take(self.find(self.access(FOR_ROOM), goal - len(self.nodes), idle=self.idle_room()), RESERVED)
        room = self.draft.plan.room
        room[self.service.work] = room.get(self.service.work, 0) + len(self.nodes) - before
        self.await_jobs(goal - len(self.nodes), RESERVED)


def plan_latency_services(draft: Draft, services: Sequence[Service]) -> None:
    """Reservations come first, so that no service can grow into another's; then replicas; then surges."""
    services = [service for service in services if not draft.lacks_fabric(service)]
    trial = draft.fork()
    growths = _honour_reservations(trial, [services])
    if not all(growth.has_its_room for growth in growths):
        # Small replicas may have broken up the only nodes that large ones fit on.
        by_size = sorted(services, key=_size, reverse=True)
        rounds = [list(alike) for _, alike in groupby(by_size, _size)]
        if len(rounds) > 1:
            second = draft.fork()
            repacked = _honour_reservations(second, rounds)
            if all(growth.has_its_room for growth in repacked):
                trial, growths = second, sorted(repacked, key=lambda growth: growth.service.turn)
    draft.adopt(trial)
    for growth in growths:
        growth.draft = draft
    for growth in growths:
        growth.start(growth.access(IGNORING_HOLDS), growth.wanted)
        growth.provide_for_waiting(growth.wanted)
    for growth in growths:
        growth.reserve(growth.most)


def _honour_reservations(draft: Draft, rounds: Sequence[Sequence[Service]]) -> list[_Growth]:
    """Within a round, replicas that wait come before room for those that may."""
    everyone = []
    for services in rounds:
        growths = [_Growth(draft, service) for service in services]
        for growth in growths:
            growth.start(growth.access(IGNORING_HOLDS), growth.service.reserved)
        for growth in growths:
            growth.provide_for_waiting(growth.service.reserved)
            growth.reserve(growth.service.reserved, growth.wanted * draft.policy.headroom_percent // 100)
        everyone += growths
    return everyone


def _size(service: Service) -> tuple[int, Requests]:
    return service.shape.accelerators, service.shape.requests


def plan_light_service(draft: Draft, service: Service) -> None:
    if service.waiting and not draft.lacks_fabric(service):
        growth = _Growth(draft, service)
        growth.start(growth.access(FOR_FIRM_WORK), growth.wanted)
        growth.explain(draft.occupancy, growth.access(FOR_FIRM_WORK))
