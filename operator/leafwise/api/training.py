"""TrainingJob: a gang of identical workers."""

from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from leafwise.api.base import Condition, Model, conditions_field, rules
from leafwise.api.fields import MAX_GANG_SIZE, MAX_INT32, PodTemplate, Timestamp
from leafwise.api.network import Network, TrafficClass

# A worker's hostname is NAME-ATTEMPT-RANK and has 63 characters at most.
MAX_NAME_LENGTH = 52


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

    required: Level | None = None
    """The whole gang stays under one of these, or waits. Leaf means one leaf group."""


class Traffic(Model):
    """What the job sends."""

    traffic_class: Literal["Auto", "Bulk"] = Field(default="Auto", alias="class")
    """Auto makes a gang of two or more workers bulk when it asks for enough accelerators in all."""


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
    topology: Topology = Field(default_factory=Topology)
    network: Network = Field(default_factory=Network)
    traffic: Traffic = Field(default_factory=Traffic)
    max_restarts: int = Field(default=3, ge=0, le=1000)
    """How often the gang starts again after a worker fails. A lost node, a drain or a preemption is free."""
    max_runtime_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """The job fails after this much running time, summed over attempts."""
    suspend: bool = False
    """Stops the workers and gives their nodes back until it is false again."""


class TrainingJobStatus(Model):
    """What has become of the job."""

    phase: Phase | None = None
    """Where the job stands."""
    traffic_class: TrafficClass | None = Field(default=None, alias="class")
    """The class that it was given."""
    attempt: int = 0
    """How often it has been admitted. The current Job is named NAME-ATTEMPT."""
    restarts: int = 0
    """The restarts that count against maxRestarts."""
    runtime_seconds: int = 0
    """The running time of the attempts that have ended."""
    leaf_groups: int | None = None
    """The number of leaf groups that the workers are on."""
    spines: int | None = None
    """The number of spines that the workers are under."""
    start_time: Timestamp | None = None
    """When the current attempt was bound whole."""
    completion_time: Timestamp | None = None
    """When the job succeeded or failed."""
    conditions: tuple[Condition, ...] = conditions_field()
    """Admitted and Isolated, and at the end Complete or Failed."""


def _fixed_once_started(field: str, same: str) -> tuple[str, str]:
    waits = "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['Pending', 'Suspended']"
    return f"{waits} || {same}", f"spec.{field} can change only while the job is Pending or Suspended"


def _same_if_set(field: str) -> str:
    new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
    return f"(has({new}) == has({old}) && (!has({new}) || {new} == {old}))"


GANG_FIELDS = ("workers", "template", "topology", "network", "traffic")

OBJECT_RULES = (
    (
        f"size(self.metadata.name) <= {MAX_NAME_LENGTH} && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        f"the name also names a Service and the workers' hosts: use at most {MAX_NAME_LENGTH} lower-case "
        "letters, digits and hyphens, and start with a letter",
    ),
    *(_fixed_once_started(field, _same_if_set(field)) for field in GANG_FIELDS),
    (
        "!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in ['Succeeded', 'Failed'])"
        " || self.spec == oldSelf.spec",
        "the job has ended, so an edit cannot take effect: delete it and apply it again",
    ),
)
