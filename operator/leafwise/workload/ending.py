"""Whether a running gang has begun to end, and for how long its nodes count as about to be free."""

import math

from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason
from leafwise.placement.inputs import Ending
from leafwise.records.pods import Pod
from leafwise.workload.observation import Observation

QUIET_SECONDS = 120
"""A gang none of whose pods has ended for this long is taken to run on."""
LONGEST_SECONDS = 600
"""From its first pod's end. It bounds the cost of a job whose pods end hours apart, such as a sweep."""


def ending_since(seen: Observation, remembered: float) -> float:
    """Infinity if it has not begun to end. The pods' own times come first, so a restart changes nothing."""
    if seen.state is not GangState.BOUND or not seen.placed:
        return math.inf
    finished = _finished(seen)
    if not (finished or _is_stopped(seen)):
        return math.inf
    return min(remembered, seen.now, *(pod.finished_at or math.inf for pod in finished))


def ending_of(seen: Observation, since: float) -> Ending | None:
    if since == math.inf or seen.placement is None:
        return None
    latest = max((pod.finished_at for pod in _finished(seen)), default=since)
    # Its owner removes the pods of a stopped gang at about 20 a second.
    quiet = QUIET_SECONDS + (len(seen.placement.spec.nodes) / 20 if _is_stopped(seen) else 0)
    until = min(max(latest, since) + quiet, since + LONGEST_SECONDS)
    nodes = {*seen.placement.spec.nodes, *(pod.destination for pod in seen.placed)} - {""}
    return Ending(seen.ref, frozenset(nodes), until) if seen.now < until else None


def _finished(seen: Observation) -> list[Pod]:
    """Its workers that have succeeded, unless others are to follow them. A launcher or an initializer that
    succeeds says nothing of the workers."""
    done = [pod for pod in seen.workload.pods if pod.phase == "Succeeded"]
    if not done or seen.gated or any(rank.needed and not rank.pod for rank in seen.ranks):
        return []
    if all(rank.needed for rank in seen.ranks):
        return []
    has_devices = any(map(_has_devices, seen.placed))
    return [pod for pod in done if _has_devices(pod) or not has_devices]


def _has_devices(pod: Pod) -> bool:
    return bool(pod.requirements.accelerators or pod.hides_accelerators)


def _is_stopped(seen: Observation) -> bool:
    """Whether its owner is suspended, has ended or is gone, so that its pods are being deleted."""
    workload = seen.workload
    is_orphaned = workload.problem is not None and workload.problem.reason is Reason.OWNER_MISSING
    return is_orphaned or not workload.wants_pods
