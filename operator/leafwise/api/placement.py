"""Placement: the durable record of one gang's decision.

Everything is in `spec`, so that one write moves the state and its counters together.
"""

from enum import StrEnum

from pydantic import Field

from leafwise.api.base import Model
from leafwise.api.failure import WorkerFailure
from leafwise.api.fields import MAX_GANG_SIZE, Timestamp
from leafwise.api.network import Network, TrafficClass
from leafwise.api.partition import Lane


class GangState(StrEnum):
    RESERVED = "Reserved"
    RELEASING = "Releasing"
    BOUND = "Bound"
    ABORTING = "Aborting"
    WAITING = "Waiting"
    ENDED = "Ended"


class PinSpan(Model):
    """Pods of one pod set with consecutive indexes, and so with consecutive ranks."""

    pod_set: str = ""
    """The pod set, such as one Job of a JobSet."""
    index: int = Field(ge=0)
    """The first pod's index in its pod set."""
    rank: int = Field(ge=0)
    """The first pod's rank."""
    count: int = Field(ge=1)
    """The number of pods."""


class Pins(Model):
    """Pods that are alike, and that the webhook may pin to their nodes as they are created."""

    digest: str
    """A digest of what each pod asks of its node. A pod that differs keeps its gate."""
    traffic_class: TrafficClass = Field(alias="class")
    """The pods' class. A launcher's is not its gang's."""
    network: Network = Field(default_factory=Network)
    narrowed: bool | None = None
    """True if the rails in `network` were chosen by the policy's partition."""
    lane: Lane | None = None
    """The pods' lane."""
    preemptible: bool | None = None
    """True if the pods may be evicted for a reservation."""
    longest_run_seconds: int | None = Field(default=None, ge=1)
    """The time from the gang's start until its pods are sure to be gone."""
    spans: tuple[PinSpan, ...]
    """Which pods these are."""


class PlacementSpec(Model):
    """Where a gang goes and how far it has come. Only the operator writes it."""

    state: GangState
    """Reserved while the gang's pods are created, Releasing until all are bound, then Bound. Aborting removes
    the pods, Waiting comes before an attempt, and Ended lasts until the workload's status says so."""
    traffic_class: TrafficClass = Field(alias="class")
    """The gang's class."""
    network: Network = Field(default_factory=Network)
    narrowed: bool | None = None
    """True if the rails in `network` were chosen by the policy's partition, and not by the workload."""
    lane: Lane | None = None
    """The gang's lane. Unprotected is for a latency gang that accepts no separation at all."""
    nodes: tuple[str, ...] = Field(default=(), max_length=MAX_GANG_SIZE)
    """The node of each rank. While Aborting or Waiting, the nodes that are kept for the next attempt."""
    pins: tuple[Pins, ...] | None = None
    """The missing pods that may be created pinned. They count until the deadline, or while it is Bound."""
    size: int = Field(default=0, ge=0)
    """The number of pods in the gang."""
    attempt: int = Field(default=0, ge=0)
    """How often the gang has been admitted."""
    term: int = Field(default=0, ge=0)
    """The term of the Lease under which it was last written."""
    digest: str = ""
    """A digest of the workload's spec at admission, to notice an edit."""
    restarts: int = Field(default=0, ge=0)
    """The restarts that have counted so far."""
    aborts: int = Field(default=0, ge=0)
    """How many attempts in a row ended before all pods were bound."""
    runtime_seconds: int = Field(default=0, ge=0)
    """The running time of the attempts that have ended."""
    max_runtime_seconds: int | None = Field(default=None, ge=1)
    """The runtime limit that it was admitted with, which other gangs count on."""
    overtook: str | None = None
    """Another team's job whose held nodes this gang backfills. That job may evict this gang in order to
    start."""
    since: Timestamp
    """When it entered this state."""
    deadline: Timestamp | None = None
    """When the attempt is aborted, unless all the gang's pods are bound. It is moved while pods are still
    being made and bound, and removed while the gang waits behind others for its pods to be made."""
    reason: str = ""
    """Why the last attempt ended, in CamelCase."""
    message: str = ""
    """A human-readable account of why the last attempt ended."""
    last_failure: WorkerFailure | None = None
    """For a TrainingJob's status. It is stored with the abort, before the failed pod is deleted."""
