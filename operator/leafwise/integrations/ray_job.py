"""A KubeRay RayJob.

It makes a cluster with a new name for each attempt, so the gang is named after the job. Its Placement then
keeps the nodes, the back-off and the running time from one cluster to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.labelled import is_aborting, with_roster
from leafwise.integrations.owned import OwnedGang, Read, Suspendable, with_control
from leafwise.integrations.ray_roster import ray_roster
from leafwise.integrations.rosters import as_admitted
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.lookups import Found
from leafwise.workload.model import Roster, Workload

RAY_CLUSTERS = Resource("ray.io/v1", "RayCluster", "rayclusters")
_ENDED = ("Complete", "Failed", "ValidationFailed")


class RayJob(OwnedGang):
    kind = "RayJob"
    resources = (Resource("ray.io/v1", "RayJob", "rayjobs"),)
    suspend_path = ("suspend",)

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        """Only the stamp of a placed pod names its job. A new pod comes by way of its RayCluster."""
        if pod.owner is None or pod.owner.kind != RAY_CLUSTERS.kind:
            return None
        stamped = WorkloadRef.of(pod.annotations.get(names.WORK_STAMP, ""))
        return workload_ref(self.kind, pod.namespace, stamped.name) if stamped.kind == self.kind else None

    def relying_on(self, pod: Pod) -> WorkloadRef | None:
        """The submitter's Job has the RayJob's name, and the RayJob fails with it."""
        if pod.owner and pod.owner.kind == RAY_CLUSTERS.kind:
            return job_named_in(pod.namespace, pod.owner.name)
        is_of_a_job = pod.owner and pod.owner.kind == "Job"
        return workload_ref(self.kind, pod.namespace, pod.owner.name) if pod.owner and is_of_a_job else None

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        """One with a `clusterSelector` makes no cluster."""
        spec = owner["spec"].get("rayClusterSpec")
        return ray_roster(spec, pods) if spec else Roster([], lambda pod: ("", None))

    def controlled(
        self, source: Source, gang: Workload, owner: Found, read: Read, is_current: bool
    ) -> Workload:
        job = Suspendable(owner.resource, owner.object, self.suspend_path)
        name = job.object.status.get("rayClusterName")
        answer = read((RAY_CLUSTERS,), name) if name and isinstance(name, str) else None
        cluster = answer.value if answer else None
        gang = _as_its_cluster_says(source, gang, cluster, name)
        has_ended = job.object.status.get("jobDeploymentStatus") in _ENDED
        obstacle = _why_not_suspendable(job.object)
        if not has_ended and (job.by_us or not obstacle):
            return with_control(source, gang, job, is_current)

        # Its cluster can be suspended at no cost before the job is submitted, and after it has ended.
        if not has_ended:
            gang = _without_eviction(gang, obstacle)
        if answer and not answer.known:
            return replace(gang, is_current=False, is_over=False, stop=(), counts_evictions=True)
        if cluster is None:
            gang, target = (
                replace(gang, wants_pods=not has_ended),
                job._replace(path=job.path if job.by_us else ()),
            )
            return with_control(source, gang, target, is_current)
        target = Suspendable(cluster.resource, cluster.object, self.suspend_path)
        gang = with_control(source, gang, target, is_current and bool(answer and answer.current))
        if job.by_us and not is_aborting(source):  # It ended just as it was suspended.
            gang = replace(gang, upkeep=[*gang.upkeep, job.set(suspended=False, marked=False)], is_over=False)
        return gang


def job_named_in(namespace: str, cluster: str) -> WorkloadRef:
    """The RayJob that would have made a cluster of this name. Only the cluster can say whether one did."""
    return workload_ref(RayJob.kind, namespace, cluster.rpartition("-")[0])


def _as_its_cluster_says(source: Source, gang: Workload, cluster: Found | None, name: object) -> Workload:
    """The autoscaler edits the cluster, and an edit of the job does not reach it."""
    pods = [pod for pod in gang.pods if pod.active]
    if cluster and gang.roster:
        try:
            gang = with_roster(gang, as_admitted(source, ray_roster(cluster.object.spec, pods)))
        except BAD_INPUT as error:
            text = f"RayCluster {cluster.object.name} is invalid: {error}."
            return replace(gang, roster=None, problem=PendingReason(Reason.OWNER_INVALID, text))
    return replace(
        gang,
        is_being_replaced=any(pod.owner and pod.owner.name != name for pod in pods),
        # Its activeDeadlineSeconds fails the job, but may leave the cluster running.
        options=replace(gang.options, owner_deadline=math.inf),
    )


def _why_not_suspendable(job: Object) -> str:
    """KubeRay fails a job for good that is suspended without `shutdownAfterJobFinishes`. It does not submit
    an interactive one again."""
    if not job.spec.get("shutdownAfterJobFinishes"):
        return "shutdownAfterJobFinishes: true"
    return (
        "a submissionMode other than InteractiveMode"
        if job.spec.get("submissionMode") == "InteractiveMode"
        else ""
    )


def _without_eviction(gang: Workload, needs: str) -> Workload:
    gang = replace(gang, is_evictable=False)
    if gang.problem or not (gang.options.preemptible or gang.options.max_runtime_seconds):
        return gang
    key = names.PREEMPTIBLE_ANNOTATION if gang.options.preemptible else names.MAX_RUNTIME_ANNOTATION
    text = f"{key} needs a RayJob that can be suspended, which takes {needs}."
    return replace(gang, problem=PendingReason(Reason.INVALID_ANNOTATION, text))
