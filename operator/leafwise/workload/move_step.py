"""Carries out the planner's moves: of a replica through its stand-in, and of a job through an eviction."""

import math
from collections.abc import Iterator

from leafwise.api.reasons import StopReason
from leafwise.placement.inputs import Gain
from leafwise.placement.pending.reasons import listed
from leafwise.placement.result import Move
from leafwise.records.moves import Replacement, moved_at, replacement_of, stands_in_for
from leafwise.records.objects import seconds
from leafwise.records.pods import Pod
from leafwise.workload import stand_ins
from leafwise.workload.aborting import abort
from leafwise.workload.actions import Evict, Ungate
from leafwise.workload.assessment import Assessment
from leafwise.workload.observation import Observation
from leafwise.workload.stops import EVICTIONS, Stop
from leafwise.workload.transitions import Decision, Event, Step

_PURPOSES = {
    Gain.STARTS_GANG: "to make room for {}",
    Gain.EMPTIES_LEAF: "to empty a closed leaf",
    Gain.ENDS_SHARING: "to end the sharing of a leaf",
}
# How long a stand-in stays gated while no plan has a node for it.
_UNDECIDED_SECONDS = 15


def move_job(seen: Observation, move: Move, now: float) -> Step:
    """An eviction whose record has the job's new nodes, so that they are kept for it from the same write."""
    where = f"{listed(dict.fromkeys(move.nodes))}, {_purpose(move)}"
    stop = Stop(StopReason.MOVED, EVICTIONS[StopReason.MOVED].format(where))
    aborted = abort(seen, stop, now).save
    assert aborted is not None
    by_rank = sorted(zip((rank.number for rank in seen.ring), move.nodes, strict=True))
    return Step(
        save=aborted.model_copy(update={"nodes": tuple(node for _, node in by_rank)}),
        only_if=Evict(seen.placed[0], dry_run=seen.workload.counts_evictions),
        events=[Event(stop.reason, stop.message)],
    )


def move_replicas(assessment: Assessment, decision: Decision, now: float) -> Iterator[Step]:
    """A step for each of a service's moves that is decided or under way."""
    seen, replica_set = assessment.seen, assessment.demand.replica_set
    made = [pod for pod in seen.all_pods if stands_in_for(pod)]
    if not (made or decision.moves):
        return
    replicas = {pod.uid: pod for pod in seen.active if not stands_in_for(pod)}
    moves = {move.replica: move for move in decision.moves}
    adopted = [(pod, record.replaces) for pod in replicas.values() if (record := replacement_of(pod))]
    leaving = {each.name for each in assessment.demand.leaving}
    # With two replicas at the lowest deletion cost, the ReplicaSet could delete the wrong one.
    is_handing_over = any(uid in replicas and replicas[uid].name in leaving for _, uid in adopted)
    pairs = [
        (pod, replicas.get(record.replaces) if (record := replacement_of(pod)) else None) for pod in made
    ]
    # A hand-over that failed half way is finished first.
    pairs.sort(key=lambda pair: (not (pair[1] and stand_ins.goes_first(pair[1])), pair[0].name))
    for stand_in, old in pairs:
        move = moves.pop(old.name, None) if old else None
        step = _advance(assessment, stand_in, old, move, bool(old and old.name in decision.called_off), now)
        if step is None and not is_handing_over:
            assert replica_set is not None and old is not None
            is_handing_over = True
            deadline = stand_in.created + stand_ins.patience(replica_set)
            step = Step(actions=[stand_ins.hand_over(replica_set, old, stand_in, now)], wake_at=deadline)
        yield step or Step()
    for old in replicas.values():
        if replica_set and old.name in moves:
            record = Replacement(old.uid, moves[old.name].gain, moves[old.name].for_ref)
            earlier = sorted(pod.name for pod, uid in adopted if uid == old.uid)
            yield Step(actions=[stand_ins.create(seen.ref, replica_set, old, record, earlier)])


def _advance(
    assessment: Assessment, stand_in: Pod, old: Pod | None, move: Move | None, is_off: bool, now: float
) -> Step | None:
    """None once the stand-in can be given to the ReplicaSet."""
    seen, replica_set, movable = assessment.seen, assessment.demand.replica_set, assessment.demand.movable
    is_noted = old is not None and moved_at(old) >= stand_in.created

    def give_up(why: str, *, warning: bool = False) -> Step:
        text = f"The move of {f'pod {old.name}' if old else 'a replica'} is given up, as {why}."
        events = [] if is_noted else [Event("MoveCancelled", text, warning)]
        return Step(actions=[stand_ins.give_up(old, stand_in, now)], events=events)

    if stand_in.terminating:
        return give_up("its replacement was deleted") if old and not is_noted else Step()
    if stand_in.ended:
        return give_up("its replacement has failed", warning=True)
    if old is None:
        return give_up("that is gone")
    if not seen.cluster.rules.policy.moves_replicas:
        return give_up("the policy no longer allows it")
    if is_off:
        return give_up("nobody gains by it any more, or a replica needs the room")
    if len({pod.owner for pod in seen.active if pod.owner}) > 1:
        return give_up("a rollout has begun")
    if stand_in.gated and not seen.cluster.is_assumed(stand_in):
        if move and movable and stand_in.awaits_us:
            text = f"Moving pod {old.name} from {old.node} to {move.nodes[0]}, {_purpose(move)}."
            text += f" It goes once {stand_in.name} is ready."
            ungate = Ungate(stand_in, movable.service.allocations(move.nodes)[0])
            return Step(actions=[ungate], events=[Event("Moving", text)])
        if now >= stand_in.created + _UNDECIDED_SECONDS:
            return give_up("it no longer has anywhere to go")
        return Step(wake_at=stand_in.created + _UNDECIDED_SECONDS)
    if replica_set is None:
        return Step()  # It has not been read yet. The timer ends a move that never gets further.
    deadline = stand_in.created + stand_ins.patience(replica_set)
    if now >= deadline:
        return give_up("its replacement did not become ready in time, or a budget kept it", warning=True)
    available_at = _ready_at(stand_in) + replica_set.spec.get("minReadySeconds", 0)
    if not stand_in.ready or (replica_set.spec.get("minReadySeconds") and now < available_at):
        return Step(wake_at=min(available_at, deadline))
    return None


def _ready_at(pod: Pod) -> float:
    """The end of the second in which it became ready."""
    if not pod.ready:
        return math.inf
    return seconds(pod.ready_since) + 1 if pod.ready_since else pod.created


def _purpose(move: Move) -> str:
    return _PURPOSES[move.gain].format(move.for_ref)
