"""One small adapter for each kind: what its gang is, how large, and where each pod stands in it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.cluster.membership import JOBSET, KUBEFLOW, LWS
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS, Resource

_ALL = MAX_GANG_SIZE
_EXCLUSIVE_JOBS = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class PodGroup(NamedTuple):
    """Pods of one template, with consecutive ranks."""

    name: str
    size: int
    template: Json | None = None
    expected: int | None = None
    """How many of its pods should be alive now. The default is all that have not succeeded."""
    at_once: int = _ALL
    """How many of its pods are made before any pod of the gang runs."""


class Roster(NamedTuple):
    parts: Sequence[PodGroup]
    """In rank order."""
    position: Callable[[Pod], tuple[str, int | None]]
    """A pod's part, and its index there if it has one."""


@dataclass(frozen=True)
class Kind:
    resources: tuple[Resource, ...]
    """The first that has the object is used."""
    roster: Callable[[Json, Sequence[Pod]], Roster]
    suspend: tuple[str, ...] = ()
    """The path of its suspend flag, if it has one."""


def _index(pod: Pod, label: str, first: int = 0) -> int | None:
    text = pod.labels.get(label, "")
    return int(text) - first if text.isdecimal() else None


def _annotations(holder: Json) -> Json:
    return (holder.get("metadata") or {}).get("annotations") or {}


def _job_part(name: str, spec: Json, succeeded: int) -> PodGroup:
    parallelism, completions = spec.get("parallelism", 1), spec.get("completions")
    if completions is None:  # A work queue: once one pod has succeeded, no other is made.
        return PodGroup(name, parallelism, spec["template"], 0 if succeeded else parallelism)
    size = min(parallelism, completions)
    return PodGroup(name, size, spec["template"], max(min(size, completions - succeeded), 0))


def _job(job: Json, pods: Sequence[Pod]) -> Roster:
    status = job.get("status") or {}
    succeeded = max(status.get("succeeded", 0), sum(pod.phase == "Succeeded" for pod in pods))
    given_up = 0
    for span in filter(None, (status.get("failedIndexes") or "").split(",")):
        first, _, last = span.partition("-")
        given_up += int(last or first) - int(first) + 1
    return Roster(
        [_job_part("", job["spec"], succeeded + given_up)], lambda pod: ("", _index(pod, names.RANK_LABEL))
    )


def _job_set(job_set: Json, pods: Sequence[Pod]) -> Roster:
    """A TrainJob's pods are those of its JobSet. A replicated job that waits for another to complete, as a
    trainer does for its downloads, gets no room until it has pods."""

    def position(pod: Pod) -> tuple[str, int | None]:
        job = f"{pod.labels.get(JOBSET + 'replicatedjob-name')}/{pod.labels.get(JOBSET + 'job-index', '0')}"
        return job, _index(pod, names.RANK_LABEL)

    spec, status = job_set["spec"], job_set.get("status") or {}
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    complete = {each["name"]: each.get("succeeded", 0) for each in status.get("replicatedJobsStatus") or ()}
    succeeded = Counter(position(pod)[0] for pod in pods if pod.phase == "Succeeded")
    started = {pod.labels.get(JOBSET + "replicatedjob-name") for pod in pods}
    parts: list[PodGroup] = []
    distant: set[str] = set()
    for job in spec["replicatedJobs"]:
        name, replicas = job["name"], job.get("replicas", 1)
        awaited = {each["name"]: each["status"] for each in job.get("dependsOn") or ()}
        if name not in started and ("Complete" in awaited.values() or distant & awaited.keys()):
            distant.add(name)
        at_once = _ALL
        if name not in started and ("Ready" in awaited.values() or (in_order and parts)):
            at_once = 0
        elif _EXCLUSIVE_JOBS in _annotations(job_set) | _annotations(job["template"]):
            at_once = 1  # JobSet's webhook refuses a Job's other pods until its first has a node.
        idle = name in distant or complete.get(name, 0) >= replicas
        # One Job more than the limit is enough to be refused for it.
        for index in range(min(replicas, MAX_GANG_SIZE + 1 - len(parts))):
            part = _job_part(f"{name}/{index}", job["template"]["spec"], succeeded[f"{name}/{index}"])
            parts.append(part._replace(at_once=at_once, expected=0 if idle else part.expected))
    return Roster(parts, position)


