"""An InferenceJob's status."""

from collections.abc import Sequence

from leafwise.api import names
from leafwise.api.inference import InferenceJobSpec, InferenceJobStatus
from leafwise.api.network import TrafficClass
from leafwise.controllers.context import Context
from leafwise.controllers.previews import refusal
from leafwise.controllers.reporting import Verdict
from leafwise.placement.demands import PendingReason
from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.objects import Object, work_name
from leafwise.records.pods import Pod
from leafwise.records.resources import INFERENCE_JOBS

_STALLED_ROLLOUT = (
    " The rollout waits for this room: raise strategy.rollingUpdate.maxUnavailable to go on without."
)


def class_of(spec: InferenceJobSpec) -> TrafficClass:
    return TrafficClass.LATENCY if spec.slo else TrafficClass.LIGHT


def status_of(
    context: Context,
    job: Object,
    spec: InferenceJobSpec,
    deployment: Object | None,
    pods: Sequence[Pod],
    wait: PendingReason | None,
    spare: int,
) -> InferenceJobStatus:
    ref = work_name(INFERENCE_JOBS.kind, job.key)
    counts = deployment.status if deployment else {}
    active = [pod for pod in pods if pod.active]
    allocations = list(filter(None, map(context.ledger.allocation_of, active)))
    groups = sorted(
        {reach.group.partition("/")[2] for reach in context.isolation.reaches(allocations).values()} - {""}
    )
    verdicts = [
        _admitted(spec, deployment, len(active), len(allocations), groups, wait),
        context.isolation.verdict(ref, allocations),
        _available(spec, deployment),
        _reserved(spec, len(allocations) + spare) if spec.reserved_replicas else None,
        _spread(spec, len(allocations), len(groups)) if spec.min_leaf_groups > 1 else None,
        *context.remarks.get(ref),
    ]
    caught_up = deployment and counts.get("observedGeneration") == deployment.generation
    return InferenceJobStatus(
        observed_generation=job.generation if caught_up or wait else job.status.get("observedGeneration"),
        traffic_class=class_of(spec),
        replicas=counts.get("replicas", 0),
        ready_replicas=counts.get("readyReplicas", 0),
        updated_replicas=counts.get("updatedReplicas", 0),
        waiting_replicas=len(active) - len(allocations),
        spare_replicas=spare,
        leaf_groups=len(groups),
        selector=f"{names.INFERENCE_JOB_LABEL}={job.name}",
        conditions=context.reporter.conditions(job, verdicts),
    )


def _admitted(
    spec: InferenceJobSpec,
    deployment: Object | None,
    pods: int,
    placed: int,
    groups: list[str],
    wait: PendingReason | None,
) -> Verdict:
    if wait:
        surging = placed >= spec.replicas and pods > placed
        return Verdict("Admitted", False, wait.reason, wait.message + _STALLED_ROLLOUT * surging)
    if deployment and deployment.holds("ReplicaFailure"):
        cause = deployment.condition("ReplicaFailure").get("message", "")
        refused = refusal(cause)
        return Verdict("Admitted", False, refused.reason, refused.message)
    if placed < spec.replicas:
        return Verdict(
            "Admitted", None, "Starting", f"{placed} of {spec.replicas} replicas have a node so far."
        )
    where = f" in {counted(len(groups), 'leaf group')} ({listed(groups, 6)})" if groups else ""
    return Verdict("Admitted", True, "Placed", f"{counted(placed, 'replica')}{where}.")


def _available(spec: InferenceJobSpec, deployment: Object | None) -> Verdict:
    holds = bool(deployment and deployment.holds("Available"))
    available = deployment.status.get("availableReplicas", 0) if deployment else 0
    reason = "MinimumReplicasAvailable" if holds else "MinimumReplicasUnavailable"
    return Verdict("Available", holds, reason, f"{available} of {spec.replicas} replicas are available.")


def _reserved(spec: InferenceJobSpec, room: int) -> Verdict:
    if room >= spec.reserved_replicas:
        return Verdict(
            "Reserved", True, "RoomKept", f"There is isolated room for {spec.reserved_replicas} replicas."
        )
    text = (
        f"There is isolated room for {room} of {spec.reserved_replicas} replicas. More is kept as jobs end."
    )
    return Verdict("Reserved", False, "RoomShort", text)


def _spread(spec: InferenceJobSpec, placed: int, groups: int) -> Verdict:
    wanted = min(spec.min_leaf_groups, placed)
    text = f"The replicas are in {counted(groups, 'leaf group')}"
    if groups >= wanted:
        return Verdict("Spread", True, "Spread", f"{text}.")
    return Verdict("Spread", False, "Degraded", f"{text} of {wanted}: no other had room when they started.")
