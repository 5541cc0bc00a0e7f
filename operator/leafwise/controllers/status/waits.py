"""The pending reason that each workload was last told of.

The counts in a message move with every pod in the cluster. When many jobs wait, only news is passed on, so
that a change which helps none of them rewrites none of them. Nor does a restart of the operator.
"""

from collections.abc import Callable
from dataclasses import replace

from leafwise.placement.result import PendingReason, SchedulingResult, Shortage

_FEW = 10
_EXACT_POSITIONS = 20


class Waits:
    def __init__(self, stored: Callable[[str], PendingReason | None] = lambda ref: None) -> None:
        """`stored` gives the reason that a workload's status has from an earlier operator, if any."""
        self._stored = stored
        self._told: dict[str, PendingReason] = {}

    def get(self, ref: str) -> PendingReason | None:
        return self._told.get(ref)

    def update(self, plan: SchedulingResult) -> list[str]:
        """Takes in a plan, and returns the workloads whose reason has changed."""
        before, is_long = self._told, len(plan.pending) > _FEW
        self._told, changed = {}, []
        slim: dict[int, Shortage | None] = {}
        for ref, wait in plan.pending.items():
            old = before.get(ref)
            if old and is_long and not _is_news(old, wait):
                self._told[ref] = old
                continue
            if id(wait.shortage) not in slim:
                slim[id(wait.shortage)] = _without_obstacles(wait.shortage)
            kept = _if_still_true(self._stored(ref), wait) if is_long and old is None else None
            self._told[ref] = kept or replace(wait, shortage=slim[id(wait.shortage)])
            if self._told[ref] != old:
                changed.append(ref)
        return [*changed, *(before.keys() - self._told.keys())]


def _without_obstacles(shortage: Shortage | None) -> Shortage | None:
    """A tally can hold the name of every pod in the cluster, and each job may be told of a different one."""
    return shortage and shortage._replace(tally=shortage.tally._replace(in_the_way=frozenset()))


def _if_still_true(stored: PendingReason | None, new: PendingReason) -> PendingReason | None:
    """A stored reason, unless the new one is news. A status has only the summary of what the job lacks, so
    that must be the same."""
    if not (stored and stored.shortage and new.shortage and stored.shortage.summary == new.shortage.summary):
        return None
    shortage = new.shortage._replace(tally=stored.shortage.tally)
    told = replace(stored, shortage=shortage)
    return None if _is_news(told, new) else told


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
