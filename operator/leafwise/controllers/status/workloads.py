"""Tells each workload what has become of it: in its status, or on its pods if it is of another kind."""

from collections.abc import Collection, Iterable
from functools import partial

from leafwise.api import names
from leafwise.api.ref import WorkloadRef
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.backlog import Backlog
from leafwise.controllers.status.borrowers import borrowed_conditions
from leafwise.controllers.status.events import Events
from leafwise.controllers.status.gang_services import GangServices
from leafwise.controllers.status.isolation import Isolation
from leafwise.controllers.status.partners import Partners
from leafwise.controllers.status.waits import Waits
from leafwise.controllers.status.writer import StatusWriter
from leafwise.controllers.tracked import Tracked
from leafwise.controllers.work_queue import WorkQueue
from leafwise.integrations.base import OwnKind
from leafwise.integrations.training_status import stored_wait
from leafwise.placement.result import Cap, PendingReason
from leafwise.records.placements import ADMITTED, STARTING
from leafwise.records.resources import TRAINING_JOBS
from leafwise.workload.claim_notes import claims_condition
from leafwise.workload.conditions import ISOLATED, Condition, Findings
from leafwise.workload.demand import SLOW_SECONDS
from leafwise.workload.gpu_types import gpu_type_condition
from leafwise.workload.pod_conditions import report_on_pods
from leafwise.workload.service_conditions import forecast_status
from leafwise.workload.spelling import NOT_INDEPENDENT, ignored_keys
from leafwise.workload.templates import marks_of
from leafwise.workload.transitions import Event
from leafwise.workload.unlabelled import unlabelled_warning

_UNKNOWN_KEY = "UnknownKey"
_UNLABELLED = "UnlabelledPods"
_MANY_STARTING = 10


