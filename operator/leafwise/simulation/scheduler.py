"""The interface between the engine and a scheduler.

A scheduler sees a Task, which hides the job's duration.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from leafwise.simulation.cluster import Rails


class TaskKind(NamedTuple):
    """A task's size and class.

    Tasks of one kind fit in the same places, so when one cannot start, no later one can.
    """

    pods: int
    gpus: int
    """The GPUs of each pod."""
    preemptible: bool
    bulk: bool
    team: str = ""
    """Only where the policy has it."""


@dataclass(eq=False, slots=True)
class Task:
    """A job as a scheduler sees it."""

    number: int
    """Its place in the order of submission."""
    kind: TaskKind
    waiting_since: float
    all_to_all: bool = False
    """As a job states in `traffic.collective`."""


@dataclass(slots=True)
class Decision:
    """What a scheduler wants done now, and when to ask it again."""

    starts: list[tuple[Task, Sequence[int]]] = field(default_factory=list)
    """The tasks that start, each with its nodes in rank order."""
    rails: dict[Task, Rails] = field(default_factory=dict)
    """Of the tasks that start. One that is left out has all."""
    evictions: list[Task] = field(default_factory=list)
    replicas: list[int] = field(default_factory=list)
    """The nodes of replicas that start."""
    wake_at: float = math.inf


class Sharing(NamedTuple):
    """How a scheduler's replicas and bulk jobs can be apart inside one leaf group."""

    replica_rails: Rails = ()
    has_lanes: bool = False


class Scheduler(Protocol):
    """A simulated scheduler. It may assume that every decision it returns is carried out."""

    def submit(self, task: Task) -> None:
        """Queues a new task, or an evicted one whose pods are gone."""

    def free(self, task: Task) -> None:
        """Frees the nodes of a task that has finished, or whose pods are gone after an eviction."""

    def scale(self, replicas: int) -> Sequence[int]:
        """Sets the desired number of inference replicas, and returns the nodes of those that stop."""

    def decide(self, now: float) -> Decision: ...


class Waiting:
    """Pending tasks by kind, oldest first, so that a pass over a long queue reads only each kind's head."""

    def __init__(self) -> None:
        self.by_kind: dict[TaskKind, list[Task]] = defaultdict(list)

    def add(self, task: Task) -> None:
        insort(self.by_kind[task.kind], task, key=lambda each: each.number)

    def remove(self, task: Task) -> None:
        self.by_kind[task.kind].remove(task)
        if not self.by_kind[task.kind]:
            del self.by_kind[task.kind]
