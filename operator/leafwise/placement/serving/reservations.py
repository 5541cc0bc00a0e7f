"""Plans services: starts their replicas, and reserves capacity for more of them.

Reservations are not stored. Every cycle lays them out afresh before any job is considered, and
non-preemptible jobs are placed only outside them, so the last layout always remains possible. That lets a
reservation follow the serving leaves as they grow and shrink, and move onto groups that only preemptible jobs
occupy. It also leaves nothing to leak or to recover after a crash.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import GangService, Service
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.fit.requirements import Requests
from leafwise.placement.pending.hints import own_obstacle, with_priority_hint
from leafwise.placement.pending.reasons import counted, hinted, why_not_yet, why_replicas_wait
from leafwise.placement.preemption.for_replicas import preempt_for_replicas, start_over_evicted
from leafwise.placement.preemption.victims import (
    choose_victims,
    fewest_and_youngest,
    without_gangs,
)
from leafwise.placement.queue.start_estimate import delay_for_replicas
from leafwise.placement.result import Eviction
from leafwise.placement.serving.borrowed import borrowed_capacity, idle_capacity
from leafwise.placement.serving.group_reservations import GroupGrowth
from leafwise.placement.serving.peak import keep_leaves_for_peaks
from leafwise.placement.serving.replicas import place_replicas
from leafwise.placement.snapshot.allocations import (
    FOR_NON_PREEMPTIBLE,
    FOR_RESERVATIONS,
    IGNORING_HOLDS,
    NOMINATED,
    PASSING,
    RESERVED,
    SERVICE,
    TERMINATING,
    AllocationMask,
    Kinds,
)
from leafwise.placement.snapshot.cells import Offer
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.reclaim import reclaim_for_replicas, replicas_within_guarantee
from leafwise.placement.topology.budget import affordable_leaves


@dataclass
class _Growth:
    """The progress of one service in a cycle: its replicas started, nominated and reserved for."""

    cycle: CycleState
    service: Service
    nodes: list[str] = field(init=False)
    """The nodes of its replicas, and of the capacity set aside for it so far."""
    unserved: int = field(init=False)
    """Pending replicas that have neither a node nor capacity set aside yet."""
    awaited: int = 0
    """How many of `nodes` are still occupied by non-preemptible jobs."""

    def __post_init__(self) -> None:
        self.nodes = list(self.service.running)
        self.unserved = self.service.waiting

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
        offers: Sequence[Offer] | None = None,
    ) -> list[str]:
        return place_replicas(
            snapshot or self.cycle.snapshot,
            node_filter,
            count,
            beside=self.nodes,
            expected=self.service.most,
            min_groups=self.service.min_groups,
            max_serving_groups=self.cycle.max_serving_groups(self.service),
            delay=delay,
            idle=idle,
            offers=offers,
            near=self.cycle.near(self.service),
        )

    def how_many(self, node_filter: NodeFilter, count: int, snapshot: Snapshot) -> int:
        """How many nodes `find` would give. Only constraints and a limit on groups leave capacity unused."""
        if (
            node_filter.requirements.constraints is None
            and self.cycle.max_serving_groups(self.service) is None
        ):
            return min(node_filter.capacity(snapshot), count)
        return len(self.find(node_filter, count, snapshot))

    def take(self, nodes: Sequence[str], kind: Kinds) -> None:
        if nodes:
            snapshot, (like,) = self.cycle.snapshot, self.service.allocations(nodes[:1], kind)
            self.cycle.snapshot = snapshot.with_runs(snapshot.runs.of_replicas(like, nodes))
        if kind == RESERVED and self.service.rises:
            numbered = enumerate(self.service.allocations(nodes, kind), len(self.nodes) + 1)
            times = ((self.service.needs_at(number), allocation) for number, allocation in numbered)
            self.cycle.needed_later += tuple(each for each in times if each[0])
        self.nodes += nodes
        self.unserved = max(self.unserved - len(nodes), 0)

    def start(self, node_filter: NodeFilter, goal: int) -> None:
        if nodes := self.find(node_filter, min(self.unserved, goal - len(self.nodes))):
            starts = self.cycle.result.starts
            starts[self.service.ref] = (*starts.get(self.service.ref, ()), *nodes)
            self.take(nodes, SERVICE)

    def start_waiting(self, goal: int) -> None:
        if self.unserved:
            self.start(self.node_filter(IGNORING_HOLDS), goal)

    def start_beside_partners(self, goal: int) -> None:
        """Starts one replica in each of its groups, before a partner can fill any of them."""
        if self.service.colocate and self.service.min_groups > 1:
            self.start(self.node_filter(IGNORING_HOLDS), min(goal, self.service.min_groups))

    def clear(self, count: int) -> int:
        """Nominates nodes for up to `count` replicas, and returns for how many.

        It takes capacity that is free or about to be, and evicts preemptible jobs for the rest.
        """
        cycle, soon = self.cycle, self.node_filter(IGNORING_HOLDS).once_gone(TERMINATING)
        nodes = self.find(soon, count)
        if len(nodes) < count and (preemptible := cycle.evictable(lambda each: each.gang.preemptible)):
            reachable = self.how_many(soon, count, without_gangs(cycle.snapshot, preemptible))

            def enough(snapshot: Snapshot) -> bool:
                return (
                    soon.capacity(snapshot) >= reachable and self.how_many(soon, count, snapshot) >= reachable
                )

            victims = reachable > len(nodes) and choose_victims(
                cycle.snapshot, preemptible, enough, fewest_and_youngest, cycle.disruptions_allowed
            )
            if victims:
                cycle.evict(victims, Eviction(StopReason.ROOM_RECLAIMED, self.service.ref))
                nodes = self.find(soon, count)
        self.take(nodes, NOMINATED)
        return len(nodes)

    def reclaim(self, goal: int) -> int:
        """Nominates nodes for the replicas that its team's guarantee covers, and returns for how many."""
        soon = self.node_filter(IGNORING_HOLDS).once_gone(TERMINATING)
        count = min(self.unserved, goal - len(self.nodes))
        nodes = reclaim_for_replicas(self.cycle, self.service, count, partial(self.find, soon))
        self.take(nodes, NOMINATED)
        return len(nodes)

    def await_jobs(self, count: int, kind: Kinds) -> None:
        """Sets aside the capacity that running jobs free soonest, to keep new workloads off its leaves."""
        if count <= 0:
            return
        eventual = self.node_filter(FOR_RESERVATIONS).once_gone(PASSING)
        if eventual.capacity(self.cycle.snapshot):
            delay = delay_for_replicas(self.cycle.snapshot, eventual, self.cycle.ends())
            nodes = self.find(eventual, count, delay=delay)
            self.take(nodes, kind)
            self.awaited += len(nodes)

    def provide_for_waiting(self, goal: int) -> None:
        """Finds capacity for replicas that could not start: by eviction, by sharing leaves, or by waiting."""
        cycle = self.cycle
        start_over_evicted(self, IGNORING_HOLDS, goal)
        if min(self.unserved, goal - len(self.nodes)) <= 0:
            return
        before = cycle.snapshot, self.node_filter(IGNORING_HOLDS)
        if self.clear(min(self.unserved, goal - len(self.nodes))) + self.reclaim(goal) and not self.unserved:
            self.explain_nominations()
            return
        if cycle.policy.may_share:
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES), goal)
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=ALL_LEAVES, wired=False), goal)
        elif affordable := affordable_leaves(cycle):
            self.start(self.node_filter(IGNORING_HOLDS)._replace(shareable=affordable), goal)
        if preempt_for_replicas(self, IGNORING_HOLDS, goal):
            return
        self.await_jobs(min(self.unserved, goal - len(self.nodes)), NOMINATED)
        self.explain(*before)

    def start_within_guarantee(self) -> None:
        """Starts the replicas that its team's guarantee covers, on held nodes too."""
        covered = replicas_within_guarantee(self.cycle, self.service) if self.unserved else 0
        if covered > 0:
            self.start(self.node_filter(IGNORING_HOLDS), len(self.nodes) + covered)

    def explain_nominations(self) -> None:
        """Gives the reason of a service whose waiting replicas all have nodes set aside."""
        plan, ref = self.cycle.result, self.service.ref
        waiting = self.service.waiting - len(plan.starts.get(ref, ()))
        what = counted(waiting, "replica")
        plan.pending[ref] = why_not_yet(self.cycle.snapshot, self.service, self.nodes[-waiting:], what)

    def explain(self, snapshot: Snapshot, node_filter: NodeFilter) -> None:
        plan, ref = self.cycle.result, self.service.ref
        waiting = self.service.waiting - len(plan.starts.get(ref, ()))
        if not waiting:
            plan.pending.pop(ref, None)
        elif self.cycle.explain:
            pending = why_replicas_wait(snapshot, self.service, node_filter, waiting)
            pending = with_priority_hint(self.cycle, self.service, node_filter, pending)
            hint = own_obstacle(snapshot, self.service, node_filter)
            plan.pending[ref] = hinted(pending, hint) if hint else pending

    def reserve(self, goal: int, headroom: int = 0) -> None:
        """Reserves capacity up to `goal` replicas. Preemptible jobs are kept out of `headroom` of them."""
        if self.unserved or goal <= len(self.nodes):
            return
        before = len(self.nodes)
        if headroom:
            self.clear(min(headroom, goal - before))
        node_filter = self.node_filter(FOR_RESERVATIONS)
        borrowed = borrowed_capacity(self.cycle, node_filter, goal - len(self.nodes))
        if borrowed:
            self.take(self.find(node_filter, goal - len(self.nodes), offers=borrowed), RESERVED)
            node_filter = self.node_filter(FOR_RESERVATIONS)
        if goal > len(self.nodes):
            groups = frozenset([offer.reach.group for offer in node_filter.offers(self.cycle.snapshot)])
            idle = idle_capacity(self.cycle, self.service, groups)
            self.take(self.find(node_filter, goal - len(self.nodes), idle=idle), RESERVED)
        capacity = self.cycle.result.reserved_capacity
        capacity[self.service.ref] = capacity.get(self.service.ref, 0) + len(self.nodes) - before
        self.await_jobs(goal - len(self.nodes), RESERVED)


