"""A TrainingJob's status, worked out from its Placement and its pending reason."""

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason, StopReason
from leafwise.api.training import Phase, TrainingJobStatus
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.placement.result import Cause, PendingReason, Shortage, Tally
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import Object, seconds, timestamp
from leafwise.records.placements import ADMITTED, Placement
from leafwise.workload.assessment import Assessment
from leafwise.workload.claim_notes import keeps_to_claimed_nics
from leafwise.workload.conditions import Condition, Findings, shortfall_of, stored_conditions
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.observation import Observation
from leafwise.workload.pacing import HELD_BACK


def training_status(assessment: Assessment, findings: Findings, now: float) -> TrainingJobStatus | None:
    """None while there is nothing new to say."""
    seen, pending = assessment.seen, findings.pending
    workload, placement = seen.workload, seen.placement
    assert workload.subject is not None
    job = workload.subject.object
    if job.status.get("phase") in (Phase.SUCCEEDED, Phase.FAILED):
        return None
    suspend = bool(job.spec.get("suspend"))
    was_edited = workload.outcome is not None and workload.outcome.reason is StopReason.SPEC_CHANGED
    changes: dict[str, object]
    if placement and seen.state is GangState.ENDED:
        changes, conditions = _ended(job, placement)
    elif seen.is_final or was_edited:
        return None
    elif suspend:
        changes = {"phase": Phase.SUSPENDED}
        admitted = Condition("Admitted", False, "Suspended", "Set spec.suspend to false to run it.")
        conditions = [admitted, findings.isolated]
    elif placement and seen.state in ADMITTED:
        changes, admitted = _admitted(seen, placement, is_aligned=keeps_to_claimed_nics(assessment))
        changes["prediction"] = findings.prediction
        conditions = [
            admitted,
            findings.isolated,
            *findings.measured,
            *filter(None, [findings.borrowed, findings.gpu_type]),
        ]
    elif pending:
        estimate = timestamp(pending.estimated_start) if pending.estimated_start else None
        changes = {
            "queue_position": pending.position,
            "estimated_start_time": estimate,
            "shortfall": shortfall_of(pending),
        }
        last = placement.spec.message if placement else ""
        message = pending.message if last in pending.message else f"{pending.message} Last attempt: {last}"
        conditions = [Condition("Admitted", False, pending.reason, message), findings.isolated]
    else:
        return None
    if findings.claims and seen.state is not GangState.ENDED:
        conditions.append(findings.claims)
    if suspend or job.condition("Suspended"):
        conditions.append(Condition("Suspended", suspend, "Suspended" if suspend else "Resumed"))
    status = TrainingJobStatus(
        phase=Phase.PENDING,
        traffic_class=_class(assessment, job),
        attempt=seen.counters.attempt,
        restarts=seen.counters.restarts,
        runtime_seconds=seen.counters.runtime_seconds,
        last_failure=(placement and placement.spec.last_failure) or job.status.get("lastFailure"),
        conditions=stored_conditions(job, conditions, now),
    )
    return status.model_copy(update=changes)


def stored_wait(job: Object) -> PendingReason | None:
    """The lack of capacity that a job's status tells of, if it is about the job's present spec."""
    admitted, status = job.condition("Admitted"), job.status
    if "shortfall" not in status or admitted.get("observedGeneration") != job.generation:
        return None
    try:
        reason, shortfall = Reason(admitted["reason"]), status["shortfall"]
        causes = tuple(
            Cause(each["nodes"], each["cause"], tuple(each["inTheWay"]), each["moreInTheWay"])
            for each in shortfall["causes"]
        )
        shortage = Shortage("", 0, shortfall["summary"], Tally(shortfall["nodes"], causes, ""))
        estimate = seconds(status["estimatedStartTime"]) if "estimatedStartTime" in status else None
        return PendingReason(reason, admitted["message"], status.get("queuePosition"), estimate, shortage)
    except BAD_INPUT:
        return None


def _class(assessment: Assessment, job: Object) -> TrafficClass | None:
    gang, placement = assessment.demand.gang, assessment.seen.placement
    if gang:
        return gang.traffic_class
    return placement.spec.traffic_class if placement else job.status.get("class")


def _ended(job: Object, placement: Placement) -> tuple[dict[str, object], list[Condition]]:
    reason, message = placement.spec.reason, placement.spec.message
    succeeded = reason == StopReason.COMPLETED
    changes: dict[str, object] = {
        "phase": Phase.SUCCEEDED if succeeded else Phase.FAILED,
        "completion_time": placement.spec.since,
        "start_time": job.status.get("startTime"),
        "leaf_groups": job.status.get("leafGroups"),
        "spines": job.status.get("spines"),
    }
    outcome = "Complete" if succeeded else "Failed"
    return changes, [Condition("Admitted", True, reason, message), Condition(outcome, True, reason, message)]


def _admitted(
    seen: Observation, placement: Placement, *, is_aligned: bool
) -> tuple[dict[str, object], Condition]:
    traffic_class, use = seen.recorded_class
    wiring = seen.cluster.state.wiring
    reaches = [wiring.site(node).reach(use) for node in dict.fromkeys(placement.spec.nodes) if node]
    groups = list(dict.fromkeys(reach.group.partition("/")[2] for reach in reaches if reach.group))
    spines = len({reach.spine for reach in reaches if reach.spine})
    changes: dict[str, object] = {"leaf_groups": len(groups), "spines": spines}
    message = f"{counted(placement.spec.size, 'worker')} on {counted(len(reaches), 'node')}"
    if groups:
        message += f" in {counted(len(groups), 'leaf group')} ({listed(groups, 6)})"
        message += f" under {counted(spines, 'spine')}"
    stated = NetworkUse.of(seen.workload.options.network, traffic_class)
    if use.narrowed and is_aligned:
        message += f", with their NICs on {rails_in_words(use.rails)}"
    elif use.narrowed:
        message += f", leaving {rails_in_words(use.given_up(wiring.devices.rails))} to inference"
    elif use._replace(lane=None) != stated and seen.cluster.rules.may_narrow(seen.ref.namespace):
        message += ". Its pods cannot be kept to spec.network, so more rails count"
    elif use._replace(lane=None) != stated:
        message += (
            ". The PlacementPolicy does not let this namespace narrow spec.network, so every rail counts"
        )
    if seen.state is GangState.BOUND:
        changes |= {"phase": Phase.RUNNING, "start_time": placement.spec.since}
        return changes, Condition("Admitted", True, "Placed", f"{message}.")
    last = f" Last attempt: {placement.spec.message}" if placement.spec.message else ""
    behind = f" {HELD_BACK}" if seen.workload.start else ""
    return changes, Condition("Admitted", True, "Starting", f"{message}.{behind}{last}")
