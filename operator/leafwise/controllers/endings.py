"""Why an attempt of a gang is over. Only a worker's own failure counts as a restart."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from leafwise.placement.fit.requirements import Node
from leafwise.placement.pending.reasons import listed
from leafwise.records.pods import Pod

WORKER_FAILED = "WorkerFailed"
# How long a gang is left alone after the Eviction API has refused, though its budget seemed to allow it.
SPARED_SECONDS = 15
EVICTIONS = {
    "Preempted": "Evicted for {}, which has a higher priority.",
    "RoomReclaimed": "Evicted because {} needs the room that it had borrowed.",
    "HoldReclaimed": "Evicted because {}, which it had overtaken, can start.",
}


class Ending(NamedTuple):
    reason: str
    message: str
    exit_codes: tuple[int, ...] = ()


def disruption(pods: Sequence[Pod], nodes: Mapping[str, Node], assigned: Iterable[str]) -> Ending | None:
    """When a node dies, the other workers often crash before anyone knows why, so a crash is put down to a
    node that is not ready. Without a crash, a node that is not ready moves nothing."""
    for pod in pods:
        if pod.disruption and pod.phase != "Succeeded":
            return Ending(
                "Disrupted", f"Pod {pod.name} was evicted from {pod.destination} ({pod.disruption})."
            )
    if gone := sorted({name for name in assigned if name not in nodes}):
        return Ending("NodeLost", f"Node {listed(gone)} is gone.")
    if any(pod.failure for pod in pods) and (down := sorted({n for n in assigned if not nodes[n].ready})):
        return Ending("NodeLost", f"Node {listed(down)} is not ready.")
    return None


def failure(pods: Sequence[Pod]) -> Ending | None:
    """A pod that failed while it was being deleted is a consequence, not a cause."""
    failed = [(pod, pod.failure) for pod in pods if pod.failure and not pod.terminating]
    for pod, how in failed:
        if how.rejected:
            return Ending("NodeRejectedPod", f"Node {pod.node} rejected pod {pod.name}: {how.message}")
    if failed:
        pod, how = failed[0]
        codes = tuple(code for _, each in failed for code in each.exit_codes)
        return Ending(WORKER_FAILED, f"Pod {pod.name} failed on {pod.node}: {how.message}.", codes)
    for pod in pods:
        if pod.terminating and pod.phase != "Succeeded":
            return Ending("WorkerDeleted", f"Pod {pod.name} was deleted.")
    return None
