"""The template is not the pod: LimitRanges, RuntimeClasses and webhooks add to it, and admission may refuse
it. A dry run of one pod shows what the real ones will be."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import orjson

from leafwise.api.base import Json
from leafwise.api.names import GATE
from leafwise.cluster.client import ApiError
from leafwise.controllers.context import Context
from leafwise.placement.demands import PendingReason
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.records.objects import Object
from leafwise.records.requirements import full_requirements, volume_claims
from leafwise.records.resources import PODS, VOLUME_CLAIMS
from leafwise.workload.templates import without_gate

OVER_QUOTA = "QuotaExceeded"
_RETRY_SECONDS = (1, 30)
_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.25
_UNANSWERED = PendingReason(
    "Checking", "A dry run of one pod has no answer yet. Is an admission webhook slow?"
)


@dataclass(frozen=True)
class Preview:
    spec: Json
    requirements: PodRequirements

    @property
    def priority(self) -> int:
        return int(self.spec.get("priority") or 0)

    @property
    def may_preempt(self) -> bool:
        return self.spec.get("preemptionPolicy") != "Never"


@dataclass(frozen=True)
class Refusal:
    """The cause may be mended without an edit of the job, such as a missing PriorityClass."""

    wait: PendingReason
    retry_at: float
    pause: float


@dataclass
class _Trial:
    digest: str
    under_way: Future[Preview | PendingReason] | None = None
    answer: Preview | Refusal | None = None


class Previews:
    def __init__(self, context: Context, *, gated_by_webhook: bool = False) -> None:
        self._context = context
        self._gated_by_webhook = gated_by_webhook
        self._trials: dict[str, _Trial] = {}
        self._slow_until: dict[str, float] = {}
        self._threads = ThreadPoolExecutor(8, "dry-run")

    def of(self, owner: Object, template: Json) -> Preview | Refusal:
        """Somebody's webhook may hang, so the loop waits only briefly, only for a first answer, and not in a
        namespace where it has just waited in vain."""
        now, wanted = self._context.clock(), digest(template)
        trial = self._trials.get(owner.uid)
        if trial is None or trial.digest != wanted:
            trial = self._trials[owner.uid] = _Trial(wanted)
        last = trial.answer
        if isinstance(last, Preview) or (last and now < last.retry_at):
            return last
        trial.under_way = trial.under_way or self._threads.submit(self._try, owner, template)
        waits = not last and now >= self._slow_until.get(owner.namespace, 0)
        try:
            with self._context.client.turns.waiting():
                result = trial.under_way.result(_PATIENCE_SECONDS if waits else 0)
        except TimeoutError:
            if waits:
                self._slow_until[owner.namespace] = now + _RETRY_SECONDS[1]
            trial.answer = Refusal(
                last.wait if last else _UNANSWERED, now + _POLL_SECONDS, last.pause if last else 0
            )
            return trial.answer
        except ApiError:
            trial.under_way = None
            raise
        pause = min(max(last.pause * 2 if last else 0, _RETRY_SECONDS[0]), _RETRY_SECONDS[1])
        trial.under_way = None
        trial.answer = result if isinstance(result, Preview) else Refusal(result, now + pause, pause)
        return trial.answer

    def requirements(self, ref: str, owner: Object, preview: Preview) -> PodRequirements:
        return self._context.constraints.apply(
            ref, owner.namespace, preview.requirements, volume_claims(preview.spec)
        )

    def as_written(self, owner: Object, template: Json) -> Json:
        """Where the webhook was seen to add the gate it is left out, so that replicas can be replaced with no
        operator."""
        preview = self.of(owner, template)
        gates = preview.spec.get("schedulingGates", ()) if isinstance(preview, Preview) else ()
        return without_gate(template) if self._gated_by_webhook and {"name": GATE} in gates else template

    def forget(self, uid: str) -> None:
        self._trials.pop(uid, None)

    def retry_refused(self, uid: str) -> None:
        if (trial := self._trials.get(uid)) and isinstance(trial.answer, Refusal):
            trial.answer = replace(trial.answer, retry_at=0)

    def _try(self, owner: Object, template: Json) -> Preview | PendingReason:
        """It runs on a thread of its own."""
        client, settings = self._context.client, self._context.settings
        metadata = {key: template["metadata"].get(key) for key in ("labels", "annotations")}
        metadata |= {"namespace": owner.namespace, "generateName": f"{owner.name}-"}
        spec = (without_gate(template) if self._gated_by_webhook else template)["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        try:
            pod = client.create(PODS, pod, dry_run=True)
            for allocation in volume_claims(pod["spec"]):
                if client.get(VOLUME_CLAIMS, owner.namespace, allocation) is None:
                    return PendingReason(
                        "VolumeMissing", f"Its namespace has no PersistentVolumeClaim named {allocation}."
                    )
        except ApiError as error:
            if not (error.refused or "webhook" in str(error)):
                raise
            if not (settings.read_only and " cannot " in str(error) and " resource " in str(error)):
                return refusal(str(error))
        return Preview(pod["spec"], full_requirements(pod, settings.accelerators))


def refusal(message: str) -> PendingReason:
    """The server names the pod at random, which would make every retry a new message."""
    cause = message.partition(" is forbidden: ")[2] or message.partition(" is invalid: ")[2] or message
    reason = OVER_QUOTA if cause.startswith("exceeded quota") else "PodRefused"
    return PendingReason(reason, f"The API server refuses its pods: {cause}")


def digest(value: object) -> str:
    """Stored on objects, so it must never change."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
