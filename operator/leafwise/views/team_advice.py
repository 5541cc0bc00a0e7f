"""Advice for `explain`: the change of a team's share that would start a pending workload."""

from collections.abc import Iterator
from dataclasses import replace

from leafwise.api.teams import NO_TEAM
from leafwise.placement.demands import Service
from leafwise.placement.teams.model import Amounts, Team
from leafwise.placement.teams.shares import shares_in
from leafwise.views.report import Report
from leafwise.views.trials import Advice, Trial, evicting


def larger_share(report: Report, trial: Trial) -> Iterator[Advice]:
    """A higher limit if that is enough, or else a guarantee that has room for it."""
    teams, demand = trial.policy.teams, trial.demand
    if teams is None or teams.name_of(demand.ref) == NO_TEAM:
        return
    team, shares = teams.by_name[teams.name_of(demand.ref)], shares_in(report.cycle.snapshot, teams)
    count = demand.waiting if isinstance(demand, Service) else 1
    used = shares.used(team.name)
    needed = {name: used[name] + amount * count for name, amount in teams.asked_by(demand.pod_sets)}
    limit = {name: amount for name, amount in needed.items() if amount > team.limit.get(name, amount)}
    guarantee = {name: amount for name, amount in needed.items() if amount > team.guaranteed.get(name, 0)}

    def offer(change: str, text: str, changed: Team) -> list[Advice]:
        listed = tuple(changed if each is team else each for each in teams.listed)
        result = replace(trial, policy=replace(trial.policy, teams=replace(teams, listed=listed))).success()
        if not result:
            return []
        return [Advice(change, f"It fits now if team {team.name} has {text}.{evicting(result, demand.ref)}")]

    raised = replace(team, limit={**team.limit, **limit})
    found = offer("HigherTeamLimit", f"a limit of {_in_words(limit)}", raised) if limit else []
    if guarantee and not found:
        text = f"a guarantee{' and a limit' * bool(limit)} of {_in_words(guarantee)}"
        found = offer("LargerGuarantee", text, replace(raised, guaranteed={**team.guaranteed, **guarantee}))
    yield from found


def _in_words(amounts: Amounts) -> str:
    return " and ".join(f"{amount} of {resource}" for resource, amount in amounts.items())
