"""The conditions of a workload of another kind. It has no status of ours, so they go on its pods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.traffic import Prediction
from leafwise.placement.pending.reasons import clipped
from leafwise.placement.result import PendingReason
from leafwise.records.objects import timestamp
from leafwise.records.patches import STRATEGIC
from leafwise.records.pods import Pod, PodCondition
from leafwise.records.resources import PODS
from leafwise.workload.actions import Patch
from leafwise.workload.conditions import (
    ADMITTED,
    ISOLATED,
    LINKS_HEALTHY,
    PREDICTED,
    SAME_GPU_TYPE,
    SLO_MET,
    Condition,
    Findings,
)
from leafwise.workload.observation import Observation
from leafwise.workload.service_conditions import capacity_conditions

# Every pod of a gang gets each new reason, but only this many get each new wording of it.
_KEPT_CURRENT = 8
_PLACED = Condition(ADMITTED, True, "Placed")


class PodReport(NamedTuple):
    patches: list[Patch]
    """One for each pod that is out of date."""
    warnings: list[tuple[Condition, bool]]
    """The conditions that are bad news, each with whether the pods have that reason already."""


def report_on_pods(seen: Observation, findings: Findings, now: float) -> PodReport:
    pods = sorted((pod for pod in seen.active if not seen.cluster.is_assumed(pod)), key=lambda pod: pod.name)
    by_key = {pod.key: pod for pod in pods}
    updates: dict[tuple[str, str], list[dict[str, str]]] = {}
    warnings = []
    for condition, targets, warns in _wanted(pods, findings, capacity_conditions(seen, findings)):
        kind = names.CONDITION_PREFIX + condition.type
        wanted = PodCondition(kind, condition.status, str(condition.reason), clipped(condition.message))
        if warns:
            first = targets[0].condition(kind) if targets else None
            warnings.append((condition, first is not None and first.reason == wanted.reason))
        for index, pod in enumerate(targets):
            old = pod.condition(kind)
            if old == wanted or (old and old.reason == wanted.reason and index >= _KEPT_CURRENT):
                continue
            moved = {} if old and old.status == wanted.status else {"lastTransitionTime": timestamp(now)}
            updates.setdefault(pod.key, []).append(wanted._asdict() | moved)
    patches = [
        Patch(
            PODS,
            key,
            {"metadata": {"uid": by_key[key].uid}, "status": {"conditions": each}},
            STRATEGIC,
            "status",
        )
        for key, each in updates.items()
    ]
    return PodReport(patches, warnings)


def _wanted(
    pods: Sequence[Pod], findings: Findings, capacity: Sequence[Condition]
) -> Iterator[tuple[Condition, Sequence[Pod], bool]]:
    """Each condition, the pods that should have it, and whether it is bad news.

    Good news is written only over bad, which saves a write for each pod that never waited. A diagnosis or a
    prediction is about the whole workload, and goes on its first pod.
    """
    gated, placed = [pod for pod in pods if pod.gated], [pod for pod in pods if not pod.gated]
    if findings.pending and gated:
        yield _pending(findings.pending), gated, True
    if findings.claims:
        asking = [pod for pod in pods if names.CLASS_LABEL in pod.labels]
        told = [pod for pod in asking if pod.condition(names.CONDITION_PREFIX + findings.claims.type)]
        yield findings.claims, told or asking[:1], findings.claims.holds is False
    for pod in placed:
        if pod.other_scheduler and not pod.node and names.NODE_STAMP in pod.annotations:
            text = f"The scheduler {pod.other_scheduler} has yet to bind it to {pod.destination}."
            yield Condition(ADMITTED, True, "OtherScheduler", text), [pod], False
        elif pod.condition(names.CONDITION_PREFIX + ADMITTED):
            yield _PLACED, [pod], False
    # Pods that an administrator has classified are promised no edit.
    labelled = [pod for pod in placed if names.CLASS_LABEL in pod.labels]
    predicted = [_predicted(findings.prediction)] if findings.prediction else []
    for condition in filter(
        None, (findings.isolated, findings.gpu_type, *findings.measured, *predicted, *capacity)
    ):
        having = [pod for pod in placed if pod.condition(names.CONDITION_PREFIX + condition.type)]
        if condition.type not in (ISOLATED, LINKS_HEALTHY, SAME_GPU_TYPE):
            yield condition, having or labelled[:1], condition.type == SLO_MET and condition.holds is False
        elif condition.holds is False:
            yield condition, labelled, True
        else:
            yield condition, having, False


def _pending(pending: PendingReason) -> Condition:
    ending = f" It is number {pending.position} in line." if pending.position else ""
    if pending.estimated_start:
        ending += f" It should start by {timestamp(pending.estimated_start)}."
    return Condition(ADMITTED, False, pending.reason, clipped(pending.message, ending))


def _predicted(prediction: Prediction) -> Condition:
    text = (
        f"The traffic model predicts {prediction.collective_time} for a collective, against "
        f"{prediction.best_collective_time} at best, and {prediction.step_time} for a step."
    )
    return Condition(PREDICTED, True, "TrafficModel", text)
