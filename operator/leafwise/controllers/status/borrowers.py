"""Whether each running workload is within its team's guarantee."""

from functools import lru_cache

from leafwise.api.teams import NO_TEAM
from leafwise.placement.cycle import CycleState
from leafwise.placement.snapshot.allocations import PASSING
from leafwise.placement.teams.usage import borrowing_by_workload
from leafwise.workload.conditions import BORROWED, Condition


def borrowed_conditions(cycle: CycleState) -> dict[str, Condition]:
    """By workload. Empty if there are no teams."""
    teams = cycle.policy.teams
    if teams is None:
        return {}
    jobs = {each.gang.ref for each in cycle.inputs.running if each.gang.kind & PASSING}
    return {
        ref: _condition(teams.name_of(ref), is_borrowed, ref in jobs)
        for ref, is_borrowed in borrowing_by_workload(cycle).items()
    }


@lru_cache(maxsize=1024)
def _condition(team: str, is_borrowed: bool, is_job: bool) -> Condition:
    if not is_borrowed:
        return Condition(BORROWED, False, "WithinGuarantee", f"It is within team {team}'s guarantee.")
    if team == NO_TEAM:
        reason, text = "NoTeam", "Its namespace is in no team, so it has no guarantee."
    else:
        subject = "It is" if is_job else "Its team's services are"
        reason, text = "BeyondGuarantee", f"{subject} beyond team {team}'s guarantee."
    outlook = (
        "It is evicted if a team needs its own guarantee back." if is_job else "Serving is not reclaimed."
    )
    return Condition(BORROWED, True, reason, f"{text} {outlook}")
