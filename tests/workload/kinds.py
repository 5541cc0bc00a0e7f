"""For each integration, the objects that its controller would make for a workload named `train`."""

from collections.abc import Callable
from typing import NamedTuple

from leafwise.sandbox import Json
from tests.integrations.builders import (
    job,
    leader_worker_set,
    replica_specs,
    replicated,
    replicated_job,
    workload,
)
from tests.integrations.ray import ray, ray_labels, ray_spec, worker_group
from tests.integrations.simulated import JOBSET, KUBEFLOW, LWS
from tests.support.jobs import RANK, custom

NAME = "train"
RAY_CLUSTER = "train-x7k2p"


class Kind(NamedTuple):
    ref: str
    owners: Callable[[int, Json], list[Json]]
    """From the number of pods and their template. Each owns the next."""
    pod: Callable[[int], tuple[str, dict[str, str], tuple[str, str] | None]]
    """From its rank: a pod's name, its labels, and the kind and name of its owner."""
    stops_by: str
    """How its pods are taken away, as `Stage.step` describes it."""
    size: int = 2


def _job_set(size, pods):
    return workload("JobSet", NAME, replicatedJobs=[replicated_job("all", size, pods)])


def _of_job_set(rank):
    labels = {JOBSET + "jobset-name": NAME, JOBSET + "replicatedjob-name": "all", RANK: str(rank)}
    labels[JOBSET + "jobset-uid"] = f"JobSet-{NAME}"
    return f"train-all-0-{rank}", labels, ("Job", "train-all-0")


def _of_kubeflow(kind):
    labels = {KUBEFLOW + "job-name": NAME, KUBEFLOW + "replica-type": "worker"}
    return lambda rank: (
        f"train-worker-{rank}",
        labels | {KUBEFLOW + "replica-index": str(rank)},
        (kind, NAME),
    )


def _ray_spec(size, pods):
    return ray_spec(pods, worker_group("gpu", size - 1, pods))


def _ray_job(*given):
    ray_job = ray("RayJob", NAME, _ray_spec(*given)) | {"status": {"rayClusterName": RAY_CLUSTER}}
    return [ray_job, ray("RayCluster", RAY_CLUSTER, _ray_spec(*given))]


def _of_ray(cluster):
    return lambda rank: (
        f"train-{rank}",
        ray_labels(cluster, "gpu", rank - 1) if rank else ray_labels(cluster),
        ("RayCluster", cluster),
    )


def _of_stateful_set(rank):
    return f"train-{rank}", {"apps.kubernetes.io/pod-index": str(rank)}, ("StatefulSet", NAME)


GANGS = {
    "TrainingJob": Kind(
        "TrainingJob team/train",
        lambda size, pods: [custom("TrainingJob", NAME, {"workers": size, "template": pods})],
        lambda rank: (
            f"train-1-{rank}",
            {"leafwise.dev/training-job": NAME, RANK: str(rank)},
            ("Job", "train-1"),
        ),
        "delete Job",
    ),
    "Job": Kind(
        "Job team/train",
        lambda size, pods: [job(NAME, size, pods)],
        lambda rank: (f"train-{rank}", {RANK: str(rank)}, ("Job", NAME)),
        "suspend Job",
    ),
    "JobSet": Kind("JobSet team/train", lambda *given: [_job_set(*given)], _of_job_set, "suspend JobSet"),
    "TrainJob": Kind(
        "JobSet team/train",
        lambda *given: [workload("TrainJob", NAME), _job_set(*given)],
        _of_job_set,
        "suspend TrainJob",
    ),
    "PyTorchJob": Kind(
        "PyTorchJob team/train",
        lambda *given: [workload("PyTorchJob", NAME, pytorchReplicaSpecs=replica_specs(Worker=given))],
        _of_kubeflow("PyTorchJob"),
        "suspend PyTorchJob",
    ),
    "MPIJob": Kind(
        "MPIJob team/train",
        lambda *given: [workload("MPIJob", NAME, mpiReplicaSpecs=replica_specs(Worker=given))],
        _of_kubeflow("MPIJob"),
        "suspend MPIJob",
    ),
    "TFJob": Kind(
        "TFJob team/train",
        lambda *given: [workload("TFJob", NAME, tfReplicaSpecs=replica_specs(Worker=given))],
        _of_kubeflow("TFJob"),
        "suspend TFJob",
    ),
    "JAXJob": Kind(
        "JAXJob team/train",
        lambda *given: [workload("JAXJob", NAME, jaxReplicaSpecs=replica_specs(Worker=given))],
        _of_kubeflow("JAXJob"),
        "suspend JAXJob",
    ),
    "RayCluster": Kind(
        "RayCluster team/train",
        lambda *given: [ray("RayCluster", NAME, _ray_spec(*given))],
        _of_ray(NAME),
        "suspend RayCluster",
    ),
    "RayJob": Kind("RayJob team/train", _ray_job, _of_ray(RAY_CLUSTER), "suspend RayJob"),
    "RayService": Kind(
        f"RayCluster team/{RAY_CLUSTER}",
        lambda *given: [
            ray("RayService", NAME, _ray_spec(*given)),
            ray("RayCluster", RAY_CLUSTER, _ray_spec(*given)),
        ],
        _of_ray(RAY_CLUSTER),
        "suspend RayService",
    ),
    "PodGroup": Kind(
        "PodGroup team/train",
        lambda size, pods: [custom("PodGroup", NAME, {"minMember": size})],
        lambda rank: (f"train-{rank}", {"scheduling.x-k8s.io/pod-group": NAME, RANK: str(rank)}, None),
        "delete Pod",
    ),
    "LeaderWorkerSet": Kind(
        "LeaderWorkerSet team/train-0",
        lambda size, pods: [leader_worker_set(NAME, size, pods)],
        lambda rank: (
            f"train-0-{rank}",
            {LWS + "name": NAME, LWS + "group-index": "0", LWS + "worker-index": str(rank)},
            ("StatefulSet", "train-0"),
        ),
        "delete Pod",
    ),
    "StatefulSet": Kind(
        "StatefulSet team/train",
        lambda size, pods: [replicated("StatefulSet", NAME, size, pods, podManagementPolicy="Parallel")],
        _of_stateful_set,
        "delete Pod",
    ),
    "Gang": Kind(
        "Gang team/train",
        lambda size, pods: [],
        lambda rank: (f"train-{rank}", {"leafwise.dev/gang": NAME, RANK: str(rank)}, None),
        "delete Pod",
    ),
    "Pod": Kind("Pod team/train", lambda size, pods: [], lambda rank: (NAME, {}, None), "delete Pod", size=1),
}

SERVICES = {
    "InferenceJob": Kind(
        "InferenceJob team/train",
        lambda size, pods: [
            custom("InferenceJob", NAME, {"replicas": size, "template": pods, "slo": {"latency": "200ms"}})
        ],
        lambda rank: (f"train-5d-{rank}", {"leafwise.dev/inference-job": NAME}, ("ReplicaSet", "train-5d")),
        "",
    ),
    "Deployment": Kind(
        "Deployment team/train",
        lambda size, pods: [],
        lambda rank: (f"train-5d-{rank}", {"pod-template-hash": "5d"}, ("ReplicaSet", "train-5d")),
        "",
    ),
    "StatefulSet": Kind("StatefulSet team/train", lambda size, pods: [], _of_stateful_set, ""),
    "any other": Kind(
        "Notebook team/train",
        lambda size, pods: [],
        lambda rank: (f"train-{rank}", {}, ("Notebook", NAME)),
        "",
    ),
}
