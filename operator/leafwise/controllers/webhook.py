"""The admission webhook, which gates labelled pods and gives them their network variables. It first labels
those that have their namespace's default class, and defers the claims of those that ask for aligned devices.

The chart owns its configuration: if kopf did, an exiting replica would remove it for all.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import Any

import kopf

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.controllers.loop import Loop
from leafwise.records.devices.aligning import asks_to_align, deferred_claims
from leafwise.records.variables import with_variables
from leafwise.workload.default_class import with_default_class
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.templates import marks_of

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
        # The API server refuses a gate on a pod that names its node. Such a pod is still reported.
        if spec.get("nodeName"):
            return
        if names.CLASS_LABEL not in meta.labels:
            unlabelled = {"metadata": dict(meta), "spec": dict(spec)}
            inherited = await _inherited_class(loop, namespace or "", unlabelled, warnings)
            if inherited is None:
                return
            patch.metadata.labels[names.CLASS_LABEL] = inherited
        gates = list(spec.get("schedulingGates") or ())
        if {"name": names.GATE} not in gates:
            patch.spec["schedulingGates"] = [*gates, {"name": names.GATE}]
        await _until(loop.informed.is_set)
        if asks_to_align(meta.annotations) and spec.get("resourceClaims") and _can_make_claims(loop):
            patch.spec["resourceClaims"] = deferred_claims(
                spec["resourceClaims"], lambda: secrets.token_hex(6)
            )
        pod = {"metadata": {"annotations": dict(meta.annotations)}, "spec": dict(spec)}
        furnished = with_variables(
            pod, loop.cache.variables_in(namespace or "") if loop.informed.is_set() else ()
        )
        if furnished is not pod:
            patch.metadata.annotations.update(furnished["metadata"]["annotations"])
            for group in {"initContainers", "containers"} & spec.keys():
                patch.spec[group] = furnished["spec"][group]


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
