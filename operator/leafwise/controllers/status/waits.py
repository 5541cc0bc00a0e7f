"""The pending reason that each workload was last told of.

The counts in a message move with every pod in the cluster. When many jobs wait, only news is passed on, so
that a change which helps none of them rewrites none of them.
"""

from leafwise.placement.result import PendingReason, SchedulingResult

_FEW = 10
_EXACT_POSITIONS = 20


class Waits:
    def __init__(self) -> None:
        self._told: dict[str, PendingReason] = {}

    def get(self, ref: str) -> PendingReason | None:
        return self._told.get(ref)

    def update(self, plan: SchedulingResult) -> list[str]:
        """Takes in a plan, and returns the workloads whose reason has changed."""
        before = self._told
        self._told = {}
        for ref, wait in plan.pending.items():
            old = before.get(ref)
            is_news = old is None or len(plan.pending) <= _FEW or _is_news(old, wait)
            self._told[ref] = old if old and not is_news else wait
        return [ref for ref in before.keys() | self._told.keys() if before.get(ref) != self._told.get(ref)]


def _is_news(old: PendingReason, new: PendingReason) -> bool:
    if (old.reason, old.estimated_start) != (new.reason, new.estimated_start) or _has_moved_up(old, new):
        return True
    if old.message == new.message:
        return False
    before, now = old.shortage, new.shortage
    if not (before and now) or before.need != now.need or now.capacity > before.capacity:
        return True
    named = (name for cause in before.tally.causes for name in cause.named)
    return not now.tally.in_the_way.issuperset(named) or before.hint not in now.hint


def _has_moved_up(old: PendingReason, new: PendingReason) -> bool:
    """Whether its position is enough better to be written. Small steps are skipped, or one start would
    rewrite the status of every job in a long queue."""
    if old.position is None or new.position is None:
        return old.position != new.position
    return (old.position - new.position) * _EXACT_POSITIONS >= old.position
