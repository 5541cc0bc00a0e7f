"""Fabrics under the real operator."""

import json

import pytest

from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ApiError
from leafwise.sandbox.operator_process import OperatorProcess
from tests.discovery.running import discover, needs_data
from tests.fabric.watching import labelled, our_labels, relabel
from tests.support.cluster import Cluster
from tests.support.jobs import custom, edit, inference_job, nodes_of, running, says, training_job, waits, wire
from tests.support.paths import PUBLIC_DATA

LEAF = "leafwise.dev/leaf"
ENTRY = {"nodes": "n1", "leaves": ["a"]}


def wiring(**leaves: str) -> list[dict[str, object]]:
    return [{"nodes": node, "leaves": own.split()} for node, own in leaves.items()]


def test_the_api_server_refuses_what_it_can_see_is_wrong(cluster: Cluster) -> None:
    for spec, message in [
        ({}, "either wiring or discovery"),
        ({"wiring": [ENTRY], "discovery": {"agent": {}}}, "either wiring or discovery"),
        ({"discovery": {}}, "either nodeLabels or agent"),
        ({"discovery": {"nodeLabels": {}}}, "either a preset or"),
        ({"discovery": {"nodeLabels": {"preset": "gke", "spine": "s"}}}, "spine goes with leaf"),
        ({"discovery": {"nodeLabels": {"preset": "mine"}}}, "Unsupported value"),
        ({"discovery": {"nodeLabels": {"leaf": "not a key"}}}, "should match"),
        ({"wiring": [ENTRY], "rails": ["x", "y"]}, "one leaf for each rail"),
        ({"wiring": [ENTRY | {"leaves": [""]}]}, "at least one port"),
        ({"wiring": [ENTRY | {"portGbps": [1, 2]}]}, "one item for each leaf"),
        ({"wiring": [ENTRY], "switches": [{"name": "a", "parent": "a"}]}, "its own parent"),
    ]:
        with pytest.raises(ApiError, match=message):
            cluster.create(custom("Fabric", "bad", spec))


def test_labels_follow_edits_outlast_a_bad_one_and_go(cluster: Cluster, operator: OperatorProcess) -> None:
    cluster.add_nodes(["n1.east", "n2", "n3", "cpu"])
    cluster.create(
        custom("Fabric", "compute", {"wiring": wiring(N1="a0 a1", n2="a0 a1", n3="a1 a0", n4="b0 b1")})
    )
    says(cluster, "Fabric", "compute", "WellCabled", "Findings", "2 SwappedRails")
    labelled(cluster, "leafwise.dev/rail-1", {"n1.east": "a1", "n2": "a1", "n3": "a0"})
    status = cluster.get("Fabric", "compute")["status"]
    assert (status["unmatchedHosts"], status["unmatchedNodes"]) == (["n4"], ["cpu"])
    where = {"type": "SwappedRails", "host": "n3", "port": "rail 0", "leaf": "a1", "expectedLeaf": "a0"}
    assert where.items() <= status["findings"][0].items()

    edit(cluster, "Fabric", "compute", wiring=wiring(n1="a", n2="b"))
    labelled(cluster, LEAF, {"n1.east": "a", "n2": "b"})
    labelled(cluster, "leafwise.dev/rail-1", {})
    says(cluster, "Fabric", "compute", "WellCabled", "NoFindings")

    cluster.add_nodes(["n1.west"])
    says(cluster, "Fabric", "compute", "WellCabled", "Findings", "AmbiguousHost", "n1.west")
    cluster.create(custom("Fabric", "second", {"wiring": wiring(n2="z")}))
    says(cluster, "Fabric", "second", "Ready", "NodeOnTwoFabrics", "compute")
    cluster.delete("Fabric", "second")

    edit(cluster, "Fabric", "compute", wiring=[{"nodes": "n[1-999999999]", "leaves": ["a"]}])
    says(cluster, "Fabric", "compute", "Ready", "InvalidWiring", "limit of 100,000", "stays in use")
    operator.restart()
    cluster.create(training_job("train", 2, traffic={"class": "Bulk"}))
    assert sorted(nodes_of(running(cluster, "train", 2))) == ["n1.east", "n2"]
    labelled(cluster, LEAF, {"n1.east": "a", "n2": "b"})

    cluster.delete("Fabric", "compute")
    cluster.wait_for(lambda: not any(map(our_labels, cluster.list("Node"))))


