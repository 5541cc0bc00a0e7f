"""What a service whose replicas are gangs asks of the planner, such as a LeaderWorkerSet that reserves.

Only its groups are workloads. Each describes the whole service, so that the reservation outlasts any one of
them, and the planner is given the description of the first.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.ref import workload_ref
from leafwise.placement.demands import Gang, GangService
from leafwise.placement.fit.requirements import Toleration
from leafwise.placement.serving.peak import with_forecast
from leafwise.workload.demand import Demand, refusal_by_policy
from leafwise.workload.gang_spec import GangSpec
from leafwise.workload.model import Unplaceable
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.reserve_ahead import forecaster
from leafwise.workload.service_demand import unpinned
from leafwise.workload.surroundings import Surroundings

# How long a new operator starts no gang, if it cannot read the owner of a service that has no pods.
_UNREAD_SECONDS = 5


def as_service(seen: Observation) -> Observation:
    """The service that a gang is a replica of, with the counts and options of the whole. Any other workload
    is returned as it is."""
    whole = seen.workload.replica_of
    if whole is None:
        return seen
    return replace(seen, workload=replace(seen.workload, replicas=whole.replicas, options=whole.options))


def note_gang_service(demand: Demand, seen: Observation, around: Surroundings, memory: Memory) -> None:
    workload, whole = seen.workload, seen.workload.replica_of
    if workload.unconfirmed and workload.placement and seen.ref.part == "0" and not workload.roster:
        until = workload.unconfirmed.since + _UNREAD_SECONDS
        demand.may_reserve = seen.now < until
        demand.wake(until if demand.may_reserve else math.inf)
    if whole is None or refusal_by_policy(seen, TrafficClass.LATENCY):
        return
    gang = _next_group(seen, around)
    if gang is None:
        return
    service = GangService(
        ref=gang.ref,
        traffic_class=gang.traffic_class,
        use=gang.use,
        obstacle=gang.obstacle,
        priority=gang.priority,
        created=gang.created,
        colocate=gang.colocate,
        near=gang.near,
        requirements=gang.main.requirements,
        replicas=whole.replicas.wanted,
        surge=whole.replicas.surge,
        reserved=whole.replicas.reserved,
        min_groups=whole.replicas.min_groups,
        gang=gang,
        described_by=seen.ref,
    )
    service = replace(service, charges=seen.cluster.limits.replica_charges(service, None))
    ahead = forecaster(memory, as_service(seen))
    if ahead:
        service, demand.forecast = with_forecast(service, ahead, seen.now)
        demand.wake(demand.forecast.changes_at)
    demand.gang_service = service


def gang_service(members: Sequence[tuple[Observation, Demand]]) -> GangService | None:
    """From all the groups of one owner. None unless one of them describes a service."""
    members = sorted(members, key=lambda each: (len(each[0].ref.part), each[0].ref.part))
    service = next((demand.gang_service for _, demand in members if demand.gang_service), None)
    if service is None:
        return None
    groups = []
    for seen, demand in members:
        held = () if seen.state is GangState.ABORTING else (*seen.allocations, *demand.reserved.values())
        nodes = sorted(each.node for each in held if each.traffic_class is TrafficClass.LATENCY)
        if nodes:
            groups.append((seen.ref, tuple(nodes)))
    # A group that is not latency, as during a change of class, is left to the queue.
    refs = (
        seen.ref
        for seen, demand in members
        if demand.gang is None or demand.gang.traffic_class is TrafficClass.LATENCY
    )
    return replace(service.with_groups(tuple(groups)), members=tuple(refs))


def _next_group(seen: Observation, around: Surroundings) -> Gang | None:
    """The group that the owner would make now, named after the owner. Until that has been read, this group's
    pods stand for it, so that a restart of the operator gives no reservation away."""
    workload, whole = seen.workload, seen.workload.replica_of
    assert whole is not None
    pods = () if workload.subject else workload.pods
    unmade = replace(seen, workload=replace(workload, pods=pods, placement=None, options=whole.options))
    try:
        gang = GangSpec(unmade, around, is_spare=True).gang(unmade.needed) if unmade.needed else None
    except Unplaceable:
        return None
    if gang and not workload.subject:
        anywhere = (Toleration(operator="Exists"),)
        pod_sets = (
            each._replace(requirements=unpinned(each.requirements)._replace(tolerations=anywhere))
            for each in gang.pod_sets
        )
        gang = replace(gang, pod_sets=tuple(pod_sets))
    return gang and replace(gang, ref=workload_ref(seen.ref.kind, *seen.ref.key))
