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
from leafwise.placement.fit.requirements import Requirement, Toleration
from leafwise.records.placements import Placement
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import ALL, PodSet, Roster, Subgroup
from leafwise.workload.templates import marks_of

_PREFIX = "jobset.sigs.k8s.io/"
_ALPHA = "alpha." + _PREFIX


class JobSet(OwnedGang):
    kind = "JobSet"
    resources = (Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),)
    suspend_path = ("suspend",)
    suspended_through = (Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs"),)

    @property
    def queued_as(self) -> tuple[str, ...]:
        return (self.kind, "TrainJob")

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        name = pod.labels.get(_PREFIX + "jobset-name")
        return workload_ref(self.kind, pod.namespace, name) if name else None

    def is_placed_by(self, pod: Pod, placement: Placement) -> bool:
        return pod.labels.get(_PREFIX + "jobset-uid") == placement.spec.digest

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return _position(pod)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        """A replicated job that waits for another to complete, as a trainer does for its downloads, gets no
        nodes until it has pods. Through a restart it keeps those that it has."""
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
            key, has_selector = _exclusive_topology(owner, job)
            if name not in started and (awaited or (in_order and pod_sets)):
                at_once = 0
            elif key:
                at_once = 1  # JobSet's webhook refuses a Job's other pods until its first has a node.
            is_complete = complete.get(name, 0) >= replicas
            idle, is_distant = name in distant or is_complete, name in distant and not is_complete
            # One Job more than the limit is enough to be refused for it.
            for index in range(min(replicas, MAX_GANG_SIZE + 1 - len(pod_sets))):
                each = job_pod_set(f"{name}/{index}", job["template"]["spec"], succeeded[f"{name}/{index}"])
                each = _as_job_of(owner, each, key, has_selector)
                each = replace(each, at_once=at_once, awaits_completion=is_distant)
                pod_sets.append(replace(each, expected=0) if idle else each)
        return Roster(pod_sets, _position)


def _exclusive_topology(owner: Json, job: Json) -> tuple[str, bool]:
    """The node label of which JobSet's webhook gives each Job a domain, or else whether the Jobs select nodes
    that an administrator has labelled for them. A replicated job's annotation overrules the JobSet's."""
    stating = [
        marks
        for _, marks in map(marks_of, (owner, job["template"]))
        if _ALPHA + "exclusive-topology" in marks
    ]
    has_selector = any(_ALPHA + "node-selector" in marks for marks in stating)
    key = stating[-1][_ALPHA + "exclusive-topology"] if stating and not has_selector else ""
    return str(key), has_selector


def _as_job_of(owner: Json, pods: PodSet, key: str, has_selector: bool) -> PodSet:
    """Adds what JobSet gives the pods of one Job."""
    job = Subgroup("Job", pods.name, _PREFIX + "job-key", key, any_namespace=True)
    if not has_selector:
        return replace(pods, subgroups=(job._replace(priority_label=_PREFIX + "priority"),))
    name = f"{owner['metadata']['namespace']}_{owner['metadata']['name']}-{pods.name.replace('/', '-')}"
    return replace(
        pods,
        subgroups=(job,),
        selector=(Requirement(_ALPHA + "namespaced-job", "In", (name,)),),
        tolerations=(Toleration(_ALPHA + "no-schedule", "Exists", "", "NoSchedule"),),
    )


def _position(pod: Pod) -> tuple[str, int | None]:
    job = f"{pod.labels.get(_PREFIX + 'replicatedjob-name')}/{pod.labels.get(_PREFIX + 'job-index', '0')}"
    return job, index_label(pod, names.RANK_LABEL)
