"""From the cache to a plan. The operator and the commands that only look both use it, and so agree."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef
from leafwise.controllers.cache import Cache
from leafwise.controllers.fabric.degraded import avoided_by_status
from leafwise.controllers.fabric.wiring import FabricWiring
from leafwise.controllers.observer import Observer
from leafwise.controllers.predictions import Predictions
from leafwise.controllers.resolver import Resolver
from leafwise.controllers.tracked import Tracked
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Gang, GangService, Running, Service
from leafwise.placement.inputs import Budget, Movable, Policy, SchedulingInput
from leafwise.placement.planner import plan, run_cycle
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.records.meters import stored_meters
from leafwise.records.placements import ADMITTED
from leafwise.workload.demand import Sender
from leafwise.workload.gang_service import gang_service
from leafwise.workload.transitions import Decision


class Scheduler:
    def __init__(self, cache: Cache, resolver: Resolver) -> None:
        self.cache = cache
        self.resolver = resolver
        self.observer = Observer(cache, resolver)
        self.wiring = FabricWiring(cache)
        self.predictions = Predictions(cache.state)
        self.degraded: Mapping[str, str] | None = {}
        """The nodes that telemetry keeps new pods off. None for those that the Fabrics' statuses list."""
        self.inputs = SchedulingInput()
        self.cycle = CycleState(cache.state.snapshot(), self.inputs, Policy(), cache.clock(), explain=True)
        """The last plan, with the cluster as it would leave it."""
        self.result = self.cycle.result
        self.repredicted: set[str] = set()
        """The workloads whose prediction the last `gather` has changed."""
        self._planned_on: tuple[Snapshot, SchedulingInput, Policy] | None = None
        self._awaits_reservation = False
        self.wiring.on_rewired(self.observer.changes.revisit)

    @property
    def next_due(self) -> float:
        avoided = (until for until, _ in self.cache.avoided.values())
        parts = (self.cache, self.resolver, self.wiring, self.observer.changes.queue)
        return min(self.result.wake_at, *avoided, *(part.next_due for part in parts))

    def observe(self) -> list[WorkloadRef]:
        """Brings the cluster state and the planner's input up to date. Returns the workloads looked at."""
        self.wiring.catch_up()
        self.cache.set_degraded(avoided_by_status(self.cache) if self.degraded is None else self.degraded)
        self.cache.catch_up()
        self.resolver.catch_up()
        observed = self.observer.observe_changed()
        self.repredicted = set()
        self._gather()
        return observed

    def decide(self) -> bool:
        """Plans, unless nothing that a plan depends on has changed. Returns whether it did."""
        self._stop_avoiding()
        if self._state() == self._planned_on and self.cache.clock() < self.result.wake_at:
            return False
        self._planned_on = None
        while self._planned_on is None:
            try:
                self.cycle = run_cycle(*self._state(), self.cache.clock())
                self.result = self.cycle.result
                self._planned_on = self._state()
            except Exception as error:
                self._set_culprit_aside(error)
        self._stop_avoiding()
        for ref in self.result.nominations:
            self.resolver.hurry(WorkloadRef.of(ref).with_variant(0))
        return True

    def decision_for(self, tracked: Tracked) -> Decision:
        """What the last plan says of a workload. Nothing is started or recorded on an unconfirmed demand."""
        demand, ref, result = tracked.assessment.demand, tracked.ref, self.result
        moves = [move for move in result.moves if move.ref == ref]
        if demand.services:
            called_off = [name for service, name in result.called_off if service == ref]
            return Decision(
                replicas=result.starts, footprints=result.footprints, moves=moves, called_off=called_off
            )
        eviction = result.evictions.get(ref)
        if demand.gang is None or demand.unconfirmed or self._awaits_reservation:
            return Decision(eviction=eviction, moves=moves)
        gangs = (demand.gang, *(gang for gang, _ in demand.joiners))
        decisions = (
            self._decided(gang)._replace(eviction=eviction, joiner=n) for n, gang in enumerate(gangs)
        )
        return max(decisions, key=lambda each: (bool(each.start), bool(each.nominated)))

    def _decided(self, gang: Gang) -> Decision:
        result, ref = self.result, gang.ref
        nominated = result.nominations.get(ref, ())
        return Decision(
            start=result.starts.get(ref, ()),
            nominated=nominated if nominated != gang.nominated else None,
            footprint=result.footprints.get(ref),
            overtakes=result.overtakes.get(ref),
        )

    def _state(self) -> tuple[Snapshot, SchedulingInput, Policy]:
        return self.cache.state.snapshot(), self.inputs, self.cache.rules.policy

    def _gather(self) -> None:
        gangs: list[Gang] = []
        running: list[Running] = []
        senders: list[Sender] = []
        serving: list[Tracked] = []
        parts: list[Tracked] = []
        unread: list[str] = []
        starting: list[str] = []
        has_contest, has_teams = False, self.cache.rules.policy.teams is not None
        quota_left = self.cache.limits.quota_left()
        for tracked in self.observer.tracked.values():
            demand = tracked.assessment.demand
            if demand.gang:
                gangs += (demand.gang, *(gang for gang, _ in demand.joiners))
                has_contest = has_contest or not demand.unconfirmed or tracked.memory.has_queued
            if demand.unconfirmed and self.cache.rules.policy.moves_replicas:
                unread.append(tracked.ref)
            if demand.running:
                running.append(demand.running)
            elif (
                has_teams
                and tracked.assessment.seen.state in ADMITTED
                and tracked.assessment.seen.workload.is_evictable
            ):
                starting.append(tracked.ref)
            if demand.sender:
                senders.append(demand.sender)
            if demand.services:
                serving.append(tracked)
            if tracked.ref.part:
                parts.append(tracked)
            if demand.unbilled:
                quota_left.subtract(dict(demand.unbilled))
        if self._awaits_reservation != any(each.assessment.demand.may_reserve for each in parts):
            self._awaits_reservation, self._planned_on = not self._awaits_reservation, None
        self.repredicted |= self.predictions.refresh(senders)
        predicted, measured = self.predictions.uplink_load, self.cache.uplink_load
        meters = stored_meters(self.cache) if has_teams else {}
        self.inputs = SchedulingInput(
            # New gangs that await a look-up are planned only to keep their place ahead of others.
            gangs=gangs if has_contest else [],
            services=[*_services(serving), *_gang_services(parts)],
            running=running,
            movable=self._movable(serving),
            unread=frozenset(unread),
            leaving=[its for each in serving for its in each.assessment.demand.leaving],
            rollouts={ref: its for each in serving for ref, its in each.assessment.demand.rollouts.items()},
            ending=self.observer.ending(),
            budget_selectors=self.cache.limits.budget_selectors,
            disruptions_allowed=self.cache.limits.disruptions_allowed(),
            quota_left=quota_left,
            quota_hard=self.cache.limits.quota_hard() if serving else {},
            starting=frozenset(starting),
            recently_borrowed={team: each.recently_borrowed for team, each in meters.items()},
            budget=self._uplink_budget(),
            unready_fabrics=self.wiring.unready(),
            uplink_load={
                each: max(predicted.get(each, 0), measured.get(each, 0)) for each in {*predicted, *measured}
            },
        )

    def _movable(self, serving: list[Tracked]) -> list[Movable]:
        found = [each.assessment.demand.movable for each in serving if each.assessment.demand.movable]
        met = self.cache.limits.budgets_met() if found else set()
        return [each for each in found if each.budgets <= met]

    def _uplink_budget(self) -> Budget | None:
        """What the planner needs for Budgeted isolation: the ceiling, the loads, and the traffic model."""
        spec = self.cache.rules.spec
        if spec.isolation != "Budgeted":
            return None

        @cache
        def load_of(gang: Gang, nodes: tuple[str, ...]) -> Mapping[str, float]:
            traffic = self.observer.tracked[_owner(gang)].assessment.seen.workload.options.traffic
            workers = [each for each in gang.allocations(nodes) if each.traffic_class is gang.traffic_class]
            return self.predictions.load_if_placed(
                Sender(workers[0], tuple(w.node for w in workers), traffic)
            )

        predicted = self.predictions.worst_uplink_load()
        return Budget(spec.uplink_ceiling_percent / 100, self.cache.uplink_load, predicted, load_of)

    def _set_culprit_aside(self, error: Exception) -> None:
        """Finds by bisection the youngest workload that the planner fails on, and leaves it out."""
        snapshot, inputs, policy = self._state()
        running = (*(each.gang for each in inputs.running), *(each.service for each in inputs.movable))
        demands = (*inputs.gangs, *inputs.services, *running)
        by_age = list(dict.fromkeys(_owner(each) for each in sorted(demands, key=lambda each: each.created)))

        def fails(count: int) -> bool:
            chosen = set(by_age[:count])
            return _raises(lambda: plan(snapshot, _only(inputs, chosen), policy, self.cache.clock()))

        count = bisect_left(range(len(by_age) + 1), True, key=fails)
        if not 0 < count <= len(by_age):
            raise error
        culprit = by_age[count - 1]
        self.observer.set_aside(self.observer.tracked[culprit], "planned", error)
        self._gather()
        self.inputs = _only(self.inputs, set(by_age) - {culprit})

    def _stop_avoiding(self) -> None:
        """A workload may try every node again once its time is up, or when no other is left."""
        for ref, (until, _) in list(self.cache.avoided.items()):
            pending = self.result.pending.get(ref)
            if until <= self.cache.clock() or (pending and pending.reason is Reason.NEVER_FITS):
                del self.cache.avoided[ref]
                self.observer.changes.revisit([ref])


