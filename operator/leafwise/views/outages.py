"""Whether replacing a service's pods is safe to advise. No advice takes a service down, or under its
budget."""

from contextlib import suppress

from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import ApiError
from leafwise.placement.pending.reasons import counted
from leafwise.records.resources import DEPLOYMENTS
from leafwise.views.report import Report
from leafwise.workload.rollout import most_unavailable

_SURGE_FIRST = "First give it a RollingUpdate strategy with maxUnavailable 0."
_THEN = "Then ask again for its command."


def rollout_harm(report: Report, name: str) -> str:
    """Sentences on the harm that a rollout of this service would do, and how to avoid it. Empty if none."""
    workload = report.workloads[name]
    ready = [pod for pod in workload.pods if pod.active and pod.ready]
    if not ready:
        return ""
    if workload.kind == "StatefulSet":
        down, remedy = 1, "First add a replica."
    elif workload.kind in ("InferenceJob", "Deployment"):
        down, remedy = _most_down(report, WorkloadRef.of(name), len(ready)), _SURGE_FIRST
    else:
        return ""
    if down >= len(ready):
        return f"A rollout would take {name} down. {remedy} {_THEN}"
    allowed = report.cache.limits.disruptions_allowed()
    budgets = report.cache.limits.budgets_over(workload.namespace, ready)
    if any(down > allowed.get(budget, 0) for budget, _ in budgets):
        lost = counted(down, "replica")
        return (
            f"A rollout would take {lost} of {name} at once, against its disruption budget. {remedy} {_THEN}"
        )
    return ""


def _most_down(report: Report, ref: WorkloadRef, ready: int) -> int:
    """All of them, if its Deployment cannot be read."""
    with suppress(ApiError):
        deployment = report.server.get(DEPLOYMENTS, *ref.key)
        if deployment:
            spec = deployment["spec"]
            return max(ready - spec.get("replicas", 1) + most_unavailable(spec), 0)
    return ready
