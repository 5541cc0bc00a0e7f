"""What a running workload tells the planner for consolidation: what may move, and what is moving."""

from dataclasses import replace

from leafwise.api import names
from leafwise.api.placement import GangState
from leafwise.placement.demands import Service
from leafwise.placement.inputs import Leaving, Movable, Replica
from leafwise.records.moves import MOVABLE_KINDS, moved_at, replacement_of, stands_in_for
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import DEPLOYMENTS, REPLICA_SETS
from leafwise.workload.demand import Demand
from leafwise.workload.expected import expect_pod
from leafwise.workload.gang_spec import GangSpec
from leafwise.workload.lookups import ReadObject
from leafwise.workload.model import Unplaceable
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.service_demand import service_demand
from leafwise.workload.surroundings import Surroundings

_REREAD_SECONDS = 300
# After a hand-over, how long the ReplicaSet is expected to delete the old replica. It deletes one that is not
# ready first, and then the old one stays.
_HAND_OVER_SECONDS = 30


def without_waiting_stand_ins(seen: Observation) -> Observation:
    """A stand-in gets its node from its move, so until then it is no replica that waits."""
    waiting = {pod.uid for pod in seen.gated if stands_in_for(pod)}
    if not waiting:
        return seen
    pods = [pod for pod in seen.workload.pods if pod.uid not in waiting]
    return replace(seen, workload=replace(seen.workload, pods=pods))


def note_replica_moves(demand: Demand, seen: Observation, around: Surroundings, memory: Memory) -> None:
    if not seen.cluster.rules.policy.moves_replicas or seen.ref.kind not in MOVABLE_KINDS:
        return
    replicas = {pod.uid: pod for pod in seen.active if not stands_in_for(pod)}
    for pod in seen.placed:
        record = replacement_of(pod)
        old = replicas.get(record.replaces) if record else None
        allocation = old and seen.cluster.allocation_of(old)
        if not stands_in_for(pod) and old:
            if seen.now >= moved_at(pod) + _HAND_OVER_SECONDS:
                continue
            demand.wake(moved_at(pod) + _HAND_OVER_SECONDS)
        if record and old and allocation:
            demand.leaving += (Leaving(old.name, allocation, record.gain, record.for_ref),)
    demand.replica_set = _replica_set(seen, around, list(replicas.values()))
    if seen.now < memory.spared_until:
        demand.wake(memory.spared_until)
    elif demand.replica_set and all(pod.ready for pod in replicas.values()):
        demand.movable = _movable(demand, seen, around, demand.replica_set, list(replicas.values()))


def note_job_move(demand: Demand, seen: Observation, around: Surroundings) -> None:
    """Gives a preemptible job the demand that it would have if it started again. It must have an owner that
    makes its pods anew, or its new nodes could not be kept for it."""
    workload, running = seen.workload, demand.running
    if seen.state is not GangState.BOUND:
        return
    if not (running and running.gang.preemptible and seen.cluster.rules.policy.moves_jobs):
        return
    comes_back = workload.makes_pods or (workload.subject and workload.stop is not None)
    fresh = replace(seen, workload=replace(workload, pods=(), placement=None))
    is_whole = len(seen.placed) == len(seen.ranks) == len(fresh.needed)
    if not (comes_back and is_whole and workload.is_ranked) or workload.problem or demand.gang:
        return
    spec = GangSpec(fresh, around)
    try:
        again = spec.gang(fresh.needed)
    except Unplaceable:
        return
    if again.preemptible and not spec.unconfirmed:
        demand.running = replace(running, again=replace(again, priority=running.gang.priority))


def _replica_set(seen: Observation, around: Surroundings, replicas: list[Pod]) -> Object | None:
    """The one ReplicaSet of a Deployment that all the replicas belong to. None during a rollout."""
    owners = {pod.owner if names.REVISION_LABEL in pod.labels else None for pod in replicas}
    owner = owners.pop() if len(owners) == 1 else None
    if owner is None or not all(pod.gated or names.NODE_STAMP in pod.annotations for pod in replicas):
        return None
    query = ReadObject((REPLICA_SETS,), seen.ref.namespace, owner.name)
    found = around.lookups.ask(query, owner.uid, _REREAD_SECONDS).value
    if found is None or found.object.uid != owner.uid or found.object.deleting or found.object.too_deep:
        return None
    return found.object if found.object.owner and found.object.owner.kind == DEPLOYMENTS.kind else None


def _movable(
    demand: Demand, seen: Observation, around: Surroundings, replica_set: Object, pods: list[Pod]
) -> Movable | None:
    service = _next_replica(seen, around, replica_set)
    if service is None or demand.held_back:
        return None
    leaving = {each.name for each in demand.leaving}
    # A stand-in that failed, or is on its way out, must be gone before its replica gets another.
    ending = (replacement_of(pod) for pod in seen.all_pods if stands_in_for(pod) and not pod.active)
    busy = {record.replaces for record in ending if record}
    replicas = []
    for pod in sorted(pods, key=lambda pod: pod.name):
        allocation = seen.cluster.allocation_of(pod)
        is_free = pod.name not in leaving and pod.uid not in busy
        if is_free and allocation and allocation.traffic_class is service.traffic_class:
            replicas.append(Replica(pod.name, allocation, moved_at(pod)))
    budgets = seen.cluster.limits.budgets_over(seen.ref.namespace, pods)
    return Movable(service, tuple(replicas), frozenset(name for name, _ in budgets))


def _next_replica(seen: Observation, around: Surroundings, replica_set: Object) -> Service | None:
    """What a stand-in asks for: by the real pod where one waits, and otherwise by a dry run."""
    workload, template = seen.workload, replica_set.spec["template"]
    assert workload.replicas is not None
    waiting = [pod for pod in seen.all_pods if pod.awaits_us and not seen.cluster.is_assumed(pod)]
    workload = replace(
        workload, pods=[*seen.placed, *waiting], replicas=workload.replicas._replace(template=template)
    )
    asked = service_demand(replace(seen, workload=workload), around, None)
    if asked.unconfirmed or (not waiting and expect_pod(around, seen.ref, template).refusal):
        return None
    services = [service for service, pods in asked.services.items() if pods or not waiting]
    return replace(services[0], ref=seen.ref, waiting=0) if len(services) == 1 else None
