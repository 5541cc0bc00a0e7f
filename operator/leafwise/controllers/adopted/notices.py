"""An adopted workload has no status of ours, so its reasons go on its pods and into Events."""

from collections.abc import Callable, Iterable, Sequence

from leafwise.api import names
from leafwise.cluster.client import STRATEGIC
from leafwise.cluster.writer import Lane
from leafwise.controllers.adopted.owners import Owner
from leafwise.controllers.context import Context
from leafwise.controllers.telemetry.conditions import LINKS_HEALTHY
from leafwise.placement.demands import PendingReason
from leafwise.placement.pending.reasons import clipped, listed
from leafwise.records.objects import timestamp
from leafwise.records.pods import Pod, PodCondition
from leafwise.records.resources import PODS
from leafwise.workload.spelling import misspelt

# Every pod of a gang gets each new reason, but only this many get each new wording of it.
_KEPT_CURRENT = 8
_UNKNOWN_KEY = "UnknownKey"
_PLACED = PodCondition(names.ADMITTED_CONDITION, "True", "Placed", "")


def other_gates(pods: Iterable[Pod]) -> PendingReason | None:
    gates = sorted({gate for pod in pods if pod.gated for gate in pod.gated.gates} - {names.GATE})
    return (
        PendingReason("OtherGates", f"It is placed once these gates are lifted: {listed(gates)}.")
        if gates
        else None
    )


class Notices:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._announced: dict[str, dict[str, str]] = {}

    def forget(self, ref: str) -> None:
        self._announced.pop(ref, None)

    def event(
        self, pods: Sequence[Pod], owner: Owner | None, reason: str, message: str, *, warning: bool
    ) -> None:
        reporter = self._context.reporter
        if pods:
            reporter.event(PODS, min(pods, key=lambda pod: pod.name), reason, message, warning=warning)
        if owner:
            reporter.event(owner.resource, owner.object, reason, message, warning=warning)

    def tell(
        self,
        ref: str,
        pods: Sequence[Pod],
        owner: Owner | None,
        wait: PendingReason | None,
        again: Callable[[float], object],
    ) -> None:
        ledger = self._context.ledger
        self._warn_of_spelling(ref, pods, owner)
        pods = sorted(
            (pod for pod in pods if pod.active and not ledger.is_assumed(pod)), key=lambda pod: pod.name
        )
        gated, placed = [pod for pod in pods if pod.gated], [pod for pod in pods if not pod.gated]
        if wait and gated:
            place = f" It is number {wait.position} in line." if wait.position else ""
            waits = PodCondition(
                names.ADMITTED_CONDITION, "False", wait.reason, clipped(wait.message + place)
            )
            self._announce(ref, gated, owner, waits)
            self._set(gated, waits, again)
        elif not gated:
            self._announced.get(ref, {}).pop(names.ADMITTED_CONDITION, None)
        for pod in placed:
            if pod.other_scheduler and not pod.node and names.NODE_STAMP in pod.annotations:
                text = f"The scheduler {pod.other_scheduler} has yet to bind it to {pod.destination}."
                self._set(
                    [pod], PodCondition(names.ADMITTED_CONDITION, "True", "OtherScheduler", text), again
                )
            else:
                self._correct([pod], _PLACED, again)

        allocations = list(filter(None, map(ledger.allocation_of, placed)))
        verdicts = {names.ISOLATED_CONDITION: self._context.isolation.verdict(ref, allocations)}
        for remark in self._context.remarks.get(ref):
            if remark.type == LINKS_HEALTHY:
                verdicts[names.LINKS_CONDITION] = remark
        for kind, verdict in verdicts.items():
            status = "Unknown" if verdict.holds is None else str(verdict.holds)
            condition = PodCondition(kind, status, verdict.reason, clipped(verdict.message))
            if verdict.holds is False:
                self._announce(ref, placed, owner, condition)
                # Pods that an administrator has classified are promised no edit.
                self._set([pod for pod in placed if names.CLASS_LABEL in pod.labels], condition, again)
            else:
                self._announced.get(ref, {}).pop(kind, None)
                self._correct(placed, condition, again)

    def _warn_of_spelling(self, ref: str, pods: Sequence[Pod], owner: Owner | None) -> None:
        text = misspelt((pod.labels, pod.annotations) for pod in pods)
        if text and text != self._announced.setdefault(ref, {}).get(_UNKNOWN_KEY):
            self._announced[ref][_UNKNOWN_KEY] = text
            self.event(pods, owner, _UNKNOWN_KEY, text, warning=True)

    def _announce(self, ref: str, pods: Sequence[Pod], owner: Owner | None, condition: PodCondition) -> None:
        announced = self._announced.setdefault(ref, {})
        on_pod = pods[0].condition(condition.type) if pods else None
        if condition.reason not in (announced.get(condition.type), on_pod and on_pod.reason):
            self.event(pods, owner, condition.reason, condition.message, warning=True)
        announced[condition.type] = condition.reason

    def _correct(
        self, pods: Sequence[Pod], condition: PodCondition, again: Callable[[float], object]
    ) -> None:
        """Good news is written only over bad, which saves a write for each pod that never waited."""
        self._set([pod for pod in pods if pod.condition(condition.type)], condition, again)

    def _set(self, pods: Sequence[Pod], condition: PodCondition, again: Callable[[float], object]) -> None:
        if self._context.settings.observe_only:
            return
        for index, pod in enumerate(pods):
            old = pod.condition(condition.type)
            if old != condition and not (old and old.reason == condition.reason and index >= _KEPT_CURRENT):
                self._write(pod, condition, old, again)

    def _write(
        self, pod: Pod, condition: PodCondition, old: PodCondition | None, again: Callable[[float], object]
    ) -> None:
        context, store = self._context, self._context.cache.pods
        fields = condition._asdict()
        if old is None or old.status != condition.status:
            fields["lastTransitionTime"] = timestamp(context.clock())
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [fields]}}

        def done(written: Pod) -> None:
            store.refresh(written)
            again(0)

        context.writer.submit(
            Lane.STATUS,
            (condition.type, pod.uid),
            lambda: store.read(context.client.patch(PODS, *pod.key, patch, STRATEGIC, "status")),
            done,
            lambda error: again(context.clock() + 2),
        )
