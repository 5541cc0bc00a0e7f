"""The Service and the Job of a TrainingJob, with the variables that torchrun looks for."""

from collections.abc import Collection
from copy import deepcopy

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.training import TrainingJobSpec
from leafwise.records.devices.resolver import Resolved
from leafwise.records.objects import Object, owned_metadata
from leafwise.records.patches import merged
from leafwise.records.resources import TRAINING_JOBS
from leafwise.workload.templates import gated_template

RENDEZVOUS_PORT = "29500"


def job_name(job: Object, attempt: int) -> str:
    """It is new for each attempt, and so are the workers' host names: no DNS cache can hold an old one."""
    return f"{job.name}-{attempt}"


def attempt_mark(uid: str, attempt: int) -> str:
    """What tells a pod from those of another attempt, and of an earlier TrainingJob with the same name."""
    return f"{uid}/{attempt}"


def service(job: Object) -> Json:
    labels = {names.TRAINING_JOB_LABEL: job.name}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_metadata(TRAINING_JOBS, job, job.name) | {"labels": labels},
        # Workers must find rank 0 before any of them is ready.
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels},
    }


def worker_template(job: Object, spec: TrainingJobSpec) -> Json:
    """Without the rendezvous variables, which differ between attempts and do not affect placement."""
    labels = {names.TRAINING_JOB_LABEL: job.name, names.CLASS_LABEL: spec.traffic.traffic_class.lower()}
    template = gated_template(spec.template, labels, {})
    # A gang restarts as a whole, never one container by itself.
    template["spec"] |= {"restartPolicy": "Never", "subdomain": job.name}
    template["spec"].pop("hostname", None)
    if template["spec"].get("hostNetwork"):
        template["spec"].setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    return template


def indexed_job(
    job: Object,
    spec: TrainingJobSpec,
    template: Json,
    attempt: int,
    accelerators: Collection[str],
    claimed: Resolved | None = None,
) -> Json:
    name, mark = job_name(job, attempt), {names.ATTEMPT_ANNOTATION: attempt_mark(job.uid, attempt)}
    template = merged(deepcopy(template), {"metadata": {"annotations": mark}})
    for container in template["spec"]["containers"]:
        processes = _processes(container, accelerators, claimed)
        container["env"] = _environment(container, f"{name}-0.{job.name}", spec.workers, processes)
    for container in (*template["spec"]["containers"], *(template["spec"].get("initContainers") or ())):
        # The kubelet then puts the end of a failed container's log in the pod's status, so no log is read.
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": owned_metadata(TRAINING_JOBS, job, name)
        | {"labels": _job_labels(job), "annotations": {names.SIDECARS_STAMP: "true"}},
        "spec": {
            "completionMode": "Indexed",
            "completions": spec.workers,
            "parallelism": spec.workers,
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            # It makes the Job say that a pod was disrupted, even if the pod is gone before we look.
            "podFailurePolicy": {
                "rules": [
                    {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
                ]
            },
            "template": template,
        },
    }


def _job_labels(job: Object) -> dict[str, str]:
    """The TrainingJob's own, such as Kueue's queue name. `kubectl apply --prune` would delete a Job that had
    the label of its set."""
    own = {key: value for key, value in job.labels.items() if not key.startswith("applyset.kubernetes.io/")}
    return own | {names.TRAINING_JOB_LABEL: job.name}


def _processes(container: Json, accelerators: Collection[str], claimed: Resolved | None) -> str:
    """One for each of the container's accelerators. Where its node decides how many, torchrun counts them."""
    resources = container.get("resources") or {}
    asked = (resources.get("requests") or {}) | (resources.get("limits") or {})
    processes = sum(int(asked[name]) for name in accelerators if str(asked.get(name, "")).isdecimal())
    used = {(each["name"], each.get("request") or "") for each in resources.get("claims") or ()}
    gpus = [each for each in (claimed.gpus if claimed else ()) if used & {each[:2], (each.claim, "")}]
    if gpus and claimed and not claimed.is_fixed:
        return "gpu"
    return str(processes + sum(each.number for each in gpus) or 1)


def _environment(container: Json, master: str, workers: int, processes: str) -> list[Json]:
    """Ours come first, so that the user's values can refer to them. The PET_ pair comes last for the same
    reason: it follows a MASTER_ADDR or MASTER_PORT that the user has set."""
    rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{names.RANK_LABEL}']"}}
    first: list[Json] = [
        {"name": "MASTER_ADDR", "value": master},
        {"name": "MASTER_PORT", "value": RENDEZVOUS_PORT},
        {"name": "PET_NNODES", "value": str(workers)},
        {"name": "PET_NODE_RANK", "valueFrom": rank},
        {"name": "PET_NPROC_PER_NODE", "value": processes},
    ]
    own: list[Json] = container.get("env") or []
    taken = {variable.get("name") for variable in own}
    last: list[Json] = []
    for variable in first[:2]:
        twin = {"name": f"PET_{variable['name']}", "value": variable["value"]}
        if variable["name"] in taken:
            last.append(twin | {"value": f"$({variable['name']})"})
        else:
            first.append(twin)
    return [*(v for v in first if v["name"] not in taken), *own, *(v for v in last if v["name"] not in taken)]
