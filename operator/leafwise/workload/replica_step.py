"""The step of a service. Its replicas need no Placement: the patch that ungates each is its record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.placement.demands import Service
from leafwise.placement.serving.replicas import keep_order
from leafwise.placement.serving.spread_order import keeping_spread
from leafwise.placement.topology.aligned import with_use
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS
from leafwise.workload.actions import Action, Patch, Ungate
from leafwise.workload.assessment import Assessment
from leafwise.workload.move_step import move_replicas
from leafwise.workload.observation import Observation
from leafwise.workload.reserve_ahead import store_history
from leafwise.workload.rollout import latest_revision, revision_of
from leafwise.workload.stand_ins import LOWEST_COST
from leafwise.workload.stuck_pods import replace_stuck
from leafwise.workload.transitions import Decision, Step


def replica_step(assessment: Assessment, decision: Decision, now: float) -> Step:
    seen, replicas = assessment.seen, assessment.seen.workload.replicas
    assert replicas is not None
    actions: list[Action] = []
    for service, pods in assessment.demand.services.items():
        chosen = (
            with_use(service, decision.footprints[service.ref])
            if service.ref in decision.footprints
            else service
        )
        allocations = chosen.allocations(decision.replicas.get(service.ref, ()))
        actions += (
            Ungate(pod, each._replace(ref=seen.ref)) for pod, each in zip(pods, allocations, strict=False)
        )
    moves = list(move_replicas(assessment, decision, now))
    # A hand-over sets the cost of the replica that is to go.
    if replicas.steers_scale_down and not (actions or moves or assessment.demand.leaving):
        actions += _deletion_costs(assessment)
    actions += store_history(assessment.memory, seen)
    replacing = replace_stuck(seen, now)
    steps = [*moves, replacing]
    return replace(
        replacing,
        actions=[*actions, *(action for each in steps for action in each.actions)],
        events=[event for each in steps for event in each.events],
        wake_at=min(each.wake_at for each in steps),
    )


def _deletion_costs(assessment: Assessment) -> Iterator[Patch]:
    """Makes a scale-down empty whole leaf groups: the ReplicaSet deletes the pod of lowest cost first. Costs
    that are already in order are left alone."""
    seen, main = assessment.seen, next(iter(assessment.demand.services), None)
    placed = [pod for pod in seen.placed if seen.cluster.allocation_of(pod)]
    latest = latest_revision(seen.active)
    new = (seen.cluster.allocation_of(pod) for pod in placed if revision_of(pod) == latest)
    updated = [each.node for each in new if each]
    for revision in dict.fromkeys(map(revision_of, placed)):
        pods = [pod for pod in placed if revision_of(pod) == revision]
        if main and len(pods) > 1 and all(pod.node for pod in pods):
            yield from _in_order(seen, main, pods, () if revision == latest else updated)


def _in_order(seen: Observation, main: Service, placed: list[Pod], updated: Sequence[str]) -> Iterator[Patch]:
    """The costs of one ReplicaSet's pods, which are all that it compares."""
    placed.sort(key=lambda pod: (-_cost(pod, LOWEST_COST), pod.created, pod.name))
    service, ceiling = replace(main, running=tuple(pod.node for pod in placed)), 0
    snapshot, keys = seen.cluster.state.snapshot(), {key for pod in placed for key in pod.spread_keys}
    for index in keeping_spread(snapshot, service.running, keys, keep_order(snapshot, service, updated)):
        pod = placed[index]
        if LOWEST_COST // 2 < _cost(pod, ceiling) < ceiling:
            ceiling = _cost(pod, ceiling)
            continue
        ceiling -= 1
        cost = {names.DELETION_COST_ANNOTATION: str(ceiling)}
        yield Patch(PODS, pod.key, {"metadata": {"uid": pod.uid, "annotations": cost}})


def _cost(pod: Pod, default: int) -> int:
    try:
        return int(pod.annotations[names.DELETION_COST_ANNOTATION])
    except (KeyError, ValueError):
        return default
