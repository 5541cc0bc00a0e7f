"""Living with Kueue, with constraints that only kube-scheduler knows, and with what runs already."""

import pytest

from leafwise.sandbox import ApiError
from tests.integrations.builders import (
    ADMITTED,
    GATE,
    REQUIRED,
    deployment,
    event,
    job,
    leader_worker_set,
    on_node,
    pod,
    replicated,
    stamped_classes,
    template,
    told,
)
from tests.support.auditor import Auditor
from tests.support.jobs import (
    edit,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    running,
    says,
    wire,
)

KUEUE = {"name": "kueue.x-k8s.io/topology"}


def test_kueue_has_its_turn_first_and_another_scheduler_its_turn_after(cluster, operator):
    wire(cluster, 2, 3)
    cluster.kubectl("label", "node", "b2", "b3", "flavor=spot")
    cluster.create(job("train", 2, template("train", schedulingGates=[KUEUE, GATE])))
    cluster.create(deployment("chat", 1, template("chat", "latency", 1, schedulingGates=[GATE, KUEUE])))
    pods = told(cluster, "train", "OtherGates", KUEUE["name"])
    told(cluster, "chat", "OtherGates", KUEUE["name"])
    assert [each["spec"]["schedulingGates"] for each in pods] == [[KUEUE, GATE]] * 2
    for each in pods:
        assert cluster.list("Placement") == []
        admitted = {"schedulingGates": [GATE], "nodeSelector": {"flavor": "spot"}}
        cluster.patch("Pod", each["metadata"]["name"], {"spec": admitted})
    assert sorted(nodes_of(running(cluster, "train", 2))) == ["b2", "b3"]

    cluster.create(pod("foreign", template("foreign", "latency", 1, schedulerName="volcano")))
    found = says(cluster, "Pod", "foreign", ADMITTED, "OtherScheduler", "volcano", "a1")
    assert found["status"] == "True"


