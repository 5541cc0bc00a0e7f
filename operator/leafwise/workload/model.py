"""A Workload: all that the rest of Leafwise knows of a TrainingJob, a JobSet or any other kind."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.inference import Slo
from leafwise.api.network import Network
from leafwise.api.partition import Separation
from leafwise.api.reasons import Reason, StopReason
from leafwise.api.ref import WorkloadRef
from leafwise.api.traffic import Traffic
from leafwise.api.training import Level
from leafwise.placement.fit.requirements import PodRequirements, Requirement, Toleration
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.actions import Request
from leafwise.workload.stops import Stop
from leafwise.workload.templates import DEFAULT_GRACE_SECONDS

ALL = MAX_GANG_SIZE


class Unplaceable(Exception):
    """Something is wrong with a workload that only its owner can fix."""

    def __init__(self, reason: Reason | StopReason, message: str) -> None:
        super().__init__(message)
        self.pending = PendingReason(reason, message)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a workload asks for, in its spec or in the annotations of its pods."""

    stated_class: str = "auto"
    """latency, bulk or auto."""
    network: Network = field(default_factory=Network)
    separation: Separation | None = None
    gang_size: int | None = None
    independent: bool = False
    required: Level | None = None
    segment_size: int = 1
    segment_level: Level = Level.LEAF
    preemptible: bool = False
    colocate: str = ""
    traffic: Traffic = field(default_factory=Traffic)
    slo: Slo | None = None
    reserved_replicas: int = 0
    reserve_ahead: str | None = None
    min_leaf_groups: int = 1
    max_runtime_seconds: int | None = None
    max_restarts: int | None = None
    """None where its own controller counts the restarts."""
    grace_seconds: float = DEFAULT_GRACE_SECONDS
    owner_deadline: float = math.inf
    """Seconds after which its own controller stops it."""


class Subgroup(NamedTuple):
    """Pods that their controller labels as one, and can give a topology domain to themselves."""

    noun: str
    """What that controller calls them, such as "Job"."""
    name: str
    label: str
    """Its value is the same on these pods, and on no others."""
    key: str = ""
    """The node label whose domains are exclusive, if any."""
    any_namespace: bool = False
    """Whether the subgroups of other namespaces are kept out too."""
    priority_label: str = ""
    """Where the controller writes a pod's priority, if only subgroups of equal priority are kept out."""


