"""The kubectl commands that apply a piece of advice."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from leafwise.api import names, policy
from leafwise.api.base import API_VERSION, Json
from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Partition, Separation
from leafwise.cluster.errors import ApiError
from leafwise.controllers.fabric.partition import PARTITIONED
from leafwise.records.objects import timestamp
from leafwise.records.patches import merge_patch
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.views.report import Report, WorkloadReport, parts

_ROLLING = ("Deployment", "StatefulSet")


def edit(workload: str, spec: Json) -> str | None:
    """The command that patches the spec of a TrainingJob or InferenceJob.

    None for other kinds, whose pod templates are fixed, so that they must be resubmitted.
    """
    return merge(workload, spec) if parts(workload)[0] in ("TrainingJob", "InferenceJob") else None


def resize(report: Report, workload: WorkloadReport, workers: int) -> str | None:
    """The command that sets the gang's size.

    None if that is not one field of its owner, or some of its pods run already.
    """
    if workload.job:
        return merge(workload.name, {"workers": workers})
    if workload.allocations:
        return None
    if workload.kind == "StatefulSet":
        return merge(workload.name, {"replicas": workers})
    with suppress(ApiError):
        if workload.kind == "Job" and (job := report.server.get(JOBS, workload.namespace, workload.title)):
            spec, sizes = job["spec"], {"parallelism": workers}
            # Only an Indexed Job's completions can change, and only in step with its parallelism.
            if spec.get("completionMode") == "Indexed" and spec["completions"] == spec.get("parallelism"):
                sizes["completions"] = workers
            return merge(workload.name, sizes)
    return None


def delete(pods: Iterable[Pod]) -> str | None:
    by_namespace = defaultdict(list)
    for namespace, name in sorted(pod.key for pod in pods):
        by_namespace[namespace].append(name)
    commands = (
        f"kubectl -n {namespace} delete pod {' '.join(its)}" for namespace, its in by_namespace.items()
    )
    return " && ".join(commands) or None


def edit_policy(report: Report, spec: Json) -> str:
    """The command that changes these fields of the PlacementPolicy and no others, or else makes the
    policy."""
    if report.cache.policies.get(("", policy.NAME)):
        return f"kubectl patch placementpolicy {policy.NAME} --type=merge -p '{_compact({'spec': spec})}'"
    return f"echo '{_compact(policy_manifest(spec))}' | kubectl create -f -"


def set_partition(report: Report, old: Partition, new: Partition) -> str:
    """The command that changes the PlacementPolicy's partition and nothing else, or else makes the policy.

    It ends once the operator has the partition, since pods that are made before then do not get it.
    """
    change = edit_policy(report, {"partition": merge_patch(as_written(old), as_written(new))})
    return f"{change} && kubectl wait placementpolicy {policy.NAME} --for=condition={PARTITIONED}"


def as_written(partition: Partition) -> Json:
    """The partition as one would write it, without the means that it does not use."""
    return {key: value for key, value in partition.to_json().items() if value}


def policy_manifest(spec: Json) -> Json:
    metadata = {"name": policy.NAME}
    return {"apiVersion": API_VERSION, "kind": "PlacementPolicy", "metadata": metadata, "spec": spec}


def restart(workload: str, now: float) -> str | None:
    """The command that replaces a service's pods by a rollout. None for a kind that has none."""
    kind, namespace, name = parts(workload)
    if kind in _ROLLING:
        return f"kubectl -n {namespace} rollout restart {kind.lower()} {name}"
    if kind == "InferenceJob":
        return _annotate(workload, "kubectl.kubernetes.io/restartedAt", timestamp(now))
    return None


def set_separation(workload: str, separation: Separation) -> str | None:
    """The command that changes a service's separation, which also replaces its pods."""
    kind = parts(workload)[0]
    if kind in _ROLLING:
        return _annotate(workload, names.SEPARATION_ANNOTATION, separation)
    return merge(workload, {"separation": separation}) if kind == "InferenceJob" else None


def set_roles(workload: str, role: Role) -> str | None:
    """The command that keeps a service to the fabric of one role, which also replaces its pods."""
    kind = parts(workload)[0]
    if kind in _ROLLING:
        return _annotate(workload, names.ROLES_ANNOTATION, role)
    return merge(workload, {"network": {"roles": [role], "rails": None}}) if kind == "InferenceJob" else None


def resubmission(workload: WorkloadReport) -> str:
    """A sentence on how to change an annotation of a workload that is not of a Leafwise kind."""
    if workload.kind == "Pod" and any(pod.owner and pod.owner.kind != "Pod" for pod in workload.pods):
        return "Change that in its owner's pod template, then delete the owner and apply it again."
    if workload.kind in ("Gang", "Pod"):
        return "Change that in metadata.annotations of each pod, and make the pods again."
    where = "metadata.annotations of each pod template"
    if workload.kind in ("Job", "StatefulSet"):
        where = "the pod template, under spec.template.metadata.annotations"
    if workload.traffic_class is TrafficClass.LATENCY and workload.kind in ("LeaderWorkerSet", "StatefulSet"):
        return f"Change that in {where}. Its rollout then replaces the pods, and the rest serve on."
    return f"Change that in {where}, then delete the {workload.kind} and apply it again."


def _annotate(workload: str, key: str, value: str) -> str:
    return merge(workload, {"template": {"metadata": {"annotations": {key: value}}}})


def _compact(body: Json | list[Json]) -> str:
    return json.dumps(body, separators=(",", ":"))


def json_patch(workload: str, operations: list[Json]) -> str:
    kind, namespace, name = parts(workload)
    return f"kubectl -n {namespace} patch {kind.lower()} {name} --type=json -p '{_compact(operations)}'"


def merge(workload: str, spec: Json) -> str:
    """The command that merges this into the spec of a workload of any kind."""
    kind, namespace, name = parts(workload)
    body = _compact({"spec": spec})
    return f"kubectl -n {namespace} patch {kind.lower()} {name} --type=merge -p '{body}'"
