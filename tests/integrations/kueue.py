"""Kueue's own objects, for a test's namespace."""

from collections.abc import Iterator
from contextlib import contextmanager

from leafwise.sandbox import Json
from tests.support.cluster import Cluster

API_VERSION = "kueue.x-k8s.io/v1beta2"
QUEUE = "kueue.x-k8s.io/queue-name"
CHECKED, UNCHECKED = "checked", "unchecked"


def kueue_object(kind: str, name: str, **spec: object) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def queued(manifest: Json, queue: str) -> Json:
    """Suspended, as Kueue's webhook would make it."""
    manifest["metadata"]["labels"] = {QUEUE: queue}
    if manifest["apiVersion"].startswith("kubeflow.org/"):
        manifest["spec"].setdefault("runPolicy", {})["suspend"] = True
    elif manifest["kind"] != "TrainingJob":
        manifest["spec"]["suspend"] = True
    return manifest


@contextmanager
def queues(cluster: Cluster, gpus: int = 1000, **flavor: object) -> Iterator[None]:
    """Two LocalQueues, each with this quota. One has Leafwise's AdmissionCheck."""
    name = cluster.namespace
    group = {
        "coveredResources": ["nvidia.com/gpu"],
        "flavors": [{"name": name, "resources": [{"name": "nvidia.com/gpu", "nominalQuota": gpus}]}],
    }
    # A RayJob's submitter asks for these.
    rest = [{"name": "cpu", "nominalQuota": 1000}, {"name": "memory", "nominalQuota": "1Pi"}]
    group["flavors"][0]["resources"] += rest
    group["coveredResources"] += [each["name"] for each in rest]
    preemption = {"withinClusterQueue": "LowerPriority"}
    common = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": preemption}
    checks = {"admissionChecks": [{"name": name}]}
    objects = [
        kueue_object("ResourceFlavor", name, **flavor),
        kueue_object("AdmissionCheck", name, controllerName="leafwise.dev/placement"),
        kueue_object("ClusterQueue", f"{name}-{CHECKED}", **common, admissionChecksStrategy=checks),
        kueue_object("ClusterQueue", f"{name}-{UNCHECKED}", **common),
    ]
    for each in objects:
        cluster.create(each)
    for queue in (CHECKED, UNCHECKED):
        cluster.create(kueue_object("LocalQueue", queue, clusterQueue=f"{name}-{queue}"))
    try:
        yield
    finally:
        for each in objects:
            cluster.delete(each["kind"], each["metadata"]["name"])


def workload_of(cluster: Cluster, owner: str) -> Json:
    """Raises LookupError, which a wait takes for "not yet"."""
    workloads = cluster.list("Workload")
    return [each for each in workloads if each["metadata"]["ownerReferences"][0]["name"] == owner].pop()
