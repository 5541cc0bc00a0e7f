import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fabric.builders import graph_of

TWO_GROUPS = {"a[1-3]": "a0 a1", "b[1-3]": "b0 b1"}

# The wiring, and the group of the node "x". Every other node belongs to the group of its first letter.
CASES = {
    "first cable missing": (TWO_GROUPS | {"x": "- b1"}, "b0"),
    "rails swapped": (TWO_GROUPS | {"x": "b1 b0"}, "b0"),
    "rails swapped on one node of two": ({"a1": "a0 a1", "x": "a1 a0"}, "a0"),
    "half in each group: the first rail decides": (TWO_GROUPS | {"x": "b0 a1"}, "b0"),
    "a stray between groups of one": ({"a1": "a0 a1", "b1": "b0 b1", "x": "a0 b1"}, "a0"),
    "most ports decide": ({"a1": "a0 a1 a2", "b1": "b0 b1 b2", "x": "a0 b1 b2"}, "b0"),
    "a cable to an unknown switch": (TWO_GROUPS | {"x": "b0 other"}, "b0"),
    "most nodes lack the first cable": ({"a[1-9]": "- a1", "x": "a0 a1"}, "a0"),
    "no node has every cable but one": ({"a[1-4]": "a0 -", "a5": "- a1", "x": "a0 a1"}, "a0"),
    "top of rack, with a stray": ({"a[1-2]": "a0 a0", "b[1-2]": "b0 b0", "x": "b0 a0"}, "b0"),
    "top of rack, with a stray, groups of one": ({"a1": "a0 a0", "b1": "b0 b0", "x": "a0 b0"}, "a0"),
    "a switch that touches every host": ({"a[1-3]": "0mgmt a0", "b1,x": "0mgmt b0"}, "b0"),
    "a one-port host on a leaf": (TWO_GROUPS | {"x": "b1"}, "b0"),
}


@pytest.mark.parametrize(("wiring", "group"), CASES.values(), ids=CASES)
def test_leaf_groups(wiring: dict[str, str], group: str) -> None:
    for ordered in (wiring, dict(reversed(wiring.items()))):
        groups = {host: each.group for host, each in graph_of(ordered).attachments.items()}
        assert groups == {host: f"{host[0]}0" for host in groups} | {"x": group}


SPINE_CASES = {
    "no switches listed": ({}, True),
    "one parent for all": (dict.fromkeys(["a0", "a1", "b0", "b1"], "s"), True),
    "a parent for each rail": ({"a0": "s0", "a1": "s1", "b0": "s0", "b1": "s1"}, True),
    "one rail differs": ({"a0": "s0", "a1": "s1", "b0": "s0", "b1": "s2"}, False),
    "same parents on other rails": ({"a0": "s0", "a1": "s1", "b0": "s1", "b1": "s0"}, False),
}


@pytest.mark.parametrize(("parents", "shared"), SPINE_CASES.values(), ids=SPINE_CASES)
def test_spines(parents: dict[str, str], shared: bool) -> None:
    hosts = graph_of(TWO_GROUPS | {"x": "a0 b1"}, parents).attachments
    assert (hosts["a1"].spine == hosts["b1"].spine) is shared
    assert hosts["x"].spine == hosts["a1"].spine


def test_a_group_whose_leaf_is_down_keeps_its_spine() -> None:
    hosts = graph_of({"a1": "a0 a1", "b1": "b0 -"}, {"a0": "s0", "a1": "s1", "b0": "s0"}).attachments
    assert hosts["b1"].spine == hosts["a1"].spine


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data(), st.integers(3, 8), st.lists(st.integers(1, 4), min_size=2, max_size=4))
def test_one_fault_moves_no_label(data: st.DataObject, rails: int, sizes: list[int]) -> None:
    """However few healthy nodes are left, each group and its one faulty node keep the group's name."""
    wiring = {}
    for group, size in enumerate(sizes):
        leaves = [f"g{group}r{rail}" for rail in range(rails)]
        wiring[f"g{group}-[1-{size}]"] = " ".join(leaves)
        rail, other = data.draw(st.permutations(range(rails)))[:2]
        fault = data.draw(st.sampled_from(["missing", "swapped", "stray"]))
        if fault == "swapped":
            leaves[rail], leaves[other] = leaves[other], leaves[rail]
        else:
            leaves[rail] = "-" if fault == "missing" else f"g{(group + 1) % len(sizes)}r{other}"
        wiring[f"g{group}-faulty"] = " ".join(leaves)
    for host, attachment in graph_of(wiring).attachments.items():
        assert attachment.group == f"{host[:2]}r0"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("abcde-", min_size=1, max_size=4).filter(lambda row: row.strip("-")), min_size=1))
def test_any_wiring_gives_one_spine_to_a_group_in_any_order(rows: list[str]) -> None:
    wiring = {f"n{index}": " ".join(row) for index, row in enumerate(rows)}
    parents = {"a": "s", "b": "s", "c": "t"}
    graph = graph_of(wiring, parents)
    assert len({(each.group, each.spine) for each in graph.attachments.values()}) == len(graph.groups)
    assert graph_of(dict(reversed(wiring.items())), parents).attachments == graph.attachments
