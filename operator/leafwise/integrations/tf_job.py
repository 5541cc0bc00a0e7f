"""A Kubeflow TFJob: the chief, the parameter servers and the evaluator, then the workers."""

from collections.abc import Sequence

from leafwise.api.base import Json
from leafwise.integrations.newer_gangs import NewerGang
from leafwise.integrations.pytorch_job import replica_pod_sets, replica_position
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import Roster


class TfJob(NewerGang):
    kind = "TFJob"
    resources = (Resource("kubeflow.org/v1", "TFJob", "tfjobs"),)
    suspend_path = ("runPolicy", "suspend")
    counts_stuck_pods = True

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return replica_position(pod)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        return Roster(replica_pod_sets(owner["spec"]["tfReplicaSpecs"]), replica_position)
