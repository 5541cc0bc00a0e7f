"""What stands between the engine and a policy. A policy sees a Task, which has no duration."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


class TaskKind(NamedTuple):
    """Tasks of one kind fit in the same places, so when one cannot start no later one can."""

    pods: int
    gpus: int
    """Of each pod."""
    preemptible: bool
    bulk: bool


@dataclass(eq=False, slots=True)
class Task:
    number: int
    """Its place in the order of submission."""
    kind: TaskKind
    waiting_since: float


@dataclass(slots=True)
class Decision:
    starts: list[tuple[Task, Sequence[int]]] = field(default_factory=list)
    """With nodes in rank order."""
    evictions: list[Task] = field(default_factory=list)
    replicas: list[int] = field(default_factory=list)
    """The nodes of replicas that start."""
    wake_at: float = math.inf


class Scheduler(Protocol):
    """It takes its own decisions as carried out."""

    def submit(self, task: Task) -> None:
        """A new task, or an evicted one that has left."""

    def release(self, task: Task) -> None:
        """It has finished or, after an eviction, left."""

    def scale(self, replicas: int) -> Sequence[int]:
        """Sets how many serving wants, and returns the nodes of those that stop."""

    def decide(self, now: float) -> Decision: ...


class Waiting:
    """Tasks by kind, oldest first, so that a pass over a long line looks only at the head of each kind."""

    def __init__(self) -> None:
        self.by_kind: dict[TaskKind, list[Task]] = defaultdict(list)

    def add(self, task: Task) -> None:
        insort(self.by_kind[task.kind], task, key=lambda each: each.number)

    def remove(self, task: Task) -> None:
        self.by_kind[task.kind].remove(task)
        if not self.by_kind[task.kind]:
            del self.by_kind[task.kind]
