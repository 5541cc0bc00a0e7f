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
from tests.integrations.simulated import JOBSET, KUBEFLOW, LWS
from tests.support.jobs import RANK, custom

NAME = "train"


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
    return f"train-all-0-{rank}", labels, ("Job", "train-all-0")


def _of_kubeflow(kind):
    labels = {KUBEFLOW + "job-name": NAME, KUBEFLOW + "replica-type": "worker"}
    return lambda rank: (
        f"train-worker-{rank}",
        labels | {KUBEFLOW + "replica-index": str(rank)},
        (kind, NAME),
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
        "RayCluster team/train",
        lambda size, pods: [],
        lambda rank: (f"train-{rank}", {}, ("RayCluster", NAME)),
        "",
    ),
}
