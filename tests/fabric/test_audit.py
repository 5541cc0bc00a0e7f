from pathlib import Path

import pytest

from leafwise.api.fabric import FabricSpec
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.cables import CableSurvey, HostCable, SwitchCable
from leafwise.discovery.links import weak_links
from leafwise.fabric.audit import audit, sample
from leafwise.fabric.capacity import oversubscription
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from tests.discovery.running import discover
from tests.discovery.samples import CABLE_LIST
from tests.fabric.builders import graph_of

HEALTHY = {"n[1-4]": "a0 a1", "n[5-8]": "b0 b1"}

# Each finding as type, host, port, where it is, and where it belongs.
CASES = {
    "healthy": (HEALTHY, []),
    "swapped": (HEALTHY | {"n9": "b1 b0"}, ["SwappedRails n9 rail 0 b1 b0", "SwappedRails n9 rail 1 b0 b1"]),
    "a port in another group": (HEALTHY | {"n9": "b0 a1"}, ["WrongGroup n9 rail 1 a1 b1"]),
    "a port on an unknown switch": (HEALTHY | {"n9": "b0 x"}, ["WrongLeaf n9 rail 1 x b1"]),
    "a whole node in another group": (
        {"n[1,3-4]": "a0 a1", "n[2,5-8]": "b0 b1"},
        ["WrongGroup n2 rail 0 b0 a0"],
    ),
    "numbers that alternate by design": ({"n[1,3,5,7]": "a0 a1", "n[2,4,6,8]": "b0 b1"}, []),
    "a missing port": (HEALTHY | {"n9": "- b1"}, ["MissingPort n9 rail 0 None b0"]),
    "a leaf that is down": (HEALTHY | {"n9": "c0 -"}, ["MissingPort n9 rail 1 None None"]),
    "a login node has one port by design": (HEALTHY | {"login1": "b1 -"}, []),
    "so has a smaller kind of group": ({"n[1-4]": "a b c d", "n[5-6]": "e f - -"}, []),
    "one host has an extra port": (HEALTHY | {"n9": "b0 b1 x"}, []),
}


@pytest.mark.parametrize(("wiring", "expected"), CASES.values(), ids=CASES)
def test_wiring(wiring: dict[str, str], expected: list[str]) -> None:
    findings = audit(graph_of(wiring))
    assert [f"{f.type} {f.host} {f.port} {f.leaf} {f.expected_leaf}" for f in findings] == expected
    for each in findings:
        assert all(
            word in each.message for word in (each.host, each.port, each.leaf, each.expected_leaf) if word
        )


def test_slow_and_narrow_links() -> None:
    odd = {"n1": (100, 4), "n2": (100, 2), "store1": (100, 4), "store2": (100, 4)}
    cables = [HostCable(f"n{n}", "ib0", "a", 200, 4) for n in range(3, 8)]
    cables += [HostCable(host, "ib0", "a", *rate) for host, rate in odd.items()]
    cables += [SwitchCable("a", "s", *rate) for rate in [(200, 4)] * 3 + [(100, 4), (50, 1)]]
    survey = CableSurvey(cables=tuple(cables))
    graph = build_graph("f", fabric_spec(survey))
    assert [f"{each.type}: {each.message}" for each in audit(graph, weak_links(survey))] == [
        "SlowLink: n1 ib0 on a runs at 100 Gb/s; its neighbours run at 200",
        "NarrowLink: n2 ib0 on a is 2x wide (100 Gb/s); its neighbours are 4x",
        "SlowLink: 1 link(s) between a and s: 100 Gb/s, where their other links run at 200",
        "NarrowLink: 1 link(s) between a and s: 1x wide, where their other links are 4x",
    ]
    assert [(each.type, each.host) for each in audit(graph)] == [("SlowLink", "n1"), ("SlowLink", "n2")]


def test_uplinks() -> None:
    leaves = {"a": (4, 400), "b": (4, 400), "c": (4, 300), "d": (4, 200), "small": (1, 100)}
    spec = {
        "linkGbps": 100,
        "wiring": [{"nodes": f"{leaf}[1-{hosts}]", "leaves": [leaf]} for leaf, (hosts, _) in leaves.items()],
        "switches": [{"name": leaf, "uplinkGbps": gbps} for leaf, (_, gbps) in leaves.items()],
    }
    graph = build_graph("f", FabricSpec.model_validate(spec))
    assert [(each.type, each.leaf) for each in audit(graph)] == [
        ("ShortOfUplinks", "c"),
        ("ShortOfUplinks", "d"),
    ]
    assert list(oversubscription(graph).items()) == [("2:1", ["d"]), ("1.33:1", ["c"])]
    healthy = build_graph("f", rail_optimised(6, 4, 8, 2))
    assert (audit(healthy), oversubscription(healthy)) == ([], {})


def test_many_findings_of_one_type_do_not_hide_another() -> None:
    findings = audit(graph_of({"n[1-200]": "a b", "n[201-300]": "a -", "n301": "b a"}))
    assert [each.type for each in sample(findings, 4)] == ["MissingPort"] * 2 + ["SwappedRails"] * 2


@pytest.mark.parametrize(
    ("nodes", "incumbents", "matched"),
    [
        ("n.east n.west", "", ""),
        ("n.east n.west", "n.west", "n.west"),
        ("n.east n.west", "n.east n.west", ""),
        ("n.east n", "n.east", "n"),
        ("n.east", "", "n.east"),
    ],
)
def test_one_host_is_one_node(nodes: str, incumbents: str, matched: str) -> None:
    graph = graph_of({"n": "a"}).among(nodes.split(), incumbents.split())
    assert [node for node in nodes.split() if graph.find(node)] == matched.split()
    assert {each.host for each in audit(graph)} == set(nodes.split()) - set(matched.split())


def test_strict_fails_on_findings_and_still_prints_the_fabric(tmp_path: Path) -> None:
    assert discover("--strict", stdin=CABLE_LIST).exit_code == 0
    faulty = CABLE_LIST.replace("n4,eth1,b1\n", "")
    lenient, strict = discover(stdin=faulty), discover("--strict", stdin=faulty)
    assert (lenient.exit_code, strict.exit_code, strict.stdout) == (0, 1, lenient.stdout)
    assert "MissingPort: n4 eth1 is not cabled; its neighbours have that port on b1" in lenient.stderr

    (tmp_path / "nodes").write_text("node/n1\nnode/n2.example.com\nnode/cpu\n")
    result = discover("--strict", "--nodes", tmp_path / "nodes", stdin=CABLE_LIST)
    assert result.exit_code == 1
    assert "HostWithoutNode: 2 in all: n[3-4]" in result.stderr
    assert "NodeWithoutHost: 1 in all: cpu" in result.stderr
