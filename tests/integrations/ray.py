"""KubeRay's kinds, and the labels that it gives their pods."""

from typing import Any

from leafwise.sandbox import Json
from tests.integrations.builders import workload

RAY = "ray.io/"


def worker_group(name: str, replicas: int, made_from: Json, **fields: Any) -> Json:
    return {"groupName": name, "replicas": replicas, "maxReplicas": 64, "template": made_from, **fields}


def ray_spec(head: Json, *groups: Json, **fields: Any) -> Json:
    return {"headGroupSpec": {"template": head}, "workerGroupSpecs": list(groups), **fields}


def ray(kind: str, name: str, cluster: Json, **spec: Any) -> Json:
    """A RayCluster with this spec, or a RayJob or a RayService that makes one."""
    of_kind = {
        "RayCluster": cluster,
        "RayJob": {
            "entrypoint": "python train.py",
            "shutdownAfterJobFinishes": True,
            "rayClusterSpec": cluster,
        },
        "RayService": {"rayClusterConfig": cluster},
    }
    return workload(kind, name, **of_kind[kind] | spec)


def ray_labels(cluster: str, group: str = "", replica: int = 0, host: int | None = None) -> dict[str, str]:
    """Those of the head, unless it is given a group."""
    labels = {"cluster": cluster, "group": group or "headgroup", "node-type": "worker" if group else "head"}
    labels |= {"worker-group-replica-index": str(replica)} if group else {}
    labels |= {} if host is None else {"replica-host-index": str(host)}
    return {RAY + key: value for key, value in labels.items()}
