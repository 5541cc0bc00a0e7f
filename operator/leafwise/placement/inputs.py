"""What a scheduling cycle is given besides the snapshot: the workloads, their limits and the policy."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from leafwise.api.selector import LabelSelector
from leafwise.placement.demands import Gang, QuotaItem, Running, Service
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.teams.model import Teams


class Ending(NamedTuple):
    """A gang that has begun to end. The queue counts its nodes as about to be free, for a bounded time."""

    ref: str
    nodes: frozenset[str]
    """Including those that it has left already."""
    until: float


BudgetSelectors = Mapping[str, Sequence[tuple[str, LabelSelector]]]
"""By namespace, the name and the selector of each PodDisruptionBudget."""


class Gain(StrEnum):
    """What a move is for."""

    STARTS_GANG = "StartsGang"
    EMPTIES_LEAF = "EmptiesClosedLeaf"
    ENDS_SHARING = "EndsSharing"


class Replica(NamedTuple):
    """One running pod of a service."""

    name: str
    allocation: Allocation
    moved_at: float = -math.inf


class Movable(NamedTuple):
    """The replicas of one service that can be moved."""

    service: Service
    """What their replacements ask for."""
    replicas: tuple[Replica, ...]
    budgets: frozenset[str] = frozenset()
    """The PodDisruptionBudgets that cover them."""


class Leaving(NamedTuple):
    """A replica whose replacement has a node."""

    name: str
    allocation: Allocation
    gain: Gain
    for_ref: str = ""


class Rollout(NamedTuple):
    """A service's replacement of its replicas by those of a new template."""

    outdated: tuple[Allocation, ...]
    """Of the replicas that go, including those that are terminating."""
    replicas: int
    """How many it has at the end."""
    urgent: int
    """How many of those that wait must start now, for the rollout to go on or the service to be available."""


class UnreadyFabric(NamedTuple):
    """A Fabric that gives the cabling of no node."""

    role: str
    text: str
    """A sentence that names it, and says what it lacks."""


@dataclass(frozen=True)
class Budget:
    """The input of Budgeted isolation. Loads are by `Reach.group`, as shares of its uplinks' capacity."""

    ceiling: float
    measured: Mapping[str, float]
    """The fresh measurements only. An idle group is present with 0."""
    predicted: Mapping[str, float]
    load_of: Callable[[Gang, tuple[str, ...]], Mapping[str, float]] = field(compare=False)
    """The load that a gang would add if it ran on these nodes."""


@dataclass(frozen=True, kw_only=True)
class SchedulingInput:
    """The pending and running workloads, and the other inputs of a cycle that are not in the Snapshot."""

    gangs: Sequence[Gang] = ()
    services: Sequence[Service] = ()
    running: Sequence[Running] = ()
    ending: Sequence[Ending] = ()
    disruptions_allowed: Mapping[str, int] = field(default_factory=dict)
    budget_selectors: BudgetSelectors = field(default_factory=dict)
    quota_left: Mapping[QuotaItem, int] = field(default_factory=dict)
    quota_hard: Mapping[QuotaItem, int] = field(default_factory=dict)
    starting: frozenset[str] = frozenset()
    """With teams, the gangs that have been admitted and are not in `running`."""
    recently_borrowed: Mapping[str, float] = field(default_factory=dict)
    """By team, the fading average of the accelerators that it has borrowed."""
    uplink_load: Mapping[str, float] = field(default_factory=dict)
    """By `Reach.group`, the share of its uplinks' capacity that is in use. Idle groups may be left out."""
    budget: Budget | None = None
    unready_fabrics: Sequence[UnreadyFabric] = ()
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)
    movable: Sequence[Movable] = ()
    leaving: Sequence[Leaving] = ()
    futile: frozenset[str] = frozenset()
    """Filled in by the planner: the services that are not to preempt, as a reservation would get the room."""
    unread: frozenset[str] = frozenset()
    """The workloads that await a look-up, and so may be missing from `gangs` although they wait."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The cluster-wide settings that the planner obeys."""

    may_share: bool = False
    preempts: bool = False
    hold_after: float = 600
    """Seconds that the head of the queue must have waited before nodes are held for it."""
    closed_leaves: frozenset[str] = frozenset()
    max_serving_groups: int | None = None
    headroom_percent: int = 5
    moves_replicas: bool = False
    moves_jobs: bool = False
    move_cooldown: float = 600
    teams: Teams | None = None
