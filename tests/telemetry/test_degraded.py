"""Hysteresis and the cap, for links and for conditions, in virtual time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.controllers.telemetry.conditions import Finding, Steady
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.degraded import DegradedLinks
from leafwise.telemetry.faults import REASONS, Fault, Link
from leafwise.telemetry.inventory import Host, Inventory
from leafwise.workload.conditions import Condition

UNDER = {Leaf("compute", group): {f"{group}{n}" for n in range(2)} for group in "abcd"}


def fault(where: str, reason: str = "Errors") -> dict[Link, Fault]:
    """`a0` is a node, and `a` the uplink of its leaf."""
    link = Link("compute", where[0], where if where[1:] else "", "1")
    return {link: Fault(link, reason, "")}


@pytest.mark.parametrize(
    ("seen", "marked"),
    [
        (".F.F.F.", "......."),
        (".FF.....", "..MMM..."),
        ("F....", "MMM.."),
        (".FF..F....", "..MMMMMM.."),
        (".FFttttt...", "..MMMMMMMM."),
        (".ttttt", "......"),
    ],
)
def test_hysteresis(seen: str, marked: str) -> None:
    """A poll a second, each with a Fault, a trace of one, or nothing."""
    links, got = DegradedLinks(hold=3), ""
    for now, each in enumerate(seen):
        links.observe(fault("a0") if each == "F" else {}, fault("a0") if each != "." else {}, now)
        got += "M" if links.marked else "."
    assert got == marked


@pytest.mark.parametrize(
    ("faults", "avoided"),
    [
        (fault("a"), {"a0", "a1"}),
        (fault("a") | fault("b0"), {"b0"}),
        (fault("a") | fault("a0"), {"a0", "a1"}),
        (fault("a0") | fault("b0") | fault("c0", "Down"), {"a0", "c0"}),
    ],
)
def test_who_is_avoided(faults: dict[Link, Fault], avoided: set[str]) -> None:
    links = DegradedLinks(hold=3)
    links.observe(faults, (), 0)
    assert links.choose_nodes(UNDER).keys() == avoided


PLACES = st.sampled_from([*"abcd", *sorted(set().union(*UNDER.values()))])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(PLACES, st.sampled_from(REASONS)), max_size=8))
def test_the_cap_holds_and_no_sick_node_is_swapped_for_another(polls: list[dict[str, str]]) -> None:
    links = DegradedLinks(hold=3)
    for now, poll in enumerate(polls):
        before = links.avoided
        links.observe({k: v for each in poll.items() for k, v in fault(*each).items()}, (), now)
        assert len(links.choose_nodes(UNDER)) <= 2
        assert before & links.marked.keys() <= links.avoided


def test_a_condition_changes_only_with_a_lasting_finding() -> None:
    steady = Steady()
    shown = [
        steady.settle({"job": Finding(Condition("Diagnosed", True, reason, str(poll)))})["job"].message
        for poll, reason in enumerate("AABABBB")
    ]
    assert "".join(shown) == "0000055"


@pytest.mark.parametrize(
    ("labels", "node"),
    [
        ({"instance": "[2001:db8::1]:9100"}, "n1.east"),
        ({"instance": "N1.East:9100"}, "n1.east"),
        ({"instance": "n1:9100"}, None),
        ({"instance": "n1.north:9100"}, None),
        ({"instance": "n2.north"}, "n2"),
        ({"instance": "192.0.2.1:9100"}, None),
        ({"node": "stranger", "instance": "n2:1"}, "n2"),
        ({}, None),
    ],
)
def test_an_instance_is_one_node_or_none(labels: dict[str, str], node: str | None) -> None:
    nodes = {
        "n1.east": Host(0, ("2001:db8::1", "192.0.2.1")),
        "n1.west": Host(0, ("192.0.2.1",)),
        "n2": Host(),
    }
    assert Inventory(nodes=nodes).node_of(labels, {}) == node
