"""DRA with the operator, its webhook, and the real scheduler and claim controller."""

from collections import Counter

from tests.devices.builders import (
    ALIGN,
    GPU,
    NIC,
    ask,
    claim_template,
    device_classes,
    fabric,
    job,
    service,
    slices_of,
)
from tests.support.jobs import live_pods, nodes_of, reaches, running, says
from tests.views.commands import Commands

NODES = ("a1", "a2", "b1", "b2")


def set_up(cluster):
    cluster.add_nodes(NODES, gpus=0)
    for each in (fabric(NODES), *device_classes(), *(its for node in NODES for its in slices_of(node))):
        cluster.create(each)


def devices_of(cluster, pods):
    claims = {
        claim["metadata"]["ownerReferences"][0]["uid"]: claim for claim in cluster.list("ResourceClaim")
    }
    results = (claims[pod["metadata"]["uid"]]["status"]["allocation"]["devices"]["results"] for pod in pods)
    return [[each["device"] for each in its] for its in results]


def test_devices_are_counted_for_jobs_services_and_the_map(cluster, operator):
    set_up(cluster)
    cluster.create(claim_template("one", ask(GPU)))
    cluster.create(claim_template("whole", ask(GPU, "All"), ask(NIC, 8)))
    cluster.create(job("train", 16, "one"))
    workers = running(cluster, "train", 16)
    assert sorted(Counter(nodes_of(workers)).values()) == [8, 8]
    (placement,) = cluster.list("Placement")
    assert (placement["spec"]["nodes"], placement["spec"]["class"]) == (nodes_of(workers), "Bulk")
    assert reaches(cluster, "train", "Running")["status"]["attempt"] == 1
    terms = workers[0]["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert "matchFields" in terms["nodeSelectorTerms"][0]

    cluster.create(service("serve", 3, "whole", reservedReplicas=40))
    says(cluster, "InferenceJob", "serve", "Admitted", "InsufficientCapacity", "2 short of DRA devices")
    cluster.wait_for(
        lambda: sum(bool(pod["spec"].get("nodeName")) for pod in live_pods(cluster, "serve")) == 2
    )
    admin = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    assert "GPUs: 16 serving, 16 training." in admin.text("map")

    cluster.delete("TrainingJob", "train")
    running(cluster, "serve", 3)
    cluster.wait_for(lambda: cluster.get("InferenceJob", "serve")["status"]["spareReplicas"] == 1)
    cluster.create(claim_template("odd", ask(NIC, 1, 'isQuantity("1")')))
    cluster.create(job("odd", 1, "odd"))
    says(cluster, "TrainingJob", "odd", "DevicesCounted", "ClaimsNotCounted", "isQuantity")


def test_aligned_pods_get_one_rail_and_the_gpu_beside_its_nic(cluster, stopped_operator, release):
    set_up(cluster)
    cluster.create(claim_template("pair", ask(GPU), ask(NIC)))
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    cluster.create(job("train", 4, "pair", notes=ALIGN, traffic={"class": "Bulk"}))
    cluster.create(job("tune", 4, "pair", notes=ALIGN, traffic={"class": "Bulk"}))
    cluster.create(service("serve", 3, "pair", notes=ALIGN))
    rails = {}
    for name, count in (("train", 4), ("tune", 4), ("serve", 3)):
        pods = running(cluster, name, count)
        (stamp,) = {pod["metadata"]["annotations"]["placed.leafwise.dev/network"] for pod in pods}
        rails[name] = stamp.rpartition(",")[2]
        assert devices_of(cluster, pods) == [[f"gpu-{rails[name]}", f"pci-{rails[name]}"]] * count
    assert len(set(rails.values())) == 3
    assert says(cluster, "InferenceJob", "serve", "Isolated", "ByRail")["status"] == "True"
    assert {each["spec"]["attempt"] for each in cluster.list("Placement")} == {1}

    placed = says(cluster, "TrainingJob", "train", "Admitted", "Placed")["message"]
    assert placed.endswith(f", with their NICs on rail {rails['train']}.")
    admin = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    explained = admin.text("explain", "train")
    assert f"The NICs that it claims are on rail {rails['train']}." in explained and "longer" not in explained
    planned = admin.json(
        "plan", "-f", "-", given=[job("next", 4, "pair", notes=ALIGN, traffic={"class": "Bulk"})]
    )
    assert planned["workloads"][0]["placement"]["narrowed"]["longerPercent"] == 0

    cluster.delete("TrainingJob", "tune")
    cluster.wait_for(lambda: len(cluster.list("ResourceClaim")) == 7, "its claims to go with its pods")
