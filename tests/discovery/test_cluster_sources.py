"""Node labels, agents' reports and last known wiring, without a cluster."""

import pytest

from leafwise.api.fabric import FabricSpec, NodeLabels, Transport
from leafwise.api.link_report import Port
from leafwise.discovery import node_labels, reports
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.last_known import with_last_known
from leafwise.fabric.audit import audit
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.fabric.labels import node_labels as our_labels
from tests.fabric.builders import graph_of

# Widest level first.
PRESETS = [
    ("topograph", "fabric.topograph.run/", "tier-2 tier-1 tier-0"),
    ("topograph", "network.topology.nvidia.com/", "core spine leaf"),
    ("topograph", "network.topology.nvidia.com/", "datacenter spine block"),
    ("gke", "cloud.google.com/gce-topology-", "block subblock"),
    ("eks", "topology.k8s.aws/network-node-layer-", "1 2 3"),
    ("eks", "topology.k8s.aws/network-node-layer-", "1 2 3 4"),
    ("aks", "ib/", "pkey torset"),
    ("oci", "oci.oraclecloud.com/rdma.", "hpc_island_id network_block_id local_block_id"),
    ("coreweave", "ib.coreweave.cloud/", "fabric superpod leafgroup"),
    ("coreweave", "backend.coreweave.cloud/", "fabric superpod leafgroup"),
    ("nebius", "topology.nebius.com/", "gpu-cluster-id tier-2 tier-1"),
]
OWN_KEYS = NodeLabels(leaf="l", spine="s")


def from_labels(
    source: NodeLabels, nodes: dict[str, dict[str, str]], **earlier: tuple[str, str]
) -> FabricGraph:
    return build_graph("f", fabric_spec(node_labels.read(source, nodes, earlier)))


@pytest.mark.parametrize(("preset", "prefix", "names"), PRESETS)
def test_presets(preset: str, prefix: str, names: str) -> None:
    *upper, spine, leaf = (prefix + name for name in names.split())
    places = {"n1": ("s1", "a"), "n2": ("s1", "a"), "n3": ("s1", "b"), "n4": ("s2", "c")}
    nodes = {
        node: {key: f"top{tier}" for tier, key in enumerate(upper)}
        | {spine: place[0], leaf: place[1]}
        | {"cloud.google.com/gce-topology-host": node, "topology.nebius.com/tier-0": node}
        for node, place in places.items()
    }
    hosts = from_labels(NodeLabels(preset=preset), nodes | {"cpu": {}}).attachments
    assert {node: (each.spine, each.group) for node, each in hosts.items()} == places


def test_a_leaf_keeps_its_name_when_a_namesake_comes_or_goes() -> None:
    nodes = {"n1": {"l": "1", "s": "x"}, "n2": {"l": "1", "s": "y"}}
    both = from_labels(OWN_KEYS, nodes, n2=("1", "y")).attachments
    assert (both["n1"].group, both["n2"].group) == ("x-1", "1")
    assert from_labels(OWN_KEYS, {"n1": nodes["n1"]}, n1=("x-1", "x")).groups == {"x-1"}


def test_a_node_that_lacks_the_spine_label_is_on_the_same_leaf() -> None:
    assert from_labels(OWN_KEYS, {"n1": {"l": "a", "s": "x"}, "n2": {"l": "a"}}).leaves == {"a"}


def test_coreweave_names_each_ports_leaf() -> None:
    group = {"ib.coreweave.cloud/leafgroup": "7", "ib.coreweave.cloud/superpod": "2"}
    ports = {f"ib.coreweave.cloud/neighbors.current.ibp{rail}.device": f"L{rail}" for rail in range(2)}
    graph = from_labels(NodeLabels(preset="coreweave"), {"n1": group | ports, "n2": group})
    assert graph.rails == ("ibp0", "ibp1")
    assert {(each.leaves, each.spine) for each in graph.attachments.values()} == {(("L0", "L1"), "2")}


