"""What an integration is: the few things in which one kind of workload differs from the rest."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from leafwise.api import names
from leafwise.api.base import Json, Model
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Key, Object, digest
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.assessment import Assessment
from leafwise.workload.conditions import Findings
from leafwise.workload.model import PodSet, Workload
from leafwise.workload.observation import Memory
from leafwise.workload.surroundings import Surroundings


@dataclass(frozen=True, kw_only=True)
class Source:
    """What one workload is read from."""

    ref: WorkloadRef
    pods: Sequence[Pod]
    placement: Placement | None
    """The one that has its name, which may be an earlier workload's."""
    around: Surroundings
    memory: Memory
    first_seen: float
    """Its age in the queue, if it has no pod or owner to go by."""
    what_if: Sequence[PodSet] = ()
    """For a manifest that has not been applied, the pods that it would make."""


class Integration(ABC):
    """Turns the objects of one kind into a Workload. It is pure: it reads the cache and asks for look-ups,
    and says how to start and stop the workload with actions that it does not carry out."""

    kind: str
    resources: tuple[Resource, ...] = ()
    """Where its objects are. The first that has the object is used."""

    @property
    def queued_as(self) -> Collection[str]:
        """The kinds, of objects with its name, by whose suspend flag Kueue starts and stops it."""
        return ()

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        """The workload of this kind that a pod belongs to, from the pod alone. The namespace is part of it,
        so no pod can join or block a gang of another namespace."""
        owner = pod.owner
        return (
            workload_ref(self.kind, pod.namespace, owner.name) if owner and owner.kind == self.kind else None
        )

    def relying_on(self, pod: Pod) -> WorkloadRef | None:
        """The workload of this kind that would fail without this pod, although `ref_of` does not give it."""
        return None

    def place_of_new(self, pod: Pod) -> tuple[str, int | None] | None:
        """A new pod's set and index, from the pod alone. None if that takes its owner."""
        return None

    def is_placed_by(self, pod: Pod, placement: Placement) -> bool:
        """Whether a new pod is of the very owner that this Placement is for, and not of an earlier one."""
        return pod.owner is not None and pod.owner.uid == placement.spec.digest

    @abstractmethod
    def read(self, source: Source) -> Workload | None:
        """None once there is nothing left of it."""

    def unreadable(self, source: Source, problem: PendingReason) -> Workload:
        """What is certain of a workload that `read` has failed on. That is enough to keep its deadline."""
        created = min((pod.created for pod in source.pods), default=source.first_seen)
        return Workload(
            ref=source.ref,
            created=created,
            pods=source.pods,
            problem=problem,
            placement=source.placement,
            placement_metadata=self.placement_metadata(source.ref),
            stop=(),
            counts_evictions=True,
        )

    def placement_key(self, ref: WorkloadRef) -> Key:
        """The dot keeps the name apart from a TrainingJob's, which has none."""
        safe = re.sub(r"[^a-z0-9]+", "-", ref.full_name.lower())[:200].strip("-")
        name = safe if safe == ref.full_name else f"{safe}-{digest(ref.full_name)[:8]}"
        return (ref.namespace, f"{ref.kind.lower()}.{name}")

    def placement_metadata(self, ref: WorkloadRef) -> Json:
        namespace, name = self.placement_key(ref)
        marks = {names.WORK_STAMP: f"{ref.kind}/{ref.name}/{ref.part}"}
        return {"namespace": namespace, "name": name, "annotations": marks}


class OwnKind(Integration):
    """A kind of Leafwise's own. It is watched, has a status, and its pods are made by what Leafwise makes."""

    label: str
    """It names the job on all that is made for it."""
    pod_owner: str
    """The kind that owns its pods."""

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        name = pod.labels.get(self.label)
        is_generated = name and pod.owner and pod.owner.kind == self.pod_owner
        return workload_ref(self.kind, pod.namespace, name) if name and is_generated else None

    def find(self, source: Source) -> Object | None:
        job = source.around.cluster.get(self.resources[0], source.ref.key)
        return None if job is None or job.deleting else job

    @abstractmethod
    def status(self, assessment: Assessment, findings: Findings, now: float) -> Model | None:
        """None while there is nothing new to say."""
