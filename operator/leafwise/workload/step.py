"""The state machine of every kind of workload: `step` says what to do next, and does nothing itself.

It looks only at what the cluster holds, so a new operator takes up exactly where the last one stopped.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.reasons import StopReason
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import timestamp
from leafwise.records.placements import ADMITTED, STARTING
from leafwise.workload.aborting import abort, evict, give_back, run_time
from leafwise.workload.actions import Ungate
from leafwise.workload.assessment import Assessment
from leafwise.workload.displacing import time_to_displace
from leafwise.workload.gang_service import as_service
from leafwise.workload.move_step import move_job
from leafwise.workload.observation import Observation
from leafwise.workload.pins import awaited_pins
from leafwise.workload.replica_step import replica_step
from leafwise.workload.reserve_ahead import store_history
from leafwise.workload.starting import at_deadline, first_pins, releasing_step, reserved_step, revise_pins
from leafwise.workload.stops import Stop
from leafwise.workload.stuck_pods import replace_stuck
from leafwise.workload.transitions import (
    ABORTING,
    BOUND,
    ENDED,
    RELEASING,
    RESERVED,
    WAITING,
    Decision,
    Event,
    Step,
    changed,
)


def step(assessment: Assessment, decision: Decision, now: float) -> Step:
    seen = assessment.seen
    workload, placement = seen.workload, seen.placement
    expires_at = _expires_at(assessment)
    if placement and (workload.is_over or workload.replicas or now >= expires_at):
        return _retire(assessment, now)
    if workload.replicas:
        result = replica_step(assessment, decision, now)
    elif placement and workload.outcome and seen.state in ADMITTED:
        result = _stop(seen, workload.outcome, now)
    elif placement and seen.state in STARTING and seen.is_bound_whole:
        result = _bind(seen, now)
    elif seen.state in STARTING and decision.eviction:
        result = evict(seen, decision.eviction, now)
    elif placement and seen.state in STARTING and now >= placement.deadline:
        result = at_deadline(seen, decision, now)
    elif placement and seen.state in STARTING and not (placement.spec.deadline or decision.is_held_back):
        seconds = seen.cluster.settings.deadline_for(placement.spec.size)
        result = Step(save=changed(seen, now, deadline=timestamp(now + seconds)))
    else:
        result = _RULES[seen.state](assessment, decision, now)
    if placement and placement.stored is None and not result.save:
        return Step(save=placement.spec)  # Someone has deleted it.
    if not result.save and seen.state in ADMITTED and not decision.is_held_back:
        result = revise_pins(assessment, now) or result
    if result.save:
        return result
    deadline = placement.deadline if placement and seen.state in STARTING else math.inf
    wake_at = min(result.wake_at, deadline, expires_at)
    history = store_history(assessment.memory, as_service(seen)) if workload.replica_of else []
    return replace(result, actions=[*result.actions, *workload.upkeep, *history], wake_at=wake_at)


def _retire(assessment: Assessment, now: float) -> Step:
    """Deletes the Placement, or only empties it if a service with no pods is known by it."""
    seen, placement = assessment.seen, assessment.seen.placement
    whole = seen.workload.replica_of
    if not (whole and whole.keeps_placement and placement and placement.spec.digest == seen.workload.digest):
        return Step(discard=True)
    if seen.state is WAITING and not any(placement.spec.nodes):
        return Step(actions=store_history(assessment.memory, as_service(seen)))
    if seen.state in STARTING:
        return abort(seen, Stop(StopReason.SUSPENDED, "Its owner has removed its pods."), now)
    return Step(save=changed(seen, now, state=WAITING, nodes=(), runtime_seconds=0, reason="", message=""))


def _expires_at(assessment: Assessment) -> float:
    """When the Placement of a gang with no pod left is given up. Until then new ones may come."""
    seen, workload = assessment.seen, assessment.seen.workload
    is_needed = workload.makes_pods or workload.upkeep or not workload.is_current or seen.state is ABORTING
    # It is the only record of the back-off, however long the owner takes to make the next attempt's pods.
    is_due = seen.state in (WAITING, *STARTING) and workload.subject and workload.wants_pods and seen.needed
    if seen.placement is None or is_needed or is_due:
        return math.inf
    return assessment.memory.empty_since + seen.cluster.settings.gang_deadline


def _without_placement(assessment: Assessment, decision: Decision, now: float) -> Step:
    """A gang is on nodes with no Placement if someone deleted that, or if some of its pods started without
    Leafwise. Whatever runs is left running, unless it is only part of a gang that Leafwise started."""
    seen, workload = assessment.seen, assessment.seen.workload
    stamped = any(names.NODE_STAMP in pod.annotations for pod in seen.placed)
    if not (workload.has_begun or stamped or (seen.placed and seen.waiting)):
        return _waiting(assessment, decision, now)
    if not (seen.ranks and workload.is_ranked) or workload.is_over:
        return Step()
    changes = _as_it_runs(seen) | {"state": BOUND, "since": workload.counters.bound_since or timestamp(now)}
    allocations = seen.allocations
    if allocations:
        main = max(allocations, key=lambda each: each.traffic_class is not TrafficClass.LIGHT)
        changes |= _footprint(main.traffic_class, main.use)
    if workload.makes_pods and not (stamped and all(rank.pod and rank.pod.node for rank in seen.needed)):
        reason = {"reason": StopReason.PLACEMENT_LOST, "message": "Its Placement was deleted."}
        changes |= reason | {"state": ABORTING, "since": timestamp(now), "nodes": ()}
    return Step(save=changed(seen, now, **changes))


def _waiting(assessment: Assessment, decision: Decision, now: float) -> Step:
    seen, gang = assessment.seen, assessment.demand.gang
    if seen.placement and seen.placed:
        return Step(save=changed(seen, now, state=BOUND))
    if (
        gang is None
        and seen.placement
        and any(seen.placement.spec.nodes)
        and not assessment.demand.unconfirmed
    ):
        # Out of the plan it holds nothing, and must not come back to nodes that others have been promised.
        return Step(save=changed(seen, now, nodes=()))
    if gang is None or not decision.start:
        return _keep_nomination(assessment, decision, now)
    attempt = seen.counters.attempt + 1
    has_pods = any(rank.pod for rank in assessment.demand.ranks)
    seconds = seen.cluster.settings.deadline_for(gang.size) + time_to_displace(seen, gang, decision.start)
    admission = {
        "state": RELEASING if has_pods else RESERVED,
        "attempt": attempt,
        "digest": seen.workload.digest,
        "deadline": timestamp(now + seconds),
        "max_runtime_seconds": seen.workload.options.max_runtime_seconds,
        "pins": first_pins(assessment, decision),
    }
    who = seen.ref if has_pods else f"Attempt {attempt}"
    where = f"{counted(len(set(decision.start)), 'node')} ({listed(dict.fromkeys(decision.start))})"
    return Step(
        save=changed(seen, now, **_as_decided(assessment, decision, decision.start), **admission),
        events=[Event("Admitted", f"{who} is {gang.traffic_class.lower()} work, and gets {where}.")],
    )


def _bound(assessment: Assessment, decision: Decision, now: float) -> Step:
    """Lets the gang run until its limit, and places the pods that join it."""
    seen, placement = assessment.seen, assessment.seen.placement
    assert placement is not None
    ends_at = placement.since + seen.runtime_left
    if now >= ends_at:
        message = f"It ran for its maxRuntimeSeconds of {int(seen.runtime_limit)}."
        return abort(seen, Stop(StopReason.RUNTIME_EXCEEDED, message), now)
    if decision.eviction and seen.placed:
        return evict(seen, decision.eviction, now)
    if decision.moves and seen.placed:
        return move_job(seen, decision.moves[0], now)
    if not seen.placed:
        if seen.waiting and (seen.is_complete or assessment.starts_early):
            # Its owner has replaced every pod, so all or nothing holds again. It keeps its nodes.
            return Step(save=changed(seen, now, state=WAITING, runtime_seconds=run_time(seen, now)))
        return Step(wake_at=ends_at)
    if decision.joiner:
        joiner, ranks = assessment.demand.joiners[decision.joiner - 1]
        demand = replace(assessment.demand, gang=replace(joiner, ref=seen.ref), ranks=ranks)
        assessment = replace(assessment, demand=demand)
    gang, nodes = assessment.demand.gang, decision.start or decision.nominated
    is_ranked = seen.needed and seen.workload.is_ranked
    # A replacement with nowhere to go leaves its rank's last node on record.
    record = _as_decided(assessment, decision, nodes) if nodes else _as_it_runs(seen) if is_ranked else {}
    spec = changed(seen, now, **record)
    if spec != placement.spec:
        return Step(save=spec)
    result = replace_stuck(seen, now)
    actions = list(result.actions)
    if gang and decision.start:
        gang = gang.granted(decision.footprint)
        allocations = gang.allocations(decision.start, ends_at=ends_at + seen.workload.options.grace_seconds)
        joining = zip(assessment.demand.ranks, allocations, strict=True)
        actions += (Ungate(rank.pod, allocation) for rank, allocation in joining if rank.pod)
    return replace(result, actions=actions, wake_at=min(result.wake_at, ends_at))


def _aborting(assessment: Assessment, decision: Decision, now: float) -> Step:
    result = give_back(assessment.seen, now)
    if result.save:
        return result
    nomination = _keep_nomination(assessment, decision, now)
    return nomination if nomination.save else result


def _ended(assessment: Assessment, decision: Decision, now: float) -> Step:
    """An owner that cannot be suspended makes new pods, which wait until the runtime limit is raised."""
    seen = assessment.seen
    is_raised = seen.gated and seen.ranks and seen.runtime_left > 0 and not seen.workload.makes_pods
    return Step(save=changed(seen, now, state=WAITING, reason="", message="")) if is_raised else Step()


_RULES: Mapping[GangState | None, Callable[[Assessment, Decision, float], Step]] = {
    None: _without_placement,
    WAITING: _waiting,
    RESERVED: reserved_step,
    RELEASING: releasing_step,
    BOUND: _bound,
    ABORTING: _aborting,
    ENDED: _ended,
}


def _stop(seen: Observation, stop: Stop, now: float) -> Step:
    if stop.reason is not StopReason.COMPLETED:
        return abort(seen, stop, now)
    changes = {"reason": stop.reason, "message": stop.message, "nodes": (), "deadline": None}
    spec = changed(seen, now, state=ENDED, runtime_seconds=run_time(seen, now), **changes)
    return Step(save=spec, events=[Event(stop.reason, stop.message)])


def _bind(seen: Observation, now: float) -> Step:
    assert seen.placement is not None
    record = _as_it_runs(seen) if seen.ranks and seen.workload.is_ranked else {}
    record["pins"] = awaited_pins(seen)
    spec = changed(seen, now, state=BOUND, deadline=None, aborts=0, reason="", message="", **record)
    pods = sum(map(bool, spec.nodes))
    admitted_at = min(
        seen.placement.deadline - seen.cluster.settings.deadline_for(pods), seen.placement.since
    )
    return Step(
        save=spec,
        events=[Event("Started", f"It is bound whole, with {counted(pods, 'worker')}.")],
        bound_after=max(now - admitted_at, 0),
    )


def _keep_nomination(assessment: Assessment, decision: Decision, now: float) -> Step:
    if assessment.demand.gang is None or decision.nominated is None:
        return Step()
    seen = assessment.seen
    spec = changed(seen, now, **_as_decided(assessment, decision, decision.nominated))
    return Step() if seen.placement and spec == seen.placement.spec else Step(save=spec)


def _as_decided(assessment: Assessment, decision: Decision, nodes: Sequence[str]) -> dict[str, Any]:
    """The Placement's fields once the ranks that asked have these nodes."""
    seen, gang = assessment.seen, assessment.demand.gang
    assert gang is not None
    chosen = {rank.number: node for rank, node in zip(assessment.demand.ranks, nodes, strict=False)}
    kept = _as_it_runs(seen)["nodes"] if seen.state is BOUND else ("",) * len(seen.ranks)
    # A running gang keeps its footprint, even where a pod that joins it needs a wider one.
    is_settled = seen.state is BOUND and seen.recorded_class[0] is gang.traffic_class
    return {
        **({} if is_settled else _footprint(gang.traffic_class, decision.footprint or gang.use)),
        **({} if seen.state is BOUND else {"overtook": decision.overtakes}),
        "size": len(seen.ranks),
        "nodes": tuple(chosen.get(rank, node) for rank, node in enumerate(kept)) if nodes else (),
    }


def _footprint(traffic_class: TrafficClass, use: NetworkUse) -> dict[str, Any]:
    narrowed = use.narrowed or None
    return {
        "traffic_class": traffic_class,
        "network": use.as_network(),
        "narrowed": narrowed,
        "lane": use.lane,
    }


def _as_it_runs(seen: Observation) -> dict[str, Any]:
    return {"size": len(seen.ranks), "nodes": tuple(rank.node or rank.recorded for rank in seen.ranks)}
