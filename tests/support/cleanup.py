"""Empties the shared control plane between tests.

Deleting the test's namespace is not enough: that takes seconds, while its pods hold the next test's nodes.
"""

from contextlib import suppress

from leafwise.sandbox import Json, wait_for
from leafwise.sandbox.client import NotFound
from tests.support.cluster import Cluster
from tests.support.existing import is_simulated

# Owners come before what they own, so that nothing is made again.
WORKLOADS = ("CronJob", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "Pod", "ResourceClaim")
CLUSTER_WIDE = ("Node", "RuntimeClass", "PersistentVolume", "ResourceSlice", "DeviceClass")


def clean(cluster: Cluster) -> None:
    cluster.stop_watching()
    ours = [kind for kind, resource in cluster.resources().items() if resource.group == "leafwise.dev"]
    for namespace in cluster.namespaces:
        with suppress(NotFound):
            cluster.delete("Namespace", namespace)  # From here on nothing can be created in it.
    kinds = [*ours, *WORKLOADS, *CLUSTER_WIDE]
    wait_for(lambda: sum(_sweep(cluster, kind) for kind in kinds) == 0, "the cluster to be empty")
    _delete_priorities(cluster)
    cluster.kubelet.reset()


def clean_own(cluster: Cluster) -> None:
    """On a cluster that has more in it than the tests' objects."""
    cluster.stop_watching()
    cluster.kubelet.reset()
    for namespace in cluster.namespaces:
        cluster.delete("Namespace", namespace)
    for kind in ("Fabric", "PlacementPolicy"):
        cluster.delete_all(kind)

    def is_empty(namespace: str) -> bool:
        with suppress(NotFound):
            cluster.delete_all("Pod", namespace=namespace, grace_seconds=0)
        pods = cluster.list("Pod", namespace=namespace)
        for pod in pods:
            _drop_finalizers(cluster, "Pod", pod)
        return not pods

    wait_for(lambda: all(map(is_empty, cluster.namespaces)), "the test's pods to go")
    for node in filter(is_simulated, cluster.list("Node")):
        cluster.delete("Node", node["metadata"]["name"])
    _delete_priorities(cluster)


def _delete_priorities(cluster: Cluster) -> None:
    for priority in cluster.list("PriorityClass"):
        if not priority["metadata"]["name"].startswith("system-"):
            cluster.delete("PriorityClass", priority["metadata"]["name"])


def _sweep(cluster: Cluster, kind: str) -> int:
    """Delete every object of a kind, and return how many there were."""
    objects = cluster.list(kind, namespace="*")
    for obj in objects:
        _drop_finalizers(cluster, kind, obj)
    for namespace in {obj["metadata"].get("namespace") for obj in objects}:
        with suppress(NotFound):
            cluster.delete_all(kind, namespace=namespace, grace_seconds=0)
    return len(objects)


def _drop_finalizers(cluster: Cluster, kind: str, obj: Json) -> None:
    meta = obj["metadata"]
    if meta.get("finalizers") and meta.get("deletionTimestamp"):
        with suppress(NotFound):
            cluster.patch(
                kind, meta["name"], {"metadata": {"finalizers": None}}, namespace=meta.get("namespace")
            )
