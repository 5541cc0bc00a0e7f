"""The kubectl commands that carry advice out."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from leafwise.api.base import Json
from leafwise.cluster.errors import ApiError
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.views.report import Report, WorkloadReport, parts


def edit(work: str, spec: Json) -> str | None:
    """Other kinds than ours fix their pod templates, and have to be submitted again."""
    return _patch(work, spec) if parts(work)[0] in ("TrainingJob", "InferenceJob") else None


def resize(report: Report, work: WorkloadReport, workers: int) -> str | None:
    """None where the gang's size is not one field of its owner, or some of its pods run already."""
    if work.job:
        return _patch(work.name, {"workers": workers})
    if work.allocations:
        return None
    if work.kind == "StatefulSet":
        return _patch(work.name, {"replicas": workers})
    with suppress(ApiError):
        if work.kind == "Job" and (job := report.server.get(JOBS, work.namespace, work.title)):
            spec, sizes = job["spec"], {"parallelism": workers}
            # Only an Indexed Job's completions can change, and only in step with its parallelism.
            if spec.get("completionMode") == "Indexed" and spec["completions"] == spec.get("parallelism"):
                sizes["completions"] = workers
            return _patch(work.name, sizes)
    return None


def delete(pods: Iterable[Pod]) -> str | None:
    by_namespace = defaultdict(list)
    for namespace, name in sorted(pod.key for pod in pods):
        by_namespace[namespace].append(name)
    commands = (
        f"kubectl -n {namespace} delete pod {' '.join(its)}" for namespace, its in by_namespace.items()
    )
    return " && ".join(commands) or None


def resubmission(work: WorkloadReport) -> str:
    """How an annotation is changed on other kinds than ours."""
    if work.kind in ("Gang", "Pod"):
        return "Change that in metadata.annotations of each pod, and make the pods again."
    where = "metadata.annotations of each pod template"
    if work.kind in ("Job", "StatefulSet"):
        where = "the pod template, under spec.template.metadata.annotations"
    return f"Change that in {where}, then delete the {work.kind} and apply it again."


def _patch(work: str, spec: Json) -> str:
    kind, namespace, name = parts(work)
    body = json.dumps({"spec": spec}, separators=(",", ":"))
    return f"kubectl -n {namespace} patch {kind.lower()} {name} --type=merge -p '{body}'"
