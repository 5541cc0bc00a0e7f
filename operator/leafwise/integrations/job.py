"""A batch Job: `parallelism` pods, ranked by completion index."""

from collections.abc import Sequence

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.workload.model import PodSet, Roster


class Job(OwnedGang):
    kind = "Job"
    resources = (JOBS,)
    suspend_path = ("suspend",)

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return completion_index(pod)

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        status = owner.get("status") or {}
        done = max(status.get("succeeded", 0), sum(pod.phase == "Succeeded" for pod in pods))
        for span in filter(None, (status.get("failedIndexes") or "").split(",")):
            first, _, last = span.partition("-")
            done += int(last or first) - int(first) + 1
        return Roster([job_pod_set("", owner["spec"], done)], completion_index)


def completion_index(pod: Pod) -> tuple[str, int | None]:
    return "", index_label(pod, names.RANK_LABEL)


def job_pod_set(name: str, spec: Json, done: int) -> PodSet:
    """The pods of one Job's spec. `done` is how many of its completions will not be run again."""
    parallelism, completions = spec.get("parallelism", 1), spec.get("completions")
    if completions is None:  # A work queue: once one pod has succeeded, no other is made.
        return PodSet(name, parallelism, spec["template"], 0 if done else parallelism)
    count = min(parallelism, completions)
    is_indexed = spec.get("completionMode") == "Indexed" and count == completions
    return PodSet(
        name, count, spec["template"], max(min(count, completions - done), 0), is_indexed=is_indexed
    )
