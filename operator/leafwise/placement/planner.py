"""The planner's entry point: one scheduling cycle over all pending workloads."""

from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.consolidation.moves import consolidate
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, Service
from leafwise.placement.fit.repulsion import with_repulsion
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.pending.hints import name_unready_fabrics
from leafwise.placement.preemption.futility import unless_futile
from leafwise.placement.queue.admission import Admission
from leafwise.placement.queue.queue import Queue
from leafwise.placement.result import SchedulingResult
from leafwise.placement.serving.bounds import within_bounds
from leafwise.placement.serving.group_reservations import with_members
from leafwise.placement.serving.partners import steer_partners
from leafwise.placement.serving.reservations import plan_latency_services
from leafwise.placement.serving.rollouts import steer_rollout
from leafwise.placement.snapshot.allocations import NOMINATED
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.queue import TeamQueue
from leafwise.placement.topology.aligned import with_rails
from leafwise.placement.topology.budget import explain_budget
from leafwise.placement.topology.group_limit import within_group_limit


def plan(
    snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, *, explain: bool = True
) -> SchedulingResult:
    """Decides which workloads start, which are evicted, and why the others stay pending.

    Without `explain` the decisions are the same, but most pending reasons are left out, which is much
    quicker.
    """
    return run_cycle(snapshot, inputs, policy, now, explain=explain).result


def run_cycle(
    snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, *, explain: bool = True
) -> CycleState:
    """Like `plan`, but returns the whole cycle state, whose snapshot includes reservations and holds."""
    inputs = with_repulsion(snapshot, inputs)
    inputs, footprints = with_rails(snapshot, inputs, policy)
    schedule = partial(unless_futile, _schedule) if policy.preempts else _schedule
    if policy.moves_replicas or inputs.leaving:
        cycle = consolidate(schedule, snapshot, inputs, policy, now, explain)
    else:
        cycle = schedule(snapshot, inputs, policy, now, explain)
    cycle.result.footprints = footprints | cycle.result.footprints
    return cycle


def _schedule(
    snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, explain: bool
) -> CycleState:
    demands: list[Gang | Service] = [*inputs.services, *inputs.gangs]
    demands.sort(key=lambda demand: (demand.traffic_class is not TrafficClass.LATENCY, demand.queue_order))
    serving = [
        each for each in demands if isinstance(each, Service) and each.traffic_class is TrafficClass.LATENCY
    ]
    had_nodes = [gang for gang in demands if isinstance(gang, Gang) and len(gang.nominated) == gang.size]
    returning = within_group_limit(snapshot, had_nodes, policy.max_serving_groups)
    while True:
        admission = Admission(CycleState(snapshot, inputs, policy, now, explain))
        returned = _serve_and_return(admission, serving, returning)
        if len(returned) == len(returning):
            break
        # A gang cannot use its nominated nodes. Plan again without it, so that inference gets them first.
        returning = returned

    result = admission.cycle.result
    # The groups of a service have had their turn with it.
    settled = {*result.starts, *result.nominations, *result.pending}
    settled |= {each.ref for each in (*serving, *returned)}
    settled |= {gang.ref for gang in had_nodes if gang.ref not in settled and admission.start_elsewhere(gang)}
    queue = TeamQueue(admission, policy.teams) if policy.teams else Queue(admission)
    queue.take([demand for demand in demands if demand.ref not in settled])
    if explain:
        admission.cycle.result.pending = admission.cycle.over_limit | admission.cycle.result.pending
        queue.explain()
        explain_budget(admission.cycle)
        name_unready_fabrics(admission.cycle)
    return admission.cycle


def _serve_and_return(admission: Admission, serving: list[Service], returning: list[Gang]) -> list[Gang]:
    """Plans inference around the nominated nodes, and returns the gangs that can go back to theirs."""

    def nominate(preemptible: bool) -> None:
        for gang in returning:
            if gang.preemptible == preemptible:
                admission.cycle.allocate(partial(gang.allocations, gang.nominated, NOMINATED))

    serving = [with_members(each, admission.cycle.inputs.gangs, returning) for each in serving]
    serving = within_bounds(admission.cycle, serving, returning)
    nominate(preemptible=False)
    steered = [steer_rollout(admission.cycle, each) for each in serving]
    plan_latency_services(admission.cycle, steer_partners(admission.cycle, steered))
    # These come after inference: a preemptible gang displaces no reservation, whether nominated or running.
    nominate(preemptible=True)
    return [gang for gang in returning if admission.return_to_nodes(gang)]