def plan_latency_services(cycle: CycleState, services: Sequence[Service]) -> None:
    """Starts the replicas of inference services, and reserves their capacity.

    Reservations come first, so that no service can grow into another's; then further replicas; then rollout
    surges.
    """
    services = [service for service in services if not cycle.lacks_fabric(service)]
    growths = _honour_in_best_order(cycle, services)
    for growth in growths:
        growth.start_beside_partners(growth.service.wanted)
    for growth in growths:
        growth.start_waiting(growth.service.wanted)
        growth.provide_for_waiting(growth.service.wanted)
    for growth in growths:
        growth.reserve(growth.service.most)
    keep_leaves_for_peaks(cycle, [(growth.service, growth.nodes) for growth in growths])


def _honour_in_best_order(cycle: CycleState, services: Sequence[Service]) -> list[_Growth | GroupGrowth]:
    """In queue order, or by size if only that gives every service its reservation."""
    rounds = [list(alike) for _, alike in groupby(sorted(services, key=_size, reverse=True), _size)]
    if len(rounds) < 2:
        return _honour_reservations(cycle, [services])
    trial = cycle.fork()
    growths = _honour_reservations(trial, [services])
    if not all(growth.has_its_reservation for growth in growths):
        # Small replicas may have broken up the only nodes that large ones fit on.
        second = cycle.fork()
        repacked = _honour_reservations(second, rounds)
        if all(growth.has_its_reservation for growth in repacked):
            trial, growths = second, sorted(repacked, key=lambda growth: growth.service.queue_order)
    cycle.adopt(trial)
    for growth in growths:
        growth.cycle = cycle
    return growths


