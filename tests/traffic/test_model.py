"""One job alone: its bytes on each link, and its time."""

import random
import statistics
from collections import Counter
from dataclasses import replace
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Collective, Routing
from leafwise.traffic.collectives import Algorithm, double_tree, tree_factor
from leafwise.traffic.ecmp import busiest_cable
from leafwise.traffic.model import NotCabledError, TrafficModel
from leafwise.traffic.routes import route_all_to_all, route_transfers
from tests.traffic.fabrics import UNIT, fabric, route

NODES = [f"{group}{number}" for group in "abcd" for number in range(1, 5)]
GATHER, SCATTER, TO_ALL = Collective.ALL_GATHER, Collective.REDUCE_SCATTER, Collective.ALL_TO_ALL

# The ranks' nodes, what they run on a buffer of 8, and the bytes on the busiest NIC and on each uplink.
BYTES = {
    "under one leaf no uplink is used": ("a1 a2 a3 a4", {}, 12, {}),
    "ranks in leaf order cross once": ("a1 a2 b1 b2", {}, 12, {"a-0": 12, "b-0": 12}),
    "interleaved ranks cross at every hop": ("a1 b1 a2 b2", {}, 12, {"a-0": 24, "b-0": 24}),
    "across spines": ("a1 c1", {}, 8, {"a-0": 8, "ab": 8, "cd": 8, "c-0": 8}),
    "every accelerator is a rank": ("a1 a2", {"ranks_per_worker": 8}, 15, {}),
    "neighbours on one node use no port": ("a1 a1 a2 a2", {}, 12, {}),
    "a node that the ring enters twice": ("a1 a2 a1 a2", {}, 24, {}),
    "all-gather": ("a1 a2 b1 b2", {"collective": GATHER}, 6, {"a-0": 6, "b-0": 6}),
    "reduce-scatter": ("a1 a2 b1 b2", {"collective": SCATTER}, 6, {"a-0": 6, "b-0": 6}),
    "all-to-all": ("a1 a2 b1 b2", {"collective": TO_ALL}, 6, {"a-0": 8, "b-0": 8}),
    "all-to-all of many ranks a node": ("a1 a2", {"collective": TO_ALL, "ranks_per_worker": 4}, 16, {}),
    "a tree of two": ("a1 b1", {"algorithm": Algorithm.TREE}, 8, {"a-0": 8, "b-0": 8}),
    "a tree of four": ("a1 a2 a3 a4", {"algorithm": Algorithm.TREE}, 16, {}),
    "switches that sum": ("a1 a2 b1 b2", {"algorithm": Algorithm.IN_NETWORK}, 8, {"a-0": 8, "b-0": 8}),
}


@pytest.mark.parametrize("rails", [1, 4])
@pytest.mark.parametrize(("nodes", "fields", "nic", "uplinks"), BYTES.values(), ids=BYTES)
def test_bytes(nodes: str, fields: dict[str, Any], nic: float, uplinks: dict[str, float], rails: int) -> None:
    traffic = route(TrafficModel(fabric(rails)), nodes, 8, **fields)
    expected = {
        name.replace("0", str(rail)): size * UNIT / (rails if "-" in name else 1)
        for name, size in uplinks.items()
        for rail in range(rails)
    }
    assert traffic.uplink_bytes == approx(expected)
    assert max(traffic.nic_bytes.values()) == approx((nic * UNIT / rails,) * rails)
    assert traffic.collective_seconds == approx(nic / rails)


def test_the_slowest_link_sets_the_time() -> None:
    model = TrafficModel(fabric(2, uplinks={"b-1": 0.25}))
    traffic = route(model, "a1 b1", 8, compute_seconds=3)
    assert (traffic.collective_seconds, traffic.step_seconds) == approx((16, 19))
    assert traffic.best_seconds == approx(4)
    assert route(model, "a1 b1", 8, rails=(0,)).collective_seconds == approx(8)


def test_a_missing_cable_holds_the_whole_gang_back() -> None:
    model = TrafficModel(fabric(2, recabled={"a2": ("a-0", "")}))
    traffic = route(model, "a1 a2 a3 a4", 8)
    assert traffic.nic_bytes["a2"] == approx((12 * UNIT, 0))
    assert traffic.nic_bytes["a4"] == approx((6 * UNIT, 6 * UNIT))
    assert (traffic.collective_seconds, traffic.best_seconds) == approx((12, 6))
    for nodes, rails in (("a1 a2", (1,)), ("a1 stranger", ())):
        with pytest.raises(NotCabledError, match=f"node {nodes.split()[1]} has no cable"):
            route(model, nodes, 8, rails=rails)


def test_nodes_with_no_rail_in_common_meet_at_the_spine() -> None:
    graph = fabric(2, recabled={"a1": ("a-0", ""), "a2": ("", "a-1")}, in_network_reduction=True)
    assert route(TrafficModel(graph), "a1 a2", 8).uplink_bytes == approx({"a-0": 8 * UNIT, "a-1": 8 * UNIT})


