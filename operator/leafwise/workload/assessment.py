"""From a Workload to all that the planner and the state machine are given of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from leafwise.records.placements import ADMITTED
from leafwise.workload.demand import Demand
from leafwise.workload.gang_demand import gang_demand
from leafwise.workload.gang_holding import with_timers
from leafwise.workload.gang_service import as_service, note_gang_service
from leafwise.workload.model import Pinnable
from leafwise.workload.move_demand import note_job_move, note_replica_moves, without_waiting_stand_ins
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.pins import expects_pinned_pods, may_start_early, pinnable_sets
from leafwise.workload.reserve_ahead import forecaster, with_history
from leafwise.workload.rollout import note_rollout
from leafwise.workload.service_demand import service_demand
from leafwise.workload.surroundings import Surroundings


@dataclass(frozen=True)
class Assessment:
    seen: Observation
    demand: Demand
    memory: Memory
    pinnable: Mapping[str, Pinnable] | None = None
    """By name, the pod sets whose missing pods can be pinned as they are created."""
    starts_early: bool = False
    """Whether it may be admitted while its owner is still making its pods."""


def assess(seen: Observation, around: Surroundings, memory: Memory) -> Assessment:
    if seen.workload.replicas:
        seen = without_waiting_stand_ins(seen)
        memory = with_history(memory, seen)
        demand = service_demand(seen, around, forecaster(memory, seen))
        note_replica_moves(demand, seen, around, memory)
        note_rollout(demand, seen, around)
        demand.note = seen.cluster.kueue.note_on(seen.gated)
        return Assessment(seen, demand, memory)
    memory = with_timers(memory, seen)
    if seen.workload.has_queued or seen.placement:
        memory = replace(memory, has_queued=True)
    starts_early = may_start_early(seen, around)
    demand = gang_demand(seen, around, memory, starts_early=starts_early)
    if not demand.unconfirmed and memory.has_queued != bool(demand.gang):
        memory = replace(memory, has_queued=bool(demand.gang))
    if seen.now < memory.spared_until:
        demand.running = None
        demand.wake(memory.spared_until)
    demand.wake(seen.workload.upkeep_at)
    if not seen.workload.is_evictable:
        demand.running = None
    demand.note = seen.workload.note or seen.cluster.kueue.note_on(seen.gated)
    note_job_move(demand, seen, around)
    memory = with_history(memory, as_service(seen))
    note_gang_service(demand, seen, around, memory)
    return Assessment(seen, demand, memory, _pinnable(seen, around, demand) or None, starts_early)


def _pinnable(seen: Observation, around: Surroundings, demand: Demand) -> Mapping[str, Pinnable]:
    if seen.state not in ADMITTED:
        return pinnable_sets(seen, around, demand.ranks) if demand.gang and demand.gang.ready else {}
    reserved = (rank for rank in seen.needed if rank.number in demand.reserved)
    return pinnable_sets(seen, around, reserved) if demand.reserved and expects_pinned_pods(seen) else {}
