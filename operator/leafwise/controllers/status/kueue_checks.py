"""Answers Kueue's AdmissionCheck for the Workloads that get no nodes now.

For a gang that gets them, the state machine passes the check, once the decision is stored.
"""

import math

from leafwise.api.placement import GangState
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.writer import StatusWriter
from leafwise.integrations.registry import ref_of_queued
from leafwise.records.kueue import KueueWorkload
from leafwise.workload.actions import Patch
from leafwise.workload.kueue import activate_check, set_active
from leafwise.workload.kueue_check import CheckAnswer, answer_check

_PASSED = CheckAnswer("Ready", "Leafwise reserves no nodes for it ahead of its pods.")


class KueueChecks:
    def __init__(self, scheduler: Scheduler, writer: StatusWriter) -> None:
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._writer = writer
        self.next_due = math.inf

    def report(self) -> None:
        kueue, now = self._cache.kueue, self._cache.clock()
        self.next_due = math.inf
        for check in kueue.checks:
            self._send(activate_check(check, now))
        for patch in kueue.pauses():
            self._send(patch)
        for workload in kueue.paused():
            assert workload.retry_at is not None
            if now < workload.retry_at and not workload.active:
                self.next_due = min(self.next_due, workload.retry_at)
            else:
                self._send(set_active(workload, active=True))
        for workload in kueue.awaiting_answer():
            answer = self._answer(workload, now)
            if answer is None:
                continue
            self.next_due = min(self.next_due, answer.wake_at)
            if answer.is_news(kueue.our_messages(workload)):
                self._send(kueue.answer(workload, answer.state, answer.message, now, answer.retry_after))

    def _answer(self, workload: KueueWorkload, now: float) -> CheckAnswer | None:
        ref = ref_of_queued(workload, self._cache)
        tracked = self._scheduler.observer.tracked.get(ref) if ref else None
        if tracked is None or self._cache.settings.observe_only:
            return _PASSED
        seen, demand, result = tracked.assessment.seen, tracked.assessment.demand, self._scheduler.result
        if not seen.workload.awaits_check:
            # With Kueue's own topology it needs no nodes from us yet, but its last pods must still be gone.
            return None if seen.state is GangState.ABORTING else _PASSED
        is_nominated = tracked.ref in result.nominations
        pending = demand.pending(result.pending.get(tracked.ref), is_nominated=is_nominated)
        if pending is None or seen.state not in (None, GangState.WAITING):
            return None
        return answer_check(
            pending,
            has_nodes_kept=is_nominated or result.holder == tracked.ref,
            quota_since=workload.quota_since,
            retries=self._cache.kueue.retries(workload),
            now=now,
        )

    def _send(self, patch: Patch | None) -> None:
        if patch:
            self._writer.patch(patch, again=lambda _: None)
