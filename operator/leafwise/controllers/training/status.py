"""A TrainingJob's status, worked out from its Placement and its wait."""

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.training import Phase, TrainingJobStatus
from leafwise.controllers.context import Context
from leafwise.controllers.placements import ADMITTED, Placement
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.training.lifecycle import COMPLETED, is_final
from leafwise.controllers.training.view import JobView
from leafwise.placement.demands import PendingReason
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import timestamp


def status_of(
    context: Context, view: JobView, wait: PendingReason | None, waiting_as: TrafficClass | None
) -> TrainingJobStatus | None:
    """None while there is nothing new to say."""
    placement = view.placement
    allocations = [
        *context.ledger.cluster_state.allocations(view.job.uid),
        *filter(None, map(context.ledger.allocation_of, view.all_pods)),
    ]
    isolated = context.isolation.verdict(view.ref, allocations)
    status = TrainingJobStatus(
        phase=Phase.PENDING,
        traffic_class=waiting_as
        or (placement.spec.traffic_class if placement else view.job.status.get("class")),
        attempt=view.attempt,
        restarts=view.restarts,
        runtime_seconds=view.runtime,
    )
    changes: dict[str, object]
    if placement and view.state is GangState.ENDED:
        changes, verdicts = _ended(view, placement)
    elif is_final(view) or (view.state in ADMITTED and view.was_edited):
        return None
    elif view.spec.suspend:
        changes = {"phase": Phase.SUSPENDED}
        verdicts = [Verdict("Admitted", False, "Suspended", "Set spec.suspend to false to run it."), isolated]
    elif placement and view.state in ADMITTED:
        changes, admitted = _admitted(context, view, placement)
        verdicts = [admitted, isolated, *context.remarks.get(view.ref)]
    elif wait:
        estimate = wait.estimated_start and timestamp(wait.estimated_start)
        changes = {"queue_position": wait.position, "estimated_start_time": estimate}
        last = placement and placement.spec.message
        message = (
            f"{wait.message} Last attempt: {last}" if last and last not in wait.message else wait.message
        )
        verdicts = [Verdict("Admitted", False, wait.reason, message), isolated]
    else:
        return None
    if view.spec.suspend or view.job.condition("Suspended"):
        verdicts.append(
            Verdict("Suspended", view.spec.suspend, "Suspended" if view.spec.suspend else "Resumed")
        )
    return status.model_copy(update=changes | {"conditions": context.reporter.conditions(view.job, verdicts)})


def _ended(view: JobView, placement: Placement) -> tuple[dict[str, object], list[Verdict]]:
    reason, message, before = placement.spec.reason, placement.spec.message, view.job.status
    changes: dict[str, object] = {
        "phase": Phase.SUCCEEDED if reason == COMPLETED else Phase.FAILED,
        "completion_time": placement.spec.since,
        "start_time": before.get("startTime"),
        "leaf_groups": before.get("leafGroups"),
        "spines": before.get("spines"),
    }
    outcome = "Complete" if reason == COMPLETED else "Failed"
    return changes, [Verdict("Admitted", True, reason, message), Verdict(outcome, True, reason, message)]


def _admitted(context: Context, view: JobView, placement: Placement) -> tuple[dict[str, object], Verdict]:
    traffic_class, wiring = placement.spec.traffic_class, context.ledger.cluster_state.wiring
    use = NetworkUse.of(placement.spec.network, traffic_class)
    reaches = [wiring.site(node).reach(use) for node in dict.fromkeys(placement.spec.nodes)]
    groups = list(dict.fromkeys(reach.group.partition("/")[2] for reach in reaches if reach.group))
    spines = len({reach.spine for reach in reaches if reach.spine})
    changes: dict[str, object] = {"leaf_groups": len(groups), "spines": spines}
    changes["prediction"] = context.predictions.status(view.ref)
    if view.state is GangState.BOUND:
        changes |= {"phase": Phase.RUNNING, "start_time": placement.spec.since}
    message = f"{counted(view.spec.workers, 'worker')} on {counted(len(reaches), 'node')}"
    if groups:
        message += (
            f" in {counted(len(groups), 'leaf group')} ({listed(groups, 6)}) under {counted(spines, 'spine')}"
        )
    if use != NetworkUse.of(view.spec.network, traffic_class):
        message += (
            ". The PlacementPolicy does not let this namespace narrow spec.network, so every rail counts"
        )
    if view.state is GangState.BOUND:
        return changes, Verdict("Admitted", True, "Placed", f"{message}.")
    last = f" Last attempt: {placement.spec.message}" if placement.spec.message else ""
    return changes, Verdict("Admitted", True, "Starting", f"{message}.{last}")
