"""The kubectl commands that apply a piece of advice."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from leafwise.api.base import Json
from leafwise.cluster.errors import ApiError
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.views.report import Report, WorkloadReport, parts


def edit(workload: str, spec: Json) -> str | None:
    """The command that patches the spec of a TrainingJob or InferenceJob.

    None for other kinds, whose pod templates are fixed, so that they must be resubmitted.
    """
    return _patch(workload, spec) if parts(workload)[0] in ("TrainingJob", "InferenceJob") else None


def resize(report: Report, workload: WorkloadReport, workers: int) -> str | None:
    """The command that sets the gang's size.

    None if that is not one field of its owner, or some of its pods run already.
    """
    if workload.job:
        return _patch(workload.name, {"workers": workers})
    if workload.allocations:
        return None
    if workload.kind == "StatefulSet":
        return _patch(workload.name, {"replicas": workers})
    with suppress(ApiError):
        if workload.kind == "Job" and (job := report.server.get(JOBS, workload.namespace, workload.title)):
            spec, sizes = job["spec"], {"parallelism": workers}
            # Only an Indexed Job's completions can change, and only in step with its parallelism.
            if spec.get("completionMode") == "Indexed" and spec["completions"] == spec.get("parallelism"):
                sizes["completions"] = workers
            return _patch(workload.name, sizes)
    return None


def delete(pods: Iterable[Pod]) -> str | None:
    by_namespace = defaultdict(list)
    for namespace, name in sorted(pod.key for pod in pods):
        by_namespace[namespace].append(name)
    commands = (
        f"kubectl -n {namespace} delete pod {' '.join(its)}" for namespace, its in by_namespace.items()
    )
    return " && ".join(commands) or None


def resubmission(workload: WorkloadReport) -> str:
    """A sentence on how to change an annotation of a workload that is not of a Leafwise kind."""
    if workload.kind in ("Gang", "Pod"):
        return "Change that in metadata.annotations of each pod, and make the pods again."
    where = "metadata.annotations of each pod template"
    if workload.kind in ("Job", "StatefulSet"):
        where = "the pod template, under spec.template.metadata.annotations"
    return f"Change that in {where}, then delete the {workload.kind} and apply it again."


def _patch(workload: str, spec: Json) -> str:
    kind, namespace, name = parts(workload)
    body = json.dumps({"spec": spec}, separators=(",", ":"))
    return f"kubectl -n {namespace} patch {kind.lower()} {name} --type=merge -p '{body}'"
