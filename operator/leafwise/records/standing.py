"""What preemption needs to know of a pod, and whether it may be evicted by itself."""

import math
from collections.abc import Callable

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.ref import WorkloadRef
from leafwise.placement.snapshot.allocations import Removal, Standing
from leafwise.records.objects import seconds
from leafwise.records.pods import Pod

# A static pod's mirror is owned by its Node. Evicting it stops nothing, and a DaemonSet's pod comes straight
# back.
PART_OF_THE_NODE = ("DaemonSet", "Node")
_REPLICATED = ("Deployment", "InferenceJob", "ReplicaSet")


def removal_of(pod: Pod, traffic_class: TrafficClass, workload: Callable[[Pod], WorkloadRef]) -> Removal:
    """Of the pods that Leafwise manages, only a ReplicaSet's go singly. The others are evicted with their
    gang, or have an owner that might fail for it."""
    owner = pod.owner.kind if pod.owner else ""
    if not pod.node or traffic_class is TrafficClass.LATENCY or owner in PART_OF_THE_NODE:
        return Removal.NEVER
    if not (pod.asks_for_placement or names.TRAINING_JOB_LABEL in pod.labels):
        return Removal.UNPLACED
    return Removal.REPLICA if owner == "ReplicaSet" and workload(pod).kind in _REPLICATED else Removal.NEVER


def standing_of(pod: Pod, removal: Removal, *, preempts: bool) -> Standing | None:
    """Where the policy forbids preemption it has nothing that changes while the pod runs, so it causes no
    further plan. It then serves only to say that priority would help."""
    if not preempts:
        return None if removal is Removal.NEVER else Standing(pod.name, pod.priority, removal)
    started = seconds(pod.start_time) if pod.start_time else math.inf
    is_ready = pod.ready or removal is Removal.NEVER
    return Standing(pod.name, pod.priority, removal, started, is_ready, pod.grace_seconds)
