"""How far a Deployment's rollout has come, and what it needs to go on.

The Deployment controller removes an outdated pod whenever more than `replicas - maxUnavailable` are
available, and makes a new one as soon as the old one is deleted, long before its node is free. So while more
than that many have nodes, the rollout frees room with no help.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.placement.inputs import Rollout
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import DEPLOYMENTS
from leafwise.workload.demand import SLOW_SECONDS, Demand
from leafwise.workload.lookups import ReadObject
from leafwise.workload.observation import Observation
from leafwise.workload.surroundings import Surroundings

# Nothing watches a labelled Deployment, and an edit of its strategy can change what the rollout needs.
_REREAD_SECONDS = 10


def revision_of(pod: Pod) -> str:
    return pod.labels.get(names.REVISION_LABEL, "")


def latest_revision(pods: Sequence[Pod]) -> str:
    """The revision whose first pod came last. Within one second, that which grows, or does not shrink."""
    by_revision: dict[str, list[Pod]] = {}
    for pod in filter(revision_of, pods):
        by_revision.setdefault(revision_of(pod), []).append(pod)

    def age(revision: str) -> tuple[float, bool, bool]:
        its = by_revision[revision]
        is_growing = any(pod.active and not pod.ready for pod in its)
        return min(pod.created for pod in its), is_growing, all(pod.active for pod in its)

    return max(by_revision, key=age, default="")


def most_unavailable(spec: Json) -> int:
    """How many replicas a rollout of this Deployment may take down at once."""
    replicas, strategy = spec.get("replicas", 1), spec.get("strategy") or {}
    if strategy.get("type") == "Recreate":
        return int(replicas)
    limits = strategy.get("rollingUpdate") or {}
    most, surge = limits.get("maxUnavailable", "25%"), limits.get("maxSurge", "25%")
    count = most if isinstance(most, int) else replicas * int(most.removesuffix("%")) // 100
    # With no surge either, the controller takes one down, as it could not go on otherwise.
    return int(min(count or str(surge).strip("0%") == "", replicas))


def note_rollout(demand: Demand, seen: Observation, around: Surroundings) -> None:
    """Tells the planner of a rollout, while replicas of the latest revision wait."""
    if not seen.gated or len(set(map(revision_of, seen.all_pods)) - {""}) < 2:
        return
    latest = latest_revision(seen.all_pods)
    waiting = [
        service
        for service, pods in demand.services.items()
        if service.traffic_class is TrafficClass.LATENCY and set(map(revision_of, pods)) == {latest}
    ]
    old = (seen.cluster.allocation_of(pod) for pod in seen.all_pods if revision_of(pod) != latest)
    outdated = tuple(filter(None, old))
    if len(waiting) != 1 or not outdated:
        return
    deployment, known_by = _deployment(seen, around)
    if deployment is None and seen.now < known_by:
        demand.services = {replace(each, waiting=0): () for each in demand.services}
        demand.wake(known_by)
    if deployment is None or deployment.spec.get("paused"):
        return
    replicas = deployment.spec["replicas"]
    least = replicas - most_unavailable(deployment.spec)
    if sum(pod.ready for pod in seen.placed) < max(least, 1):
        urgent = waiting[0].waiting
    elif any(each.kind == TERMINATING for each in outdated):
        urgent = 0
        demand.wake(min((pod.stuck_at for pod in seen.all_pods if seen.now < pod.stuck_at), default=math.inf))
    else:
        urgent = max(least + 1 - len(seen.placed), 0)
    demand.rollouts = {waiting[0].ref: Rollout(outdated, replicas, urgent)}


def _deployment(seen: Observation, around: Surroundings) -> tuple[Object | None, float]:
    """The Deployment, and until when replicas wait for it if it has not been read yet."""
    if seen.ref.kind != DEPLOYMENTS.kind:
        return next(iter(seen.cluster.made_for(DEPLOYMENTS, seen.ref)), None), 0
    newest = max(seen.gated, key=lambda pod: (pod.created, pod.name))
    answer = around.lookups.ask(
        ReadObject((DEPLOYMENTS,), *seen.ref.key), newest.uid, _REREAD_SECONDS, urgent=True
    )
    if answer.value:
        return answer.value.object, 0
    return None, 0 if answer.known or answer.failure else answer.pending_since + SLOW_SECONDS
