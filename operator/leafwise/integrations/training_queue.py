"""A TrainingJob that Kueue queues.

Kueue knows the TrainingJob by its Job, so that Job is made before the gang has nodes, and not after. Each
attempt has a Job of its own, and so goes through Kueue's queue again.
"""

from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.integrations.base import Source
from leafwise.integrations.kueue import with_admission
from leafwise.placement.result import PendingReason
from leafwise.records.kueue import QUEUE_LABEL, KueueWorkload
from leafwise.records.objects import Object, digest
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.workload.lookups import QueuesJobs
from leafwise.workload.model import Unconfirmed, Workload

_ASK_AGAIN_SECONDS = 30
_NOT_ASKED = PendingReason(Reason.CHECKING, "It is not known yet whether Kueue queues its namespace's Jobs.")


def goes_through_kueue(source: Source, job: Object) -> bool | Unconfirmed:
    """With no queue name, Kueue still takes a Job where there is a default queue, or it manages all."""
    kueue = source.around.cluster.kueue
    if job.uid in kueue.exempt:
        return False
    if QUEUE_LABEL in job.labels or not kueue.is_in_use:
        return QUEUE_LABEL in job.labels
    answer = source.around.lookups.ask(QueuesJobs(job.namespace), max_age=_ASK_AGAIN_SECONDS)
    return (
        bool(answer.value)
        if answer.known
        else Unconfirmed(answer.failure or _NOT_ASKED, answer.pending_since)
    )


def queue_mark(job: Object, gang_digest: str) -> str:
    """It is on a Job that was made ahead, and changes with whatever calls for another."""
    return digest(
        [gang_digest, {key: job.labels[key] for key in job.labels if key.startswith("kueue.x-k8s.io/")}]
    )


def made_ahead(manifest: Json, mark: str, *, suspend: bool) -> Json:
    metadata = manifest["metadata"]
    metadata = metadata | {"annotations": metadata["annotations"] | {names.QUEUED_STAMP: mark}}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | {"suspend": suspend}}


def is_still_ahead(batch_job: Object, pods: Sequence[Pod]) -> bool:
    """Whether it was made ahead of its attempt, and none of its pods has been placed."""
    its = (pod for pod in pods if pod.owner and pod.owner.uid == batch_job.uid)
    return names.QUEUED_STAMP in batch_job.annotations and all(pod.gated for pod in its)


def workload_of(source: Source, batch_job: Object | None) -> KueueWorkload | None:
    found = batch_job and source.around.cluster.kueue.workload_of(JOBS.kind, *batch_job.key)
    return found if batch_job and found and found.owner and found.owner.uid == batch_job.uid else None


def is_deactivated(source: Source, batch_job: Object | None) -> bool:
    """Such a Job is kept. Another would have a new Workload, and so undo the deactivation."""
    queued = workload_of(source, batch_job)
    return queued is not None and not (queued.is_wanted or queued.finished)


def under_kueue(source: Source, gang: Workload, batch_job: Object | None) -> Workload:
    """`batch_job` is the one that Kueue has or is about to get."""
    queued = workload_of(source, batch_job)
    if queued:
        return with_admission(source, gang, queued)
    if batch_job is None:
        return replace(
            gang, queued=PendingReason(Reason.QUEUED, "Its next Job is still to be made, for Kueue to queue.")
        )
    if not batch_job.spec.get("suspend"):
        return gang
    text = f"Job {batch_job.name} is suspended until Kueue admits it, and has no Kueue Workload yet."
    return replace(gang, queued=PendingReason(Reason.QUEUED, text))
