"""Keeps every workload's Assessment up to date, from the cache alone. It writes nothing to the cluster."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef
from leafwise.controllers.cache import Cache
from leafwise.controllers.changes import Changes
from leafwise.controllers.resolver import Resolver, Session
from leafwise.controllers.tracked import Tracked, Unsaved
from leafwise.controllers.work_queue import RETRY_AFTER_A_BUG_SECONDS
from leafwise.integrations.base import Source
from leafwise.integrations.registry import integration_of
from leafwise.placement.inputs import Ending
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod
from leafwise.workload.assessment import Assessment, assess
from leafwise.workload.ending import QUIET_SECONDS, ending_of
from leafwise.workload.gang_demand import classes_of_unplaced
from leafwise.workload.model import PodSet, Workload
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.queued import Twins, without_ranks
from leafwise.workload.surroundings import Surroundings

logger = logging.getLogger(__name__)


class Observer:
    def __init__(self, cache: Cache, resolver: Resolver) -> None:
        self.tracked: dict[WorkloadRef, Tracked] = {}
        self.changes = Changes(cache, resolver, self.tracked)
        self.on_saved: Callable[[Tracked, Unsaved], object] = lambda tracked, saved: None
        self._cache = cache
        self._ending: dict[WorkloadRef, Ending] = {}
        self._resolver = resolver
        self._what_ifs: dict[WorkloadRef, tuple[Sequence[PodSet], float]] = {}

    def observe_changed(self) -> list[WorkloadRef]:
        """Observes the workloads that have changed or are due, and returns those that still exist."""
        now = self._cache.clock()
        queue, has_answers = self.changes.queue, False
        refs, twins = queue.take(now), Twins()
        for ref in refs:
            with queue.retrying(ref, ref, now):
                if self._resolver.take_shared_answers():
                    has_answers, twins = True, Twins()
                self.observe(ref, twins)
        early = queue.take(now) if has_answers else []  # They were observed before their answer came.
        for ref in early:
            with queue.retrying(ref, ref, now):
                self.observe(ref, twins)
        return [ref for ref in dict.fromkeys(refs + early) if ref in self.tracked]

    def observe(self, ref: WorkloadRef, twins: Twins | None = None) -> None:
        """`twins` has the workloads that were observed just before it."""
        now, last = self._cache.clock(), self.tracked.get(ref)
        tracked = last or Tracked(ref=ref, integration=integration_of(ref.kind))
        lookups = self._resolver.session(ref)
        tracked.memo.turn_over()
        what_if, created = self._what_ifs.get(ref, ((), now))
        source = Source(
            ref=ref,
            pods=list(self.changes.pods_of(ref)),
            placement=self._placement_of(tracked),
            around=Surroundings(self._cache, lookups, tracked.memo, now),
            memory=tracked.memory,
            what_if=what_if,
            first_seen=created,
        )
        try:
            assessment = self._read(tracked, source, lookups, twins or Twins())
        finally:
            lookups.close()
        if assessment is None:
            if last and last.assessment.demand.running and source.pods:
                # It was deleted, and the garbage collector takes its pods one by one.
                nodes = frozenset(each.node for each in last.assessment.demand.running.allocations)
                self._ending[ref] = Ending(ref, nodes, now + QUIET_SECONDS)
            elif not (any(pod.active for pod in source.pods) or _is_exiting(source.pods)):
                self._ending.pop(ref, None)
            self._drop(ref)
            return
        whole = assessment.seen.workload.part_of
        if whole:
            self.changes.merge(ref, whole)
            self._drop(ref)
            self.observe(whole)  # At once, or the next plan would be without these pods.
            return
        ending = ending_of(assessment.seen, assessment.memory.finishing_since)
        if ending:
            self._ending[ref] = ending
        elif not _is_exiting(source.pods):
            self._ending.pop(ref, None)
        if last and assessment.demand.gang == last.assessment.demand.gang:
            # It has its cached properties, and later comparisons of the planner's input end at its identity.
            assessment.demand.gang = last.assessment.demand.gang
        tracked.assessment, tracked.memory = assessment, assessment.memory
        self.tracked[ref] = tracked
        self._cache.state.set_allocations(ref, assessment.demand.reserved.values())
        fault_ends = tracked.fault_until if now < tracked.fault_until else math.inf
        self.changes.queue.add(ref, min(assessment.demand.wake_at, fault_ends))

    def ending(self) -> list[Ending]:
        """The gangs that have begun to end, and are still waited for."""
        now = self._cache.clock()
        self._ending = {ref: each for ref, each in self._ending.items() if now < each.until}
        return list(self._ending.values())

    def expect(self, ref: WorkloadRef, pod_sets: Sequence[PodSet], created: float) -> None:
        """Treats a workload as if it had been applied, and would make these pods."""
        earlier, created = self._what_ifs.get(ref, ((), created))
        self._what_ifs[ref] = ((*earlier, *pod_sets), created)
        self.changes.queue.add(ref)

    def set_aside(self, tracked: Tracked, doing: str, error: Exception) -> None:
        """Makes a failure of ours this workload's own condition, so that it stops no other."""
        self._note_fault(tracked, doing, error)
        self.observe(tracked.ref)

    def start_afresh(self) -> None:
        """Forgets what was remembered and looked up, since another replica may have led meanwhile."""
        for tracked in self.tracked.values():
            tracked.placement, tracked.unsaved, tracked.memory = None, None, Memory()
            self._resolver.forget(tracked.ref)
        self.changes.revisit()

    def _read(self, tracked: Tracked, source: Source, lookups: Session, twins: Twins) -> Assessment | None:
        if source.around.now >= tracked.fault_until:
            try:
                workload = tracked.integration.read(source)
                return None if workload is None else self._assess_or_copy(workload, source, lookups, twins)
            except Exception as error:
                self._note_fault(tracked, "read", error)
        assert tracked.fault is not None
        assessment = self._assess(tracked.integration.unreadable(source, tracked.fault), source)
        if tracked.ref in self.tracked and tracked.assessment.demand.services:
            # A service keeps the reservation that was last worked out for it.
            main = next(iter(tracked.assessment.demand.services))
            assessment.demand.services = {replace(main, waiting=0): ()} if tracked.keeps_reservation else {}
        if tracked.ref in self.tracked and tracked.keeps_reservation:
            assessment.demand.gang_service = tracked.assessment.demand.gang_service
        return assessment

    def _assess_or_copy(
        self, workload: Workload, source: Source, lookups: Session, twins: Twins
    ) -> Assessment:
        seen = Observation(workload, self._cache, source.around.now, source.pods)
        original = twins.original_of(seen, source.memory)
        if original and lookups.ask_like(original):
            return twins.assess(seen, source.memory)
        assessment = without_ranks(self._assess(workload, source))
        twins.offer(assessment, source.memory)
        return assessment

    def _assess(self, workload: Workload, source: Source) -> Assessment:
        seen = Observation(workload, self._cache, source.around.now, source.pods)
        doomed = {pod.uid for pod in seen.doomed}
        classes = {} if workload.replicas else classes_of_unplaced(seen, source.around)
        for pod in source.pods:
            self._cache.set_doomed(pod, pod.uid in doomed)
            if pod.uid in classes:
                self._cache.classify(pod, classes[pod.uid])
        return assess(seen, source.around, source.memory)

    def _note_fault(self, tracked: Tracked, doing: str, error: Exception) -> None:
        logger.error("%s could not be %s", tracked.ref, doing, exc_info=error)
        text = f"It could not be {doing} ({type(error).__name__}). The operator's log has the details."
        tracked.fault = PendingReason(Reason.UNREADABLE, text)
        tracked.fault_until = self._cache.clock() + RETRY_AFTER_A_BUG_SECONDS
        tracked.keeps_reservation = doing == "read"

    def _placement_of(self, tracked: Tracked) -> Placement | None:
        """The unsaved Placement while there is one, and otherwise the stored one.

        One that someone has deleted under an admitted gang is remembered, so that it can be written again
        with its deadline and its counters.
        """
        stored = self._cache.placements.get(tracked.integration.placement_key(tracked.ref))
        unsaved, last = tracked.unsaved, tracked.placement
        if unsaved and not _is_settled(unsaved, stored):
            return unsaved.placement
        if stored is None:
            is_discarded = last and last.stored and last.stored.uid == tracked.discarded
            is_needed = last and last.spec.state is not GangState.WAITING and not is_discarded
            tracked.placement = replace(last, stored=None) if last and is_needed else None
        elif last is None or last.stored is not stored:
            tracked.placement = Placement.read(stored)
        tracked.unsaved = None
        if unsaved and stored and tracked.placement and _is_same_move(tracked.placement, unsaved.placement):
            self.on_saved(tracked, unsaved)
        return tracked.placement

    def _drop(self, ref: WorkloadRef) -> None:
        self.tracked.pop(ref, None)
        self._resolver.forget(ref)
        self._cache.state.set_allocations(ref, ())


def _is_settled(unsaved: Unsaved, stored: Object | None) -> bool:
    """Whether the write has either landed or never can. A patch names the version that it was made from."""
    if unsaved.placement.stored is None:
        return stored is not None and (unsaved.replaces is None or stored.uid != unsaved.replaces.uid)
    return stored is None or stored.version != unsaved.placement.stored.version


def _is_same_move(one: Placement, other: Placement) -> bool:
    return all(getattr(one.spec, key) == getattr(other.spec, key) for key in ("state", "attempt", "reason"))


def _is_exiting(pods: Sequence[Pod]) -> bool:
    """Whether all of a gang's pods have ended or are terminating, and some are still on their nodes."""
    return not any(pod.active for pod in pods) and any(pod.node and not pod.ended for pod in pods)
