"""One small adapter for each kind: what its gang is, how large, and where each pod stands in it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.cluster.membership import JOBSET, KUBEFLOW, LWS
from leafwise.cluster.pods import Pod
from leafwise.cluster.resources import JOBS, Resource


class Part(NamedTuple):
    """Pods of one template, with consecutive ranks."""

    name: str
    size: int
    template: Json | None = None
    expected: int | None = None
    """How many of its pods should be alive now. The default is all that have not succeeded."""
    later: bool = False
    """Its pods are made only once earlier ones run, so waiting for them would deadlock."""


class Roster(NamedTuple):
    parts: Sequence[Part]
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


def _job_part(name: str, spec: Json, succeeded: int, *, later: bool = False) -> Part:
    parallelism, completions = spec.get("parallelism", 1), spec.get("completions")
    if completions is None:  # A work queue: once one pod has succeeded, no other is made.
        return Part(name, parallelism, spec["template"], 0 if succeeded else parallelism, later)
    size = min(parallelism, completions)
    return Part(name, size, spec["template"], max(min(size, completions - succeeded), 0), later)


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
    parts: list[Part] = []
    distant: set[str] = set()
    for job in spec["replicatedJobs"]:
        name, replicas = job["name"], job.get("replicas", 1)
        awaited = {each["name"]: each["status"] for each in job.get("dependsOn") or ()}
        if name not in started and ("Complete" in awaited.values() or distant & awaited.keys()):
            distant.add(name)
        follows = "Ready" in awaited.values() or (in_order and bool(parts))
        for index in range(replicas):
            key = f"{name}/{index}"
            part = _job_part(
                key, job["template"]["spec"], succeeded[key], later=follows and name not in started
            )
            parts.append(
                part._replace(expected=0) if name in distant or complete.get(name, 0) >= replicas else part
            )
    return Roster(parts, position)


def _replica_type(pod: Pod) -> str:
    return (pod.labels.get(KUBEFLOW + "replica-type") or pod.labels.get(KUBEFLOW + "job-role", "")).lower()


def _replica_parts(specs: Json) -> list[Part]:
    parts = (Part(kind.lower(), spec.get("replicas", 1), spec["template"]) for kind, spec in specs.items())
    return sorted(parts, key=lambda part: part.name == "worker")


def _pytorch_job(job: Json, pods: Sequence[Pod]) -> Roster:
    parts = _replica_parts(job["spec"]["pytorchReplicaSpecs"])
    return Roster(parts, lambda pod: (_replica_type(pod), _index(pod, KUBEFLOW + "replica-index")))


def _mpi_job(job: Json, pods: Sequence[Pod]) -> Roster:
    spec = job["spec"]
    # The older kubeflow.org/v1 controller always makes the launcher after its workers.
    late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady" or job["apiVersion"].endswith("/v1")
    parts = [
        part._replace(later=late and part.name == "launcher")
        for part in _replica_parts(spec["mpiReplicaSpecs"])
    ]
    first_worker = int(bool(spec.get("runLauncherAsWorker")))

    def position(pod: Pod) -> tuple[str, int | None]:
        kind = _replica_type(pod)
        return kind, _index(pod, KUBEFLOW + "replica-index", first_worker) if kind == "worker" else 0

    return Roster(parts, position)


def _leader_and_rest(label: str, first: int = 0) -> Callable[[Pod], tuple[str, int | None]]:
    def position(pod: Pod) -> tuple[str, int | None]:
        index = _index(pod, label, first)
        return ("leader", 0) if index == 0 else ("rest", index and index - 1)

    return position


def _leader_worker_set(lws: Json, pods: Sequence[Pod]) -> Roster:
    group = lws["spec"]["leaderWorkerTemplate"]
    # With exclusive placement the workers are made once the leader has its node.
    exclusive = LWS + "exclusive-topology" in (lws["metadata"].get("annotations") or {})
    later = exclusive or lws["spec"].get("startupPolicy") == "LeaderReady"
    leader = Part("leader", 1, group.get("leaderTemplate") or group["workerTemplate"])
    rest = Part("rest", group.get("size", 1) - 1, group["workerTemplate"], later=later)
    return Roster([leader, rest], _leader_and_rest(LWS + "worker-index"))


def _stateful_set(stateful_set: Json, pods: Sequence[Pod]) -> Roster:
    spec = stateful_set["spec"]
    replicas, later = spec.get("replicas", 1), spec.get("podManagementPolicy") != "Parallel"
    leader = Part("leader", min(replicas, 1), spec["template"])
    rest = Part("rest", max(replicas - 1, 0), spec["template"], later=later)
    first = (spec.get("ordinals") or {}).get("start", 0)
    return Roster([leader, rest], _leader_and_rest("apps.kubernetes.io/pod-index", first))


def of_size(size: int) -> Roster:
    """For pods that their owner does not describe."""
    return Roster([Part("", size)], lambda pod: ("", _index(pod, names.RANK_LABEL)))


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
