"""Steps each workload that has changed or has a decision, and hands what comes of it to the executor."""

import logging
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial

from leafwise.api.base import Json
from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import ApiError, CannotMake, refusal
from leafwise.cluster.writes import Result, Written
from leafwise.controllers.evictor import Evictor
from leafwise.controllers.executor import Executor, Pool, Task
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.events import Events
from leafwise.controllers.tracked import Tracked, Unsaved
from leafwise.placement.result import SchedulingResult
from leafwise.records.objects import controller_of
from leafwise.records.patches import merge_patch
from leafwise.records.pinning import ungate_patch
from leafwise.records.placements import Placement
from leafwise.records.resources import PLACEMENTS, PODS
from leafwise.workload import actions
from leafwise.workload.pacing import Pacing
from leafwise.workload.step import step
from leafwise.workload.transitions import Decision, Event, Step

logger = logging.getLogger(__name__)

# How long a change of a Placement is sent again for, before it is decided afresh.
_UNSAVED_SECONDS = 30
# A failure this near the end of that time is the last, and becomes an Event.
_WARN_SECONDS = 4
# How long a gang is left alone after the Eviction API has refused, though its budget seemed to allow it.
_SPARED_SECONDS = 15
_REFUSED_SECONDS = 30


class Reconciler:
    def __init__(self, scheduler: Scheduler, executor: Executor, events: Events) -> None:
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._observer = scheduler.observer
        self._wake = scheduler.observer.changes.queue.add
        self._executor = executor
        self._events = events
        self._evictor = Evictor(scheduler, executor, events)
        self._pacing = Pacing(self._cache.settings.gang_deadline)
        self.term = 0
        """Of the Lease, if there is one."""
        self.on_bound: Callable[[float], object] = lambda seconds: None
        scheduler.observer.on_saved = self._saved

    def reconcile(self, observed: Collection[WorkloadRef], *, replanned: bool) -> None:
        """Every step is worked out before any is applied, so that all see the cluster that the plan saw."""
        result, now = self._scheduler.result, self._cache.clock()
        refs = dict.fromkeys(self._decided(result) if replanned else ()) | dict.fromkeys(observed)
        refs |= dict.fromkeys(self._pace(observed, now))
        steps = []
        for tracked in filter(None, map(self._observer.tracked.get, refs)):
            if tracked.unsaved:
                continue
            try:
                steps.append((tracked, step(tracked.assessment, self._decision_for(tracked, now), now)))
            except Exception as error:
                self._observer.set_aside(tracked, "moved on", error)
                self._wake(tracked.ref, now + 1)
        for tracked, each in steps:
            with self._observer.changes.queue.retrying(tracked.ref, tracked.ref, now):
                self._apply(tracked, each)
        if replanned:
            self._evictor.carry_out()

    def _pace(self, observed: Collection[WorkloadRef], now: float) -> list[WorkloadRef]:
        """Returns the admitted gangs whose pods may now be made."""
        tracked = self._observer.tracked
        for ref in observed:
            if ref in tracked:
                self._pacing.note(tracked[ref].assessment.seen)
        begun = self._pacing.let_through(tracked, now)
        for ref in self._pacing.held_back()[:1]:
            self._wake(ref, now + 1)  # No event says that those ahead of it have stalled.
        return begun

    def _decision_for(self, tracked: Tracked, now: float) -> Decision:
        placement = tracked.assessment.seen.placement
        is_late = placement is not None and now >= placement.deadline
        return self._scheduler.decision_for(tracked)._replace(
            is_held_back=self._pacing.is_held_back(tracked.ref),
            is_moving=is_late and self._pacing.is_moving(tracked.ref, now),
        )

    def _decided(self, result: SchedulingResult) -> list[WorkloadRef]:
        """In the plan's order, so that replicas are ungated first and evictions come last."""
        unnominated = (gang.ref for gang in self._scheduler.inputs.gangs if gang.nominated)
        moving = (*(move.ref for move in result.moves), *(ref for ref, _ in result.called_off))
        refs = (*result.starts, *result.nominations, *unnominated, *result.evictions, *moving)
        return [WorkloadRef.of(ref).with_variant(0) for ref in refs]

    def _apply(self, tracked: Tracked, result: Step) -> None:
        self._wake(tracked.ref, result.wake_at)
        if result.avoid:
            self._cache.avoid(tracked.ref, result.avoid)
        if result.discard:
            self._discard(tracked)
        elif result.save:
            self._save(tracked, result)
        else:
            submitted = [self._act(tracked, action) for action in result.actions]
            for event in result.events if any(submitted) else ():
                self._events.about_workload(tracked, event)

    def _save(self, tracked: Tracked, result: Step) -> None:
        assert result.save is not None
        workload, key = tracked.assessment.seen.workload, tracked.integration.placement_key(tracked.ref)
        if self._executor.is_busy((PLACEMENTS, key)):
            return  # The workload is looked at again when that write is over.
        spec, in_store = result.save.model_copy(update={"term": self.term}), self._cache.placements.get(key)
        stored = workload.placement.stored if workload.placement else None
        requests: list[actions.Request] = [result.only_if] if result.only_if else []
        if stored:
            version = {"uid": stored.uid, "resourceVersion": str(stored.version)}
            patch = {"metadata": version, "spec": merge_patch(stored.spec, spec.to_json())}
            requests.append(actions.Patch(PLACEMENTS, key, patch))
        else:
            header: Json = {"apiVersion": PLACEMENTS.api_version, "kind": PLACEMENTS.kind}
            body = header | {"metadata": workload.placement_metadata, "spec": spec.to_json()}
            requests += [actions.Delete(PLACEMENTS, in_store)] if in_store else []
            requests.append(actions.Create(PLACEMENTS, body))
        owner = controller_of(workload.placement_metadata)
        placement = Placement(spec, owner.uid if owner else "", stored)
        tracked.unsaved = Unsaved(placement, in_store, result, self._cache.clock() + _UNSAVED_SECONDS)
        self._send_placement(tracked, tracked.unsaved, actions.InOrder(tuple(requests)))
        self._wake(tracked.ref)

    def _send_placement(self, tracked: Tracked, unsaved: Unsaved | None, request: actions.Request) -> None:
        def failed(error: ApiError) -> None:
            if unsaved and tracked.unsaved is unsaved and error.refused:
                self._refused(tracked, unsaved, error)
            elif unsaved and self._cache.clock() >= unsaved.expires_at - _WARN_SECONDS:
                event = Event("WriteFailed", f"Its Placement cannot be written: {error}", warning=True)
                self._events.about_workload(tracked, event)

        def retry() -> None:
            is_wanted = (
                unsaved and tracked.unsaved is unsaved and self._observer.tracked.get(tracked.ref) is tracked
            )
            if unsaved and is_wanted and self._cache.clock() < unsaved.expires_at:
                self._send_placement(tracked, unsaved, request)
                return
            if is_wanted:
                tracked.unsaved = None
            self._wake(tracked.ref)

        def done(results: Sequence[Result]) -> None:
            self._accept(tracked, results)
            if unsaved and unsaved.placement.spec.pins and _lacks_pins(results[-1]):
                self._do_without_pins(tracked)
            # It may have been deleted again before the answer came, and then the store never shows it.
            if unsaved and tracked.unsaved is unsaved and self._cache.placements.get(key) is None:
                tracked.unsaved = None

        key = tracked.integration.placement_key(tracked.ref)
        self._executor.submit(
            self._task(tracked, (PLACEMENTS, key), Pool.PLACEMENTS, request, done, failed, retry)
        )

    def _do_without_pins(self, tracked: Tracked) -> None:
        """Otherwise they would be written again and again, and no pod would ever be made."""
        if self._cache.settings.stores_pins:
            logger.warning(
                "The Placement CRD is of an earlier release, so no pod is pinned at creation. "
                "Apply the CRDs, and restart the operator."
            )
        self._cache.settings = replace(self._cache.settings, stores_pins=False)
        unsaved = tracked.unsaved
        stored = self._cache.placements.get(tracked.integration.placement_key(tracked.ref))
        if unsaved and stored is unsaved.placement.stored:
            tracked.unsaved = None  # The write changed nothing, so no event will follow.

    def _refused(self, tracked: Tracked, unsaved: Unsaved, error: ApiError) -> None:
        now = self._cache.clock()
        tracked.unsaved = None
        if unsaved.step.only_if:
            tracked.memory = replace(tracked.memory, spared_until=now + _SPARED_SECONDS)
        else:
            pending = refusal(PLACEMENTS, error).pending
            tracked.memory = replace(tracked.memory, refusal=pending, refused_until=now + _REFUSED_SECONDS)
        self._wake(tracked.ref)

    def _saved(self, tracked: Tracked, saved: Unsaved) -> None:
        tracked.memory = replace(tracked.memory, refusal=None, refused_until=0)
        for event in saved.step.events:
            self._events.about_workload(tracked, event)
        if saved.step.bound_after is not None:
            self.on_bound(saved.step.bound_after)

    def _discard(self, tracked: Tracked) -> None:
        placement = tracked.assessment.seen.placement
        tracked.placement = None
        if placement and placement.stored:
            tracked.discarded = placement.stored.uid
            self._send_placement(tracked, None, actions.Delete(PLACEMENTS, placement.stored))
        else:
            self._wake(tracked.ref)

    def _act(self, tracked: Tracked, action: actions.Action) -> bool:
        """Whether it was submitted, and not already under way."""
        if isinstance(action, actions.Ungate):
            claims: list[Json] = []
            if action.pod.claims.deferred and not self._cache.is_assumed(action.pod):
                is_replica = bool(tracked.assessment.seen.workload.replicas)
                aligned = self._cache.devices.aligned(action.pod, action.allocation, is_replica=is_replica)
                if aligned is None:
                    self._wake(tracked.ref, self._cache.clock() + 1)
                    return False
                action, claims = replace(action, allocation=aligned[0]), aligned[1]
            is_assumed = self._cache.assume(action.pod, action.allocation)
            if is_assumed:
                self._ungate(tracked, action, claims)
            self._wake(tracked.ref)
            return is_assumed

        def done(results: Sequence[Result]) -> None:
            if pool is Pool.OWNERS and not isinstance(action, actions.DeleteLeftover):
                tracked.memory = replace(tracked.memory, refusal=None)
            # An evicted or deleted pod is left to the watch, or it would be seen as it was and removed again.
            if results:
                self._accept(tracked, results)

        def failed(error: ApiError) -> None:
            if isinstance(action, actions.Patch) and pool is Pool.OWNERS and error.refused:
                error = refusal(action.resource, error)
            if isinstance(action, actions.CreateStandIn) and isinstance(error, CannotMake):
                self._spare_from_moves(tracked, error)
            elif isinstance(error, CannotMake):
                tracked.memory = replace(tracked.memory, refusal=error.pending)
                self._wake(tracked.ref)

        key, pool = _key_and_pool(action)
        return self._executor.submit(
            self._task(tracked, key, pool, action, done, failed, partial(self._wake, tracked.ref))
        )

    def _spare_from_moves(self, tracked: Tracked, error: CannotMake) -> None:
        pause = max(self._cache.rules.policy.move_cooldown, _REFUSED_SECONDS)
        tracked.memory = replace(tracked.memory, spared_until=self._cache.clock() + pause)
        text = f"A replica cannot be moved. {error.pending.message}"
        self._events.about_workload(tracked, Event("MoveCancelled", text, warning=True))
        self._wake(tracked.ref)

    def _ungate(self, tracked: Tracked, action: actions.Ungate, claims: Sequence[Json]) -> None:
        """A patch that fails may still have landed, so it is sent again until the pod is seen to change."""
        pod, allocation = action.pod, action.allocation
        current = self._cache.pods.get(pod.key)
        if current is None or (current.uid, current.version) != (pod.uid, pod.version):
            return

        def failed(error: ApiError) -> None:
            if isinstance(error, CannotMake):
                self._events.about_workload(tracked, Event(error.pending.reason, error.pending.message, True))

        rules, state = self._cache.rules, self._cache.state
        displaces = rules.policy.preempts and not pod.pinnable and state.is_overbooked(allocation)
        in_gang = not tracked.assessment.seen.workload.replicas
        patch = ungate_patch(
            pod, allocation, state, rules.spec.partition, displaces=displaces, in_gang=in_gang
        )
        ungate = actions.Patch(PODS, pod.key, patch)
        task = Task(
            key=(actions.Ungate, pod.uid, pod.version),
            pool=Pool.GANGS if in_gang else Pool.REPLICAS,
            namespace=pod.namespace,
            request=actions.InOrder((*map(actions.CreateClaim, claims), ungate)) if claims else ungate,
            about=tracked.ref,
            failed=failed,
            retry=partial(self._ungate, tracked, action, claims),
        )
        self._executor.submit(task)

    def _accept(self, tracked: Tracked, results: Sequence[Result]) -> None:
        self._cache.accept(results)
        for result in results:
            if isinstance(result, Written):
                self._scheduler.resolver.accept(tracked.ref, result.resource, result.raw)
        self._wake(tracked.ref)

    def _task(
        self,
        tracked: Tracked,
        key: Hashable,
        pool: Pool,
        request: actions.Request,
        done: Callable[[Sequence[Result]], object],
        failed: Callable[[ApiError], object],
        retry: Callable[[], object],
    ) -> Task:
        ref = tracked.ref
        return Task(
            key=key,
            pool=pool,
            namespace=ref.namespace,
            request=request,
            about=ref,
            done=done,
            failed=failed,
            retry=retry,
        )


def _lacks_pins(result: Result) -> bool:
    return isinstance(result, Written) and "pins" not in result.raw["spec"]


def _key_and_pool(request: actions.Request) -> tuple[Hashable, Pool]:
    """Requests with the same key are never under way together."""
    match request:
        case actions.InOrder(each):
            return _key_and_pool(each[-1])
        case actions.CreateStandIn(_, body) | actions.CreateClaim(body):
            return (PODS, (body["metadata"]["namespace"], body["metadata"]["name"])), Pool.CHORES
        case actions.Evict(pod):
            return (actions.Evict, pod.uid), Pool.GANGS
        case actions.Delete(resource, target) | actions.DeleteLeftover(resource, target):
            return (actions.Delete, target.uid), Pool.GANGS if resource == PODS else Pool.OWNERS
        case actions.Patch(resource, key):
            return (resource, key), Pool.CHORES if resource == PODS else Pool.OWNERS
    metadata = request.body["metadata"]
    return (request.resource, (metadata["namespace"], metadata["name"])), Pool.OWNERS
