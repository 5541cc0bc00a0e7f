"""Answers Kueue's AdmissionCheck for the Workloads that get no nodes now.

For a gang that gets them, the state machine passes the check, once the decision is stored.
"""

import math
from typing import NamedTuple

from leafwise.api.placement import GangState
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.writer import StatusWriter
from leafwise.controllers.tracked import Tracked
from leafwise.integrations.registry import ref_of_queued
from leafwise.placement.result import PendingReason
from leafwise.records.kueue import KueueWorkload
from leafwise.workload.actions import Patch
from leafwise.workload.kueue import activate_check, give_back, set_active, take_back
from leafwise.workload.kueue_check import RETURN_SECONDS, CheckAnswer, answer_check, return_at

_PASSED = CheckAnswer("Ready", "Leafwise reserves no nodes for it ahead of its pods.")


class _Standing(NamedTuple):
    """Where a gang is in the last plan."""

    pending: PendingReason | None
    has_nodes_kept: bool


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
        for workload in kueue.told_to_retry():
            self._send(give_back(workload, kueue.retry_message(workload) or "", now))
        for workload in list(kueue.with_our_record()):
            self._send(self._next_write(workload, now))
        for workload in kueue.awaiting_answer():
            answer = self._answer(workload, now)
            if answer is None:
                continue
            self.next_due = min(self.next_due, answer.wake_at)
            if answer.is_news(kueue.our_messages(workload)):
                self._send(kueue.answer(workload, answer.state, answer.message, now, answer.retry_after))

    def _next_write(self, workload: KueueWorkload, now: float) -> Patch | None:
        """Activates a Workload whose time has come, and removes a record that has done its work."""
        if not workload.is_giving_back or workload.gave_back_at is None:
            return set_active(workload, active=workload.is_wanted)
        if workload.active:
            due = workload.gave_back_at + RETURN_SECONDS
        elif workload.quota_since < math.inf:
            return None  # Kueue has yet to take the quota.
        else:
            standing = self._standing(self._tracked(workload))
            due = return_at(
                standing.pending,
                has_nodes_kept=standing.has_nodes_kept,
                gave_back_at=workload.gave_back_at,
                because=workload.inactive_because,
            )
        if now < due:
            self.next_due = min(self.next_due, due)
            return None
        return set_active(workload, active=True) if workload.active else take_back(workload, now)

    def _answer(self, workload: KueueWorkload, now: float) -> CheckAnswer | None:
        tracked = self._tracked(workload)
        if tracked is None:
            return _PASSED
        seen = tracked.assessment.seen
        if not seen.workload.awaits_check:
            # With Kueue's own topology it needs no nodes from us yet, but its last pods must still be gone.
            return None if seen.state is GangState.ABORTING else _PASSED
        pending, has_nodes_kept = self._standing(tracked)
        if pending is None or seen.state not in (None, GangState.WAITING):
            return None
        return answer_check(pending, has_nodes_kept=has_nodes_kept, quota_since=workload.quota_since, now=now)

    def _tracked(self, workload: KueueWorkload) -> Tracked | None:
        ref = None if self._cache.settings.observe_only else ref_of_queued(workload, self._cache)
        return self._scheduler.observer.tracked.get(ref) if ref else None

    def _standing(self, tracked: Tracked | None) -> _Standing:
        if tracked is None:
            return _Standing(None, has_nodes_kept=True)  # There is nothing to wait for.
        demand, result = tracked.assessment.demand, self._scheduler.result
        is_nominated = tracked.ref in result.nominations
        pending = demand.pending(result.pending.get(tracked.ref), is_nominated=is_nominated)
        return _Standing(pending, is_nominated or result.holder == tracked.ref)

    def _send(self, patch: Patch | None) -> None:
        if patch:
            self._writer.patch(patch, again=lambda _: None)
