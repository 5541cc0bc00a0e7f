"""An InferenceJob's status."""

from leafwise.api import names
from leafwise.api.inference import InferenceJobSpec, InferenceJobStatus
from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.resources import DEPLOYMENTS
from leafwise.workload.conditions import Condition, Findings, shortfall_of, stored_conditions
from leafwise.workload.lookups import refusal_of_replicas
from leafwise.workload.observation import Observation
from leafwise.workload.service_conditions import capacity_conditions, leaf_groups

_STALLED_ROLLOUT = (
    " The rollout waits for this room: raise strategy.rollingUpdate.maxUnavailable to go on without."
)
# For any other reason, such as isolation, the new pod would still wait, and the service would be one short.
_FREED_BY_AN_OLD_POD = (
    Reason.INSUFFICIENT_CAPACITY,
    Reason.LEAF_GROUP_LIMIT,
    Reason.ROOM_RESERVED,
    Reason.TEAM_LIMIT_REACHED,
)


def inference_status(seen: Observation, findings: Findings, now: float) -> InferenceJobStatus:
    assert seen.workload.subject is not None
    job, pending = seen.workload.subject.object, findings.pending
    spec = InferenceJobSpec.model_validate(job.spec)
    deployment = next(filter(job.owns, seen.cluster.made_for(DEPLOYMENTS, seen.ref)), None)
    counts = deployment.status if deployment else {}
    groups, placed = leaf_groups(seen), len(seen.allocations)
    conditions = [
        _admitted(spec, deployment, len(seen.active), placed, groups, pending),
        findings.isolated,
        _available(spec, deployment),
        *capacity_conditions(seen, findings),
        *findings.measured,
        findings.claims,
    ]
    is_applied = deployment is not None and not (seen.workload.upkeep or seen.workload.unconfirmed)
    caught_up = is_applied and deployment and counts.get("observedGeneration") == deployment.generation
    return InferenceJobStatus(
        observed_generation=job.generation if caught_up or pending else job.status.get("observedGeneration"),
        traffic_class=TrafficClass.LATENCY if spec.slo else TrafficClass.LIGHT,
        replicas=counts.get("replicas", 0),
        ready_replicas=counts.get("readyReplicas", 0),
        updated_replicas=counts.get("updatedReplicas", 0),
        waiting_replicas=len(seen.active) - placed,
        shortfall=shortfall_of(pending),
        spare_replicas=findings.spare_replicas,
        forecast=findings.forecast,
        leaf_groups=len(groups),
        selector=f"{names.INFERENCE_JOB_LABEL}={job.name}",
        conditions=stored_conditions(job, conditions, now),
    )


def _admitted(
    spec: InferenceJobSpec,
    deployment: Object | None,
    pods: int,
    placed: int,
    groups: list[str],
    pending: PendingReason | None,
) -> Condition:
    if pending:
        surging = placed >= spec.replicas and pods > placed
        hint = _STALLED_ROLLOUT * (surging and pending.reason in _FREED_BY_AN_OLD_POD)
        return Condition("Admitted", False, pending.reason, pending.message + hint)
    refused = refusal_of_replicas(deployment) if deployment else None
    if refused:
        return Condition("Admitted", False, refused.reason, refused.message)
    if placed < spec.replicas:
        return Condition(
            "Admitted", None, "Starting", f"{placed} of {spec.replicas} replicas have a node so far."
        )
    where = f" in {counted(len(groups), 'leaf group')} ({listed(groups, 6)})" if groups else ""
    return Condition("Admitted", True, "Placed", f"{counted(placed, 'replica')}{where}.")


def _available(spec: InferenceJobSpec, deployment: Object | None) -> Condition:
    holds = bool(deployment and deployment.holds("Available"))
    available = deployment.status.get("availableReplicas", 0) if deployment else 0
    reason = "MinimumReplicasAvailable" if holds else "MinimumReplicasUnavailable"
    return Condition("Available", holds, reason, f"{available} of {spec.replicas} replicas are available.")
