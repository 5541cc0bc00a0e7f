"""A JobSet, and so a Kubeflow TrainJob: ranked by replicated job, job index and completion index."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.job import job_pod_set
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import ALL, PodSet, Roster
from leafwise.workload.templates import marks_of

_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class JobSet(OwnedGang):
    kind = "JobSet"
    resources = (Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),)
    suspend_path = ("suspend",)
    suspended_through = (Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs"),)

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        name = pod.labels.get(_PREFIX + "jobset-name")
        return workload_ref(self.kind, pod.namespace, name) if name else None

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        """A replicated job that waits for another to complete, as a trainer does for its downloads, gets no
        nodes until it has pods."""
        spec, status = owner["spec"], owner.get("status") or {}
        in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
        complete = {
            each["name"]: each.get("succeeded", 0) for each in status.get("replicatedJobsStatus") or ()
        }
        succeeded = Counter(_position(pod)[0] for pod in pods if pod.phase == "Succeeded")
        started = {pod.labels.get(_PREFIX + "replicatedjob-name") for pod in pods}
        pod_sets: list[PodSet] = []
        distant: set[str] = set()
        for job in spec["replicatedJobs"]:
            name, replicas = job["name"], job.get("replicas", 1)
            awaited = {each["name"]: each["status"] for each in job.get("dependsOn") or ()}
            if name not in started and ("Complete" in awaited.values() or distant & awaited.keys()):
                distant.add(name)
            at_once = ALL
            if name not in started and ("Ready" in awaited.values() or (in_order and pod_sets)):
                at_once = 0
            elif _EXCLUSIVE in marks_of(owner)[1] | marks_of(job["template"])[1]:
                at_once = 1  # JobSet's webhook refuses a Job's other pods until its first has a node.
            idle = name in distant or complete.get(name, 0) >= replicas
            # One Job more than the limit is enough to be refused for it.
            for index in range(min(replicas, MAX_GANG_SIZE + 1 - len(pod_sets))):
                each = job_pod_set(f"{name}/{index}", job["template"]["spec"], succeeded[f"{name}/{index}"])
                pod_sets.append(replace(each, at_once=at_once, expected=0 if idle else each.expected))
        return Roster(pod_sets, _position)


def _position(pod: Pod) -> tuple[str, int | None]:
    job = f"{pod.labels.get(_PREFIX + 'replicatedjob-name')}/{pod.labels.get(_PREFIX + 'job-index', '0')}"
    return job, index_label(pod, names.RANK_LABEL)
