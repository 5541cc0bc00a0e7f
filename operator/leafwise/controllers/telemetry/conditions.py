"""Findings as conditions, which change when the finding does and not when its numbers do."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.objects import timestamp
from leafwise.telemetry.diagnosis import Bottleneck, Diagnosis
from leafwise.telemetry.faults import Fault
from leafwise.telemetry.signals import origins
from leafwise.workload.conditions import DIAGNOSED, LINKS_HEALTHY, Condition


class Finding(NamedTuple):
    condition: Condition
    gist: Hashable = None
    """With the reason, what must differ for the condition to be written again."""


class Steady:
    """Keeps each workload's last condition until two polls in a row have found something else."""

    def __init__(self) -> None:
        self._held: dict[str, Finding] = {}
        self._doubted: set[str] = set()

    def settle(self, findings: Mapping[str, Finding]) -> dict[str, Condition]:
        differing = {
            ref
            for ref, new in findings.items()
            if (old := self._held.get(ref))
            and (old.condition.reason, old.gist) != (new.condition.reason, new.gist)
        }
        self._held = {
            ref: new if ref in differing and ref in self._doubted else self._held.get(ref, new)
            for ref, new in findings.items()
        }
        self._doubted = differing - self._doubted
        return {ref: finding.condition for ref, finding in self._held.items()}


def diagnosed(diagnosis: Diagnosis, at: float) -> Finding:
    sentences = (diagnosis.summary, *(text for _, text in diagnosis.notices), diagnosis.next_step)
    holds = None if diagnosis.verdict is Bottleneck.UNKNOWN else True
    condition = Condition(DIAGNOSED, holds, diagnosis.verdict.value, dated(" ".join(sentences), at))
    return Finding(condition, (diagnosis.subject, *(reason for reason, _ in diagnosis.notices)))


def dated(text: str, at: float) -> str:
    return f"As of {timestamp(at)}: {text}"


def links_healthy(faults: Sequence[Fault], measured: bool, remark: str) -> Condition:
    if faults:
        text = f"{counted(len(faults), 'degraded link')}: {listed(map(str, faults))}. {remark}"
        return Condition(LINKS_HEALTHY, False, "DegradedLink", text)
    if not measured:
        text = f"None of its ports is measured: that needs {origins('port_rate')}. Run `leafwise telemetry`."
        return Condition(LINKS_HEALTHY, None, "NotEnoughData", text)
    return Condition(
        LINKS_HEALTHY, True, "NoDegradedLink", "No measured port is down, slow, flapping or erring."
    )


def unavailable(kind: str, why: str) -> Condition:
    text = f"Prometheus cannot be read: {why}. Placement goes on without it."
    return Condition(kind, None, "PrometheusUnavailable", text)
