"""Back-pressure on starting gangs: whose pods may be made now, and who is late only because of a backlog.

With Kubernetes' stock rate limits, the Job controller makes at most 20 pods a second for the whole cluster. A
burst that it got all at once would outlast the deadline, and an urgent job would wait behind all of it.
"""

import math
from collections import Counter, deque
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api.placement import GangState
from leafwise.api.ref import WorkloadRef
from leafwise.records.placements import STARTING
from leafwise.workload.observation import Observation

HELD_BACK = "Its pods are created once those of earlier jobs are."
"""What the status and `explain` both say of a gang whose pods have not been asked for yet."""

_LEAST_WINDOW = 256
# The Job controller has five workers, so four large gangs leave one for the others.
_LARGE_GANGS_AT_ONCE = 4
_RECENT_SECONDS = 5
# Gangs that begin this close together reach their controller in any order.
_TOGETHER_SECONDS = 2


@dataclass
class _Start:
    """One attempt of a gang that is not bound whole yet."""

    attempt: int
    priority: int
    began: float
    """When its pods were asked for. Infinite while they are held back."""
    moved_at: float
    made: int = 0
    bound: int = 0
    unbound: int = 0


class _Progress(NamedTuple):
    at: float
    began: float
    """Of the gang that made it."""
    bound: int


class Pacing:
    """It is kept in memory alone. A new leader begins with the least window, and measures the rate again."""

    def __init__(self, gang_deadline: float) -> None:
        self._deadline = gang_deadline
        self._starts: dict[WorkloadRef, _Start] = {}
        self._progress = deque[_Progress]()

    def note(self, seen: Observation) -> None:
        """Takes in an observation. Only a new high in made or bound pods is progress, so it cannot go on."""
        start = self._starts.get(seen.ref)
        if seen.state not in STARTING:
            if self._starts.pop(seen.ref, None) and start and seen.state is GangState.BOUND:
                self._progress.append(_Progress(seen.now, start.began, start.unbound))
            return
        made, bound = len(seen.active), sum(bool(pod.node) for pod in seen.active)
        if start is None or start.attempt != seen.counters.attempt:
            start = self._starts[seen.ref] = _first_seen(seen, made, bound)
        elif made > start.made or bound > start.bound:
            self._progress.append(_Progress(seen.now, start.began, max(bound - start.bound, 0)))
            start.moved_at, start.made, start.bound = seen.now, max(made, start.made), max(bound, start.bound)
        if start.began == math.inf and not seen.workload.start:
            start.began = start.moved_at = seen.now
        start.unbound = max(sum(not rank.later for rank in seen.needed) - bound, 0)

    def let_through(self, existing: Container[WorkloadRef], now: float) -> list[WorkloadRef]:
        """Returns the gangs whose pods may be made from now on, by priority and then in order of admission.

        Each namespace may have as many pods on their way as the cluster binds within a deadline. So no
        tenant's backlog holds back another, and a gang that has stalled holds back nobody.
        """
        self._starts = {ref: each for ref, each in self._starts.items() if ref in existing}
        while self._progress and self._progress[0].at < now - max(self._deadline / 2, _RECENT_SECONDS):
            self._progress.popleft()
        held = sorted(self.held_back(), key=lambda ref: -self._starts[ref].priority)
        if not held:
            return []
        recently = now - _RECENT_SECONDS
        rate = sum(each.bound for each in self._progress if each.at >= recently) / _RECENT_SECONDS
        window, oldest = max(rate * self._deadline, _LEAST_WINDOW), self._oldest_moving(recently)
        backlog = Counter[str]()

        def count(ref: WorkloadRef, start: _Start) -> None:
            backlog[ref.namespace] += min(start.unbound, math.ceil(window / _LARGE_GANGS_AT_ONCE))

        for ref, start in self._starts.items():
            if start.began < math.inf and _is_moving(start, recently, oldest):
                count(ref, start)
        begun = []
        for ref in held:
            if backlog[ref.namespace] < window:
                start = self._starts[ref]
                start.began = start.moved_at = now
                count(ref, start)
                begun.append(ref)
        return begun

    def held_back(self) -> list[WorkloadRef]:
        return [ref for ref, each in self._starts.items() if each.began == math.inf]

    def is_held_back(self, ref: WorkloadRef) -> bool:
        return ref in self._starts and self._starts[ref].began == math.inf

    def is_moving(self, ref: WorkloadRef, now: float) -> bool:
        """Whether its pods were made or bound in the last half deadline, or those of a gang ahead of it."""
        since = now - self._deadline / 2
        return ref in self._starts and _is_moving(self._starts[ref], since, self._oldest_moving(since))

    def _oldest_moving(self, since: float) -> float:
        """When the oldest gang began that has made progress since then."""
        return min((each.began for each in self._progress if each.at >= since), default=math.inf)


def _is_moving(start: _Start, since: float, oldest_moving: float) -> bool:
    """A gang that has a bound pod is past the backlog, so only its own progress counts."""
    return start.moved_at > since or (not start.bound and oldest_moving <= start.began + _TOGETHER_SECONDS)


def _first_seen(seen: Observation, made: int, bound: int) -> _Start:
    assert seen.placement is not None
    roster, since = seen.workload.roster, seen.placement.since
    specs = [(each.template or {}).get("spec") for each in (roster.pod_sets[:1] if roster else ())]
    name = specs[0].get("priorityClassName") if specs and isinstance(specs[0], dict) else None
    return _Start(
        attempt=seen.counters.attempt,
        priority=seen.cluster.priority_of(name if isinstance(name, str) else None),
        began=math.inf if seen.workload.start else since,
        moved_at=min(max([since, *(pod.created for pod in seen.active)]), seen.now),
        made=made,
        bound=bound,
    )
