"""From a Workload to all that the planner and the state machine are given of it."""

from dataclasses import dataclass, replace

from leafwise.workload.demand import Demand
from leafwise.workload.gang_demand import gang_demand
from leafwise.workload.gang_holding import with_timers
from leafwise.workload.gang_service import as_service, note_gang_service
from leafwise.workload.move_demand import note_job_move, note_replica_moves, without_waiting_stand_ins
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.reserve_ahead import forecaster, with_history
from leafwise.workload.rollout import note_rollout
from leafwise.workload.service_demand import service_demand
from leafwise.workload.surroundings import Surroundings


@dataclass(frozen=True)
class Assessment:
    seen: Observation
    demand: Demand
    memory: Memory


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
    demand = gang_demand(seen, around, memory)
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
    return Assessment(seen, demand, memory)
