"""Workloads as the planner sees them: gangs, services and their pod sets."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.training import Level
from leafwise.placement.fit.constraints import OwnDomain, PodIdentity
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PREEMPTIBLE, SERVICE, Allocation, Kinds
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse


class QuotaItem(NamedTuple):
    """One resource of one ResourceQuota."""

    quota: str
    """NAMESPACE/NAME of a ResourceQuota."""
    resource: str


class PodSet(NamedTuple):
    """Identical pods with consecutive ranks."""

    size: int
    requirements: PodRequirements
    auxiliary: bool = False
    """Whether the pods are outside the gang's traffic, like a launcher. They are Light, on any node."""
    segment: int = 1
    """Each run of this many stays in one leaf group, as the hosts of one Ray replica do."""

    @property
    def exclusive(self) -> tuple[OwnDomain, ...]:
        return self.requirements.constraints.exclusive if self.requirements.constraints else ()


class _Caching:
    """Gives a class with slots a place for its cached properties."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand(_Caching):
    """A workload as the planner sees it: the fields that gangs and services share."""

    ref: str
    """The workload's unique, readable name: `TrainingJob team/pretrain`."""
    traffic_class: TrafficClass
    use: NetworkUse = EVERY_FABRIC
    obstacle: str = ""
    """Why its pods have a wider footprint than the partition offers, as a clause with the fix."""
    rail_choices: tuple[int, ...] = ()
    """If Leafwise chooses its NICs, the rails that the planner narrows `use` among, best first."""
    priority: int = 0
    may_preempt: bool = True
    """False under a preemptionPolicy of Never."""
    created: float = 0
    colocate: str = ""
    """Workloads with the same key are placed close together, where that costs no compactness."""
    near: tuple[str, ...] = ()
    """The nodes of the running pods that have the same `colocate` key."""
    identities: tuple[PodIdentity, ...] = ()
    """What other pods' selectors see of each rank of a gang, or of the replicas that a service adds next."""

    @cached_property
    def queue_order(self) -> tuple[int, float, str]:
        """The sort key of the queue: highest priority first, then oldest."""
        return (-self.priority, self.created, self.ref)


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang(Demand):
    """Pods that start together or not at all."""

    pod_sets: tuple[PodSet, ...]
    every_rail: NetworkUse | None = None
    """If `use` gives up the latency rails, what it has instead wherever no service needs them."""
    narrowing_cost: float = 0
    """The share by which giving up those rails lengthens its run."""
    required: Level | None = None
    segment_size: int = 1
    segment_level: Level = Level.LEAF
    splits_evenly: bool = False
    """Whether it is as slow as its smallest part, if it needs several NVLink domains."""
    preemptible: bool = False
    waiting_since: float = 0
    longest_run: float = math.inf
    """Seconds from its start until its pods are sure to be gone."""
    nominated: tuple[str, ...] = ()
    """The nodes it last ran on or was nominated for, by rank. It keeps them while it can start soon."""
    ready: bool = True
    """False while pods of its last attempt are still there, or a look-up has no answer."""
    awaits_lookup: bool = False
    """Only a look-up keeps it from being ready, so no quota counts any of its pods yet."""
    charges: tuple[tuple[QuotaItem, int], ...] = ()
    """What its pods would take of each ResourceQuota."""
    overtook: str = ""
    """The gang of another team that held nodes when this one was given its own."""
    joins: tuple[str, ...] = ()
    """If these pods replace or add to those of a running gang, the nodes of its workers."""

    @cached_property
    def shape(self) -> object:
        """A key that two gangs share only if they differ in nothing but their names, labels and ages."""
        return _token(_SHAPE_OF(self))

    @cached_property
    def size(self) -> int:
        return sum(pods.size for pods in self.pod_sets)

    @cached_property
    def main(self) -> PodSet:
        """The pod set that decides the placement: the non-auxiliary one with the most accelerators."""
        return max(
            self.pod_sets, key=lambda pods: (not pods.auxiliary, pods.size * pods.requirements.accelerators)
        )

    @cached_property
    def sorts(self) -> dict[PodRequirements, int]:
        """How many of its pods ask each thing of a node. What they ask of other pods is left out."""
        sorts = Counter[PodRequirements]()
        for pods in self.pod_sets:
            sorts[pods.requirements._replace(constraints=None)] += pods.size
        return sorts

    @cached_property
    def is_constrained(self) -> bool:
        """Whether spread constraints or inter-pod affinity bear on any of its pods."""
        return any(pods.requirements.constraints for pods in self.pod_sets)

    @cached_property
    def has_topology_rule(self) -> bool:
        has_segments = self.segment_size > 1 or any(pods.segment > 1 for pods in self.pod_sets)
        return self.required is not None or has_segments

    @cached_property
    def is_exclusive(self) -> bool:
        """Whether some of its pods need a topology domain to themselves."""
        return any(pods.exclusive for pods in self.pod_sets)

    @property
    def kind(self) -> Kinds:
        """The kind of allocation that its pods have while they run."""
        if self.traffic_class is TrafficClass.LATENCY:
            return SERVICE
        return PREEMPTIBLE if self.preemptible else NON_PREEMPTIBLE

    def ranks(self) -> Iterator[PodSet]:
        """The pod set of each rank, in rank order."""
        return (pods for pods in self.pod_sets for _ in range(pods.size))

    def allocations(
        self, nodes: Sequence[str], kind: Kinds = 0, ends_at: float = math.inf
    ) -> list[Allocation]:
        """One allocation for each rank on its node in `nodes`. A rank whose node is "" gets none."""
        kind = kind or self.kind
        # A what-if may change the size and not the identities.
        ranks = zip(self.ranks(), chain(self.identities, repeat(None)), strict=False)
        return [
            Allocation(node, pods.requirements, self.ref, kind, self.class_of(pods), self.use, ends_at, pod)
            for (pods, pod), node in zip(ranks, nodes, strict=True)
            if node
        ]

    def granted(self, use: NetworkUse | None) -> "Gang":
        """The gang with its footprint settled. None leaves it with `use`."""
        return replace(self, use=use or self.use, every_rail=None) if self.every_rail else self

    def class_of(self, pods: PodSet) -> TrafficClass:
        return TrafficClass.LIGHT if pods.auxiliary else self.traffic_class


