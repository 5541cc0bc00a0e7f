"""Each team's use, borrowing and waiting work after a plan. The status, the commands and the metrics all show
this, and so agree."""

import math
from collections import Counter
from dataclasses import dataclass, field

from leafwise.placement.cycle import CycleState
from leafwise.placement.fit.requirements import Requests
from leafwise.placement.snapshot.allocations import RESERVED
from leafwise.placement.teams.borrowing import borrowed_jobs
from leafwise.placement.teams.model import Team
from leafwise.placement.teams.shares import ENDLESS, shares_in


@dataclass(kw_only=True)
class Usage:
    team: Team
    guaranteed: Counter[str]
    used: Counter[str]
    reserved: Counter[str]
    borrowed: Counter[str]
    waiting: Counter[str] = field(default_factory=Counter)
    waiting_workloads: int = 0
    waiting_since: float = math.inf

    @property
    def resources(self) -> list[str]:
        """Those that it has any figure for."""
        return sorted({*self.team.guaranteed, *self.team.limit, *self.used, *self.waiting})

    def add_waiting(self, asked: Requests, count: int = 1, since: float = math.inf) -> None:
        if asked and count > 0:
            self.waiting_workloads += 1
            self.waiting_since = min(self.waiting_since, since)
            for resource, amount in asked:
                self.waiting[resource] += amount * count


def usage_by_team(cycle: CycleState) -> dict[str, Usage]:
    """In the policy's order, with the namespaces in no team last. Empty if there are no teams."""
    teams, result = cycle.policy.teams, cycle.result
    if teams is None:
        return {}
    shares = shares_in(cycle.snapshot, teams)
    usage = {
        name: Usage(
            team=team,
            guaranteed=shares.guaranteed(name),
            used=shares.used(name),
            reserved=shares.used(name, RESERVED),
            borrowed=shares.borrowed(name),
        )
        for name, team in teams.by_name.items()
    }
    for gang in cycle.inputs.gangs:
        if gang.ref not in result.starts and gang.ref not in result.nominations:
            usage[teams.name_of(gang.ref)].add_waiting(teams.asked_by(gang.pod_sets), 1, gang.waiting_since)
    for service in cycle.inputs.services:
        replicas = service.waiting - len(result.starts.get(service.ref, ()))
        usage[teams.name_of(service.ref)].add_waiting(teams.asked_by(service.pod_sets), replicas)
    return usage


def borrowing_by_workload(cycle: CycleState) -> dict[str, bool]:
    """Of each running gang and each service that uses accelerators, whether it is beyond its guarantee."""
    teams = cycle.policy.teams
    if teams is None:
        return {}
    shares, borrowed = shares_in(cycle.snapshot, teams), {each.gang.ref for each in borrowed_jobs(cycle)}
    found = {}
    for each in cycle.inputs.running:
        if each.accelerators and each.gang.ref not in cycle.result.evictions:
            serves_beyond = each.gang.kind & ENDLESS and shares.borrowed(
                teams.name_of(each.gang.ref), ENDLESS
            )
            found[each.gang.ref] = each.gang.ref in borrowed or bool(serves_beyond)
    for service in cycle.inputs.services:
        if (service.running or service.reserved) and teams.asked_by(service.pod_sets):
            found[service.ref] = bool(shares.borrowed(teams.name_of(service.ref), ENDLESS))
    return found
