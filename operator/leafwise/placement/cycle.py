"""The state of one scheduling cycle: the decisions so far, and the cluster as they would leave it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

from leafwise.api.network import Role, TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.demands import Demand, Gang, Running
from leafwise.placement.fit.node_filter import NodeFilter, needs_wiring
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.preemption.single_pods import lowest_priority
from leafwise.placement.preemption.victims import within_budgets, without_gangs
from leafwise.placement.result import Eviction, PendingReason, SchedulingResult
from leafwise.placement.snapshot.allocations import PASSING, SERVING, TERMINATING, Allocation, AllocationMask
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint
from leafwise.placement.topology.nearness import NOWHERE, Near

T = TypeVar("T")


class CycleState:
    """What the steps of a scheduling cycle share. Each adds to `result` and updates `snapshot`."""

    def __init__(
        self, snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, explain: bool
    ) -> None:
        self._snapshot = snapshot
        self._unapplied: tuple[Callable[[], Iterable[Allocation]], ...] = ()
        self.inputs = inputs
        self.policy = policy
        self.now = now
        self.explain = explain
        self.result = SchedulingResult()
        self.needed_later: tuple[tuple[float, Allocation], ...] = ()
        """The reservations that no service needs yet, each with the time at which one may."""
        self.open_rails: tuple[tuple[float, Footprint], ...] = ()
        """The leaves that a service may have to grow onto, each with the seconds of notice that it gives."""
        self.disruptions_allowed = Counter(inputs.disruptions_allowed)
        self.within_guarantee: set[str] = set()
        """The waiting workloads that their team's guarantee has room for."""
        self.over_limit: dict[str, PendingReason] = {}
        """The services that have waiting replicas left out of the cycle, for their team's limit."""
        self.borrowed: tuple[Snapshot, list[Running]] | None = None
        """The borrowed jobs, with the snapshot that they were last worked out for."""
        self.quota_left = Counter(inputs.quota_left)
        self.closed = snapshot.wiring.named(policy.closed_leaves)
        self.ending = {each.ref: each for each in inputs.ending if now < each.until}
        self.victims: tuple[Running, ...] = ()
        self._about_to_start: tuple[tuple[Gang, Callable[[], Iterable[Allocation]]], ...] = ()
        self._answers: dict[object, Any] = {}

    @property
    def snapshot(self) -> Snapshot:
        """The cluster with every decision of this cycle applied."""
        if self._unapplied:
            self.snapshot = self._snapshot.changed(
                allocation for allocations in self._unapplied for allocation in allocations()
            )
        return self._snapshot

    @snapshot.setter
    def snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot, self._unapplied = snapshot, ()

    @cached_property
    def lowest_priority(self) -> float:
        """Of all that could be evicted. A workload with no higher one need not look for victims."""
        gangs = min([each.gang.priority for each in self.inputs.running], default=math.inf)
        return min(gangs, lowest_priority(self._snapshot))

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        """The cached result for `question`, for as long as no decision of this cycle changes the snapshot."""
        key = (question, self.snapshot)
        if key not in self._answers:
            self._answers[key] = answer()
        known: T = self._answers[key]
        return known

    @contextmanager
    def as_if_gone(self, victims: Sequence[Running]) -> Iterator[None]:
        """Leaves these out of the snapshot for a while, to find what their eviction would allow."""
        before = self.snapshot
        self.snapshot = without_gangs(before, victims)
        try:
            yield
        finally:
            self.snapshot = before

    def fork(self) -> "CycleState":
        """A copy of this state for a trial placement, which can then be adopted or dropped."""
        trial = copy(self)
        trial.snapshot = self.snapshot
        trial.result = SchedulingResult(**{name: copy(part) for name, part in vars(self.result).items()})
        trial.disruptions_allowed = self.disruptions_allowed.copy()
        trial.quota_left = self.quota_left.copy()
        return trial

    def adopt(self, trial: "CycleState") -> None:
        self.snapshot = trial.snapshot
        self.result = trial.result
        self.needed_later = trial.needed_later
        self.victims = trial.victims
        self._about_to_start = trial._about_to_start
        self.open_rails = trial.open_rails
        self.disruptions_allowed = trial.disruptions_allowed
        self.quota_left = trial.quota_left

    def node_filter(self, demand: Demand, requirements: PodRequirements, mask: AllocationMask) -> NodeFilter:
        """The filter for a demand's pods, with the policy's closed leaves and leaf group limit applied."""
        wired = _needs_wiring(demand) and not self._does_without_fabric(demand)
        node_filter = NodeFilter(requirements, demand.traffic_class, demand.use, mask, wired, self.closed)
        if self._snapshot.variety.has_shared_gpus and demand.traffic_class is TrafficClass.BULK:
            # A gang that already runs on shared GPUs can replace its pods there.
            running = self._snapshot.gpu_kinds(demand.joins if isinstance(demand, Gang) else ())
            node_filter = node_filter._replace(whole_gpus=not any(each.sharing for each in running))
        limit = self.max_serving_groups(demand)
        if limit is not None and len(serving := self.snapshot.groups(TrafficClass.LATENCY, SERVING)) >= limit:
            return node_filter._replace(only_groups=serving)
        return node_filter

    def near(self, demand: Demand) -> Near:
        """Where the pods with the same `colocate` key are, including those placed in this cycle."""
        if not (demand.colocate or demand.near):
            return NOWHERE
        nodes = set(demand.near)
        for other in (*self.inputs.services, *self.inputs.gangs) if demand.colocate else ():
            if other.colocate == demand.colocate:
                nodes.update(
                    self.result.starts.get(other.ref, ()), self.result.nominations.get(other.ref, ())
                )
        return Near.of(self.snapshot.wiring, nodes, demand.use)

    def max_serving_groups(self, demand: Demand) -> int | None:
        is_limited = demand.traffic_class is TrafficClass.LATENCY and not self._does_without_fabric(demand)
        return self.policy.max_serving_groups if is_limited else None

    def lacks_fabric(self, demand: Demand) -> bool:
        """Whether the demand needs a Fabric or rail that the cluster lacks. It records the pending reason."""
        lack = _needs_wiring(demand) and self._snapshot.wiring.lacks(demand.use)
        if not lack or self._does_without_fabric(demand):
            return False
        wiring = self._snapshot.wiring
        missing = set(demand.use.roles).difference(wiring.roles)
        unready = [
            each.text for each in self.inputs.unready_fabrics if each.role in missing or not wiring.graphs
        ]
        text = f"Cannot be placed, because {unready[0] if unready else f'{lack}.'}"
        self.result.pending[demand.ref] = PendingReason(Reason.FABRIC_MISSING, text)
        return True

    def _does_without_fabric(self, demand: Demand) -> bool:
        """Under Preferred isolation, a workload waits for a Fabric only if it names a part of one."""
        use, wiring = demand.use, self._snapshot.wiring
        if not (self.policy.may_share and wiring.lacks(use)):
            return False
        names_a_part = (use.rails and not use.narrowed) or set(use.roles).difference(
            wiring.roles, [Role.COMPUTE]
        )
        return not (names_a_part or (isinstance(demand, Gang) and demand.required))

    def allocate(self, allocations: Callable[[], Iterable[Allocation]]) -> None:
        """Adds allocations to the snapshot lazily, when it is next read.

        After the cycle's last decision it may never be read, which saves the work.
        """
        self._unapplied += (allocations,)

    def set_aside(self, gang: Gang, nominated: Callable[[], Iterable[Allocation]]) -> None:
        """Adds the nominated allocations of a gang that is about to start."""
        self.allocate(nominated)
        if gang.kind & PASSING:
            self._about_to_start += ((gang, nominated),)

    def once_started(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with every nominated job as if it ran, for looking past the end of today's jobs.

        A nomination has no end, so a gang that needs those nodes afterwards would seem never to fit.
        """

        def started() -> Snapshot:
            added, removed = [], []
            for gang, nominated in self._about_to_start:
                its, ends_at = snapshot.holding(nominated()), self.now + gang.longest_run
                added += [each._replace(kind=gang.kind, ends_at=ends_at) for each in its]
                removed += its
            return snapshot.changed(added, removed)

        return self.remember(("once started", snapshot), started) if self._about_to_start else snapshot

    def evictable(self, wanted: Callable[[Running], bool]) -> list[Running]:
        """The running gangs that match `wanted`, are not yet evicted, and are within disruption budgets."""
        return [
            each
            for each in self.inputs.running
            if wanted(each)
            and each.gang.ref not in self.result.evictions
            and (not each.budgets or within_budgets([each], self.disruptions_allowed))
        ]

    def evict(self, victims: Iterable[Running], eviction: Eviction) -> None:
        """Records the evictions, charges their disruption budgets, and marks their pods as terminating."""
        for victim in victims:
            self.result.evictions[victim.gang.ref] = eviction
            self.victims += (victim,)
            self.disruptions_allowed.subtract(dict(victim.budgets))
            terminating = [
                allocation._replace(kind=TERMINATING, ends_at=self.now) for allocation in victim.allocations
            ]
            self.snapshot = self.snapshot.changed(terminating, victim.allocations)

    def ends(self) -> dict[str, float]:
        """The latest end time of each running gang, by workload. Infinity if it has no runtime limit."""
        return {each.gang.ref: each.ends_at for each in self.inputs.running}


def _needs_wiring(demand: Demand) -> bool:
    has_topology_rule = isinstance(demand, Gang) and demand.has_topology_rule
    return has_topology_rule or needs_wiring(demand.traffic_class, demand.use)