_OWN_FIELDS = ("ref", "identities", "created", "waiting_since")
_SHAPE_OF = attrgetter(*(each.name for each in fields(Gang) if each.name not in _OWN_FIELDS))


@lru_cache(maxsize=4096)
def _token(value: object) -> object:
    """Stands for a value that is slow to hash."""
    return object()


class Rise(NamedTuple):
    """From this time on, a service expects this many replicas."""

    at: float
    replicas: int


class Peak(NamedTuple):
    """The most that a forecast can come to, and how many seconds ahead it looks."""

    replicas: int
    ahead: float


@dataclass(frozen=True, kw_only=True)
class Service(Demand):
    """Identical replicas, each of which can start by itself."""

    requirements: PodRequirements
    waiting: int = 0
    running: tuple[str, ...] = ()
    """The node of each replica that has one and is not terminating."""
    replicas: int = 0
    surge: int = 0
    """How many more pods a rollout may need."""
    reserved: int = 0
    """How many replicas to reserve capacity for, including those that run."""
    rises: tuple[Rise, ...] = ()
    """With a forecast, the steps by which it expects to reach `reserved`."""
    peak: Peak | None = None
    """With a forecast, what leaves are kept for. None if no gang can close them to it."""
    min_groups: int = 1
    closes_group: str = ""
    """Why replicas that run have whole leaves, though it accepts less. A clause with the cause and its
    fix."""
    charges: tuple[tuple[QuotaItem, int], ...] = ()
    """What one replica takes of each ResourceQuota."""

    @property
    def pod_sets(self) -> tuple[PodSet, ...]:
        """The pods of one replica."""
        return (PodSet(1, self.requirements),)

    @property
    def wanted(self) -> int:
        return max(self.replicas, len(self.running) + self.waiting)

    @property
    def most(self) -> int:
        """How many replicas it needs capacity for, with its reservation and a rollout's surge."""
        return max(self.wanted, self.reserved, self.replicas + self.surge)

    @property
    def accelerators(self) -> Amount:
        """Of one replica."""
        return self.requirements.accelerators

    def needs_at(self, replicas: int) -> float:
        """When it may first have this many. 0 is at any moment."""
        if replicas <= self.replicas + self.surge:
            return 0
        return next((rise.at for rise in self.rises if rise.replicas >= replicas), 0)

    def allocations(self, nodes: Sequence[str], kind: Kinds = SERVICE) -> list[Allocation]:
        pod = self.identities[0] if self.identities else None
        return [
            Allocation(node, self.requirements, self.ref, kind, self.traffic_class, self.use, math.inf, pod)
            for node in nodes
        ]


@dataclass(frozen=True, kw_only=True)
class GangService(Service):
    """A service whose replicas are gangs, like a LeaderWorkerSet's groups. Its counts are of groups, and
    `running` has one node of each. A group that waits is a Gang of its own."""

    gang: Gang
    """Its next group."""
    described_by: str = ""
    """The group whose view of the owner this is."""
    members: tuple[str, ...] = ()
    """Its groups, in their order."""
    groups: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Those that have nodes, each with its nodes."""
    gangs: tuple[Gang, ...] = ()
    """Those that wait. The planner fills it in, with `waiting`."""

    @property
    def accelerators(self) -> Amount:
        return sum(pods.size * pods.requirements.accelerators for pods in self.gang.pod_sets)

    @property
    def pod_sets(self) -> tuple[PodSet, ...]:
        return self.gang.pod_sets

    def with_groups(self, groups: tuple[tuple[str, tuple[str, ...]], ...]) -> "GangService":
        return replace(self, groups=groups, running=tuple(nodes[-1] for _, nodes in groups))


@dataclass(frozen=True, kw_only=True)
class Running:
    """A gang that is bound, and so could be evicted or waited for."""

    gang: Gang
    allocations: tuple[Allocation, ...]
    """Exactly the allocations that the snapshot has for its pods."""
    started: float
    budgets: tuple[tuple[str, int], ...] = ()
    """How many of its pods each PodDisruptionBudget covers."""
    again: Gang | None = None
    """What it would ask for if it started again. None if it cannot be moved."""

    @cached_property
    def ends_at(self) -> float:
        """Infinity if it has no runtime limit."""
        return max((allocation.ends_at for allocation in self.allocations), default=math.inf)

    @cached_property
    def accelerators(self) -> Amount:
        return sum(allocation.requirements.accelerators for allocation in self.allocations)


def classify(
    pod_sets: Sequence[PodSet], *, says_bulk: bool, uses_claims: bool, threshold: int
) -> TrafficClass:
    """The traffic class, Bulk or Light, of a gang that does not serve inference.

    `uses_claims` means that its pods have DRA claims that are not counted, which hide the accelerators.
    """
    accelerators = sum(pods.size * pods.requirements.accelerators for pods in pod_sets)
    several = sum(pods.size for pods in pod_sets) >= 2
    is_bulk = says_bulk or (several and (uses_claims or accelerators >= threshold))
    return TrafficClass.BULK if is_bulk else TrafficClass.LIGHT
