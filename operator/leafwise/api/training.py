"""TrainingJob: a gang of identical workers."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from leafwise.api.base import Condition, Model, conditions_field, rules
from leafwise.api.failure import WorkerFailure
from leafwise.api.fields import MAX_GANG_SIZE, MAX_INT32, PodTemplate, Timestamp
from leafwise.api.network import Network, TrafficClass
from leafwise.api.shortfall import Shortfall
from leafwise.api.traffic import Prediction, Traffic

# A worker's hostname is NAME-ATTEMPT-RANK and has 63 characters at most.
_LONGEST_JOB_NAME = 52


class Level(StrEnum):
    LEAF = "Leaf"
    SPINE = "Spine"
    NVLINK_DOMAIN = "NVLinkDomain"


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Topology(Model):
    """What the gang needs of the fabric. The tightest placement is always preferred."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.segmentLevel) || has(self.segmentSize)", "segmentLevel needs a segmentSize")
        )
    )

    required: Level | None = None
    """The gang waits until it fits in one domain of this level. Leaf means one leaf group."""
    segment_size: int | None = Field(default=None, ge=1, le=MAX_GANG_SIZE)
    """The ranks are divided into consecutive segments of this size, each within one leaf group. The last
    segment may be smaller."""
    segment_level: Literal["Leaf", "NVLinkDomain"] | None = None
    """NVLinkDomain keeps each segment inside one NVLink domain too. The default is Leaf."""


class TrainingJobSpec(Model):
    """Workers that start together or not at all."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.template.spec.restartPolicy) || self.template.spec.restartPolicy != 'Always'",
                "workers run to an end: leave out restartPolicy Always",
            ),
        )
    )

    workers: int = Field(ge=1, le=MAX_GANG_SIZE)
    """The number of pods."""
    template: PodTemplate
    """An ordinary pod template. The job's priority is its priorityClassName."""
    worker_containers: tuple[Annotated[str, Field(max_length=63)], ...] | None = Field(
        default=None, min_length=1, max_length=64, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """The containers whose exit decides whether the worker has succeeded or failed. The others are sidecars,
    and are stopped when the job ends. The default is those that ask for accelerators or DRA claims, or else
    the default or first container."""
    topology: Topology = Field(default_factory=Topology)
    network: Network = Field(default_factory=Network)
    traffic: Traffic = Field(default_factory=Traffic)
    max_restarts: int = Field(default=3, ge=0, le=1000)
    """How many times the gang is restarted after a worker fails. A lost node, a drain or a preemption does
    not count."""
    max_runtime_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """The job fails after this much running time, summed over attempts."""
    no_retry_exit_codes: tuple[Annotated[int, Field(ge=1, le=255)], ...] = Field(
        default=(), max_length=255, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """A worker that exits with one of these fails the job at once."""
    preemptible: bool = False
    """The job may borrow capacity that is reserved for inference or held for a larger gang, and is evicted
    when that capacity is needed."""
    suspend: bool = False
    """Stops the workers and frees their nodes, until this is set to false."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """The job is deleted, with its pods and their logs, this long after it has succeeded or failed."""


class TrainingJobStatus(Model):
    """What has become of the job."""

    phase: Phase | None = None
    """The job's phase."""
    traffic_class: TrafficClass | None = Field(default=None, alias="class")
    """The workload's traffic class."""
    attempt: int = 0
    """How many times the job has been admitted. The current Job is named NAME-ATTEMPT."""
    restarts: int = 0
    """The restarts that count against maxRestarts."""
    runtime_seconds: int = 0
    """The running time of the attempts that have ended."""
    leaf_groups: int | None = None
    """The number of leaf groups that the workers are on."""
    spines: int | None = None
    """The number of spines that the workers are under."""
    prediction: Prediction | None = None
    """The traffic model's prediction. It needs spec.traffic.bytesPerStep, two or more nodes, and a Fabric
    that states its rate."""
    queue_position: int | None = None
    """The job's position in the queue, from 1, while it waits for other jobs to end."""
    shortfall: Shortfall | None = None
    estimated_start_time: Timestamp | None = None
    """The latest time at which the job will start, if nothing overtakes it. It is set only if the jobs that
    block it have runtime limits."""
    start_time: Timestamp | None = None
    """When all pods of the current attempt were bound."""
    completion_time: Timestamp | None = None
    """When the job succeeded or failed."""
    last_failure: WorkerFailure | None = None
    conditions: tuple[Condition, ...] = conditions_field()
    """Admitted, Isolated and Suspended; Diagnosed with telemetry; at the end Complete or Failed."""


_WAITS = (
    "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['Pending', 'Suspended']"
)


def _unchanged(field: str) -> str:
    new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
    return f"has({new}) == has({old}) && (!has({new}) || {new} == {old})"


def _fixed_once_started(field: str) -> tuple[str, str]:
    rule = f"{_WAITS} || ({_unchanged(field)})"
    return rule, f"spec.{field} can change only while the job is Pending or Suspended"


_FIXED_ONCE_ENDED = [
    field.alias or name
    for name, field in TrainingJobSpec.model_fields.items()
    if name != "ttl_seconds_after_finished"
]

GANG_FIELDS = ("workers", "template", "topology", "network", "traffic", "preemptible")

OBJECT_RULES = (
    (
        f"size(self.metadata.name) <= {_LONGEST_JOB_NAME}"
        " && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        f"the name also names a Service and the workers' hosts: use at most {_LONGEST_JOB_NAME} lower-case "
        "letters, digits and hyphens, and start with a letter",
    ),
    *map(_fixed_once_started, GANG_FIELDS),
    (
        f"{_WAITS} || !has(oldSelf.spec.maxRuntimeSeconds) || (has(self.spec.maxRuntimeSeconds)"
        " && self.spec.maxRuntimeSeconds <= oldSelf.spec.maxRuntimeSeconds)",
        "other jobs count on spec.maxRuntimeSeconds: suspend the job to raise it",
    ),
    (
        "!has(oldSelf.status) || !has(oldSelf.status.phase)"
        " || !(oldSelf.status.phase in ['Succeeded', 'Failed'])"
        f" || ({' && '.join(map(_unchanged, _FIXED_ONCE_ENDED))})",
        "the job has ended, so an edit cannot take effect: delete it and apply it again",
    ),
)
