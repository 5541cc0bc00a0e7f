"""Causes of a wait that no count of nodes shows."""

from leafwise.placement.access import Access
from leafwise.placement.claims import LEAVING, PASSING
from leafwise.placement.demands import Gang, Wait
from leafwise.placement.draft import Draft
from leafwise.placement.gangs import fits
from leafwise.placement.reasons import hinted, listed
from leafwise.placement.victims import within_budgets, without_gangs


def with_hints(draft: Draft, gang: Gang, access: Access, wait: Wait) -> Wait:
    for hint in filter(None, (_surge(draft, wait), _budgets(draft, gang, access))):
        wait = hinted(wait, hint)
    return wait


def _surge(draft: Draft, wait: Wait) -> str:
    if wait.reason != "RoomReserved" or not wait.shortage:
        return ""
    for service in draft.agenda.services:
        if (
            service.surge
            and service.replicas + service.surge > service.reserved
            and service.work in wait.shortage.tally.in_the_way
        ):
            surge = f"a rollout's surge of {service.surge}"
            return f"{service.work} keeps room for {surge}; a maxSurge of 0 would free it."
    return ""


def _budgets(draft: Draft, gang: Gang, access: Access) -> str:
    if not (draft.policy.preempts and gang.may_preempt and draft.disruptions_allowed):
        return ""
    lower = [
        each
        for each in draft.agenda.running
        if each.gang.priority < gang.priority
        and each.gang.tenure & PASSING
        and each.gang.work not in draft.plan.evictions
    ]
    guarded = [each for each in lower if not within_budgets([each], draft.disruptions_allowed)]
    if not (guarded and fits(without_gangs(draft.occupancy, lower), gang, access.once_gone(LEAVING))):
        return ""
    names = listed(sorted({name for each in guarded for name, _ in each.budgets}))
    return f"It could preempt lower priorities, but for the PodDisruptionBudget {names}."
