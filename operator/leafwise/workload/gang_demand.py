"""What a gang asks of the planner, in each state of its Placement."""

import math
from dataclasses import replace

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason, stored_reason
from leafwise.placement.pending.reasons import counted
from leafwise.placement.queue.quota import quota_shortfall
from leafwise.placement.result import PendingReason
from leafwise.records.objects import timestamp
from leafwise.records.placements import ADMITTED, STARTING
from leafwise.workload.demand import SLOW_SECONDS, Demand, other_gates, refusal_by_policy
from leafwise.workload.gang_holding import reserve_blindly, reserve_ranks, running_gang, sender_of
from leafwise.workload.gang_spec import GangSpec
from leafwise.workload.joining import joining_replicas
from leafwise.workload.model import Unplaceable
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.pins import early_start_ends
from leafwise.workload.ranks import Rank
from leafwise.workload.surroundings import Surroundings

# A gang is not called incomplete until its newest pod is this old.
_SETTLE_SECONDS = 3
# A new gang keeps its place in the queue for this long without an answer to its look-ups.
_STEP_ASIDE_SECONDS = 5


def gang_demand(seen: Observation, around: Surroundings, memory: Memory, *, starts_early: bool) -> Demand:
    workload = seen.workload
    demand = Demand(running=running_gang(seen), held_back=workload.problem, unconfirmed=workload.unconfirmed)
    if seen.placement and seen.is_held_up:
        demand.held_back = PendingReason(Reason.PODS_TERMINATING, seen.placement.spec.message)
    if workload.is_over or seen.is_final or seen.is_held_up:
        _await_termination(demand, seen)
        return demand
    has_nodes = seen.placement is not None and any(seen.placement.spec.nodes)
    spec = GangSpec(seen, around)
    can_rank = bool(seen.ranks) and (workload.is_ranked or not has_nodes)
    try:
        if can_rank and seen.state in ADMITTED:
            reserve_ranks(demand, seen, spec, memory)
        if can_rank and not workload.problem:
            _ask(demand, seen, spec, memory, starts_early)
    except Unplaceable as error:
        demand.held_back, can_rank = error.pending, False
    if has_nodes and not can_rank and (seen.state in STARTING or workload.unconfirmed):
        reserve_blindly(demand, seen)
    if seen.state in ADMITTED:
        demand.sender = sender_of(seen, demand)
    if seen.state not in STARTING:
        demand.unconfirmed = spec.unconfirmed
    if demand.unconfirmed:
        _await_lookup(demand, seen, memory)
    _await_termination(demand, seen)
    return demand


def _await_termination(demand: Demand, seen: Observation) -> None:
    if seen.lingering:
        demand.wake(min(pod.stuck_at for pod in seen.lingering))


def classes_of_unplaced(seen: Observation, around: Surroundings) -> dict[str, TrafficClass]:
    """By uid, what `auto` comes to for pods that started without Leafwise. Only their gang can tell."""
    if (
        seen.state in ADMITTED
        or not (seen.placed and seen.needed)
        or seen.workload.options.stated_class != "auto"
    ):
        return {}
    try:
        gang = GangSpec(seen, around).gang(seen.needed)
    except Unplaceable:
        return {}
    ranked = zip(seen.needed, gang.ranks(), strict=True)
    return {rank.pod.uid: gang.class_of(pods) for rank, pods in ranked if rank.pod and not rank.pod.gated}


