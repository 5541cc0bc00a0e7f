"""The admission webhook, which gates labelled pods. It needs no cache, so it answers from the start.

The chart owns its configuration: if kopf did, an exiting replica would remove it for all.
"""

from pathlib import Path
from typing import Any

import kopf

from leafwise.api import names


def serve_webhook(
    registry: kopf.OperatorRegistry,
    settings: kopf.OperatorSettings,
    address: str,
    port: int,
    certificates: Path,
) -> None:
    """kopf reloads the certificate when its files change."""
    settings.admission.server = kopf.WebhookServer(
        addr=address, port=port, certfile=certificates / "tls.crt", pkeyfile=certificates / "tls.key"
    )

    @kopf.on.mutate("v1", "pods", id="gate", operations=["CREATE"], registry=registry)
    async def gate(spec: kopf.Spec, labels: kopf.Labels, patch: kopf.Patch, **_: Any) -> None:
        gates = list(spec.get("schedulingGates") or ())
        # The API server refuses a gate on a pod that names its node. Such a pod is still reported.
        if names.CLASS_LABEL in labels and not spec.get("nodeName") and {"name": names.GATE} not in gates:
            patch.spec["schedulingGates"] = [*gates, {"name": names.GATE}]