@pytest.mark.parametrize(("rails", "bare_nodes"), [(2, 3), (2, 30), (8, 1)])
def test_a_coreweave_group_that_names_no_ports_is_one_leaf_on_every_rail(rails: int, bare_nodes: int) -> None:
    prefix = "ib.coreweave.cloud/"
    ports = {f"{prefix}neighbors.current.ibp{rail}.device": f"L{rail}" for rail in range(rails)}
    nodes = {f"a{n}": {prefix + "leafgroup": "7", prefix + "superpod": "2"} | ports for n in range(3)}
    nodes |= {f"b{n}": {prefix + "leafgroup": "8", prefix + "superpod": "2"} for n in range(bare_nodes)}
    graph = from_labels(NodeLabels(preset="coreweave"), nodes)
    assert audit(graph) == []
    assert (graph.attachments["b0"].leaves, graph.attachments["b0"].spine) == (("8",) * rails, "2")


@pytest.mark.parametrize(
    ("has", "wanted", "by_device", "taken"),
    [
        ("InfiniBand RoCE Ethernet", None, False, "InfiniBand"),
        ("RoCE Ethernet", None, False, "RoCE"),
        ("InfiniBand RoCE Ethernet", "Ethernet", False, "Ethernet"),
        ("InfiniBand RoCE Ethernet", "Ethernet", True, "RoCE Ethernet"),
        ("InfiniBand Ethernet", "RoCE", False, "Ethernet"),
        ("Ethernet", "InfiniBand", False, ""),
    ],
)
def test_the_transport_chooses_the_ports(has: str, wanted: str | None, by_device: bool, taken: str) -> None:
    ports = [Port(device=each, transport=each, leaf="a") for each in has.split()]
    survey = reports.read({"n": ports}, wanted and Transport(wanted), by_device=by_device)
    assert [cable.device for cable in survey.host_cables] == taken.split()


def test_one_report_cannot_move_its_neighbours_spine_or_merge_two_leaves() -> None:
    def port(leaf_id: str, spine: str) -> list[Port]:
        return [Port(device="ib0", transport="InfiniBand", leaf="leaf", leaf_id=leaf_id, uplinks=(spine,))]

    found = {"n1": port("1", "wrong"), "n2": port("1", "s"), "n3": port("1", "s"), "n4": port("2", "t")}
    graph = build_graph("f", fabric_spec(reports.read(found, None, by_device=False)))
    assert {(each.group, each.spine) for each in graph.attachments.values()} == {
        ("leaf-1", "s"),
        ("leaf-2", "t"),
    }


def test_the_labels_give_back_the_wiring() -> None:
    wiring = {"a[1-2]": "a/0 a1", "a3": "- a1", "b[1-2]": "b0 b1", "c": "c0"}
    graph = graph_of(wiring, {"a/0": "s0", "a1": "s1", "b0": "t", "b1": "t"})
    labels = {node: our_labels(graph, node) for node in graph.attachments}
    recalled = build_graph("test", with_last_known(FabricSpec(), labels))
    assert {node: our_labels(recalled, node) for node in labels} == labels


@pytest.mark.parametrize("value", ["no-imds-data", "unknown", "not-available", "None"])
def test_a_placeholder_is_no_switch(value: str) -> None:
    tiers = ("local_block_id", "network_block_id", "hpc_island_id")
    keys = [f"oci.oraclecloud.com/rdma.{tier}" for tier in tiers]
    values = {"n1": ("a", "s", "i"), "n2": ("a", value, "i"), "n3": ("a", "s", value), "n4": (value,) * 3}
    nodes = {node: dict(zip(keys, own, strict=True)) for node, own in values.items()}
    hosts = from_labels(NodeLabels(preset="oci"), nodes).attachments
    assert {node: (each.group, each.spine) for node, each in hosts.items()} == dict.fromkeys(
        ("n1", "n2", "n3"), ("a", "s")
    )