def _replica_type(pod: Pod) -> str:
    return (pod.labels.get(KUBEFLOW + "replica-type") or pod.labels.get(KUBEFLOW + "job-role", "")).lower()


def _replica_parts(specs: Json) -> list[PodGroup]:
    parts = (
        PodGroup(kind.lower(), spec.get("replicas", 1), spec["template"]) for kind, spec in specs.items()
    )
    return sorted(parts, key=lambda part: part.name == "worker")


def _pytorch_job(job: Json, pods: Sequence[Pod]) -> Roster:
    parts = _replica_parts(job["spec"]["pytorchReplicaSpecs"])
    return Roster(parts, lambda pod: (_replica_type(pod), _index(pod, KUBEFLOW + "replica-index")))


def _mpi_job(job: Json, pods: Sequence[Pod]) -> Roster:
    spec = job["spec"]
    # The older kubeflow.org/v1 controller always makes the launcher after its workers.
    late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady" or job["apiVersion"].endswith("/v1")
    parts = [
        part._replace(at_once=0) if late and part.name == "launcher" else part
        for part in _replica_parts(spec["mpiReplicaSpecs"])
    ]

    def position(pod: Pod) -> tuple[str, int | None]:
        """The index label starts at 0 or at 1, by the controller's version. The name always starts at 0."""
        kind, number = _replica_type(pod), pod.name.rpartition("-")[2]
        return kind, int(number) if kind == "worker" and number.isdecimal() else 0

    return Roster(parts, position)


def _leader_worker_set(lws: Json, pods: Sequence[Pod]) -> Roster:
    group = lws["spec"]["leaderWorkerTemplate"]
    # With exclusive placement the workers are made once the leader has its node.
    later = (
        LWS + "exclusive-topology" in _annotations(lws) or lws["spec"].get("startupPolicy") == "LeaderReady"
    )
    leader = PodGroup("leader", 1, group.get("leaderTemplate") or group["workerTemplate"])
    rest = PodGroup("rest", group.get("size", 1) - 1, group["workerTemplate"], at_once=0 if later else _ALL)

    def position(pod: Pod) -> tuple[str, int | None]:
        index = _index(pod, LWS + "worker-index", first=1)
        return ("leader", 0) if index == -1 else ("rest", index)

    return Roster([leader, rest], position)


def _stateful_set(stateful_set: Json, pods: Sequence[Pod]) -> Roster:
    spec = stateful_set["spec"]
    at_once = _ALL if spec.get("podManagementPolicy") == "Parallel" else 1
    first = (spec.get("ordinals") or {}).get("start", 0)
    part = PodGroup("", spec.get("replicas", 1), spec["template"], at_once=at_once)
    return Roster([part], lambda pod: ("", _index(pod, "apps.kubernetes.io/pod-index", first)))


def of_size(size: int) -> Roster:
    """For pods that their owner does not describe."""
    return Roster([PodGroup("", size)], lambda pod: ("", _index(pod, names.RANK_LABEL)))


TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
_RUN_POLICY = ("runPolicy", "suspend")

KINDS = {
    "Job": Kind((JOBS,), _job, ("suspend",)),
    "JobSet": Kind((Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),), _job_set, ("suspend",)),
    "PyTorchJob": Kind(
        (Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),), _pytorch_job, _RUN_POLICY
    ),
    "MPIJob": Kind(
        tuple(Resource(f"kubeflow.org/{version}", "MPIJob", "mpijobs") for version in ("v2beta1", "v1")),
        _mpi_job,
        _RUN_POLICY,
    ),
    "LeaderWorkerSet": Kind(
        (Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"),), _leader_worker_set
    ),
    "StatefulSet": Kind((Resource("apps/v1", "StatefulSet", "statefulsets"),), _stateful_set),
}


def forms_gang(kind: str, pod: Pod) -> bool:
    """Otherwise each pod is a replica, and starts by itself."""
    if kind in ("StatefulSet", "Pod"):
        return pod.labels.get(names.CLASS_LABEL) != "latency"
    return kind == "Gang" or kind in KINDS
