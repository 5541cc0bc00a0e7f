"""GPUs that differ, and preferences, on the real control plane."""

import pytest

from leafwise.views.narrowing import groups_of
from tests.integrations import builders as labelled
from tests.support.jobs import (
    condition,
    custom,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    running,
    says,
    training_job,
    waits,
)
from tests.views.commands import Commands

PRODUCT, MIG = "nvidia.com/gpu.product", "nvidia.com/mig-1g.10gb"
SLICED = {
    PRODUCT: "H100-SHARED",
    "nvidia.com/gpu.replicas": "4",
    "nvidia.com/gpu.sharing-strategy": "time-slicing",
}


def fabric(*groups):
    wiring = [{"nodes": f"{group}[1-9]", "leaves": [f"leaf-{group}"]} for group in groups]
    return custom("Fabric", "compute", {"wiring": wiring})


def test_types_slices_and_mig(cluster, operator):
    admin = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    cluster.add_nodes(["a1", "a4"], labels={PRODUCT: "A100"})
    cluster.add_nodes(["a2", "a3", "b1", "b2"], labels={PRODUCT: "H100"})
    cluster.add_nodes(["c1"], gpus=32, labels=SLICED)
    cluster.add_nodes(["d1", "d2"], gpus=0, labels={PRODUCT: "H100"}, resources={MIG: "7"})
    cluster.apply(fabric(*"abcd"))
    replicas = inference_job("small", 10)
    replicas["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {MIG: 1}}
    cluster.create(replicas)
    cluster.create(training_job("one", 3))
    assert nodes_of(running(cluster, "one", 3)) == ["a2", "a3", "b1"]
    says(cluster, "TrainingJob", "one", "SameGPUType", "OneType", "H100")

    (planned,) = admin.json("plan", "-f", "-", given=[labelled.job("mixed", 3)])["workloads"]
    cluster.create(labelled.job("mixed", 3))
    assert nodes_of(running(cluster, "mixed", 3)) == planned["nodes"]
    told = cluster.wait_for(lambda: condition(live_pods(cluster, "mixed")[0], "leafwise.dev/SameGPUType"))
    assert "2 types: 2 pods on A100, 1 pod on H100." in told["message"]
    assert planned["sameGpuType"] == {key: told[key] for key in ("status", "reason", "message")}
    assert told["message"] in admin.text("explain", "job/mixed")

    cluster.create(training_job("whole", 2))
    told = waits(
        cluster, "whole", "InsufficientCapacity", "1 with time-sliced GPUs", "takes shared GPUs only"
    )
    assert admin.json("explain", "whole")["wait"]["message"] == told["message"]
    cluster.create(training_job("parts", 2, pod={"nodeSelector": {PRODUCT: "H100-SHARED"}}))
    assert nodes_of(running(cluster, "parts", 2)) == ["c1", "c1"]

    running(cluster, "small", 10)
    found = admin.json("map")
    used = {use: repr(gpus) for use, gpus in found["gpus"].items() if gpus}
    assert used == {"serving": "1.43", "training": "52", "reserved": "0.43", "free": "4.14"}
    nodes = [node for group in groups_of(found["fabrics"][0]) for node in group["nodes"]]
    assert sum(node["gpus"].get("free", 0) for node in nodes) == pytest.approx(29 / 7)
    assert found["largestGang"]["workers"] == 0
    assert "By type: 16 A100, 34 H100, 8 H100 (time-sliced)." in admin.text("map")
    assert admin.json("explain", "small")["gpus"] == 1.43


def test_preferences_and_what_the_cluster_lacks(cluster, operator):
    admin = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    cluster.add_nodes(["a1", "a2"], taints=[{"key": "spot", "effect": "PreferNoSchedule"}])
    cluster.add_nodes(["a3", "a4", "b1", "c1"])
    cluster.add_nodes(["c2"], labels={"pool": "fast"})
    cluster.apply(custom("Fabric", "compute", {"discovery": {"nodeLabels": {"preset": "gke"}}}))
    cluster.create(training_job("first", 2))
    lacks = says(cluster, "Fabric", "compute", "Ready", "NoNodeHasLabels")["message"]
    waits(cluster, "first", "FabricMissing", "Fabric compute is not Ready", lacks)
    explained = admin.text("explain", "first")
    assert lacks in explained and "Preferred, so that it runs without a Fabric" in explained
    assert "has no Fabric" not in admin.text("map")

    cluster.apply(policy(isolation="Preferred"))
    assert not {"a1", "a2"} & set(nodes_of(running(cluster, "first", 2)))
    assert says(cluster, "TrainingJob", "first", "Isolated", "WiringUnknown")["status"] == "Unknown"
    cluster.delete("TrainingJob", "first")
    cluster.delete("Fabric", "compute")
    cluster.apply(fabric(*"abc"))
    says(cluster, "Fabric", "compute", "Ready", "Wired")
    cluster.wait_for(lambda: not cluster.list("Pod"))

    fast = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["fast"]}]}
    prefers = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": fast}]}
    cluster.create(inference_job("chat", 1, pod={"affinity": {"nodeAffinity": prefers}}))
    assert nodes_of(running(cluster, "chat", 1)) == ["c2"]
    (planned,) = admin.json("plan", "-f", "-", given=[training_job("train", 2)])["workloads"]
    cluster.create(training_job("train", 2))
    assert nodes_of(running(cluster, "train", 2)) == planned["nodes"] == ["a3", "a4"]

    cluster.create(training_job("typo", 2, pod={"nodeSelector": {"pool": "fats"}}))
    waits(cluster, "typo", "NeverFits", "No node has pool=fats; the cluster has fast. Add nodes with room")
