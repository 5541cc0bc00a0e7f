"""Node objects with no machine behind them."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from leafwise.sandbox.client import Client, Json
from leafwise.sandbox.pod_status import now


def ready_condition(ready: bool) -> Json:
    return {
        "type": "Ready",
        "status": "True" if ready else "Unknown",
        "reason": "KubeletReady" if ready else "NodeStatusUnknown",
        "lastHeartbeatTime": now(),
        "lastTransitionTime": now(),
    }


def gpu_node(
    name: str,
    *,
    gpus: int = 8,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
    resources: Mapping[str, str] | None = None,
) -> Json:
    """A Ready node of a DGX's size. ``resources`` adds to, or replaces, what it offers."""
    offered = {"cpu": "128", "memory": "2Ti", "ephemeral-storage": "4Ti", "pods": "110"}
    if gpus:
        offered["nvidia.com/gpu"] = str(gpus)
    offered.update(resources or {})
    # Without the beta labels, the node controller would patch every node to add them.
    platform = {
        f"{prefix}kubernetes.io/{key}": value
        for prefix in ("", "beta.")
        for key, value in (("os", "linux"), ("arch", "amd64"))
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **platform, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {"capacity": offered, "allocatable": offered, "conditions": [ready_condition(True)]},
    }


def add_nodes(client: Client, names: Iterable[str], **options: Any) -> list[Json]:
    """Create a node for each name; ``options`` are those of ``gpu_node``."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(client.create, [gpu_node(name, **options) for name in names]))
