"""The check that every waiting workload says why. It holds only once things have settled."""

from collections.abc import Iterator, Mapping, Sequence

from leafwise.sandbox import Json
from tests.support.checks import Check, app_of, is_deleted

KINDS = ("TrainingJob", "InferenceJob", "Job", "Pod")
Listings = Mapping[str, Sequence[Json]]


class Reasons(Check):
    """It is shown whole listings at quiet moments, since a reason always comes a little after the wait."""

    promise, title = 6, "every waiting workload has a reason"

    def __init__(self) -> None:
        super().__init__("waiting workloads")

    def judge(self, now: float, listings: Listings) -> None:
        self.seen["waiting workloads"] += len({name for name, _, _ in _waiting(listings)})
        for name, obj in unexplained(listings).items():
            self.fail(now, f"{name} waits with no reason", [obj])


def unexplained(listings: Listings) -> dict[str, Json]:
    """By the name of what waits, an object that should carry its reason and does not."""
    return {name: obj for name, obj, explained in _waiting(listings) if not explained}


def _waiting(listings: Listings) -> Iterator[tuple[str, Json, bool]]:
    """What waits, where its reason belongs, and whether it is there. A workload may come once a pod."""
    present = {kind: [obj for obj in listings.get(kind, ()) if not is_deleted(obj)] for kind in KINDS}
    services = {each["metadata"]["name"]: each for each in present["InferenceJob"]}
    for job in present["TrainingJob"]:
        if job.get("status", {}).get("phase", "Pending") == "Pending":
            yield f"TrainingJob {job['metadata']['name']}", job, _has_reason(job, "Admitted")
    for job in present["Job"]:
        # No test suspends a Job, and one that Leafwise leaves suspended has no pod to carry a reason.
        if job["spec"].get("suspend") and not job["metadata"].get("ownerReferences"):
            yield f"Job {job['metadata']['name']}", job, False
    for pod in present["Pod"]:
        labels = pod["metadata"].get("labels", {})
        if {"name": "leafwise.dev/placement"} not in pod["spec"].get("schedulingGates", ()):
            continue
        name = labels.get("leafwise.dev/inference-job")
        if name in services:
            yield f"InferenceJob {name}", services[name], _has_reason(services[name], "Admitted")
        elif not name and "leafwise.dev/training-job" not in labels:
            yield f"a pod of {app_of(pod)}", pod, _has_reason(pod, "leafwise.dev/Admitted")


def _has_reason(obj: Json, condition: str) -> bool:
    return any(
        each["type"] == condition and each["status"] == "False" and each.get("reason") and each.get("message")
        for each in obj.get("status", {}).get("conditions", ())
    )
