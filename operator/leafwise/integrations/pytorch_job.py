"""A Kubeflow PyTorchJob: the master, then the workers."""

from collections.abc import Sequence

from leafwise.api.base import Json
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import PodSet, Roster

KUBEFLOW = "training.kubeflow.org/"


class PyTorchJob(OwnedGang):
    kind = "PyTorchJob"
    resources = (Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),)
    suspend_path = ("runPolicy", "suspend")
    counts_stuck_pods = True

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return replica_position(pod)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        pod_sets = replica_pod_sets(owner["spec"]["pytorchReplicaSpecs"])
        elastic = owner["spec"].get("elasticPolicy")
        backend = "" if elastic is None else str(elastic.get("rdzvBackend") or "c10d")
        return Roster(pod_sets, replica_position, rendezvous=backend)


def replica_position(pod: Pod) -> tuple[str, int | None]:
    return replica_type(pod), index_label(pod, KUBEFLOW + "replica-index")


def replica_type(pod: Pod) -> str:
    return (pod.labels.get(KUBEFLOW + "replica-type") or pod.labels.get(KUBEFLOW + "job-role", "")).lower()


def replica_pod_sets(specs: Json) -> list[PodSet]:
    """The replica specs of any Kubeflow job, with the workers last."""
    pod_sets = (
        PodSet(kind.lower(), spec.get("replicas", 1), spec["template"], is_indexed=True)
        for kind, spec in specs.items()
    )
    return sorted(pod_sets, key=lambda each: each.name == "worker")
