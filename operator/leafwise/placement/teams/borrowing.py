"""Which running jobs are beyond their team's guarantee, and so can be reclaimed.

A guarantee covers a team's services and the pods that Leafwise did not place, and then as many of its jobs as
fit, whole: non-preemptible ones first, then by priority, then the oldest. The others are borrowed. A job that
is evicted as borrowed does not fit what is left of the guarantee either, so it cannot evict anyone in turn.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Running
from leafwise.placement.snapshot.allocations import PASSING
from leafwise.placement.teams.model import Teams, is_within
from leafwise.placement.teams.shares import shares_in, use_by_workload


def borrowed_jobs(cycle: CycleState) -> list[Running]:
    teams = cycle.policy.teams
    if teams is None:
        return []
    if cycle.borrowed is None or cycle.borrowed[0] is not cycle.snapshot:
        cycle.borrowed = (cycle.snapshot, _borrowed(cycle, teams))
    return cycle.borrowed[1]


def reclaimable_for(cycle: CycleState, ref: str) -> list[Running]:
    """The jobs that this workload may evict, if it is within its team's guarantee."""
    teams = cycle.policy.teams
    if teams is None:
        return []
    team = teams.name_of(ref)
    return [each for each in borrowed_jobs(cycle) if teams.name_of(each.gang.ref) != team]


def least_protected(victims: Sequence[Running]) -> tuple[float, ...]:
    """An eviction cost: preemptible jobs first, then the lowest priority, the youngest and the smallest."""
    accelerators = sum(each.accelerators for each in victims)
    return (*max(map(_protection, victims)), float(accelerators), len(victims))


def _protection(job: Running) -> tuple[float, ...]:
    return (not job.gang.preemptible, job.gang.priority, -job.started)


def _most_protected_first(job: Running) -> tuple[object, ...]:
    return (*(-part for part in _protection(job)), job.gang.queue_order)


def _borrowed(cycle: CycleState, teams: Teams) -> list[Running]:
    inputs, shares = cycle.inputs, shares_in(cycle.snapshot, teams)
    jobs: dict[str, list[Running]] = defaultdict(list)
    for each in inputs.running:
        if each.gang.kind & PASSING and each.gang.ref not in cycle.result.evictions:
            jobs[teams.name_of(each.gang.ref)].append(each)
    left = {team: shares.guaranteed(team) for team in jobs if shares.borrowed(team)}
    if not left:
        return []
    # A gang that was just admitted cannot be evicted, and must not make an older one a borrower meanwhile.
    starting = {*inputs.starting, *cycle.result.nominations, *cycle.result.starts}
    starting.difference_update(service.ref for service in inputs.services)
    held: dict[str, Counter[str]] = {each.gang.ref: Counter() for its in jobs.values() for each in its}
    for ref, resource, amount in use_by_workload(cycle.snapshot, teams):
        if ref in held:
            held[ref][resource] += amount
        elif ref not in starting and teams.name_of(ref) in left:
            left[teams.name_of(ref)][resource] -= amount
    borrowed = []
    for team, guarantee in left.items():
        for job in sorted(jobs[team], key=_most_protected_first):
            if is_within(tuple(held[job.gang.ref].items()), guarantee):
                guarantee.subtract(held[job.gang.ref])
            else:
                borrowed.append(job)
    return borrowed