def test_node_labels(cluster: Cluster, operator: OperatorProcess) -> None:
    leaf, spine = "topology.nebius.com/tier-1", "topology.nebius.com/tier-2"
    cluster.add_nodes(["n1", "n2", "n3"])
    created = cluster.create(custom("Fabric", "compute", {"discovery": {"nodeLabels": {"preset": "nebius"}}}))
    says(cluster, "Fabric", "compute", "Ready", "NoNodeHasLabels", leaf, spine)
    for node, name in {"n1": "1", "n2": "2"}.items():
        relabel(cluster, node, {leaf: name, spine: "x"})
    labelled(cluster, LEAF, {"n1": "1", "n2": "2"})
    relabel(cluster, "n3", {leaf: "1", spine: "y"})
    groups = {"n1": "1", "n2": "2", "n3": "y-1"}
    labelled(cluster, LEAF, groups)
    says(cluster, "Fabric", "compute", "Current", "Discovered")

    operator.kill()
    for node in groups:
        relabel(cluster, node, {leaf: None, spine: None, "example.com/rack": "r" if node == "n1" else None})
    operator.start()
    says(cluster, "Fabric", "compute", "Current", "SourceEmpty", "3 nodes")
    labelled(cluster, LEAF, groups)
    labelled(cluster, "leafwise.dev/spine", {"n1": "x", "n2": "x", "n3": "y"})
    relabel(cluster, "n3", {"leafwise.dev/fabric": None})
    labelled(cluster, LEAF, {"n1": "1", "n2": "2"})
    fabric = cluster.get("Fabric", "compute")
    assert (fabric["spec"], fabric["metadata"]["generation"]) == (created["spec"], 1)

    edit(cluster, "Fabric", "compute", discovery={"nodeLabels": {"preset": None, "leaf": "example.com/rack"}})
    labelled(cluster, LEAF, {"n1": "r"})


@pytest.mark.usefixtures("operator")
def test_three_roles_and_rails(cluster: Cluster) -> None:
    """Compute: a1-a3 on one pair of leaves. Storage: a1-a2 and a3. Frontend: all on one, from node labels."""
    wire(cluster, 3)
    for node in ("a1", "a2", "a3"):
        relabel(cluster, node, {"example.com/tor": "tor"})
    storage = {"role": "Storage", "transport": "RoCE", "wiring": wiring(a1="s1", a2="s1", a3="s2")}
    frontend = {
        "role": "Frontend",
        "transport": "Ethernet",
        "discovery": {"nodeLabels": {"leaf": "example.com/tor"}},
    }
    cluster.create(custom("Fabric", "storage", storage))
    cluster.create(custom("Fabric", "frontend", frontend))
    labelled(cluster, f"storage.{LEAF}", {"a1": "s1", "a2": "s1", "a3": "s2"})
    labelled(cluster, f"frontend.{LEAF}", dict.fromkeys(["a1", "a2", "a3"], "tor"))

    on_a1 = {"nodeSelector": {"kubernetes.io/hostname": "a1"}}
    cluster.create(inference_job("chat", 1, pod=on_a1, network={"roles": ["Frontend", "Storage"]}))
    running(cluster, "chat", 1)
    bulk = {"gpus": 4, "traffic": {"class": "Bulk"}}
    cluster.create(training_job("saves", 2, network={"roles": ["Compute", "Storage"], "rails": [0]}, **bulk))
    assert nodes_of(running(cluster, "saves", 2)) == ["a3", "a3"]
    says(cluster, "TrainingJob", "saves", "Isolated", "NoSharedLeaf", "compute", "storage")

    # It shares a storage leaf with chat, and uses none.
    cluster.create(training_job("plain", 2, network={"rails": [0]}, **bulk))
    assert set(nodes_of(running(cluster, "plain", 2))) <= {"a1", "a2"}
    cluster.create(inference_job("other-rail", 1, network={"roles": ["Compute"], "rails": [1]}))
    cluster.create(inference_job("same-rail", 1, network={"roles": ["Compute"], "rails": [0]}))
    running(cluster, "other-rail", 1)
    says(cluster, "InferenceJob", "other-rail", "Isolated", "NoSharedLeaf")
    waits(cluster, "same-rail", "IsolationConflict", kind="InferenceJob")


