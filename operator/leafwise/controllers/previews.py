"""The template is not the pod: LimitRanges, RuntimeClasses and webhooks add to it, and admission may refuse
it. A dry run of one pod shows what the real ones will be."""

import hashlib
from dataclasses import dataclass

import orjson

from leafwise.api.base import Json
from leafwise.api.names import GATE
from leafwise.cluster.client import ApiError
from leafwise.cluster.objects import Object
from leafwise.cluster.resources import PODS
from leafwise.cluster.shapes import full_shape, volume_claims
from leafwise.controllers.context import Context
from leafwise.controllers.templates import without_gate
from leafwise.placement.demands import Wait
from leafwise.placement.fit import Shape

OVER_QUOTA = "QuotaExceeded"
_RETRY_SECONDS = (1, 30)


@dataclass(frozen=True)
class Preview:
    spec: Json
    shape: Shape

    @property
    def priority(self) -> int:
        return int(self.spec.get("priority") or 0)

    @property
    def may_preempt(self) -> bool:
        return self.spec.get("preemptionPolicy") != "Never"


@dataclass(frozen=True)
class Refusal:
    """The cause may be mended without an edit of the job, such as a missing PriorityClass."""

    wait: Wait
    retry_at: float
    pause: float


class Previews:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[str, tuple[str, Preview | Refusal]] = {}

    def of(self, owner: Object, template: Json) -> Preview | Refusal:
        wanted = digest(template)
        known, answer = self._known.get(owner.uid, ("", None))
        if known != wanted:
            answer = None
        if answer is None or (isinstance(answer, Refusal) and answer.retry_at <= self._context.clock()):
            pause = min(answer.pause * 2, _RETRY_SECONDS[1]) if answer else _RETRY_SECONDS[0]
            answer = self._try(owner, template, pause)
            self._known[owner.uid] = (wanted, answer)
        return answer

    def shape(self, work: str, owner: Object, preview: Preview) -> Shape:
        return self._context.constraints.apply(
            work, owner.namespace, preview.shape, volume_claims(preview.spec)
        )

    def as_written(self, owner: Object, template: Json) -> Json:
        """The template for the Job or the Deployment. Where the webhook was seen to add the gate it is left
        out, so that replicas can be replaced with no operator."""
        preview = self.of(owner, template)
        gates = preview.spec.get("schedulingGates", ()) if isinstance(preview, Preview) else ()
        return (
            without_gate(template) if self._context.settings.webhook and {"name": GATE} in gates else template
        )

    def forget(self, uid: str) -> None:
        self._known.pop(uid, None)

    def retry_refused(self, uid: str) -> None:
        if isinstance(self._known.get(uid, ("", None))[1], Refusal):
            self.forget(uid)

    def _try(self, owner: Object, template: Json, pause: float) -> Preview | Refusal:
        metadata = {key: template["metadata"].get(key) for key in ("labels", "annotations")}
        metadata |= {"namespace": owner.namespace, "generateName": f"{owner.name}-"}
        spec = (without_gate(template) if self._context.settings.webhook else template)["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        try:
            pod = self._context.client.create(PODS, pod, dry_run=True)
        except ApiError as error:
            if not error.refused:
                raise
            if self._context.settings.read_only and "cannot create resource" in str(error):
                return Preview(pod["spec"], full_shape(pod, self._context.settings.accelerators))
            # The server names the pod at random, which would make every retry a new message.
            cause = (
                str(error).partition(" is forbidden: ")[2]
                or str(error).partition(" is invalid: ")[2]
                or error
            )
            reason = OVER_QUOTA if str(cause).startswith("exceeded quota") else "PodRefused"
            wait = Wait(reason, f"The API server would refuse its pods: {cause}")
            return Refusal(wait, self._context.clock() + pause, pause)
        return Preview(pod["spec"], full_shape(pod, self._context.settings.accelerators))


def digest(value: object) -> str:
    """Stored on objects, so it must never change."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
