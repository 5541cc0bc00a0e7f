"""What a scheduling cycle returns: its decisions, and why the other workloads are pending."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason, StopReason
from leafwise.api.training import Level
from leafwise.placement.demands import Gang
from leafwise.placement.inputs import Gain
from leafwise.placement.snapshot.wiring import NetworkUse


class Move(NamedTuple):
    """The decision to move one replica, or a whole job."""

    ref: str
    replica: str
    """Its name, or "" for a job."""
    nodes: tuple[str, ...]
    gain: Gain
    for_ref: str = ""
    """The gang that it makes room for, if that is the gain."""


class Cause(NamedTuple):
    """One reason that nodes are ruled out for a pod, and how many they are."""

    nodes: int
    text: str
    named: tuple[str, ...] = ()
    """The first few of the workloads, or closed leaves, that are in the way."""
    unnamed: int = 0
    is_uncabled: bool = False
    """Whether it is that no Fabric gives their cabling."""


class Tally(NamedTuple):
    """The ruled-out nodes counted by cause. Each node counts once, under the first cause that applies."""

    nodes: int
    causes: tuple[Cause, ...]
    text: str
    in_the_way: frozenset[str] = frozenset()
    """Every blocking workload or closed leaf, including those that the text does not name."""


class MoreNodes(NamedTuple):
    """The nodes that would let a pending workload start if they were added to the cluster."""

    number: int
    like: str
    """The name of an existing node of the right kind."""
    instance_type: str = ""
    level: Level | None = None
    """The topology level that they must share, if any."""
    domains: tuple[str, ...] = ()
    """The leaf groups, spines or NVLink domains to add them to. "" stands for any one."""
    away_from: TrafficClass | None = None
    """The class that must not be on their leaves."""


class Shortage(NamedTuple):
    """The parts of the pending message of a workload that lacks capacity."""

    need: str
    capacity: int
    summary: str
    """All of the message but the tally."""
    tally: Tally
    more_nodes: MoreNodes | None = None
    hint: str = ""


@dataclass(frozen=True, slots=True)
class PendingReason:
    """Why a workload is pending. A gang in backoff gives the stop reason of its last attempt."""

    reason: Reason | StopReason
    message: str
    position: int | None = None
    estimated_start: float | None = None
    shortage: Shortage | None = None

    def at(self, position: int) -> "PendingReason":
        """The same with this position in the queue. It is several times quicker than `replace`."""
        return PendingReason(self.reason, self.message, position, self.estimated_start, self.shortage)


class Eviction(NamedTuple):
    """Why a running gang is evicted, and for which workload."""

    reason: StopReason
    for_ref: str


class CapCause(StrEnum):
    """What cuts a reservation short. Each is a reason of the Reserved condition."""

    QUOTA = "LimitedByQuota"
    TEAM_LIMIT = "LimitedByTeam"
    GUARANTEES = "LimitedByGuarantees"


class Cap(NamedTuple):
    """The most replicas that a service may have capacity for."""

    replicas: int
    cause: CapCause
    bound: str
    """What sets it, as a noun phrase."""


@dataclass(kw_only=True)
class SchedulingResult:
    """The decisions of one scheduling cycle. Every mapping is keyed by workload reference."""

    starts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A gang's node for each rank, or a node for each of a service's replicas that can start."""
    pending: dict[str, PendingReason] = field(default_factory=dict)
    nominations: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of gangs that wait for pods to terminate. Pass them to the next cycle as `Gang.nominated`."""
    footprints: dict[str, NetworkUse] = field(default_factory=dict)
    """Of each gang that starts or is nominated, where it could have had either every rail or fewer."""
    evictions: dict[str, Eviction] = field(default_factory=dict)
    """Of gangs, and of single pods, which are named `Pod NAMESPACE/NAME`."""
    displaced: set[str] = field(default_factory=set)
    """The pods among `evictions` that kube-scheduler will preempt, and that need no request."""
    moves: list[Move] = field(default_factory=list)
    called_off: list[tuple[str, str]] = field(default_factory=list)
    """The service and name of each leaving replica that is to stay after all."""
    reserved_capacity: dict[str, int] = field(default_factory=dict)
    """How many more replicas of a service have capacity that is free or used only by preemptible jobs."""
    caps: dict[str, Cap] = field(default_factory=dict)
    """Of each service that asks for more capacity than it may have."""
    overtakes: dict[str, str] = field(default_factory=dict)
    """Of the gangs that get nodes. Pass it to later cycles as `Gang.overtook`."""
    holder: str = ""
    """The gang that nodes are held for."""
    wake_at: float = math.inf
    """When to plan again even if no event arrives, since time alone could change the result."""

    def has_news_for(self, gang: Gang) -> bool:
        """Whether the gang starts, or its nominated nodes change."""
        return gang.ref in self.starts or gang.nominated != self.nominations.get(gang.ref, ())
