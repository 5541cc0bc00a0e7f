"""The steps of a gang between its admission and the binding of its last pod."""

import math
from dataclasses import replace

from leafwise.api.placement import Pins
from leafwise.api.reasons import Reason, StopReason
from leafwise.placement.fit.recheck import obstacle, unmet_constraint
from leafwise.records.objects import timestamp
from leafwise.workload.aborting import abort, why_late
from leafwise.workload.actions import Ungate
from leafwise.workload.assessment import Assessment
from leafwise.workload.displacing import once_displaced
from leafwise.workload.observation import Observation
from leafwise.workload.pins import are_current, make_pins
from leafwise.workload.stops import Stop
from leafwise.workload.stuck_pods import find_stuck
from leafwise.workload.transitions import (
    RELEASING,
    Decision,
    Step,
    changed,
)

_REFUSALS = {Reason.NAME_TAKEN: StopReason.NAME_TAKEN, Reason.CREATION_REFUSED: StopReason.CREATION_REFUSED}


def reserved_step(assessment: Assessment, decision: Decision, now: float) -> Step:
    """Makes the gang's pods. Gated ones wait until every pod exists, unless others were created pinned."""
    seen, refusal = assessment.seen, assessment.memory.refusal
    if refusal and refusal.reason in _REFUSALS:
        return abort(seen, Stop(_REFUSALS[Reason(refusal.reason)], refusal.message), now)
    if seen.workload.start:
        return Step() if decision.is_held_back else Step(actions=[seen.workload.start])
    if not (seen.waiting and (seen.placed or seen.is_complete)):
        return _abort_if_stuck(seen, now)
    return _abort_if_taken(assessment, now) or Step(save=changed(seen, now, state=RELEASING))


def releasing_step(assessment: Assessment, decision: Decision, now: float) -> Step:
    """Ungates each pod to its recorded node, and waits until kube-scheduler has bound them all."""
    seen, reserved = assessment.seen, assessment.demand.reserved
    checked = _abort_if_stuck(seen, now)
    is_ranked = seen.workload.is_ranked and not assessment.demand.held_back
    if checked.save or not (is_ranked and seen.waiting and (seen.placed or seen.is_complete)):
        return checked
    ends_at = now + seen.longest_run
    ungate = [
        Ungate(rank.pod, reserved[rank.number]._replace(ends_at=ends_at))
        for rank in seen.waiting
        if rank.pod and rank.number in reserved
    ]
    return _abort_if_taken(assessment, now) or Step(actions=ungate, wake_at=checked.wake_at)


def at_deadline(seen: Observation, decision: Decision, now: float) -> Step:
    """Only progress moves a deadline, and there is only so much to make. No look-up comes in between."""
    if decision.is_held_back:
        return Step(save=changed(seen, now, deadline=None))
    if decision.is_moving:
        later = math.ceil(now + seen.cluster.settings.gang_deadline / 2)
        return Step(save=changed(seen, now, deadline=timestamp(later)))
    return abort(seen, Stop(StopReason.DEADLINE_EXCEEDED, why_late(seen)), now)


def first_pins(assessment: Assessment, decision: Decision) -> tuple[Pins, ...] | None:
    demand = assessment.demand
    if not (demand.gang and assessment.pinnable):
        return None
    allocations = demand.gang.granted(decision.footprint).allocations(decision.start)
    by_rank = {rank.number: each for rank, each in zip(demand.ranks, allocations, strict=True)}
    return make_pins(assessment.seen, assessment.pinnable, by_rank)


def revise_pins(assessment: Assessment, now: float) -> Step | None:
    """Writes or withdraws its pins, before anything else is done for it."""
    seen, pinnable = assessment.seen, assessment.pinnable
    wanted = make_pins(seen, pinnable, assessment.demand.reserved) if pinnable else None
    return None if are_current(seen, wanted) else Step(save=changed(seen, now, pins=wanted))


def _abort_if_stuck(seen: Observation, now: float) -> Step:
    stuck, wake_at = find_stuck(seen, seen.placed, now)
    if not stuck:
        return Step(wake_at=wake_at)
    pod, reason, cause, avoid = stuck[0]
    return replace(abort(seen, Stop(reason, f"Pod {pod.name} cannot start: {cause}."), now), avoid=avoid)


def _abort_if_taken(assessment: Assessment, now: float) -> Step | None:
    """The last check before pods are ungated, made with the real pods and the cluster as it is now."""
    seen, reserved = assessment.seen, assessment.demand.reserved
    allocations = [reserved[rank.number] for rank in seen.waiting if rank.number in reserved]
    others = seen.cluster.state.snapshot().changed(removed=reserved.values())
    others = once_displaced(seen, others, allocations, [rank.pod for rank in seen.waiting if rank.pod])
    cause = obstacle(others, allocations, isolated=not seen.cluster.may_share)
    cause = cause or unmet_constraint(others, list(reserved.values()))
    if cause is None:
        return None
    return abort(
        seen, Stop(StopReason.NODE_TAKEN, f"Its pods cannot start where they were to go: {cause}."), now
    )
