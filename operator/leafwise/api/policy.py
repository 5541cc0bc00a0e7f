"""PlacementPolicy: what the administrator wants."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from leafwise.api.base import Condition, Model, conditions_field, rules
from leafwise.api.fields import MAX_INT32, Timestamp
from leafwise.api.inference import MAX_REPLICAS
from leafwise.api.partition import Partition
from leafwise.api.selector import LabelSelector
from leafwise.api.teams import MAX_TEAMS, Team, TeamStatus

NAME = "default"
MAX_WORK_LISTED = 20


class LatencyPolicy(Model):
    """Limits on latency pods, which close their leaves to bulk training."""

    namespace_selector: LabelSelector | None = None
    """The namespaces that may run latency pods. In other namespaces such pods wait, with a reason. The
    default is every namespace."""
    max_leaf_groups: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """The most leaf groups that serve or are reserved, in the whole cluster. The default is no limit."""
    headroom_percent: int = Field(default=5, ge=0, le=100)
    """The part of a service's reservation that preemptible jobs may not borrow, as a percentage of its
    replicas, rounded down."""


class NarrowingPolicy(Model):
    """Which jobs are trusted when they declare that they use only part of the Compute fabric."""

    namespace_selector: LabelSelector | None = None
    """The trusted namespaces. In the others, bulk jobs are placed as if they used every rail, and pods that
    are marked independent are treated as a gang. The default is every namespace."""


class Classifier(Model):
    """Gives running pods a class without touching them."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.reservedReplicas == 0 || self.class == 'Latency'", "room is reserved only for Latency")
        )
    )

    traffic_class: Literal["Latency", "Bulk"] = Field(alias="class")
    """Their class."""
    namespace: str = Field(min_length=1, max_length=63)
    """Their namespace."""
    pod_selector: LabelSelector
    """Their labels."""
    reserved_replicas: int = Field(default=0, ge=0, le=MAX_REPLICAS)
    """Isolated capacity is reserved for this many matching pods in total. At least one must be running, since
    it gives their size."""


class PlacementPolicySpec(Model):
    """How Leafwise trades isolation, waiting and eviction."""

    isolation: Literal["Strict", "Preferred", "Budgeted"] = "Strict"
    """Whether latency and bulk pods may share a leaf. Strict makes a workload wait instead. Preferred shares
    as few leaves as possible, and reports them. Budgeted shares only leaves whose uplinks stay under
    uplinkCeilingPercent, and is Strict without fresh measurements."""
    uplink_ceiling_percent: int = Field(default=50, ge=1, le=100)
    """For Budgeted, the highest uplink load at which a leaf is shared. The load is the higher of the measured
    and the predicted one, plus that of the new workload."""
    bulk_accelerators: int = Field(default=16, ge=1, le=MAX_INT32)
    """A gang of two or more pods is bulk if it requests at least this many accelerators in total."""
    preemption: Literal["Never", "LowerPriority"] = "Never"
    """Whether a waiting gang or replica may evict work of lower priority. Inference and DaemonSets are never
    evicted."""
    hold_after_seconds: int = Field(default=600, ge=0, le=MAX_INT32)
    """Once the gang at the head of the queue has waited this long, nodes are held for it as they become
    free."""
    closed_leaves: tuple[Annotated[str, Field(min_length=1, max_length=253)], ...] = Field(
        default=(), max_length=1000, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """Leaves that take no new pods. Running work stays, unless consolidation moves it, and the status names
    it."""
    consolidation: Literal["Never", "Replicas", "ReplicasAndPreemptible"] = "Never"
    """What may be moved to start a waiting gang, empty a closed leaf or end a shared one. A replica is
    deleted once its replacement is ready. A preemptible job is restarted, on nodes that are kept for it."""
    move_cooldown_seconds: int = Field(default=600, ge=0, le=MAX_INT32)
    """A replica is not moved for this long after its last move, nor a job after its last start."""
    partition: Partition = Field(default_factory=Partition)
    latency: LatencyPolicy = Field(default_factory=LatencyPolicy)
    narrowing: NarrowingPolicy = Field(default_factory=NarrowingPolicy)
    classify: tuple[Classifier, ...] = Field(default=(), max_length=100)
    """Rules that give a class to pods that Leafwise did not place. The first matching rule applies."""
    teams: tuple[Team, ...] = Field(
        default=(),
        max_length=MAX_TEAMS,
        json_schema_extra=rules(
            ("self.all(a, self.exists_one(b, a.name == b.name))", "two teams have one name")
        ),
    )
    """The teams that share the accelerators. With no teams, all work is in one queue."""


class ClosedLeaf(Model):
    """What still runs on a closed leaf."""

    name: str
    """The leaf."""
    pods: int
    """How many pods still use it, apart from those of DaemonSets."""
    work: tuple[str, ...] = ()
    """The first 20 workloads that they belong to."""


class Sharer(Model):
    """A latency workload that shares leaves with bulk traffic."""

    work: str
    """The workload."""
    shares_with: tuple[str, ...] = ()
    """The first 20 bulk workloads on its leaves."""
    pods_to_move: int
    """How many of the workload's pods are on shared leaves. Moving them would isolate it."""
    pods_with_room: int
    """How many of those pods would fit on isolated nodes now."""


class PlacementPolicyStatus(Model):
    """What the policy comes to."""

    closed_leaves: tuple[ClosedLeaf, ...] = ()
    """Each closed leaf that a Fabric has."""
    shared_leaves: int = 0
    """How many leaves carry both classes, whoever caused it."""
    sharing: tuple[Sharer, ...] = ()
    """The first 20 latency workloads on those leaves."""
    teams: tuple[TeamStatus, ...] | None = None
    """Each team, in the order of the spec."""
    teams_metered_at: Timestamp | None = None
    """When the teams' hours and `recentlyBorrowed` were last brought up to date, which is once a minute."""
    conditions: tuple[Condition, ...] = conditions_field()
    """Ready and Isolated. With closed leaves Drained, with a partition Partitioned, and with teams
    GuaranteesFit."""


ONLY_NAME = f"a cluster has one PlacementPolicy, named {NAME}"
OBJECT_RULES = ((f"self.metadata.name == '{NAME}'", ONLY_NAME),)
