"""A Kubeflow MPIJob: the launcher, then the workers."""

from collections.abc import Sequence
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.owned import OwnedGang, Suspendable
from leafwise.integrations.pytorch_job import KUBEFLOW, replica_pod_sets, replica_type
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import Roster, Workload
from leafwise.workload.templates import asks_for_placement


class MpiJob(OwnedGang):
    kind = "MPIJob"
    resources = tuple(
        Resource(f"kubeflow.org/{version}", "MPIJob", "mpijobs") for version in ("v2beta1", "v1")
    )
    suspend_path = ("runPolicy", "suspend")
    counts_stuck_pods = True

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        """Its launcher runs in a Job of its own."""
        name = pod.labels.get(KUBEFLOW + "job-name")
        if name and pod.owner and pod.owner.kind == "Job":
            return workload_ref(self.kind, pod.namespace, name)
        return super().ref_of(pod)

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        """The controller waits for the workers only before it first makes the launcher, and not when it
        resumes it. So a launcher that comes too early counts as not made yet, and stays gated."""
        gang = super().read_gang(source, gang)
        pod_sets = {each.name: each for each in gang.roster.pod_sets} if gang.roster else {}
        launcher, workers = pod_sets.get("launcher"), pod_sets.get("worker")
        if launcher and asks_for_placement(launcher.template or {}):
            gang = replace(gang, has_stopped_counting=self._has_stopped(gang))
        if not (
            launcher and workers and launcher.at_once == 0 and asks_for_placement(workers.template or {})
        ):
            return gang
        up = [pod for pod in gang.pods if replica_type(pod) == "worker" and pod.active and pod.ready]
        if len(up) >= workers.count:
            return gang
        pods = [pod for pod in gang.pods if not (replica_type(pod) == "launcher" and pod.awaits_us)]
        return replace(gang, pods=pods)

    def _has_stopped(self, gang: Workload) -> bool:
        """Whether it is suspended and its launcher has stopped, so that nothing would miss a worker.

        After a conflict in a burst of events, mpi-operator 0.8 can leave the workers for 1,000 seconds.
        """
        subject = gang.subject
        return (
            subject is not None
            and subject.resource == self.resources[0]
            and gang.is_current
            and Suspendable(subject.resource, subject.object, self.suspend_path).is_suspended
            and not any(replica_type(pod) == "launcher" and pod.active and not pod.gated for pod in gang.pods)
        )

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return _position(pod)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        spec = owner["spec"]
        # The older kubeflow.org/v1 controller always makes the launcher after its workers.
        late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady" or owner["apiVersion"].endswith(
            "/v1"
        )
        pod_sets = [
            replace(each, at_once=0) if late and each.name == "launcher" else each
            for each in replica_pod_sets(spec["mpiReplicaSpecs"])
        ]
        return Roster(pod_sets, _position)


def _position(pod: Pod) -> tuple[str, int | None]:
    """The index label starts at 0 or at 1, by the controller's version. The name always starts at 0."""
    kind, number = replica_type(pod), pod.name.rpartition("-")[2]
    return kind, int(number) if kind == "worker" and number.isdecimal() else 0