@pytest.mark.usefixtures("operator")
def test_recabling_moves_labels_and_isolated_and_evicts_nothing(cluster: Cluster) -> None:
    wire(cluster, 2, 1)
    cluster.create(training_job("train", 2))
    pods = running(cluster, "train", 2)
    cluster.create(inference_job("chat", 1))
    pods += running(cluster, "chat", 1)
    apart = cluster.get("Fabric", "compute")["spec"]["wiring"]

    edit(cluster, "Fabric", "compute", wiring=[*apart[:2], *wiring(b1="leaf-b0 leaf-a1")])
    labelled(cluster, "leafwise.dev/rail-1", dict.fromkeys(["a1", "a2", "b1"], "leaf-a1"))
    for kind, name in (("TrainingJob", "train"), ("InferenceJob", "chat")):
        says(cluster, kind, name, "Isolated", "LeafShared", "compute/leaf-a1")
    edit(cluster, "Fabric", "compute", wiring=apart)
    for kind, name in (("TrainingJob", "train"), ("InferenceJob", "chat")):
        says(cluster, kind, name, "Isolated", "NoSharedLeaf")
    now = running(cluster, "train", 2) + running(cluster, "chat", 1)
    assert [pod["metadata"]["uid"] for pod in now] == [pod["metadata"]["uid"] for pod in pods]


@needs_data
@pytest.mark.usefixtures("operator")
def test_selenes_two_dumps_are_two_fabrics_over_the_same_nodes(cluster: Cluster) -> None:
    cluster.add_nodes(["luna-0001", "luna-0021", "luna-0025"])
    for role in ("compute", "storage"):
        manifest = discover(PUBLIC_DATA / f"ibnetdiscover/selene-{role}.txt", "--role", role).stdout
        cluster.kubectl("apply", "--filename=-", stdin=manifest)
        says(cluster, "Fabric", role, "Ready", "Wired", "3 nodes in 2 leaf groups")
    labelled(cluster, LEAF, {"luna-0001": "LG01-01", "luna-0021": "LG02-01", "luna-0025": "LG02-01"})
    labelled(
        cluster,
        f"storage.{LEAF}",
        {"luna-0001": "SLG01-01", "luna-0021": "SLG01-01", "luna-0025": "SLG01-03"},
    )
    assert cluster.get("Fabric", "storage")["status"]["oversubscription"][0]["ratio"] == "1.6:1"


@pytest.mark.usefixtures("operator")
def test_5000_nodes_go_through_plain_kubectl_apply_and_the_status_stays_small(cluster: Cluster) -> None:
    cluster.add_nodes(["gpu-5000"])
    manifest = discover("-o", "yaml", stdin=write_dump(rail_optimised(250, 20, 8, 8))).stdout
    cluster.kubectl("apply", "--filename=-", stdin=manifest)
    labelled(cluster, "leafwise.dev/rail-7", {"gpu-5000": "leaf-250-r7"})

    entries = cluster.get("Fabric", "compute")["spec"]["wiring"]
    for entry in entries[:100]:
        entry["leaves"][3] = ""
    edit(cluster, "Fabric", "compute", wiring=entries)
    says(cluster, "Fabric", "compute", "WellCabled", "Findings", "2000 MissingPort")
    status = cluster.get("Fabric", "compute")["status"]
    assert (status["hosts"], status["unmatchedHostCount"], len(status["findings"])) == (5000, 4999, 50)
    assert len(json.dumps(status)) < 20_000
