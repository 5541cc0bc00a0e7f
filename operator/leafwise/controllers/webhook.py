"""The admission webhook, which gates labelled pods and gives them their network variables. It first labels
those that have their namespace's default class, and defers the claims of those that ask for aligned devices.
A pod whose node is already decided is pinned instead of gated.

The chart owns its configuration: if kopf did, an exiting replica would remove it for all.
"""

import asyncio
import secrets
import time
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import kopf
import orjson

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.controllers.loop import Loop
from leafwise.controllers.pinner import Pinner
from leafwise.records.devices.aligning import asks_to_align, deferred_claims
from leafwise.records.patches import json_patch, merge_patch, merged
from leafwise.records.pins import as_gated, was_pinned
from leafwise.records.variables import with_variables
from leafwise.workload.default_class import with_default_class
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.templates import has_gate, marks_of

# A pod that arrives while the operator starts waits this long for the policy. Then it gets only its gate,
# or nothing if it has no label.
_PATIENCE_SECONDS = 2


def register_webhook(registry: kopf.OperatorRegistry, loop: Loop) -> None:
    @kopf.on.mutate("v1", "pods", id="gate", operations=["CREATE"], registry=registry)
    async def gate(
        spec: kopf.Spec,
        meta: kopf.Meta,
        namespace: str | None,
        patch: kopf.Patch,
        warnings: list[str],
        **_: Any,
    ) -> None:
        pod: Json = {"metadata": {**meta, "namespace": namespace}, "spec": dict(spec)}
        # The API server refuses a gate on a pod that names its node. Such a pod is still reported.
        if spec.get("nodeName") or was_pinned(pod["metadata"]):
            return
        labelled = pod
        if names.CLASS_LABEL not in meta.labels:
            inherited = await _inherited_class(loop, namespace or "", pod, warnings)
            if inherited is None:
                return
            labelled = merged(pod, {"metadata": {"labels": {names.CLASS_LABEL: inherited}}})
        patch.update(merge_patch(pod, await _gated(loop, labelled)))


def with_pinning(review: kopf.WebhookFn, loop: Loop, pinner: Pinner) -> kopf.WebhookFn:
    """Answers at /pin, and leaves every other path to kopf, whose way to a JSON patch costs 2 ms a pod."""

    async def answer(request: Any, *, webhook: Any = None, **more: Any) -> Any:
        if webhook != "pin":
            return await review(request, webhook=webhook, **more)
        asked = request["request"]
        raw = asked["object"]
        pod = {"metadata": raw["metadata"] | {"namespace": asked["namespace"]}, "spec": raw["spec"]}
        response = {"uid": asked["uid"], "allowed": True}
        try:
            patch = json_patch(
                pod, await _pinned_or_gated(loop, pinner, pod, is_dry_run=bool(asked.get("dryRun")))
            )
        except BAD_INPUT:  # Validation comes after us, and says what is wrong with the pod.
            patch = []
        if patch:
            response |= {"patchType": "JSONPatch", "patch": b64encode(orjson.dumps(patch)).decode()}
        return {"apiVersion": request["apiVersion"], "kind": request["kind"], "response": response}

    return answer


async def _pinned_or_gated(loop: Loop, pinner: Pinner, pod: Json, *, is_dry_run: bool) -> Json:
    """It is called again if another webhook changes the pod afterwards, and then decides afresh."""
    if pod["spec"].get("nodeName"):
        return pod
    is_again = was_pinned(pod["metadata"])
    gated = as_gated(pod, loop.cache.state) if is_again else pod
    # A TrainingJob's pods come with their gate and their variables. Other gated pods get those earlier.
    if not has_gate(pod):
        gated = await _gated(loop, gated)
    if not loop.informed.is_set():
        return gated
    return await pinner.pinned(gated, is_first=not (is_again or is_dry_run)) or gated


async def _gated(loop: Loop, pod: Json) -> Json:
    """The pod with its gate, its deferred claims and its variables."""
    metadata, spec = pod["metadata"], dict(pod["spec"])
    if not has_gate(pod):
        spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": names.GATE}]
    await _until(loop.informed.is_set)
    if asks_to_align(marks_of(pod)[1]) and spec.get("resourceClaims") and _can_make_claims(loop):
        spec["resourceClaims"] = deferred_claims(spec["resourceClaims"], lambda: secrets.token_hex(6))
    variables = loop.cache.variables_in(metadata["namespace"]) if loop.informed.is_set() else ()
    return with_variables(pod | {"spec": spec}, variables)


def _can_make_claims(loop: Loop) -> bool:
    is_able = loop.informed.is_set() and loop.cache.devices.inventory.is_readable
    return is_able and not loop.cache.settings.observe_only


async def _inherited_class(loop: Loop, namespace: str, pod: Json, warnings: list[str]) -> str | None:
    """Only the pods of a namespace with the label are sent here, so a cache that lacks it is waited for."""

    def stated() -> str | None:
        found = loop.cache.namespaces.get(("", namespace)) if loop.informed.is_set() else None
        return found.labels.get(names.DEFAULT_CLASS_LABEL) if found else None

    await _until(lambda: stated() is not None)
    if stated() is None:
        return None
    if stated() not in names.CLASSES:
        warnings.append(f"{names.DEFAULT_CLASS_LABEL} of its namespace is ignored: use latency, bulk or auto")
    try:
        return marks_of(with_default_class(loop.cache.rules, namespace, pod))[0].get(names.CLASS_LABEL)
    except BAD_INPUT:  # Validation comes after us, and says what is wrong with the pod.
        return None


async def _until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_so() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
