"""Independent pods, such as a sweep's trials. Each is a gang of one, as a bare pod is.

So each has its own class, place in the queue, runtime limit and Placement, and is evicted by itself.
"""

from collections.abc import Mapping
from dataclasses import replace

from leafwise.api import names
from leafwise.api.reasons import StopReason
from leafwise.records.patches import STRATEGIC
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS
from leafwise.workload.actions import Delete, InOrder, Patch, Request
from leafwise.workload.model import Workload

# These owners replace a deleted pod, and count nothing against it.
_FORGIVING = ("Pod", "ReplicaSet", "StatefulSet")
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def says_independent(annotations: Mapping[str, str]) -> bool:
    return annotations.get(names.INDEPENDENT_ANNOTATION, "").strip().lower() == "true"


def with_its_owner(gang: Workload) -> Workload:
    """Adds how a gang of one is stopped, given what owns its pod."""
    owner = next((pod.owner.kind for pod in gang.pods if pod.owner), "Pod")
    if owner in _FORGIVING:
        return gang
    if owner != "Job":
        return replace(gang, is_evictable=False, options=replace(gang.options, preemptible=False))
    if gang.placement and gang.placement.spec.reason == StopReason.RUNTIME_EXCEEDED:
        return gang  # That is the pod's own failure. Uncounted, it would be run again for ever.
    stop = [_delete_uncounted(pod) for pod in gang.pods if pod.active and not pod.gated]
    return replace(gang, stop=stop, counts_evictions=True)


def _delete_uncounted(pod: Pod) -> Request:
    """Suspending the Job would stop all its pods. But its controller counts only the pods that have its
    finalizer, and replaces any other. With the version, one that has just succeeded is still counted."""
    metadata = {"resourceVersion": str(pod.version), "$deleteFromPrimitiveList/finalizers": [_JOB_TRACKING]}
    return InOrder((Patch(PODS, pod.key, {"metadata": metadata}, STRATEGIC), Delete(PODS, pod)))
