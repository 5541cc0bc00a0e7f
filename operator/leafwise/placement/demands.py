"""What is asked of the planner, and what it answers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason, StopReason
from leafwise.api.training import Level
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, SERVICE, Allocation, Kinds
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse


class QuotaItem(NamedTuple):
    quota: str
    """NAMESPACE/NAME of a ResourceQuota."""
    resource: str


class PodSet(NamedTuple):
    """Alike pods with consecutive ranks."""

    size: int
    requirements: PodRequirements
    auxiliary: bool = False
    """It takes no part in the gang's traffic, like a launcher: it is light, and may run on any node."""


@dataclass(frozen=True, kw_only=True)
class Demand:
    ref: str
    """Unique, and as a person would name it: `TrainingJob team/pretrain`."""
    traffic_class: TrafficClass
    use: NetworkUse = EVERY_FABRIC
    priority: int = 0
    created: float = 0
    colocate: str = ""
    """Work with the same key stays close, where that costs it no compactness."""
    near: tuple[str, ...] = ()
    """The nodes of pods with that key that run already."""

    @cached_property
    def queue_order(self) -> tuple[int, float, str]:
        """Its place in line: priority, then age."""
        return (-self.priority, self.created, self.ref)


@dataclass(frozen=True, kw_only=True)
class Gang(Demand):
    """Pods that start together or not at all."""

    pod_sets: tuple[PodSet, ...]
    required: Level | None = None
    segment_size: int = 1
    segment_level: Level = Level.LEAF
    preemptible: bool = False
    may_preempt: bool = True
    waiting_since: float = 0
    longest_run: float = math.inf
    """Seconds from its start until its pods are sure to be gone."""
    nominated: tuple[str, ...] = ()
    """By rank, the nodes that it had or was promised. It keeps them as long as it can start soon."""
    ready: bool = True
    """False while pods of its last attempt are still there."""
    charges: tuple[tuple[QuotaItem, int], ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(pods.size for pods in self.pod_sets)

    @cached_property
    def main(self) -> PodSet:
        """The pods that decide where the gang goes."""
        return max(
            self.pod_sets, key=lambda pods: (not pods.auxiliary, pods.size * pods.requirements.accelerators)
        )

    @property
    def kind(self) -> Kinds:
        if self.traffic_class is TrafficClass.LATENCY:
            return SERVICE
        return PREEMPTIBLE if self.preemptible else NON_PREEMPTIBLE

    def ranks(self) -> Iterator[PodSet]:
        return (pods for pods in self.pod_sets for _ in range(pods.size))

    def allocations(
        self, nodes: Sequence[str], kind: Kinds = 0, ends_at: float = math.inf
    ) -> list[Allocation]:
        """A rank whose node is "" claims nothing."""
        kind = kind or self.kind
        return [
            Allocation(node, pods.requirements, self.ref, kind, self.class_of(pods), self.use, ends_at)
            for pods, node in zip(self.ranks(), nodes, strict=True)
            if node
        ]

    def class_of(self, pods: PodSet) -> TrafficClass:
        return TrafficClass.LIGHT if pods.auxiliary else self.traffic_class


@dataclass(frozen=True, kw_only=True)
class Service(Demand):
    """Alike replicas, each of which can start by itself."""

    requirements: PodRequirements
    waiting: int = 0
    running: tuple[str, ...] = ()
    """The node of each replica that has one and is not terminating."""
    replicas: int = 0
    surge: int = 0
    """How many more pods a rollout may need."""
    reserved: int = 0
    min_groups: int = 1

    def allocations(self, nodes: Sequence[str], kind: Kinds = SERVICE) -> list[Allocation]:
        return [
            Allocation(node, self.requirements, self.ref, kind, self.traffic_class, self.use)
            for node in nodes
        ]


@dataclass(frozen=True, kw_only=True)
class Running:
    """A gang that is bound, and so could be evicted or waited for."""

    gang: Gang
    allocations: tuple[Allocation, ...]
    """Exactly those that the snapshot has for its pods."""
    started: float
    budgets: tuple[tuple[str, int], ...] = ()
    """How many of its pods each PodDisruptionBudget covers."""

    @cached_property
    def accelerators(self) -> int:
        return sum(allocation.requirements.accelerators for allocation in self.allocations)


@dataclass(frozen=True)
class Budget:
    """For Budgeted isolation. Loads are by `Reach.group`, as shares of its uplinks' capacity."""

    ceiling: float
    measured: Mapping[str, float]
    """Only what is fresh. An idle group is there with 0."""
    predicted: Mapping[str, float]
    load_of: Callable[[Gang, tuple[str, ...]], Mapping[str, float]] = field(compare=False)
    """What a gang would add on these nodes."""


@dataclass(frozen=True, kw_only=True)
class SchedulingInput:
    """Everything that waits or runs, apart from what the Occupancy knows."""

    gangs: Sequence[Gang] = ()
    services: Sequence[Service] = ()
    running: Sequence[Running] = ()
    disruptions_allowed: Mapping[str, int] = field(default_factory=dict)
    quota_left: Mapping[QuotaItem, int] = field(default_factory=dict)
    uplink_load: Mapping[str, float] = field(default_factory=dict)
    """By `Reach.group`, the share of its uplinks' capacity that is in use. Idle groups may be left out."""
    budget: Budget | None = None


@dataclass(frozen=True, kw_only=True)
class Policy:
    may_share: bool = False
    preempts: bool = False
    hold_after: float = 600
    closed_leaves: frozenset[str] = frozenset()
    max_serving_groups: int | None = None
    headroom_percent: int = 5


class Cause(NamedTuple):
    """What rules some nodes out."""

    nodes: int
    text: str
    named: tuple[str, ...] = ()
    """The first few of the workloads, or closed leaves, that are in the way."""
    unnamed: int = 0


class Tally(NamedTuple):
    """Every node that is ruled out, under the first cause that does so."""

    nodes: int
    causes: tuple[Cause, ...]
    text: str
    in_the_way: frozenset[str] = frozenset()
    """Named or not."""


class MoreNodes(NamedTuple):
    """The nodes that would end a wait if they were added."""

    number: int
    like: str
    """A node of the right kind."""
    instance_type: str = ""
    level: Level | None = None
    """What they must share, if anything."""
    domains: tuple[str, ...] = ()
    """The leaf groups, spines or NVLink domains to add them to. "" stands for any one."""
    away_from: TrafficClass | None = None
    """The class that must not be on their leaves."""


class Shortage(NamedTuple):
    """The parts of the message of work that waits for room."""

    need: str
    capacity: int
    summary: str
    """All of the message but the tally."""
    tally: Tally
    more_nodes: MoreNodes | None = None
    hint: str = ""


@dataclass(frozen=True)
class PendingReason:
    """Why a workload waits. A gang that is backing off gives the reason that its last attempt stopped."""

    reason: Reason | StopReason
    message: str
    position: int | None = None
    estimated_start: float | None = None
    shortage: Shortage | None = None


class Eviction(NamedTuple):
    reason: StopReason
    for_ref: str


@dataclass(kw_only=True)
class SchedulingResult:
    starts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By work: a gang's node for each rank, or a node for each of a service's replicas that can start."""
    pending: dict[str, PendingReason] = field(default_factory=dict)
    nominations: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Nodes promised to gangs that can start once pods have left. Hand them back as `Gang.kept`."""
    evictions: dict[str, Eviction] = field(default_factory=dict)
    reserved_capacity: dict[str, int] = field(default_factory=dict)
    """By service: for how many more replicas there is room that only borrowers can be in."""
    wake_at: float = math.inf
    """When the answer could change by time alone."""

    def has_news_for(self, gang: Gang) -> bool:
        """It starts, or other nodes are kept for it."""
        return gang.ref in self.starts or gang.nominated != self.nominations.get(gang.ref, ())


def classify(
    pod_sets: Sequence[PodSet], *, says_bulk: bool, uses_claims: bool, threshold: int
) -> TrafficClass:
    """The class of a gang that does not serve. `uses_claims` is about DRA, which hides the count."""
    accelerators = sum(pods.size * pods.requirements.accelerators for pods in pod_sets)
    several = sum(pods.size for pods in pod_sets) >= 2
    is_bulk = says_bulk or (several and (uses_claims or accelerators >= threshold))
    return TrafficClass.BULK if is_bulk else TrafficClass.LIGHT
