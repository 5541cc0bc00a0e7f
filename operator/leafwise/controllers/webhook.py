"""The admission webhook, which gates labelled pods and gives them their network variables.

The chart owns its configuration: if kopf did, an exiting replica would remove it for all.
"""

import asyncio
import time
from pathlib import Path
from typing import Any

import kopf

from leafwise.api import names
from leafwise.controllers.loop import Loop
from leafwise.records.variables import with_variables

# A pod that arrives while the operator starts waits this long for the policy. Then it gets only its gate.
_PATIENCE_SECONDS = 2


def serve_webhook(
    registry: kopf.OperatorRegistry,
    settings: kopf.OperatorSettings,
    address: str,
    port: int,
    certificates: Path,
    loop: Loop,
) -> None:
    """kopf reloads the certificate when its files change."""
    settings.admission.server = kopf.WebhookServer(
        addr=address, port=port, certfile=certificates / "tls.crt", pkeyfile=certificates / "tls.key"
    )

    @kopf.on.mutate("v1", "pods", id="gate", operations=["CREATE"], registry=registry)
    async def gate(
        spec: kopf.Spec, meta: kopf.Meta, namespace: str | None, patch: kopf.Patch, **_: Any
    ) -> None:
        # The API server refuses a gate on a pod that names its node. Such a pod is still reported.
        if names.CLASS_LABEL not in meta.labels or spec.get("nodeName"):
            return
        gates = list(spec.get("schedulingGates") or ())
        if {"name": names.GATE} not in gates:
            patch.spec["schedulingGates"] = [*gates, {"name": names.GATE}]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not loop.informed.is_set() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        pod = {"metadata": {"annotations": dict(meta.annotations)}, "spec": dict(spec)}
        furnished = with_variables(
            pod, loop.cache.variables_in(namespace or "") if loop.informed.is_set() else ()
        )
        if furnished is not pod:
            patch.metadata.annotations.update(furnished["metadata"]["annotations"])
            for group in {"initContainers", "containers"} & spec.keys():
                patch.spec[group] = furnished["spec"][group]
