"""The writes that move one replica of a Deployment, without touching its `replicas` or its template.

A stand-in is a pod of the ReplicaSet's template, less the label by which the ReplicaSet would count it. So it
starts beside all the replicas, and Services and disruption budgets select it. Once it is ready, one patch
gives it to the ReplicaSet, which then has one too many and deletes the pod of the lowest deletion cost.

Until then it belongs to a timer: a Job with no pods and a deadline, which belongs to the old replica. If the
operator never comes back, or the old replica goes, Kubernetes itself removes both.
"""

from collections.abc import Sequence

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.ref import WorkloadRef
from leafwise.records.moves import Replacement
from leafwise.records.objects import Object, digest, reference, timestamp
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS, PODS, REPLICA_SETS
from leafwise.workload.actions import CreateStandIn, Delete, Evict, InOrder, Patch
from leafwise.workload.templates import gated_template, without_gate

LOWEST_COST = -(2**31)
_START_SECONDS = 1800
_TIMER_MARGIN_SECONDS = 60


def patience(replica_set: Object) -> int:
    """Seconds that a stand-in has to become available."""
    return _START_SECONDS + int(replica_set.spec.get("minReadySeconds", 0))


def create(
    ref: WorkloadRef, replica_set: Object, old: Pod, replacement: Replacement, earlier: Sequence[str]
) -> CreateStandIn:
    """The names follow from the replica and its last move, so a repeated request makes nothing twice.

    `earlier` are its stand-ins that the ReplicaSet has kept, having deleted another pod in its place.
    """
    attempt = digest([old.uid, old.annotations.get(names.MOVED_AT_ANNOTATION), *earlier])
    marks = replacement.annotations() | {names.STAND_IN_ANNOTATION: f"{ref.kind}/{ref.name}"}
    template = gated_template(replica_set.spec["template"], {}, marks)
    template["metadata"]["labels"].pop(names.REVISION_LABEL, None)
    name = {"namespace": old.namespace, "name": f"{replica_set.name[:54].rstrip('.-')}-{attempt[:8]}"}
    pod = {"apiVersion": PODS.api_version, "kind": PODS.kind, "spec": template["spec"]}
    return CreateStandIn(_timer(replica_set, old, attempt), pod | {"metadata": template["metadata"] | name})


def hand_over(replica_set: Object, old: Pod, stand_in: Pod, now: float) -> InOrder:
    """The last patch names the stand-in's version, so it lands only while that is still ready."""
    cost = {names.DELETION_COST_ANNOTATION: str(LOWEST_COST)}
    metadata = {
        "uid": stand_in.uid,
        "resourceVersion": str(stand_in.version),
        "labels": {names.REVISION_LABEL: old.labels[names.REVISION_LABEL]},
        "annotations": {names.STAND_IN_ANNOTATION: None, names.MOVED_AT_ANNOTATION: timestamp(now)},
        "ownerReferences": [reference(REPLICA_SETS, replica_set) | {"controller": True}],
    }
    return InOrder(
        (
            Evict(old, dry_run=True),
            Patch(PODS, old.key, {"metadata": {"uid": old.uid, "annotations": cost}}),
            Patch(PODS, stand_in.key, {"metadata": metadata}),
        )
    )


def goes_first(pod: Pod) -> bool:
    """Whether a hand-over has marked it as the one for its ReplicaSet to delete."""
    return pod.annotations.get(names.DELETION_COST_ANNOTATION) == str(LOWEST_COST)


def give_up(old: Pod | None, stand_in: Pod, now: float) -> InOrder:
    """The old replica's cool-down starts first, so that the same move does not begin again at once."""
    mark = {names.MOVED_AT_ANNOTATION: timestamp(now)}
    first = [Patch(PODS, old.key, {"metadata": {"uid": old.uid, "annotations": mark}})] if old else []
    return InOrder((*first, Delete(PODS, stand_in)))


def _timer(replica_set: Object, old: Pod, attempt: str) -> Json:
    """It has the replica's own pod spec only so that it passes the same admission rules."""
    pod_spec = without_gate(replica_set.spec["template"])["spec"] | {"restartPolicy": "Never"}
    return {
        "apiVersion": JOBS.api_version,
        "kind": JOBS.kind,
        "metadata": {
            "namespace": old.namespace,
            "name": f"leafwise-move-{attempt}",
            "ownerReferences": [reference(PODS, old)],
        },
        "spec": {
            "parallelism": 0,
            "activeDeadlineSeconds": patience(replica_set) + _TIMER_MARGIN_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": pod_spec},
        },
    }
