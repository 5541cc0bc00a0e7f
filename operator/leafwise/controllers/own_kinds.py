"""What the controllers of TrainingJobs and InferenceJobs have in common."""

from functools import partial
from typing import Generic, Protocol, TypeVar

from leafwise.cluster.client import ApiError
from leafwise.cluster.membership import is_generated
from leafwise.controllers.context import Context
from leafwise.controllers.family import Family
from leafwise.records.objects import Key, Object, work_name
from leafwise.records.pods import Pod
from leafwise.records.store import Index, Store


class _OfJob(Protocol):
    job: Object


T = TypeVar("T", bound=_OfJob)


class OwnKind(Family[Key, T], Generic[T]):
    def __init__(self, context: Context, jobs: Store[Object], label: str, *made: Store[Object]) -> None:
        """`label` names the job on each of its pods, and `made` holds what is made for a job."""
        super().__init__(context, lambda tracked: tracked.job.key, partial(work_name, jobs.resource.kind))
        self._label = label
        self._resource = jobs.resource
        self._made = [(store, Index(store, self._owner_of)) for store in made]
        self._pods = Index(context.cache.pods, self._job_of)
        jobs.on_change(lambda job: self._queue.add(job.key))

    def _job_of(self, pod: Pod) -> Key | None:
        name = pod.labels.get(self._label)
        return (pod.namespace, name) if name and is_generated(pod) else None

    def _owner_of(self, made: Object) -> Key | None:
        return (
            (made.namespace, made.owner.name)
            if made.owner and made.owner.kind == self._resource.kind
            else None
        )

    def _remove_leftovers(self, job: Object) -> None:
        """Those of an earlier job of this name. The garbage collector never takes them if it has missed that
        job's deletion, as it can while the API server restarts."""
        client = self._context.client
        leftovers = [
            (store, each) for store, index in self._made for each in index[job.key] if not job.owns(each)
        ]
        if not leftovers:
            return
        # It could be the job in the cache that is the earlier one.
        named = {"fieldSelector": f"metadata.name={job.name}"}
        listing = client.request("GET", self._resource.path(job.namespace), query=named)
        if [each["metadata"]["uid"] for each in listing["items"]] != [job.uid]:
            return
        for store, leftover in leftovers:
            try:
                client.delete(store.resource, *leftover.key, leftover.uid)
            except ApiError as error:
                if not error.refused:
                    raise
            else:
                store.remove(leftover)