class WorkloadStatuses:
    def __init__(
        self, scheduler: Scheduler, isolation: Isolation, writer: StatusWriter, events: Events
    ) -> None:
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._tracked = scheduler.observer.tracked
        self._isolation = isolation
        self._writer = writer
        self._events = events
        self._queue = WorkQueue[WorkloadRef]()
        self._backlog = Backlog(lambda ref: writer.is_writing(TRAINING_JOBS, ref.key))
        self._waits = Waits(self._stored_wait)
        self._starting: set[WorkloadRef] = set()
        self._partners = Partners(self._tracked)
        self._gang_services = GangServices(scheduler)
        self._spare: dict[str, int] = {}
        self._caps: dict[str, Cap] = {}
        self._borrowed: dict[str, Condition] = {}
        self._measured: dict[str, tuple[Condition, ...]] = {}

    @property
    def next_due(self) -> float:
        return self._queue.next_due

    def set_measured(self, conditions: dict[str, tuple[Condition, ...]]) -> None:
        """Takes telemetry's conditions, by workload."""
        self._revisit(ref for ref, _ in self._measured.items() ^ conditions.items())
        self._measured = conditions

    def take_note(self, observed: Collection[WorkloadRef], *, replanned: bool) -> None:
        """Queues the workloads that this pass has news for."""
        known = filter(None, map(self._tracked.get, self._starting.union(observed)))
        self._starting = {each.ref for each in known if each.assessment.seen.state in STARTING}
        for ref in observed:
            self._queue.add(ref, self._when_to_tell(self._tracked[ref]))
        self._revisit(self._scheduler.repredicted | self._isolation.refresh())
        self._revisit(self._partners.refresh(observed))
        if replanned or observed:
            self._revisit(self._gang_services.refresh())
        if replanned:
            result = self._scheduler.result
            self._revisit(self._waits.update(result))
            self._revisit(ref for ref, _ in self._spare.items() ^ result.reserved_capacity.items())
            borrowed = borrowed_conditions(self._scheduler.cycle)
            self._revisit(ref for ref, _ in self._borrowed.items() ^ borrowed.items())
            self._revisit(ref for ref, _ in self._caps.items() ^ result.caps.items())
            self._spare, self._caps, self._borrowed = result.reserved_capacity, result.caps, borrowed

    def report(self) -> None:
        now = self._cache.clock()
        for ref in self._queue.take(now):
            if self._only_waits(ref):
                self._backlog.add(ref)
            else:
                self._report_if_settled(ref, now)
        for ref in self._backlog.take():
            self._report_if_settled(ref, now)

    def _report_if_settled(self, ref: WorkloadRef, now: float) -> None:
        tracked = self._tracked.get(ref)
        if tracked and not self._is_unsettled(tracked, now):
            with self._queue.retrying(ref, f"The status of {ref}", now):
                self._report(tracked, now)

    def _only_waits(self, ref: WorkloadRef) -> bool:
        """Whether it is a TrainingJob with no Placement, of which there can be many thousands."""
        tracked = self._tracked.get(ref) if ref.kind == TRAINING_JOBS.kind else None
        return tracked is not None and tracked.assessment.seen.placement is None

    def _stored_wait(self, text: str) -> PendingReason | None:
        """Not where the message has more in it than the planner's reason."""
        ref = WorkloadRef.of(text)
        if not self._only_waits(ref) or self._tracked[ref].assessment.demand.note:
            return None
        job = self._cache.training_jobs.get(ref.key)
        return stored_wait(job) if job and not job.status.get("attempt") else None

    def _revisit(self, refs: Iterable[str]) -> None:
        for each in refs:
            tracked = self._tracked.get(WorkloadRef.of(each).with_variant(0))
            if tracked:
                self._queue.add(tracked.ref, self._when_to_tell(tracked))

    def _when_to_tell(self, tracked: Tracked) -> float:
        """A gang that is bound within a second goes straight to Running, which saves a write. In a burst it
        has longer, as that write would slow the others. Once a status says that it is starting, little can
        change in it."""
        seen = tracked.assessment.seen
        if seen.state not in STARTING:
            return 0
        job = seen.workload.subject.object if seen.workload.subject else None
        knows = job and job.holds("Admitted") and job.status.get("attempt") == seen.counters.attempt
        return self._cache.clock() + (10 if knows or len(self._starting) > _MANY_STARTING else 1)

    def _is_unsettled(self, tracked: Tracked, now: float) -> bool:
        """Whether what would be said is about to change. It is then observed, and so queued, again."""
        seen, demand = tracked.assessment.seen, tracked.assessment.demand
        is_checking = demand.unconfirmed and now < demand.unconfirmed.since + SLOW_SECONDS
        return tracked.unsaved is not None or bool(is_checking and seen.state not in ADMITTED)

    def _report(self, tracked: Tracked, now: float) -> None:
        seen, kind = tracked.assessment.seen, tracked.integration
        again = partial(self._queue.add, tracked.ref)
        self._warn_of_spelling(tracked)
        if not isinstance(kind, OwnKind):
            self._warn_once(
                tracked, _UNLABELLED, unlabelled_warning(seen.workload, self._cache.settings.accelerators)
            )
            patches, warnings = report_on_pods(seen, self._findings(tracked), now)
            self._announce(tracked, warnings)
            for patch in () if self._cache.settings.observe_only else patches:
                self._writer.patch(patch, again)
        elif seen.workload.subject:
            resource, job = seen.workload.subject
            # Otherwise the job comes round again after the write, or after the change is observed.
            if not self._writer.is_writing(resource, job.key) and self._cache.get(resource, job.key) is job:
                status = kind.status(tracked.assessment, self._findings(tracked), now)
                if status:
                    self._writer.write(resource, job, status, again)
            if seen.placement or seen.workload.replicas:
                self._writer.hurry(resource, job.key)  # Ahead of those that only say why a job still waits.

    def _findings(self, tracked: Tracked) -> Findings:
        seen, ref = tracked.assessment.seen, tracked.ref
        earlier = filter(None, map(self._cache.allocation_of, seen.lingering))
        current = [*tracked.assessment.demand.reserved.values(), *seen.allocations]
        allocations = [*current, *earlier]
        measured = self._measured.get(ref, ())
        breach = next((each for each in measured if each.type == ISOLATED), None)
        return Findings(
            isolated=self._isolation.condition(ref, allocations, seen.workload.options.separation, breach),
            pending=self._pending(tracked),
            measured=tuple(each for each in measured if each is not breach),
            prediction=self._scheduler.predictions.status(ref),
            borrowed=self._borrowed.get(ref),
            gpu_type=None
            if seen.placement is None
            else gpu_type_condition(self._cache.state.snapshot(), current),
            claims=claims_condition(tracked.assessment),
            cap=self._caps.get(ref),
            spare_replicas=self._spare.get(ref, 0),
            colocated=self._partners.conditions.get(ref),
            forecast=forecast_status(tracked.assessment, seen.now),
            of_service=self._gang_services.conditions.get(ref, ()),
        )

    def _pending(self, tracked: Tracked) -> PendingReason | None:
        demand = tracked.assessment.demand
        refs = [demand.gang.ref] if demand.gang else [service.ref for service in demand.services]
        planned = next(filter(None, map(self._waits.get, refs)), None)
        return demand.pending(planned, is_nominated=tracked.ref in self._scheduler.result.nominations)

    def _announce(self, tracked: Tracked, warnings: list[tuple[Condition, bool]]) -> None:
        """Bad news becomes an Event once for each reason."""
        announced = {
            key: text for key, text in tracked.announced.items() if key in (_UNKNOWN_KEY, _UNLABELLED)
        }
        for condition, is_on_pods in warnings:
            if not is_on_pods and tracked.announced.get(condition.type) != condition.reason:
                self._events.about_workload(tracked, Event(condition.reason, condition.message, warning=True))
            announced[condition.type] = condition.reason
        tracked.announced = announced

    def _warn_of_spelling(self, tracked: Tracked) -> None:
        workload = tracked.assessment.seen.workload
        own_kind = isinstance(tracked.integration, OwnKind)
        if own_kind and workload.subject:
            members = [marks_of(workload.subject.object.spec["template"])]
        else:
            members = [(pod.labels, pod.annotations) for pod in workload.pods]
        text = ignored_keys(members, tracked.ref.kind, own_kind=own_kind, is_gang=workload.replicas is None)
        is_gang = workload.roster is not None and tracked.ref.kind != "Pod"
        if (
            is_gang
            and workload.options.independent
            and not self._cache.rules.may_narrow(tracked.ref.namespace)
        ):
            text += f" The annotation {names.INDEPENDENT_ANNOTATION} has no effect here: {NOT_INDEPENDENT}."
        self._warn_once(tracked, _UNKNOWN_KEY, text.strip())

    def _warn_once(self, tracked: Tracked, reason: str, text: str) -> None:
        if text and text != tracked.announced.get(reason):
            tracked.announced[reason] = text
            self._events.about_workload(tracked, Event(reason, text, warning=True))