@pytest.fixture
def volume(cluster):
    """Makes a claim whose volume only these nodes reach."""

    def make(name, *nodes):
        common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}
        specs = {
            "PersistentVolume": {
                "capacity": {"storage": "1Gi"},
                "local": {"path": "/data"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            },
            "PersistentVolumeClaim": {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name},
        }
        # Marked as bound, since the controller can take 15 seconds to get round to it.
        metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        for kind, spec in specs.items():
            cluster.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": common | spec})
        return [{"name": name, "persistentVolumeClaim": {"claimName": name}}]

    yield make
    cluster.delete_all("PersistentVolume")


def test_pods_with_volumes_and_affinity_start_on_allowed_leaves(cluster, stopped_operator, volume):
    classes = {"chat": "latency", "near": "latency", "train": "bulk", "stuck": "bulk", "ring": "bulk"}
    auditor = Auditor(cluster, wire(cluster, 2, 3, 2, 2), classes)
    stopped_operator.start("--gang-deadline=6")
    cluster.kubectl("label", "node", "b2", "b3", "nvidia.com/gpu.clique=rack")
    cluster.create(job("train", 2, template("train", volumes=volume("data", "b2", "b3"))))
    workers = running(cluster, "train", 2)
    assert sorted(nodes_of(workers)) == ["b2", "b3"]
    (term,) = workers[0]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    bounds = {each["key"]: each.get("values") for each in term["matchExpressions"]}
    assert (bounds["leafwise.dev/rail-1"], bounds["nvidia.com/gpu.clique"]) == (["leaf-b1"], ["rack"])
    weights = volume("weights", "b1", "d1", "d2")
    cluster.create(replicated("StatefulSet", "chat", 2, template("chat", "latency", 1, volumes=weights)))
    assert groups_of(running(cluster, "chat", 2)) == {"d": 2}
    cluster.create(job("stuck", 2, template("stuck", volumes=volume("scratch", "d1", "d2"))))

    # The planner cannot know where the cache is, and learns from the scheduler's refusals.
    cluster.create(pod("cache", template("cache", None, 0, nodeSelector=on_node("c2"))))
    running(cluster, "cache", 1)
    beside = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAffinity": {REQUIRED: [beside]}}
    cluster.create(deployment("near", 1, template("near", "latency", 1, affinity=affinity)))
    assert nodes_of(running(cluster, "near", 1)) == ["c2"]

    cluster.create(deployment("ring", 2, template("ring", "bulk", 4)))
    assert stamped_classes(running(cluster, "ring", 2)) == {"Bulk"}
    assert not any("nodeName" in each["spec"] for each in live_pods(cluster, "stuck"))
    auditor.verify()


def test_prefill_and_decode_stay_close(cluster, operator, simulated):
    """Left to itself, decode would join the other service, on the leaves that fit it more tightly."""
    wire(cluster, 3, 5)
    together = {"colocate": "llama"}
    cluster.create(deployment("other", 1, template("other", "latency", nodeSelector=on_node("a1"))))
    cluster.create(
        deployment("prefill", 1, template("prefill", "latency", 8, together, nodeSelector=on_node("b1")))
    )
    running(cluster, "other", 1), running(cluster, "prefill", 1)
    cluster.create(leader_worker_set("decode", 2, template("decode", "latency", 8, together)))
    assert groups_of(running(cluster, "decode", 2)) == {"b": 2}
    cluster.create(deployment("router", 1, template("router", "latency", 8, together)))
    assert groups_of(running(cluster, "router", 1)) == {"b": 1}


def test_prefill_and_decode_are_planned_together_and_say_when_they_are_apart(cluster, stopped_operator):
    """Placed alone, the first of them would join the other service and leave no room for the second."""
    wire(cluster, 3, 4)
    cluster.create(inference_job("other", 1, 8, {"nodeSelector": on_node("a1")}))
    for role in ("prefill", "decode"):
        job = inference_job(role, 2, 8, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
        job["spec"]["template"]["metadata"]["annotations"] = {"leafwise.dev/colocate": "llama"}
        cluster.create(job)
    stopped_operator.start()

    def colocated(role, reason):
        conditions = cluster.get("InferenceJob", role)["status"]["conditions"]
        return any((each["type"], each["reason"]) == ("Colocated", reason) for each in conditions)

    for role in ("prefill", "decode"):
        pods = running(cluster, role, 2)
        assert groups_of(pods) == {"b": 2}
        assert {pod["metadata"]["labels"]["placed.leafwise.dev/leaf-group"] for pod in pods} == {"leaf-b0"}
    cluster.wait_for(lambda: colocated("prefill", "Together") and colocated("decode", "Together"))
    edit(cluster, "InferenceJob", "decode", replicas=3)
    cluster.wait_for(lambda: colocated("decode", "Apart"))
    cluster.delete("InferenceJob", "decode")
    cluster.wait_for(lambda: colocated("prefill", "NoPartners"))


def versions(cluster):
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in cluster.list("Pod")}


def classified(traffic_class, app, **fields):
    return {"class": traffic_class, "podSelector": {"matchLabels": {"app": app}}, **fields}


def test_from_observing_to_strict(cluster, stopped_operator):
    wire(cluster, 3, 2, 2)
    here = cluster.namespace
    cluster.create(deployment("vllm", 1, template("vllm", None)))
    (first,) = nodes_of(running(cluster, "vllm", 1))
    on_its_leaves = {"leafwise.dev/leaf": f"leaf-{first[0]}0"}
    stopped_operator.start("--observe-only")
    cluster.create(job("old", 1, template("old", "bulk", schedulingGates=[], nodeSelector=on_its_leaves)))
    cluster.create(job("new", 2))
    old = running(cluster, "old", 1)
    cluster.wait_for(lambda: len(live_pods(cluster, "new")) == 2)
    untouched = versions(cluster)
    rules = [classified("Latency", "vllm", namespace=here)]
    cluster.create(policy(classify=rules))

    says(cluster, "PlacementPolicy", "default", "Isolated", "LeafShared", "2 leaves", "1 pod")
    sharer = {"work": f"Deployment {here}/vllm", "sharesWith": [f"Job {here}/old"]}
    assert cluster.get("PlacementPolicy", "default")["status"]["sharing"] == [
        {**sharer, "podsToMove": 1, "podsWithRoom": 1}
    ]
    assert "observe only" in event(cluster, "new", "ObserveOnly")
    assert versions(cluster) == untouched
    assert cluster.list("Placement") == []

    # With room kept for all seven nodes' worth of replicas, training has nowhere to go.
    cluster.kubelet.succeed(*old)
    edit(cluster, "PlacementPolicy", "default", classify=[{**rules[0], "reservedReplicas": 7}])
    stopped_operator.restart("--gang-deadline=60")
    told(cluster, "new", "RoomReserved", f"Deployment {here}/vllm")
    says(cluster, "PlacementPolicy", "default", "Isolated", "NoSharedLeaf")
    edit(cluster, "PlacementPolicy", "default", classify=[{**rules[0], "reservedReplicas": 2}])
    assert first[0] not in groups_of(running(cluster, "new", 2))
    (replica,) = running(cluster, "vllm", 1)
    assert replica["metadata"]["resourceVersion"] == untouched[replica["metadata"]["name"]]


def test_only_leafwise_writes_stamps(cluster, operator):
    wire(cluster, 1)
    cluster.kubectl(
        "create",
        "rolebinding",
        "tenant",
        "--clusterrole=edit",
        f"--serviceaccount={cluster.namespace}:default",
    )
    tenant = cluster.with_token(cluster.plane.service_account_token(cluster.namespace, "default"))
    stamp = "placed.leafwise.dev/class"

    def is_refused(write, *args):
        try:
            write(*args)
        except ApiError as error:
            return "only Leafwise writes" in error.message
        return False

    def annotate(name, key, value):
        return tenant.patch("Pod", name, {"metadata": {"annotations": {key: value}}})

    can_i = [
        "auth",
        "can-i",
        "create",
        "pods",
        "-n",
        cluster.namespace,
        f"--as=system:serviceaccount:{cluster.namespace}:default",
    ]
    cluster.wait_for(lambda: cluster.plane.run("kubectl", *can_i, check=False).returncode == 0)
    tenant.create(pod("plain", template("plain", None, 0)))
    tenant.create(pod("placed", template("placed", "bulk")))
    assert stamped_classes(running(cluster, "placed", 1)) == {"Bulk"}
    for name in ("plain", "placed"):
        assert annotate(name, "example.com/note", "mine")
        assert is_refused(annotate, name, stamp, "Latency")
    assert is_refused(annotate, "placed", stamp, None)
    assert is_refused(tenant.create, pod("forged", template("forged", None), annotations={stamp: "Latency"}))

    # The controllers of this control plane have every right, and still cannot be used to do it.
    forged = deployment("forged", 1, template("forged", None, 0))
    forged["spec"]["template"]["metadata"]["annotations"] = {stamp: "Latency"}
    tenant.create(forged)
    says(cluster, "Deployment", "forged", "ReplicaFailure", "FailedCreate", "only Leafwise writes")
    tenant.delete("Pod", "placed")