def _ask(demand: Demand, seen: Observation, spec: GangSpec, memory: Memory, starts_early: bool) -> None:
    workload, placement, state = seen.workload, seen.placement, seen.state
    if placement and state is GangState.ENDED:
        message = placement.spec.message
        if not workload.makes_pods:
            message += (
                f" To run it again, raise {names.MAX_RUNTIME_ANNOTATION} in its template and on its pods."
            )
        demand.held_back = PendingReason(stored_reason(placement.spec.reason), message)
        return
    if state in STARTING or (workload.has_begun and placement is None):
        return
    if state is GangState.BOUND:
        if seen.gated and not workload.makes_pods:
            _ask_to_join(demand, seen, spec)
        return
    if workload.expects_pods and not workload.wants_pods:
        return
    if workload.queued:
        _await_quota(demand, seen, spec, memory)
    elif memory.refusal and seen.now < memory.refused_until:
        demand.held_back = memory.refusal
        demand.wake(memory.refused_until)
    elif placement and seen.now < placement.retry_at:
        message = f"{placement.spec.message} Next try: {timestamp(placement.retry_at)}."
        demand.held_back = PendingReason(stored_reason(placement.spec.reason), message)
        demand.wake(placement.retry_at)
    elif state is not GangState.ABORTING and _can_start(seen):
        if not seen.placed:  # Otherwise its Placement is about to say that it runs.
            _enqueue(
                demand, seen, spec, seen.needed, ready=not (seen.lingering or workload.is_being_replaced)
            )
    elif starts_early:
        _enqueue(demand, seen, spec, seen.needed, ready=not (seen.lingering or workload.is_being_replaced))
        # Its owner may never make the rest, so it evicts nobody for its priority until that is done.
        demand.gang = demand.gang and replace(demand.gang, may_preempt=False)
        demand.wake(early_start_ends(seen))
    else:
        if _is_coming_back(demand, seen):
            _enqueue(demand, seen, spec, seen.needed, ready=False)
        if seen.gated and state is not GangState.ABORTING:
            _await_pods(demand, seen, spec)
        elif workload.is_what_if and not demand.gang:
            demand.held_back = _why_incomplete(seen, spec)


def _await_quota(demand: Demand, seen: Observation, spec: GangSpec, memory: Memory) -> None:
    """Without quota it holds no nodes. A restart keeps them until Kueue has refused it, or for a while."""
    placement, until = seen.placement, 0.0
    if placement and any(placement.spec.nodes) and not seen.workload.lacks_quota:
        until = (
            math.inf
            if seen.state is GangState.ABORTING
            else placement.since + seen.cluster.settings.gang_deadline
        )
    if seen.now < until and seen.workload.wants_pods and seen.needed:
        _enqueue(demand, seen, spec, seen.needed, ready=False)
        demand.wake(until)
    demand.held_back = memory.refusal or seen.workload.queued


def _can_start(seen: Observation) -> bool:
    workload = seen.workload
    if workload.is_what_if or ((workload.makes_pods or workload.awaits_check) and not seen.gated):
        return bool(seen.needed) and all(rank.pod or rank.pod_set.template for rank in seen.needed)
    return bool(seen.waiting) and seen.is_complete


def _is_coming_back(demand: Demand, seen: Observation) -> bool:
    """Whether it is between two attempts, and keeps its nodes or its place while its pods are made again."""
    workload, placement = seen.workload, seen.placement
    if not (placement and seen.needed and workload.wants_pods):
        return False
    if workload.makes_pods:
        return True
    if not (any(placement.spec.nodes) and workload.subject):
        return False
    if seen.state is GangState.ABORTING:
        return True
    until = placement.since + seen.cluster.settings.deadline_for(len(seen.needed))
    if seen.now < until:
        demand.wake(until)
    return seen.now < until


def _ask_to_join(demand: Demand, seen: Observation, spec: GangSpec) -> None:
    """Replacements and later stages join the pods that run. With none running, the whole gang starts anew."""
    returning = bool(seen.placed) and all(rank.recorded for rank in seen.waiting)
    if seen.placed and seen.workload.roster and seen.workload.roster.is_elastic:
        _ask_for_replicas(demand, seen, spec)
    elif not (seen.waiting and (seen.is_complete or returning)):
        _await_pods(demand, seen, spec)
    elif seen.placed:
        ranks = spec.subgroups.joining()
        _enqueue(demand, seen, spec, ranks, ready=not seen.workload.is_being_replaced, joining=True)
        _hand_over(demand, seen, spec)


