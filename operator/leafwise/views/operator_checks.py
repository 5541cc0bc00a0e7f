"""Signs that a workload has passed Leafwise by: no operator acts on it, or nothing gated its pods."""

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


def unattended_since(work: WorkloadReport) -> float | None:
    """When it began to need an operator, if none has written anything about it."""
    return None if work.conditions or work.ranks else _needs_operator_since(work)


def _needs_operator_since(work: WorkloadReport) -> float | None:
    if work.job:
        return work.job.created
    return min((pod.created for pod in work.pods if pod.awaits_us), default=None)


def operator_notes(work: WorkloadReport, now: float, *, has_room: bool = False) -> Iterator[str]:
    room, since = "There is room for it now. " * has_room, _needs_operator_since(work)
    age = 0 if since is None else now - since
    if unattended_since(work) is not None:
        check = "Check" if age > _PATIENCE_SECONDS else "If that lasts, check"
        yield f"{room}No operator has acted on it in the {duration(age)} since it was made. {check} {_CHECK}"
    elif has_room and age > _PATIENCE_SECONDS:
        yield f"{room}An operator starts it within seconds. If none does, check {_CHECK}"
    elif has_room:
        yield room.strip()


def gate_notes(work: WorkloadReport) -> Iterator[str]:
    ungated = sum(
        pod.active
        and names.CLASS_LABEL in pod.labels
        and not pod.gated
        and pod.annotations.keys().isdisjoint((names.CLASS_STAMP, names.NODE_STAMP))
        for pod in work.pods
    )
    if ungated and not work.job:
        yield (
            f"It has {counted(ungated, 'pod')} with the label {names.CLASS_LABEL} that went to "
            "kube-scheduler without Leafwise's gate. Unless `leafwise release` lifted it, no webhook added "
            "it: none is installed, it was down, or it leaves this namespace out. To need no webhook, put "
            "this line in the pod template's spec, and make the pods again:"
        )
        yield f"schedulingGates: [{{name: {names.GATE}}}]"
