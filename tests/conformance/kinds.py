"""A row for each integration: the manifests of a gang of two workers, and what its controller can do."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from leafwise.sandbox import Json
from tests.integrations.builders import (
    job,
    job_spec,
    leader_worker_set,
    replicated,
    replicated_job,
    template,
    workload,
)
from tests.integrations.kueue import CHECKED, UNCHECKED
from tests.integrations.ray import ray, ray_spec, worker_group
from tests.support.existing import KUBECONFIG
from tests.support.jobs import custom

WORKERS = 2


class Wanted(NamedTuple):
    name: str
    pod: Json
    """More fields of every pod's spec."""
    retries: int
    """How many failures the job may survive. With none, an eviction that counted would fail it."""

    def template(self, container: str = "main", gpus: int = 8) -> Json:
        made = template(self.name, "auto", gpus, **self.pod)
        made["spec"]["containers"][0]["name"] = container
        return made


class Kind(NamedTuple):
    manifests: Callable[[Wanted], list[Json]]
    """The last is the workload itself. All its pods have the label `app: NAME`."""
    helpers: int = 0
    """Its pods without GPUs, such as a launcher."""
    helpers_follow: bool = False
    """Whether those may start only once the workers are ready."""
    replaces_failed_pods: bool = True
    """Otherwise a worker fails by being deleted."""
    restarts_whole: bool = False
    """Whether one worker's failure replaces all."""
    survives_losing_all: bool = False
    """Whether its controller makes the pods again at once when all are deleted."""
    grown: Json | list[Json] | None = None
    """What adds a worker, if its API allows one: a merge patch of its spec, or a JSON patch."""
    queue: str = ""
    """The Kueue LocalQueue that it is sent to."""


def _training_job(wanted):
    spec = {"workers": WORKERS, "template": wanted.template(), "maxRestarts": wanted.retries}
    del spec["template"]["metadata"]["labels"]["leafwise.dev/class"]
    return [custom("TrainingJob", wanted.name, spec)]


def _job_set_spec(wanted, jobs):
    return {"replicatedJobs": jobs, "failurePolicy": {"maxRestarts": wanted.retries}}


def _job_set(wanted):
    workers = replicated_job("all", WORKERS, wanted.template())
    workers["template"]["spec"]["backoffLimit"] = 0
    return [workload("JobSet", wanted.name, **_job_set_spec(wanted, [workers]))]


def _train_job(wanted):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    made_from = {"metadata": step, "spec": job_spec(1, wanted.template("node"), backoffLimit=0)}
    job_set = _job_set_spec(wanted, [{"name": "node", "template": made_from}])
    runtime = workload("TrainingRuntime", wanted.name, mlPolicy={"torch": {}}, template={"spec": job_set})
    reference = {"name": wanted.name, "kind": "TrainingRuntime"}
    return [runtime, workload("TrainJob", wanted.name, runtimeRef=reference, trainer={"numNodes": WORKERS})]


def replica_spec(wanted, replicas, container):
    """Of a job of training-operator."""
    policy = "ExitCode" if wanted.retries else "Never"
    return {"replicas": replicas, "restartPolicy": policy, "template": wanted.template(container)}


def _pytorch_job(wanted):
    specs = {"Master": replica_spec(wanted, 1, "pytorch"), "Worker": replica_spec(wanted, 1, "pytorch")}
    return [workload("PyTorchJob", wanted.name, pytorchReplicaSpecs=specs)]


def _mpi_job(wanted):
    specs = {
        "Launcher": {"replicas": 1, "template": wanted.template(gpus=0)},
        "Worker": {"replicas": WORKERS, "template": wanted.template()},
    }
    policies = {
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"backoffLimit": wanted.retries},
    }
    return [workload("MPIJob", wanted.name, mpiReplicaSpecs=specs, **policies)]


def _tf_job(wanted):
    specs = {role: replica_spec(wanted, 1, "tensorflow") for role in ("Chief", "Worker")}
    return [workload("TFJob", wanted.name, tfReplicaSpecs=specs)]


def _jax_job(wanted):
    return [workload("JAXJob", wanted.name, jaxReplicaSpecs={"Worker": replica_spec(wanted, WORKERS, "jax")})]


def _ray(kind, **fields):
    def manifests(wanted):
        spec = ray_spec(wanted.template(gpus=0), worker_group("gpu", WORKERS, wanted.template()))
        return [ray(kind, wanted.name, spec)]

    return Kind(manifests, helpers=1, survives_losing_all=True, **fields)


def _pod_group(wanted):
    """Leafwise has no integration for this owner, so it evicts the gang only if that is preemptible."""
    made_from = wanted.template()
    made_from["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = wanted.name
    made_from["metadata"]["annotations"] |= {
        "kueue.x-k8s.io/pod-group-total-count": str(WORKERS),
        "leafwise.dev/preemptible": "true",
    }
    spec = {"replicas": WORKERS, "selector": {"app": wanted.name}, "template": made_from}
    return [
        {"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": wanted.name}, "spec": spec}
    ]


def _stateful_set(wanted):
    return [
        replicated("StatefulSet", wanted.name, WORKERS, wanted.template(), podManagementPolicy="Parallel")
    ]


KINDS = {
    "TrainingJob": Kind(_training_job, restarts_whole=True),
    "Job": Kind(
        lambda wanted: [job(wanted.name, WORKERS, wanted.template(), backoffLimit=wanted.retries)],
        grown={"parallelism": 3, "completions": 3},
    ),
    "StatefulSet": Kind(_stateful_set, survives_losing_all=True, grown={"replicas": 3}),
    "JobSet": Kind(_job_set, restarts_whole=True),
    "TrainJob": Kind(_train_job, restarts_whole=True),
    "PyTorchJob": Kind(
        _pytorch_job, survives_losing_all=True, grown={"pytorchReplicaSpecs": {"Worker": {"replicas": 2}}}
    ),
    "TFJob": Kind(_tf_job, grown={"tfReplicaSpecs": {"Worker": {"replicas": 2}}}),
    "JAXJob": Kind(
        _jax_job, survives_losing_all=True, grown={"jaxReplicaSpecs": {"Worker": {"replicas": 3}}}
    ),
    "RayCluster": _ray(
        "RayCluster", grown=[{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}]
    ),
    "RayJob": _ray("RayJob"),
    "RayService": _ray("RayService"),
    "ReplicationController as a pod group": Kind(_pod_group, survives_losing_all=True, grown={"replicas": 3}),
    "MPIJob": Kind(
        _mpi_job,
        helpers=1,
        helpers_follow=True,
        replaces_failed_pods=False,
        survives_losing_all=True,
        grown={"mpiReplicaSpecs": {"Worker": {"replicas": 3}}},
    ),
    "LeaderWorkerSet": Kind(
        lambda wanted: [leader_worker_set(wanted.name, WORKERS, wanted.template())],
        replaces_failed_pods=False,
        restarts_whole=True,
        grown={"leaderWorkerTemplate": {"size": 3}},
    ),
}
"""By the kind of the workload, and then a few words on the row."""

# The stand-in treats every kind alike, so a few rows do there.
_SOME = [("TrainingJob", CHECKED), ("Job", UNCHECKED), ("PyTorchJob", CHECKED)]
_QUEUED = ("TrainingJob", "Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob", "RayCluster", "RayJob")
KINDS |= {
    f"{kind} in Kueue, {queue}": KINDS[kind]._replace(queue=queue, grown=None)
    for kind, queue in (product(_QUEUED, (CHECKED, UNCHECKED)) if KUBECONFIG else _SOME)
}
