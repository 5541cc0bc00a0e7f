"""A Kueue Workload, cut down to where it stands in Kueue's queue and what it has been given."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import orjson

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.records.objects import OwnerReference, Record, controller_of, identity, seconds
from leafwise.records.resources import Resource

_API_VERSION = "kueue.x-k8s.io/v1beta2"
KUEUE_WORKLOADS = Resource(_API_VERSION, "Workload", "workloads")
ADMISSION_CHECKS = Resource(_API_VERSION, "AdmissionCheck", "admissionchecks")
FLAVORS = Resource(_API_VERSION, "ResourceFlavor", "resourceflavors")

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
"""On a pod, the name of its Workload."""


class Assignment(NamedTuple):
    """What Kueue has given one pod set."""

    name: str
    pods: int | None
    flavors: tuple[str, ...]
    has_topology: bool
    """Whether Kueue's topology-aware scheduling chooses its nodes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class KueueWorkload(Record):
    created: float
    generation: int
    """Kueue copies an edit of a job that has no quota to its Workload, which raises this."""
    owner: OwnerReference | None
    """The job that it stands for. That of a group of pods has none."""
    queue: str
    template: Json | None
    """The metadata of its first pod template that asks for placement."""
    active: bool
    stopped_by_us: bool
    """The mark tells our deactivation from its owner's, which we must never lift."""
    gave_back_at: float | None
    """When we last deactivated it to give its quota back, or activated it again to take that."""
    inactive_because: str
    quota_since: float
    """Infinity while it has no quota."""
    admitted: bool
    evicted: bool
    finished: bool
    message: str
    """Why it has no quota."""
    refused: bool
    """Whether Kueue has looked at it, and found no quota that is free or about to be."""
    assignments: tuple[Assignment, ...]
    """While it has given its quota back, those that it had."""
    checks: tuple[Json, ...]

    @classmethod
    def read(cls, raw: Json) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        conditions = {each["type"]: each for each in status.get("conditions") or ()}
        holding = {kind: each for kind, each in conditions.items() if each["status"] == "True"}
        quota = holding.get("QuotaReserved")
        cause = holding.get("Evicted") if quota else conditions.get("QuotaReserved")
        message = cause.get("message", "") if cause else ""
        marks = metadata.get("annotations") or {}
        gave_back = orjson.loads(marks.get(names.GAVE_BACK_STAMP, "{}"))
        given = tuple(map(_assignment, (status.get("admission") or {}).get("podSetAssignments") or ()))
        had = (
            Assignment(str(name), None, tuple(map(str, its)), False)
            for name, its in gave_back.get("flavors", {}).items()
        )
        templates = (_marks_if_asking(each["template"]) for each in spec["podSets"])
        return cls(
            **identity(raw),
            created=seconds(metadata["creationTimestamp"]),
            generation=metadata.get("generation", 0),
            owner=controller_of(metadata),
            queue=spec.get("queueName", ""),
            template=next(filter(None, templates), None),
            active=spec.get("active", True),
            stopped_by_us=names.SUSPENDED_STAMP in marks,
            gave_back_at=seconds(gave_back["at"]) if gave_back else None,
            inactive_because=marks.get(names.INACTIVE_STAMP, ""),
            quota_since=seconds(quota["lastTransitionTime"]) if quota else math.inf,
            admitted="Admitted" in holding,
            evicted="Evicted" in holding,
            finished="Finished" in holding,
            message=message,
            # Its reason is Pending whatever the cause, unless a feature gate is on.
            refused=message.startswith("couldn't assign flavors") and "preemption" not in message,
            assignments=given or tuple(had),
            checks=tuple(status.get("admissionChecks") or ()),
        )

    @property
    def has_quota(self) -> bool:
        """Whether it has quota that it is not about to lose."""
        retries = any(each["state"] in ("Retry", "Rejected") for each in self.checks)
        return self.quota_since < math.inf and self.active and not (self.evicted or self.finished or retries)

    @property
    def is_giving_back(self) -> bool:
        """Whether our check has taken its quota, so that it waits in Leafwise's queue and not in Kueue's."""
        return self.gave_back_at is not None and not (
            self.has_quota or self.finished or (self.active and self.refused)
        )

    @property
    def is_wanted(self) -> bool:
        """False once its owner, or Kueue, has deactivated it."""
        return self.active or self.stopped_by_us or self.gave_back_at is not None

    @property
    def has_topology(self) -> bool:
        return any(each.has_topology for each in self.assignments)


def _marks_if_asking(template: Json) -> Json | None:
    metadata, gates = template.get("metadata") or {}, template["spec"].get("schedulingGates") or ()
    asks = names.CLASS_LABEL in (metadata.get("labels") or {}) or {"name": names.GATE} in gates
    return {"metadata": metadata} if asks else None


def _assignment(raw: Json) -> Assignment:
    flavors = tuple(sorted(set((raw.get("flavors") or {}).values())))
    has_topology = "topologyAssignment" in raw or "delayedTopologyRequest" in raw
    return Assignment(raw["name"], raw.get("count"), flavors, has_topology)
