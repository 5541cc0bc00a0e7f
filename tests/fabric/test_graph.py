import pytest

from leafwise.api.fabric import FabricSpec
from leafwise.fabric.graph import COMMON_SPINE, Attachment, FabricError, Switch, build_graph
from leafwise.fabric.synthetic import rail_optimised
from tests.fabric.builders import graph_of


def test_every_host_has_every_rail_and_every_leaf_a_parent() -> None:
    spec = FabricSpec.model_validate(
        {
            "rails": ["mlx5_0", "mlx5_1"],
            "wiring": [
                {"nodes": "gpu", "leaves": ["a0", "a1"]},
                {"nodes": "login", "leaves": ["m"], "rails": ["ib0"]},
            ],
            "switches": [{"name": "a0", "parent": "s", "uplinkGbps": 800}, {"name": "a1", "uplinkGbps": 400}],
        }
    )
    graph = build_graph("compute", spec)
    assert graph.attachments["gpu"].devices == graph.rails == ("mlx5_0", "mlx5_1")
    assert graph.attachments["login"] == Attachment("login", ("m", ""), ("ib0", ""), "m", COMMON_SPINE)
    assert set(graph.switches.values()) == {
        Switch("a0", "s", 800),
        Switch("a1", COMMON_SPINE, 400),
        Switch("m", COMMON_SPINE, None),
        Switch("s", None, None),
        Switch(COMMON_SPINE, None, None),
    }


@pytest.mark.parametrize(
    ("wiring", "parents", "message"),
    [
        (
            {"n[1-2]": "a", "N2": "b"},
            {},
            r"N2 is in two wiring entries, spec.wiring\[0\] and spec.wiring\[1\]",
        ),
        ({"n[1-2,2]": "a"}, {}, r"wiring\[0\].nodes: node n2 is named twice"),
        ({"n1": "a", "n[2": "b"}, {}, r"wiring\[1\].nodes: .* unmatched bracket"),
        ({"n[1-60000]": "a", "m[1-60000]": "b"}, {}, r"wiring\[1\].nodes: .* limit of 100,000"),
        ({"n1": "- -"}, {}, "no port is cabled"),
        ({"n1": "a"}, {"a": "s", "s": "t", "t": "s"}, "loop: s -> t -> s"),
        ({"n1": "a"}, {"a": "a"}, "loop: a -> a"),
    ],
)
def test_impossible_wiring(wiring: dict[str, str], parents: dict[str, str], message: str) -> None:
    with pytest.raises(FabricError, match=message):
        graph_of(wiring, parents)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"rails": ["x", "y"]}, "1 given for 2 rails"),
        ({"switches": [{"name": "a"}, {"name": "a"}]}, "switch a is listed twice"),
    ],
)
def test_the_crds_rules_hold_for_a_file_too(extra: dict[str, object], message: str) -> None:
    with pytest.raises(FabricError, match=message):
        build_graph("f", FabricSpec.model_validate({"wiring": [{"nodes": "n", "leaves": ["a"]}], **extra}))


@pytest.mark.parametrize(
    ("hosts", "node", "found"),
    [
        ("GPU-1", "gpu-1", "GPU-1"),
        ("gpu-1", "GPU-1.example.com", "gpu-1"),
        ("gpu-1.Example.com", "gpu-1", "gpu-1.Example.com"),
        ("n.east,n.west", "n.west", "n.west"),
        ("n.east,n.west", "n", None),
        ("n.east", "n.west", None),
        ("10.0.0.1", "10.0.0.1", "10.0.0.1"),
        ("10.0.0.1", "10", None),
        ("10", "10.0.0.2", None),
        ("gpu-1", "gpu-10", None),
    ],
)
def test_find(hosts: str, node: str, found: str | None) -> None:
    attachment = graph_of({hosts: "a"}).find(node)
    assert (attachment and attachment.host) == found


def test_generated_fabric() -> None:
    graph = build_graph("f", rail_optimised(groups=5, nodes_per_group=4, rails=8, groups_per_spine=2))
    assert (len(graph.attachments), len(graph.groups), len(graph.leaves)) == (20, 5, 40)
    last = graph.attachments["gpu-020"]
    assert (last.group, last.spine) == ("leaf-05-r0", "spine-3")
