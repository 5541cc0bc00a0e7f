"""The wait that each workload was last told of.

The counts in a message move with every pod in the cluster. When many jobs wait, only news is passed on, so
that a change which helps none of them rewrites none of them.
"""

from collections.abc import Collection

from leafwise.placement.demands import PendingReason, SchedulingResult

_FEW = 10
_EXACT_POSITIONS = 20


class Waits:
    def __init__(self) -> None:
        self._told: dict[str, PendingReason] = {}

    def get(self, ref: str) -> PendingReason | None:
        return self._told.get(ref)

    def forget(self, ref: str) -> None:
        self._told.pop(ref, None)

    def update(self, plan: SchedulingResult, refs: Collection[str]) -> list[str]:
        """Returns the work whose wait has changed."""
        before = self._told
        self._told = {}
        for ref, wait in plan.pending.items():
            if ref in refs:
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
    """Or else one start would rewrite every job in a long line."""
    if old.position is None or new.position is None:
        return old.position != new.position
    return (old.position - new.position) * _EXACT_POSITIONS >= old.position
