"""Checks for a workload that Leafwise is not handling: no operator acts on it, or nothing gated its pods."""

from collections.abc import Iterator

from leafwise.api import names
from leafwise.placement.pending.reasons import counted
from leafwise.views.report import WorkloadReport
from leafwise.views.text import duration

_PATIENCE_SECONDS = 5
_CHECK = (
    "that the operator runs, and what its log says: find it with `kubectl get pods -A -l "
    "app.kubernetes.io/name=leafwise`, or start `leafwise run`."
)


def unattended_since(workload: WorkloadReport) -> float | None:
    """Since when the workload has needed an operator, if none has written anything about it.

    Otherwise None.
    """
    return None if workload.conditions or workload.ranks else _needs_operator_since(workload)


def _needs_operator_since(workload: WorkloadReport) -> float | None:
    if workload.job:
        return workload.job.created
    return min((pod.created for pod in workload.pods if pod.awaits_us), default=None)


def operator_notes(workload: WorkloadReport, now: float, *, has_capacity: bool = False) -> Iterator[str]:
    """A note if no operator has acted on the workload, or if it fits and has still not started."""
    fits, since = "There is room for it now. " * has_capacity, _needs_operator_since(workload)
    age = 0 if since is None else now - since
    if unattended_since(workload) is not None:
        check = "Check" if age > _PATIENCE_SECONDS else "If that lasts, check"
        yield f"{fits}No operator has acted on it in the {duration(age)} since it was made. {check} {_CHECK}"
    elif has_capacity and age > _PATIENCE_SECONDS:
        yield f"{fits}An operator starts it within seconds. If none does, check {_CHECK}"
    elif has_capacity:
        yield fits.strip()


def gate_notes(workload: WorkloadReport) -> Iterator[str]:
    """A note if pods with the class label reached kube-scheduler without the scheduling gate."""
    ungated = sum(
        pod.active
        and names.CLASS_LABEL in pod.labels
        and not pod.gated
        and pod.annotations.keys().isdisjoint((names.CLASS_STAMP, names.NODE_STAMP))
        for pod in workload.pods
    )
    if ungated and not workload.job:
        yield (
            f"It has {counted(ungated, 'pod')} with the label {names.CLASS_LABEL} that went to "
            "kube-scheduler without Leafwise's gate. Unless `leafwise release` lifted it, no webhook added "
            "it: none is installed, it was down, or it leaves this namespace out. To need no webhook, put "
            "this line in the pod template's spec, and make the pods again:"
        )
        yield f"schedulingGates: [{{name: {names.GATE}}}]"