def _honour_reservations(
    cycle: CycleState, rounds: Sequence[Sequence[Service]]
) -> list[_Growth | GroupGrowth]:
    """Gives each service its reserved capacity. Within a round, pending replicas come before future ones."""
    everyone = []
    for services in rounds:
        growths = [
            GroupGrowth(cycle, each) if isinstance(each, GangService) else _Growth(cycle, each)
            for each in services
        ]
        for growth in growths:
            growth.start_beside_partners(growth.service.reserved)
        for growth in growths:
            growth.start_waiting(growth.service.reserved)
        for growth in growths:
            growth.provide_for_waiting(growth.service.reserved)
            growth.reserve(
                growth.service.reserved, growth.service.wanted * cycle.policy.headroom_percent // 100
            )
        everyone += growths
    return everyone


def _size(service: Service) -> tuple[Amount, Requests]:
    return service.accelerators, service.requirements.requests


def plan_light_service(cycle: CycleState, service: Service) -> None:
    """Starts the pending replicas of a Light service, which reserves nothing."""
    if service.waiting and not cycle.lacks_fabric(service):
        growth = _Growth(cycle, service)
        growth.start(growth.node_filter(FOR_NON_PREEMPTIBLE), growth.service.wanted)
        growth.start_within_guarantee()
        before = cycle.snapshot
        if growth.reclaim(service.wanted) and not growth.unserved:
            growth.explain_nominations()
        elif not preempt_for_replicas(growth, FOR_NON_PREEMPTIBLE, service.wanted):
            growth.explain(before, growth.node_filter(FOR_NON_PREEMPTIBLE))
