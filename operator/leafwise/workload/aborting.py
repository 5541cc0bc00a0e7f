"""Ending an attempt of a gang: recording why, and taking its pods away without costing it a retry."""

from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason, StopReason
from leafwise.placement.pending.reasons import listed
from leafwise.placement.result import Eviction
from leafwise.records.pins import SETTLE_SECONDS
from leafwise.records.resources import PODS
from leafwise.workload.actions import Action, Delete, Evict
from leafwise.workload.observation import Observation
from leafwise.workload.pins import awaited_pins
from leafwise.workload.stops import BY_ITS_OWNER, EVICTIONS, Stop, evicted, lost_node
from leafwise.workload.transitions import ABORTING, ENDED, WAITING, Event, Step, changed

# Evicting the first worker breaks the gang, so the rest are not waited for long if a budget has shrunk since.
_EVICTION_SECONDS = 10
# How long a controller has to remove the pods of a gang that it was told to stop. It may have a backlog.
_STOP_SECONDS = 120
# The same, once it is safe to remove them in its place.
_SUSPENDED_SECONDS = 10
_NOT_STOPPED = "Its controller has not removed its pods. Is it running, and may Leafwise patch the job?"


def abort(seen: Observation, stop: Stop, now: float) -> Step:
    """The gang keeps its nodes for the next attempt, unless it was asked to give them up."""
    assert seen.placement is not None
    spec = seen.placement.spec
    gives_way = stop.reason in BY_ITS_OWNER or stop.reason in EVICTIONS
    aborted = changed(
        seen,
        now,
        state=ABORTING,
        reason=stop.reason,
        message=stop.message,
        last_failure=stop.failure or spec.last_failure,
        nodes=() if gives_way else spec.nodes,
        deadline=None,
        pins=awaited_pins(seen),
        aborts=0 if gives_way or spec.state is GangState.BOUND else spec.aborts + 1,
        runtime_seconds=run_time(seen, now),
    )
    return Step(save=aborted, events=[Event(stop.reason, stop.message, stop.reason not in BY_ITS_OWNER)])


def evict(seen: Observation, eviction: Eviction, now: float) -> Step:
    """The first pod is evicted before the abort is recorded, so that a refusal changes nothing. Where that
    would count as a failure it is only a dry run, and the owner is suspended afterwards."""
    aborted = abort(seen, evicted(eviction), now)
    first = Evict(seen.placed[0], dry_run=seen.workload.counts_evictions) if seen.placed else None
    return Step(save=aborted.save, only_if=first, events=aborted.events)


def give_back(seen: Observation, now: float) -> Step:
    """Removes the pods of an aborted attempt. Once all are gone, the gang waits again or ends."""
    workload, placement = seen.workload, seen.placement
    assert placement is not None
    reason = placement.spec.reason
    lost = lost_node(seen.lingering, seen.cluster.state.nodes) if reason == StopReason.WORKER_FAILED else None
    if lost:
        event = Event(lost.reason, f"{lost.message} The failure does not count as a restart.")
        return Step(save=changed(seen, now, reason=lost.reason, message=lost.message), events=[event])
    if seen.lingering or (seen.is_final and workload.stop):
        return _remove_pods(seen, now)
    if placement.spec.pins and now < placement.since + SETTLE_SECONDS:
        # A pod may still be created pinned, and must not be taken for one of the next attempt.
        stop = workload.stop if workload.makes_pods else None
        return Step(actions=stop or (), wake_at=placement.since + SETTLE_SECONDS)
    if seen.is_held_up:
        names = listed(sorted(pod.name for pod in seen.stuck))
        message = f"Pod {names} is stuck terminating, and its owner would count that as a failure."
        message += " It stays suspended until the pod is gone."
        spec, warning = (
            changed(seen, now, message=message, nodes=()),
            Event(Reason.PODS_TERMINATING, message, True),
        )
        return Step() if spec == placement.spec else Step(save=spec, events=[warning])
    if not workload.is_current:
        return Step()
    if not seen.is_final:
        restarts = placement.spec.restarts + (reason == StopReason.WORKER_FAILED)
        return Step(save=changed(seen, now, state=WAITING, restarts=restarts))
    message, events = placement.spec.message, []
    if reason == StopReason.WORKER_FAILED:
        reason = StopReason.RESTARTS_EXHAUSTED
        message += f" No restart is left of maxRestarts {workload.options.max_restarts}."
        events.append(Event(reason, message, warning=True))
    spec = changed(seen, now, state=ENDED, reason=reason, message=message, nodes=())
    return Step(save=spec, events=events)


def run_time(seen: Observation, now: float) -> int:
    """The running time of all its attempts, if the current one ended now."""
    assert seen.placement is not None
    ran = max(int(now - seen.placement.since), 0) if seen.state is GangState.BOUND else 0
    return seen.placement.spec.runtime_seconds + ran


def why_late(seen: Observation) -> str:
    """What is missing from a gang that was not bound by its deadline."""
    assert seen.placement is not None
    size, pods = sum(map(bool, seen.placement.spec.nodes)), seen.active
    text = f"Only {sum(bool(pod.node) for pod in pods)} of {size} workers had a node in time"
    for pod in pods:
        if pod.gated and not pod.awaits_us:
            return f"{text}: pod {pod.name} still has the gates {listed(pod.gated.gates)}."
        if pod.unschedulable:
            return f"{text}: kube-scheduler says of pod {pod.name}: {pod.unschedulable}"
    if any(not rank.pod and not rank.later for rank in seen.needed):
        maker = "Job" if seen.workload.makes_pods else "owner"
        text += f": its {maker} made {len(pods)} pods."
        return f"{text} Is a quota or a webhook refusing them, or is its controller busy?"
    scheduler = next((pod.other_scheduler for pod in pods if pod.other_scheduler), "kube-scheduler")
    return f"{text}: is the scheduler {scheduler} running?"


def _remove_pods(seen: Observation, now: float) -> Step:
    workload, placement = seen.workload, seen.placement
    assert placement is not None
    is_eviction = placement.spec.reason in EVICTIONS
    evict_until = placement.since + _EVICTION_SECONDS
    if is_eviction and seen.placed and now < evict_until and not workload.counts_evictions:
        return Step(actions=[Evict(pod) for pod in seen.placed], wake_at=evict_until)
    patience = max(_STOP_SECONDS, seen.cluster.settings.deadline_for(len(seen.placed)))
    overdue_at = placement.since + (_SUSPENDED_SECONDS if workload.has_stopped_counting else patience)
    actions: list[Action] = list(workload.stop or ())
    if workload.stop is not None and now < overdue_at:
        return Step(actions=actions, wake_at=overdue_at)
    if workload.has_stopped_counting or not workload.counts_evictions:
        return Step(actions=[*actions, *(Delete(PODS, pod) for pod in seen.placed)])
    # Its controller would count a pod that we deleted as a failure, so only that controller removes them.
    if not seen.placed or placement.spec.message.startswith(_NOT_STOPPED):
        return Step(actions=actions)
    spec = changed(seen, now, message=f"{_NOT_STOPPED} {placement.spec.message}")
    return Step(save=spec, events=[Event(Reason.PODS_TERMINATING, _NOT_STOPPED, warning=True)])
