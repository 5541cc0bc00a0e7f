"""Why an attempt of a gang stops. Only a worker's own failure counts as a restart."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from leafwise.api.failure import WorkerFailure
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.api.reasons import StopReason
from leafwise.placement.fit.requirements import Node
from leafwise.placement.pending.reasons import listed
from leafwise.placement.result import Eviction
from leafwise.records.pods import Pod

EVICTIONS = {
    StopReason.PREEMPTED: "Evicted for {}, which has a higher priority.",
    StopReason.ROOM_RECLAIMED: "Evicted because {} needs the room that it had borrowed.",
    StopReason.HOLD_RECLAIMED: "Evicted because {}, which it had overtaken, can start.",
    StopReason.GUARANTEE_RECLAIMED: "Evicted because it had borrowed what the team of {} is guaranteed.",
    StopReason.MOVED: "Moved to {}.",
}
BY_ITS_OWNER = (StopReason.SUSPENDED, StopReason.SPEC_CHANGED)


class Stop(NamedTuple):
    reason: StopReason
    message: str
    exit_codes: tuple[int, ...] = ()
    failure: WorkerFailure | None = None


def evicted(eviction: Eviction) -> Stop:
    return Stop(eviction.reason, EVICTIONS[eviction.reason].format(eviction.for_ref))


def is_final(spec: PlacementSpec, max_restarts: int | None) -> bool:
    """Whether the gang ends for good once the pods of this attempt are gone."""
    if spec.state is not GangState.ABORTING:
        return False
    if spec.reason == StopReason.WORKER_FAILED:
        return max_restarts is not None and spec.restarts >= max_restarts
    return spec.reason in (StopReason.RUNTIME_EXCEEDED, StopReason.NO_RETRY_EXIT_CODE)


def disruption(pods: Sequence[Pod], nodes: Mapping[str, Node], assigned: Iterable[str]) -> Stop | None:
    """A stop that the cluster caused: an eviction or a lost node.

    When a node dies, the other workers often crash before anyone knows why, so a crash is put down to a node
    that is not ready. Without a crash, a node that is not ready moves nothing.
    """
    for pod in pods:
        if pod.disruption and pod.phase != "Succeeded":
            message = f"Pod {pod.name} was evicted from {pod.destination} ({pod.disruption})."
            return Stop(StopReason.DISRUPTED, message)
    names = sorted(set(assigned))
    gone = [name for name in names if name not in nodes]
    if gone:
        return Stop(StopReason.NODE_LOST, f"Node {listed(gone)} is gone.")
    down = [name for name in names if not nodes[name].ready]
    if down and any(pod.failure for pod in pods):
        return Stop(StopReason.NODE_LOST, f"Node {listed(down)} is not ready.")
    return None


def failure(pods: Sequence[Pod]) -> Stop | None:
    """A stop that a pod caused. One that failed while it was being deleted is a consequence, not a cause."""
    failed = [(pod, pod.failure) for pod in pods if pod.failure and not pod.terminating]
    for pod, how in failed:
        if how.rejected:
            message = f"Node {pod.node} rejected pod {pod.name}: {how.message}"
            return Stop(StopReason.NODE_REJECTED_POD, message)
    if failed:
        pod, how = failed[0]
        codes = tuple(code for _, each in failed for code in each.exit_codes)
        return Stop(StopReason.WORKER_FAILED, f"Pod {pod.name} failed on {pod.node}: {how.message}.", codes)
    for pod in pods:
        if pod.terminating and pod.phase != "Succeeded":
            return Stop(StopReason.WORKER_DELETED, f"Pod {pod.name} was deleted.")
    return None


def lost_node(lingering: Sequence[Pod], nodes: Mapping[str, Node]) -> Stop | None:
    """The real cause of a failure that was seen first. A dead node's pod cannot finish terminating, so its
    node is seen to be lost before the attempt is over."""
    used = {pod.node for pod in lingering if pod.node}
    lost = sorted(name for name in used if name not in nodes or not nodes[name].ready)
    return Stop(StopReason.NODE_LOST, f"Node {listed(lost)} is lost.") if lost else None
