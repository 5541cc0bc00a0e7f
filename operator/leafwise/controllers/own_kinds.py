"""What the controllers of TrainingJobs and InferenceJobs have in common."""

from functools import partial
from typing import Generic, Protocol, TypeVar

from leafwise.cluster.membership import is_generated
from leafwise.cluster.objects import Key, Object, work_name
from leafwise.cluster.pods import Pod
from leafwise.cluster.store import Index, Store
from leafwise.controllers.context import Context
from leafwise.controllers.family import Family


class _OfJob(Protocol):
    job: Object


T = TypeVar("T", bound=_OfJob)


class OwnKind(Family[Key, T], Generic[T]):
    def __init__(self, context: Context, jobs: Store[Object], label: str) -> None:
        """`label` names the job on each of its pods."""
        super().__init__(context, lambda tracked: tracked.job.key, partial(work_name, jobs.resource.kind))
        self._label = label
        self._pods = Index(context.cache.pods, self._job_of)
        jobs.on_change(lambda job: self._queue.add(job.key))

    def _job_of(self, pod: Pod) -> Key | None:
        name = pod.labels.get(self._label)
        return (pod.namespace, name) if name and is_generated(pod) else None