def test_one_node_sends_nothing() -> None:
    traffic = route(TrafficModel(fabric()), "a1 a1", 8, compute_seconds=2)
    assert (traffic.step_seconds, traffic.nic_bytes) == (2, {})


def test_the_algorithm_follows_the_size_and_the_switches() -> None:
    model, everyone = TrafficModel(fabric(hop_microseconds=10)), " ".join(NODES)
    assert route(model, everyone, 1e-6).algorithm is Algorithm.TREE
    assert route(model, everyone, 1).algorithm is Algorithm.RING
    summing = TrafficModel(fabric(in_network_reduction=True))
    assert route(summing, everyone, 1).collective_seconds == approx(1)
    assert route(summing, everyone, 1, collective=GATHER).algorithm is Algorithm.RING


def test_what_if() -> None:
    graph = fabric(node_gbps=46.5)
    assert route(TrafficModel(graph), "a1 a2", 8).transfer_seconds == approx(16)
    over_tcp = TrafficModel(graph, transport=Transport.ETHERNET)
    assert route(over_tcp, "a1 a2", 8).transfer_seconds == approx(8 * 93 / 25)
    cut = TrafficModel(fabric(), oversubscription=4)
    assert route(cut, "a1 a2 b1 b2", 8).collective_seconds == approx(12)
    assert route(cut, "a1 b1 a2 b2", 8).collective_seconds == approx(24)


def test_a_fabric_with_no_rate_says_so() -> None:
    assert not TrafficModel(replace(fabric(), link_gbps=None)).links.rate_is_known
    assert TrafficModel(replace(fabric(node_gbps=10), link_gbps=None)).links.rate_is_known


def test_hashing_costs_nothing_with_one_flow_and_much_with_several() -> None:
    hashed, interleaved = TrafficModel(fabric(routing=Routing.ECMP)), "a1 b1 a2 b2 a3 b3 a4 b4"
    assert route(hashed, "a1 a2 a3 a4 b1 b2 b3 b4", 8).collective_seconds == approx(14)
    assert route(TrafficModel(fabric()), interleaved, 8).collective_seconds == approx(14)
    # Of the 256 ways to put four flows on four cables, the busiest has 2.125 on average.
    assert route(hashed, interleaved, 8).collective_seconds == approx(14 * 2.125)


@pytest.mark.parametrize(
    ("flows", "cables"), [(1, 8), (2, 2), (2, 20), (5, 7), (20, 20), (65, 4), (400, 16), (9, 1)]
)
def test_the_busiest_cable_against_thrown_dice(flows: int, cables: int) -> None:
    dice = random.Random(0)
    throws = (max(Counter(dice.choices(range(cables), k=flows)).values()) for _ in range(2000))
    assert busiest_cable(flows, cables) == approx(statistics.mean(throws), rel=0.03)


@pytest.mark.parametrize("count", range(2, 40))
def test_a_double_tree_joins_every_node_and_none_sends_over_twice_the_buffer(count: int) -> None:
    transfers = double_tree([str(node) for node in range(count)], 1)
    reached = {"0"}
    for _ in range(count):
        reached |= {target for source, target in transfers if source in reached}
    assert len(reached) == count
    assert sum(transfers.values()) == 2 * (count - 1)
    assert tree_factor(count) <= 2


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(NODES), min_size=2, unique=True),
    st.sampled_from(Collective),
    st.sampled_from([None, *Algorithm]),
    st.sampled_from(Routing),
)
def test_no_placement_beats_the_best(
    nodes: list[str], collective: Collective, algorithm: Algorithm | None, routing: Routing
) -> None:
    rough = fabric(2, {"a-0": 0.5, "cd": 1}, {"b2": ("b-0", "")}, routing=routing, hop_microseconds=20)
    slow, fast = (
        route(TrafficModel(graph), " ".join(nodes), 1, collective=collective, algorithm=algorithm)
        for graph in (rough, fabric(2, hop_microseconds=20))
    )
    assert slow.collective_seconds >= slow.best_seconds * (1 - 1e-9)
    assert fast.collective_seconds == approx(slow.best_seconds)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.dictionaries(st.sampled_from(NODES), st.integers(1, 3), min_size=2))
def test_all_to_all_is_the_sum_of_its_pairs(ranks: dict[str, int]) -> None:
    graph = fabric(2, recabled={"a1": ("a-0", ""), "c1": ("", "c-1"), "b2": ("b-1", "d-0")})
    links, cablings = TrafficModel(graph).links, {node: graph.attachments[node].leaves for node in ranks}
    pairs = {(a, b): float(ranks[a] * ranks[b]) for a in ranks for b in ranks if a != b}
    quick = route_all_to_all(links, cablings, ranks, sum(ranks.values()), {})
    slow = route_transfers(links, cablings, pairs)
    assert quick.uplink_bytes == approx(slow.uplink_bytes)
    assert quick.uplink_flows == slow.uplink_flows
    assert all(quick.nic_bytes[node] == approx(slow.nic_bytes[node]) for node in ranks)