@dataclass(frozen=True)
class PodSet:
    """Pods of one template, with consecutive ranks."""

    name: str
    count: int
    template: Json | None = None
    expected: int | None = None
    """How many of its pods should be alive now. The default is all that have not succeeded."""
    at_once: int = ALL
    """How many of its pods are made before any pod of the gang runs."""
    awaits_completion: bool = False
    """Its pods are made once earlier ones have succeeded. Until then it keeps any nodes that it has had."""
    min_count: int | None = None
    """Set if the gang is elastic: it starts with this many, and the others join it a replica at a time."""
    hosts: int = 1
    """The pods of one replica, which start together and in one leaf group."""
    subgroups: tuple[Subgroup, ...] = ()
    """Those that its pods are in, the widest first."""
    selector: tuple[Requirement, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    """These two are what its controller adds to the template."""
    is_indexed: bool = False
    """Whether its integration can tell each new pod's index, with `place_of_new`."""


class Pinnable(NamedTuple):
    """What a dry run has shown of the pods of one template, which can be pinned as they are created."""

    digest: str
    requirements: PodRequirements
    """Narrowed to the nodes that can reach their volumes."""


class Roster(NamedTuple):
    """The pod sets of a gang, and the way from a pod to its rank."""

    pod_sets: Sequence[PodSet]
    """In rank order."""
    position: Callable[[Pod], tuple[str, int | None]]
    """A pod's set, and its index there if it has one."""
    host_name: Callable[[str, int], str] = "{}-{}".format
    """From a set and an index, text that sorts as the pods' host names do."""
    rendezvous: str = ""
    """The backend of torchrun that its controller sets, if it does."""

    @property
    def is_elastic(self) -> bool:
        return any(each.min_count is not None for each in self.pod_sets)


class Replicas(NamedTuple):
    """The counts of a service, whose pods each start by themselves."""

    template: Json | None = None
    """What the next pod is made from. Without it, the newest pod stands for the next."""
    wanted: int = 0
    surge: int = 0
    reserved: int = 0
    min_groups: int = 1
    steers_scale_down: bool = False
    """Whether its controller heeds pod deletion costs."""
    history: str | None = None
    """Its past demand as it is stored, if it reserves ahead and has a place to store that."""


class ReplicaOf(NamedTuple):
    """The service that a gang is one replica of."""

    replicas: Replicas
    """Counted in gangs."""
    options: Options
    """What the owner's next gang will ask for."""
    keeps_placement: bool = False
    """Whether its Placement stays when it has no pods, as the only record of a service that reserves."""


class Subject(NamedTuple):
    """The object that describes a workload. It gets the workload's Events."""

    resource: Resource
    object: Object


class Unconfirmed(NamedTuple):
    """A look-up is missing. The workload keeps its place in the plan, but nothing is started for it."""

    reason: PendingReason
    since: float


class Counters(NamedTuple):
    """What a gang has been through, while it has no Placement to say so."""

    attempt: int = 0
    restarts: int = 0
    runtime_seconds: int = 0
    bound_since: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """One workload at one moment. It is a gang, or else a service if it has `replicas`."""

    ref: WorkloadRef
    created: float
    subject: Subject | None = None
    options: Options = field(default_factory=Options)
    pods: Sequence[Pod] = ()
    """Those of the current attempt."""
    invalid_pods: Collection[str] = ()
    """By uid, the replicas that must wait because of `problem`, while the others are placed."""
    unlabelled: Sequence[Pod] = ()
    """Pods that name its group, and do not ask for placement."""
    roster: Roster | None = None
    """None where its pods cannot be ranked. `problem` or `unconfirmed` then says why."""
    replicas: Replicas | None = None
    replica_of: ReplicaOf | None = None
    slice: Sequence[PodSet] = ()
    """The pods of all the gangs that must share one domain with it, its own included."""
    problem: PendingReason | None = None
    """Why it is not put before the planner."""
    unconfirmed: Unconfirmed | None = None

    part_of: WorkloadRef | None = None
    """The workload that its pods turn out to belong to, which only its owner could tell."""

    placement: Placement | None = None
    placement_metadata: Json = field(default_factory=dict)
    """For creating its Placement."""
    digest: str = ""
    """Recorded in the Placement, to notice later that the workload was edited or replaced."""
    spec_key: Hashable = None
    """Set only while it has one pod set, and neither pods nor a Placement. Workloads with the same key have
    the same options and roster, apart from their names in the template."""
    counters: Counters = field(default_factory=Counters)
    queued_since: float = 0
    """When its wait began: its creation, its resumption or its first pod."""
    has_queued: bool = False
    """Whether an earlier operator gave it a place in the queue."""

    makes_pods: bool = False
    """Whether Leafwise makes its pods, once it is admitted. Otherwise they come first, and wait gated."""
    queued: PendingReason | None = None
    """Why Kueue does not let it start."""
    awaits_check: bool = False
    """Whether Kueue starts it once it has nodes. Its templates then stand for its pods."""
    lacks_quota: bool = False
    """With `queued`, Kueue has refused it. With `awaits_check`, it has given its quota back."""
    note: str = ""
    """What to say before the planner's reason."""
    is_what_if: bool = False
    """It is only a manifest, so its templates stand for its pods."""
    wants_pods: bool = True
    """Whether missing pods are still to be expected."""
    earlier_pods: Sequence[Pod] = ()
    """Pods of past attempts, which must be gone before the next."""
    is_being_replaced: bool = False
    """Whether the pods that run are about to be deleted, so that those which wait must not join them."""
    has_begun: bool = False
    """Whether an attempt is under way, whatever the Placement says."""
    outcome: Stop | None = None
    """How the current attempt has ended, if its owner says so."""
    is_over: bool = False
    """Whether its Placement is of no more use."""
    is_current: bool = True
    """False while its owner is being read again."""

    start: Request | None = None
    """Makes the pods of the current attempt. None when that is done, or is not Leafwise's to do."""
    stop: Sequence[Request] | None = None
    """What is left to do to take its pods away at no cost in retries. None if they can only be deleted."""
    counts_evictions: bool = False
    """Whether its controller would count an evicted pod as a failure."""
    has_stopped_counting: bool = False
    """Whether it is suspended so far that deleting the rest of its pods cannot fail it."""
    counts_stuck_pods: bool = False
    """Whether its controller would count a pod that is still terminating as a failure, once it is resumed."""
    is_evictable: bool = True
    """False if there is no way to take its pods that is sure not to fail it."""
    upkeep: Sequence[Request] = ()
    """What its other objects need now, in whatever state the gang is."""
    upkeep_at: float = math.inf
    """When they will need more, by time alone."""

    @property
    def is_ranked(self) -> bool:
        """Whether its ranks are known. Until its owner has been read they are guessed from its pods."""
        return self.roster is not None and (self.subject is not None or self.unconfirmed is None)

    @property
    def expects_pods(self) -> bool:
        """Whether it can be placed with no pod there yet."""
        return self.makes_pods or self.is_what_if
