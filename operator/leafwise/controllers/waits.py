"""The wait that each workload was last told of.

The counts in a message move with every pod in the cluster. When many jobs wait, only news is passed on, so
that a change which helps none of them rewrites none of them.
"""

import re
from collections.abc import Collection

from leafwise.placement.demands import Plan, Wait

_FEW = 10
_ROOM = re.compile(r"there is room for (\d+)")
_WORK = re.compile(r"[A-Z]\w+ [\w.-]+/[\w.-]+")


class Waits:
    def __init__(self) -> None:
        self._told: dict[str, Wait] = {}

    def get(self, work: str) -> Wait | None:
        return self._told.get(work)

    def forget(self, work: str) -> None:
        self._told.pop(work, None)

    def update(self, plan: Plan, works: Collection[str]) -> list[str]:
        """Returns the work whose wait has changed."""
        before = self._told
        self._told = {}
        for work, wait in plan.waits.items():
            if work in works:
                old = before.get(work)
                is_news = old is None or len(plan.waits) <= _FEW or _is_news(old, wait)
                self._told[work] = old if old and not is_news else wait
        return [
            work for work in before.keys() | self._told.keys() if before.get(work) != self._told.get(work)
        ]


def _is_news(old: Wait, new: Wait) -> bool:
    if (old.reason, old.position, old.estimated_start) != (new.reason, new.position, new.estimated_start):
        return True
    if old.message == new.message:
        return False
    needs_other = old.message.partition(";")[0] != new.message.partition(";")[0]
    obstacle_went = not set(_WORK.findall(old.message)) <= set(_WORK.findall(new.message))
    return needs_other or obstacle_went or _room(new) > _room(old)


def _room(wait: Wait) -> int:
    found = _ROOM.search(wait.message)
    return int(found[1]) if found else 0