def _hand_over(demand: Demand, seen: Observation, spec: GangSpec) -> None:
    """Missing ranks that the planner is asked about get their nodes and quota from it, and only once."""
    planned = {rank.number for rank in demand.ranks if not rank.pod}
    if planned:
        demand.reserved = {rank: each for rank, each in demand.reserved.items() if rank not in planned}
        held = (rank for rank in seen.needed if rank.number in demand.reserved)
        demand.unbilled = spec.charges([rank for rank in held if rank.later and not rank.pod])


def _ask_for_replicas(demand: Demand, seen: Observation, spec: GangSpec) -> None:
    replicas = joining_replicas(seen)
    if not replicas:
        _await_pods(demand, seen, spec)
    asked = []
    for variant, ranks in enumerate(replicas):
        _enqueue(demand, seen, spec, ranks, ready=not seen.workload.is_being_replaced, joining=True)
        if demand.gang:
            asked.append((replace(demand.gang, ref=seen.ref.with_variant(variant)), ranks))
    if asked:
        (demand.gang, demand.ranks), *demand.joiners = asked


def _enqueue(
    demand: Demand,
    seen: Observation,
    spec: GangSpec,
    ranks: list[Rank],
    *,
    ready: bool,
    joining: bool = False,
) -> None:
    gang = spec.gang(ranks, joining=joining)
    if seen.workload.awaits_check and seen.workload.lacks_quota:
        # It keeps its place, and is nominated once it fits. Kueue may then refuse it, so it does not preempt.
        gang, ready = replace(gang, may_preempt=False), False
    charges = spec.charges([rank for rank in ranks if not rank.pod], ranks)
    demand.held_back = refusal_by_policy(seen, gang.traffic_class)
    if demand.held_back:
        return
    awaits_lookup = ready and bool(spec.unconfirmed)
    demand.gang = replace(
        gang, ready=ready and not awaits_lookup, awaits_lookup=awaits_lookup, charges=charges
    )
    demand.ranks = ranks


def _await_pods(demand: Demand, seen: Observation, spec: GangSpec) -> None:
    """An incomplete gang holds no capacity, so two can never hold half each."""
    settled_at = max(pod.created for pod in seen.gated) + _SETTLE_SECONDS
    if seen.now < settled_at:
        demand.wake(settled_at)
    else:
        demand.held_back = other_gates(seen.gated) or _why_incomplete(seen, spec)


def _why_incomplete(seen: Observation, spec: GangSpec) -> PendingReason:
    if seen.is_complete:
        ranks = counted(len(seen.ranks), "rank")
        return PendingReason(Reason.GANG_FULL, f"{seen.ref} has {ranks}, and none is left for this pod.")
    is_planned = seen.workload.is_what_if
    missing = [rank for rank in seen.needed if not (rank.pod or (is_planned and rank.pod_set.template))]
    present = len(seen.needed) - len(missing)
    text = f"Only {present} of the {len(seen.needed)} pods of {seen.ref} exist."
    has_nodes = seen.placement and any(seen.placement.spec.nodes)
    text += " It starts once all do." if has_nodes else " It gets no room until all do."
    over_quota = quota_shortfall(spec.charges(missing), seen.cluster.limits.quota_left())
    if over_quota:
        text += f" The rest are over quota. {over_quota.message}"
    return PendingReason(Reason.GANG_INCOMPLETE, text)


def _await_lookup(demand: Demand, seen: Observation, memory: Memory) -> None:
    """A gang that has queued before keeps its place however long a look-up takes. A new one steps aside."""
    assert demand.unconfirmed is not None
    reason, since = demand.unconfirmed
    if demand.gang and not memory.has_queued and seen.now >= since + _STEP_ASIDE_SECONDS:
        demand.gang, demand.held_back = None, reason
    for seconds in (SLOW_SECONDS, _STEP_ASIDE_SECONDS, seen.cluster.settings.gang_deadline):
        if seen.now < since + seconds:
            demand.wake(since + seconds)
