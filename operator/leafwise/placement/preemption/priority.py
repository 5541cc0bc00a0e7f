"""Who may evict whom for priority: the rule, and the running work that it makes a candidate.

The rule is kube-scheduler's: a strictly lower priority, and a preemptor whose preemptionPolicy is not Never.
Unlike there, latency pods, DaemonSets and static pods are never victims, and disruption budgets are binding.
With teams, priority counts only against a team's own work and that of no team.
"""

from collections.abc import Hashable, Iterable

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Demand, Running
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.preemption.single_pods import as_running, in_the_way, is_below, lowest_priority
from leafwise.placement.preemption.victims import within_budgets
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.snapshot import Snapshot


def outranks(cycle: CycleState, demand: Demand, victim: Running) -> bool:
    """Whether the demand's priority entitles it to evict this gang or single pod, if it may preempt at all.

    Answers are cached, so whatever this reads of the demand must be part of `entitlement`.
    """
    if victim.gang.priority >= demand.priority or victim.gang.traffic_class is TrafficClass.LATENCY:
        return False
    if not _compares_priority(cycle, demand, victim.gang.ref):
        return False
    # A gang that has begun to end would lose a whole run, so only inference does not wait for it.
    return demand.traffic_class is TrafficClass.LATENCY or victim.gang.ref not in cycle.ending


def _compares_priority(cycle: CycleState, demand: Demand, victim: str) -> bool:
    return cycle.policy.teams is None or cycle.policy.teams.compares_priority(demand.ref, victim)


def entitlement(cycle: CycleState, demand: Demand) -> Hashable:
    """A key that is equal for demands that outrank the same work."""
    teams = cycle.policy.teams
    team = teams and (teams, teams.name_of(demand.ref))
    return demand.priority, demand.traffic_class is TrafficClass.LATENCY, team


def may_preempt(cycle: CycleState, demand: Demand) -> bool:
    """Whether both the policy and the demand's own PriorityClass let it evict for its priority."""
    return cycle.policy.preempts and demand.may_preempt


def outranked_gangs(cycle: CycleState, demand: Demand) -> list[Running]:
    """The running gangs that the demand outranks, as far as their disruption budgets let them go."""
    return cycle.remember(
        (outranked_gangs, entitlement(cycle, demand)),
        lambda: cycle.evictable(lambda each: outranks(cycle, demand, each)),
    )


def outranked_pods(cycle: CycleState, demand: Demand, asked: Iterable[PodRequirements]) -> list[Running]:
    """The same for single pods, apart from those whose going could not help pods that ask for this."""
    emptied = without_outranked(cycle, demand)
    if emptied is None:
        return []
    found = in_the_way(cycle.snapshot, emptied, demand.priority, tuple(asked))
    pods = (as_running(each, cycle.inputs.budget_selectors) for each in found)
    return [
        each
        for each in pods
        if outranks(cycle, demand, each) and within_budgets([each], cycle.disruptions_allowed)
    ]


def without_outranked(cycle: CycleState, demand: Demand) -> Snapshot | None:
    """The cluster without the outranked gangs and single pods. None if there are none.

    It is a quick upper bound on what preemption could free, since only cells that have changed are looked at.
    """
    if demand.priority <= cycle.lowest_priority:
        return None
    snapshot, priority = cycle.snapshot, demand.priority

    def goes(pod: Allocation) -> bool:
        return is_below(pod, priority) and _compares_priority(cycle, demand, pod.ref)

    def emptied() -> list[Snapshot]:
        refs = frozenset(each.gang.ref for each in outranked_gangs(cycle, demand))
        if not refs and lowest_priority(snapshot) >= priority:
            return []
        return [snapshot.without(refs, (is_below, entitlement(cycle, demand)), goes)]

    return next(iter(cycle.remember((without_outranked, entitlement(cycle, demand)), emptied)), None)
