"""A workload's view of the pods that kube-scheduler is to preempt for it."""

from collections.abc import Sequence

from leafwise.placement.demands import Gang, Running
from leafwise.placement.preemption.displacement import Displacement
from leafwise.placement.preemption.victims import without_gangs
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.records.pods import Pod
from leafwise.workload.observation import Observation

LONGEST_GRACE_SECONDS = 3600
"""The most that a pod waits for those that it displaces."""


def displaced_by(
    seen: Observation, snapshot: Snapshot, coming: Sequence[Allocation], priority: int
) -> list[Running]:
    if not seen.cluster.rules.policy.preempts:
        return []
    limits = seen.cluster.limits
    return Displacement(priority, limits.budget_selectors, limits.disruptions_allowed()).victims(
        snapshot, coming
    )


def once_displaced(
    seen: Observation, snapshot: Snapshot, coming: Sequence[Allocation], pods: Sequence[Pod]
) -> Snapshot:
    """The snapshot without the pods that these would displace, if they came with these allocations."""
    if not (seen.cluster.rules.policy.preempts and pods and all(pod.may_preempt for pod in pods)):
        return snapshot
    return without_gangs(snapshot, displaced_by(seen, snapshot, coming, min(pod.priority for pod in pods)))


def time_to_displace(seen: Observation, gang: Gang, nodes: Sequence[str]) -> float:
    """The longest grace period among the pods that the gang displaces, which is added to its deadline."""
    if not (seen.cluster.rules.policy.preempts and gang.may_preempt):
        return 0
    victims = displaced_by(seen, seen.cluster.state.snapshot(), gang.allocations(nodes), gang.priority)
    standings = filter(None, (each.allocations[0].standing for each in victims))
    return min(max((each.grace_seconds for each in standings), default=0), LONGEST_GRACE_SECONDS)