def _services(serving: list[Tracked]) -> list[Service]:
    """A classifier's reservation is for all its pods together, and is measured by its first workload's."""
    pods = Counter[int]()
    for tracked in serving:
        pods[id(tracked.assessment.demand.classifier)] += len(tracked.assessment.seen.active)
    services = []
    for tracked in sorted(serving, key=lambda each: each.ref):
        seen, demand = tracked.assessment.seen, tracked.assessment.demand
        for service in demand.services:
            if demand.classifier and id(demand.classifier) in pods:
                others = pods.pop(id(demand.classifier)) - len(seen.active)
                service = replace(service, reserved=max(demand.classifier.reserved_replicas - others, 0))
            matters = service.waiting or service.reserved or service.closes_group
            if matters or seen.workload.subject or seen.workload.is_what_if:
                services.append(service)
    return services


def _gang_services(parts: list[Tracked]) -> list[GangService]:
    by_owner = defaultdict(list)
    for each in parts:
        by_owner[each.ref.kind, each.ref.key].append((each.assessment.seen, each.assessment.demand))
    return list(filter(None, map(gang_service, by_owner.values())))


def _owner(demand: Demand) -> WorkloadRef:
    """The workload that has put it before the planner."""
    ref = demand.described_by if isinstance(demand, GangService) else demand.ref
    return WorkloadRef.of(ref).with_variant(0)


def _only(inputs: SchedulingInput, refs: set[WorkloadRef]) -> SchedulingInput:
    return replace(
        inputs,
        gangs=[each for each in inputs.gangs if _owner(each) in refs],
        services=[each for each in inputs.services if _owner(each) in refs],
        running=[each for each in inputs.running if each.gang.ref in refs],
        movable=[each for each in inputs.movable if each.service.ref in refs],
        leaving=[each for each in inputs.leaving if each.allocation.ref in refs],
    )


def _raises(function: Callable[[], object]) -> bool:
    try:
        function()
    except Exception:
        return True
    return False
