"""What a workload is told about its team's share.

No sentence has a figure that moves with other jobs, or each start would rewrite every status in the queue.
`leafwise explain` and `leafwise teams` give those.
"""

from functools import lru_cache

from leafwise.api.reasons import Reason
from leafwise.api.teams import NO_TEAM
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.preemption.victims import within_budgets
from leafwise.placement.result import PendingReason
from leafwise.placement.teams.borrowing import reclaimable_for
from leafwise.placement.teams.shares import ENDLESS, shares_in


@lru_cache(maxsize=1024)
def over_limit(team: str, resource: str, asked: int, limit: int) -> PendingReason:
    text = f"Needs {asked} of {resource}, "
    if asked > limit:
        text += f"which is more than team {team}'s limit of {limit}."
    else:
        text += f"and team {team} uses or reserves too much of its limit of {limit}."
    return PendingReason(Reason.TEAM_LIMIT_REACHED, text)


def limit_kept(team: str, ref: str) -> PendingReason:
    text = f"What is left of team {team}'s limit is kept for {ref}, which is ahead of it."
    return PendingReason(Reason.TEAM_LIMIT_REACHED, text)


def replicas_over_limit(team: str, replicas: int) -> PendingReason:
    text = f"{counted(replicas, 'more replica')} would take team {team} past its limit."
    return PendingReason(Reason.TEAM_LIMIT_REACHED, text)


def borrows(team: str) -> str:
    return (
        f"{_beyond(team)}, so it waits for idle accelerators, which go to the team that has borrowed least."
    )


def holds_nothing(team: str) -> str:
    return f"{_beyond(team)}, and needs part of other teams' shares, so no nodes are held for it."


def not_reclaimed(cycle: CycleState, team: str, gang: Gang) -> str:
    """Why a gang waits although its team's guarantee has room for it."""
    start = f"It is within team {team}'s guarantee, but"
    if not gang.may_preempt:
        return f"{start} its preemptionPolicy is Never, so nothing is reclaimed for it."
    borrowed = reclaimable_for(cycle, gang.ref)
    guarded = (each for each in borrowed if not within_budgets([each], cycle.disruptions_allowed))
    budgets = sorted({name for each in guarded for name, _ in each.budgets})
    if budgets:
        return f"{start} borrowed jobs are protected by the PodDisruptionBudget {listed(budgets)}."
    assert cycle.policy.teams is not None
    shares = shares_in(cycle.snapshot, cycle.policy.teams)
    serving = [name for name in shares.teams.by_name if name != team and shares.borrowed(name, ENDLESS)]
    if serving:
        return f"{start} the services of {listed(serving)} have borrowed, and serving is not reclaimed."
    return f"{start} evicting the jobs that other teams have borrowed for would not free such room."


def _beyond(team: str) -> str:
    return "Its namespace is in no team" if team == NO_TEAM else f"It is beyond team {team}'s guarantee"
