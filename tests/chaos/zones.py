"""The cluster that chaos runs on: its nodes in zones, and the manifests that keep a workload in one.

| zone | leaf groups | for |
| --- | --- | --- |
| canary | a, b | two workloads that must never be touched |
| open | c, d, e, f | random workloads, and every fault that is aimed at a pod or a node |
| reserved | g, h | the drill of a reservation |
| held | i | the drill of a hold |
| tenant, spare | none | hostile objects, and the pods that must be placed in spite of them |
"""

from typing import Any

from leafwise.sandbox import Json
from tests.integrations.builders import REQUIRED, job, template
from tests.support.cluster import Cluster
from tests.support.jobs import custom, training_job

ZONE = "example.com/zone"
_GROUPS = {
    "canary": {"a": 2, "b": 1},
    "open": {"c": 4, "d": 4, "e": 4, "f": 4},
    "reserved": {"g": 2, "h": 2},
    "held": {"i": 3},
}
_WIRED = {
    zone: [f"{group}{number}" for group, size in groups.items() for number in range(1, size + 1)]
    for zone, groups in _GROUPS.items()
}
NODES = _WIRED | {"tenant": ["tenant"], "spare": ["spare"]}
LEAVES = {node: (f"leaf-{node[0]}0", f"leaf-{node[0]}1") for nodes in _WIRED.values() for node in nodes}
FABRIC = custom(
    "Fabric",
    "compute",
    {
        "rails": ["mlx5_0", "mlx5_1"],
        "wiring": [{"nodes": node, "leaves": list(leaves)} for node, leaves in LEAVES.items()],
    },
)


def restore(cluster: Cluster) -> None:
    """Creates the Fabric and every node that is missing, and takes off the taints that faults have left."""
    present = {node["metadata"]["name"]: node for node in cluster.list("Node")}
    for zone, nodes in NODES.items():
        cluster.add_nodes([node for node in nodes if node not in present], labels={ZONE: zone})
    for name, node in present.items():
        if node["spec"].get("taints"):
            cluster.patch("Node", name, {"spec": {"taints": None}})
    cluster.apply(FABRIC)


def add_volumes(cluster: Cluster) -> None:
    """Makes bound claims that every node reaches. The operator has to read them, and reads can fail."""
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    for name in ("weights", "dataset", "scratch"):
        specs = {
            "PersistentVolume": {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}},
            "PersistentVolumeClaim": {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name},
        }
        # Marked as bound, since the controller can take 15 seconds to get round to it.
        metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        for kind, spec in specs.items():
            cluster.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": common | spec})


def mounts(claim: str) -> list[Json]:
    """A pod's volumes, with one of the claims that `add_volumes` makes."""
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}}]


def within(zone: str, **spec: Any) -> Json:
    """Fields of a pod's spec."""
    return {"nodeSelector": {ZONE: zone}, **spec}


def on_group(group: str) -> Json:
    """A pod's affinity for the nodes of one leaf group."""
    nodes = [node for node in LEAVES if node[0] == group]
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def bulk_gang(
    kind: str, name: str, pods: int, gpus: int, pod: Json, *, preemptible: bool = False, retries: int = 0
) -> Json:
    """A TrainingJob or a labelled Job. It is bulk, so it cannot start while there is no Fabric."""
    if kind == "TrainingJob":
        traffic = {"class": "Bulk"}
        return training_job(
            name, pods, gpus, pod, traffic=traffic, preemptible=preemptible, maxRestarts=retries
        )
    notes = {"preemptible": "true"} if preemptible else None
    return job(name, pods, template(name, "bulk", gpus, notes, **pod), backoffLimit=retries)
