"""Pods that were pinned and cannot start. A pod cannot be gated again, so such a one has to be replaced."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.reasons import StopReason
from leafwise.placement.fit.recheck import obstacle, unmet_constraint
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS
from leafwise.workload.actions import Delete
from leafwise.workload.displacing import LONGEST_GRACE_SECONDS, once_displaced
from leafwise.workload.observation import Observation
from leafwise.workload.transitions import Event, Step

# A pod that had a choice of nodes is given up on sooner, as it has tried them all.
_IMPATIENCE_WITH_A_CHOICE = 6


class StuckPod(NamedTuple):
    pod: Pod
    reason: StopReason
    cause: str
    avoid: frozenset[str] = frozenset()
    """The nodes that it could choose from, all of which refused it."""


def find_stuck(seen: Observation, pods: Iterable[Pod], now: float) -> tuple[list[StuckPod], float]:
    """Those of these pods that are given up on, and when to look again at the rest."""
    stuck, wake_at = [], math.inf
    for pod in pods:
        allocation = (
            pod.unschedulable and names.NODE_STAMP in pod.annotations and seen.cluster.allocation_of(pod)
        )
        if not allocation:
            continue
        snapshot = seen.cluster.state.snapshot()
        others = once_displaced(seen, snapshot.changed(removed=[allocation]), [allocation], [pod])
        cause = obstacle(others, [allocation], isolated=False) or unmet_constraint(others, [allocation])
        patience = seen.cluster.settings.gang_deadline / (1 if pod.pinnable else _IMPATIENCE_WITH_A_CHOICE)
        is_preempting = pod.nominated and seen.cluster.rules.policy.preempts
        if cause:
            stuck.append(StuckPod(pod, StopReason.NODE_TAKEN, cause))
        elif is_preempting and now < pod.unschedulable_since + patience + LONGEST_GRACE_SECONDS:
            # kube-scheduler has preempted for it. No event says so if a victim gets stuck.
            wake_at = min(wake_at, now + patience)
        elif now < pod.unschedulable_since + patience:
            wake_at = min(wake_at, pod.unschedulable_since + patience)
        else:
            cell = None if pod.pinnable else snapshot.cell(pod.destination)
            cause = f"the scheduler says {pod.unschedulable.partition(' preemption:')[0].rstrip('.')}"
            stuck.append(
                StuckPod(pod, StopReason.UNSCHEDULABLE, cause, frozenset(cell.nodes if cell else ()))
            )
    return stuck, wake_at


def replace_stuck(seen: Observation, now: float) -> Step:
    """Deletes each stuck pod, for its owner to make another."""
    stuck, wake_at = find_stuck(seen, seen.placed, now)
    messages = (f"Deleting pod {each.pod.name}, which cannot start: {each.cause}." for each in stuck)
    return Step(
        actions=[Delete(PODS, each.pod) for each in stuck],
        events=[Event(StopReason.NODE_TAKEN, message, warning=True) for message in messages],
        avoid=frozenset().union(*(each.avoid for each in stuck)),
        wake_at=wake_at,
    )
