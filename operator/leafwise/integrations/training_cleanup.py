"""What is left to do once a TrainingJob has ended: stopping its sidecars, and deleting it after its TTL.

Deleting a pod would take its logs. A lowered `activeDeadlineSeconds` has the kubelet stop its containers,
with their grace period, and leaves the pod. Such a pod is Failed, and a Job with no retries would delete the
others at the first, so the Job is given retries for that long. Any pod that it makes meanwhile stays gated.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.fields import MAX_INT32
from leafwise.records.objects import Object, seconds
from leafwise.records.pods import STOP_NOW, Pod
from leafwise.records.resources import JOBS, PODS, TRAINING_JOBS
from leafwise.workload.actions import Delete, Patch, Request

# How long after its grace period a pod is deleted, if its deadline was refused or has not stopped it.
_PATIENCE_SECONDS = 20


class Cleanup(NamedTuple):
    requests: Sequence[Request] = ()
    wake_at: float = math.inf


def stop_sidecars(job: Object, pods: Sequence[Pod], *, succeeded: bool, since: float, now: float) -> Cleanup:
    """For the Job of the last attempt, which has been over since `since`."""
    running = [pod for pod in pods if pod.active and pod.node]
    if job.deleting or any(map(job.holds, ("FailureTarget", "Failed", "Complete"))):
        return Cleanup()
    if job.spec.get("backoffLimit") != MAX_INT32:
        has_sidecars = any(pod.exits.others_run for pod in running)
        return Cleanup([_edit(job, backoffLimit=MAX_INT32)] if has_sidecars else [])
    if not running:
        # The Job ends as the TrainingJob did, and deletes the pods that it has made meanwhile.
        ending = {"completions": 0, "parallelism": 0} if succeeded else {"backoffLimit": 0}
        return Cleanup([] if ending.items() <= job.spec.items() else [_edit(job, **ending)])
    delete_at = since + max(pod.grace_seconds for pod in running) + _PATIENCE_SECONDS + len(pods) / 20
    if now >= delete_at:
        return Cleanup([Delete(PODS, pod) for pod in running])
    # A pod whose containers have all ended is about to end by itself.
    unstopped = (
        pod for pod in running if not pod.told_to_stop and (pod.exits.others_run or not pod.exits.ended)
    )
    deadline = {"activeDeadlineSeconds": STOP_NOW}
    stops = [Patch(PODS, pod.key, {"metadata": {"uid": pod.uid}, "spec": deadline}) for pod in unstopped]
    return Cleanup(stops, delete_at)


def expire(training_job: Object, ttl: int | None, now: float) -> Cleanup:
    """The garbage collector takes its Job, its pods and its Service with it."""
    completed = training_job.status.get("completionTime")
    if ttl is None or not completed:
        return Cleanup()
    expires_at = seconds(completed) + ttl
    return Cleanup([Delete(TRAINING_JOBS, training_job)]) if now >= expires_at else Cleanup((), expires_at)


def _edit(job: Object, **spec: int) -> Patch:
    return Patch(JOBS, job.key, {"metadata": {"uid": job.uid}, "spec": spec})
