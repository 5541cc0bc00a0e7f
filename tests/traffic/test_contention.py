"""Jobs that share links."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from leafwise.api.traffic import Collective, Routing
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.contention import Contention, max_min
from leafwise.traffic.model import TrafficModel
from tests.traffic.fabrics import fabric, route

# The fabric, and for each job its nodes and the seconds that a buffer of 8 takes it. Alone, a pair needs 8.
SHARING = {
    "room for both": (fabric(uplinks={"a-0": 2}), {"a1 b1": 8, "a2 b2": 8}),
    "a full uplink is halved": (fabric(uplinks={"a-0": 1}), {"a1 b1": 16, "a2 b2": 16}),
    "sharing a leaf is not sharing a link": (fabric(uplinks={"a-0": 1}), {"a1 b1": 8, "a2 a3": 8}),
    "what one cannot use goes to the other": (
        fabric(uplinks={"a-0": 1, "c-0": 0.2}),
        {"a1 c1": 40, "a2 b1": 10},
    ),
    "the narrowest rail decides": (fabric(2, uplinks={"a-0": 1, "a-1": 0.5}), {"a1 b1": 16, "a2 b2": 16}),
    "a spine's uplink": (fabric(uplinks={"ab": 1}), {"a1 c1": 16, "b1 d1": 16}),
    "a shared node's port": (fabric(), {"a1 a2": 16, "a2 a3": 16}),
}


def sharing(graph: FabricGraph, *jobs: str, **fields: float) -> Contention:
    contention = Contention(TrafficModel(graph))
    for nodes in jobs:
        contention.add(nodes, route(contention.model, nodes, 8, **fields))
    return contention


@pytest.mark.parametrize(("graph", "expected"), SHARING.values(), ids=SHARING)
def test_sharing(graph: FabricGraph, expected: dict[str, float]) -> None:
    contention = sharing(graph, *expected)
    assert {job: contention.collective_seconds(job) for job in expected} == approx(expected)


def test_hashed_flows_collide_even_where_there_is_room() -> None:
    contention = sharing(fabric(routing=Routing.ECMP), "a1 b1", "a2 b2")
    assert contention.collective_seconds("a1 b1") == approx(8 * 1.25)  # One time in four.


def test_load_is_averaged_over_the_step_and_taken_at_the_busiest_leaf() -> None:
    graph = fabric(2, uplinks={"a-1": 1})
    contention = sharing(graph, "a1 b1", "a2 c1", "d1 d2", compute_seconds=12)
    a, b, c = (f"compute/{graph.attachments[node].group}" for node in ("a1", "b1", "c1"))
    assert contention.uplink_load() == approx({a: 2 / 4, b: 1 / 16, c: 1 / 16})
    contention.remove("a1 b1")
    assert contention.uplink_load() == approx({a: 1 / 4, c: 1 / 16})


@pytest.mark.parametrize("routing", Routing)
def test_a_history_leaves_no_trace(routing: Routing) -> None:
    model = TrafficModel(fabric(2, recabled={"b2": ("b-0", "")}, routing=routing), oversubscription=3)
    dice, kept, slowed = random.Random(1), Contention(model), 0
    for _ in range(300):
        job, nodes = dice.choice("uvwxyz"), dice.sample(sorted(model.graph.attachments), dice.randint(1, 5))
        if dice.random() < 0.4:
            kept.remove(job)
        else:
            kept.add(job, route(model, " ".join(nodes), 1, collective=dice.choice(list(Collective))))
        fresh = Contention(model)
        for name, traffic in sorted(kept.jobs.items()):
            fresh.add(name, traffic)
        assert kept.slowed() == approx(fresh.slowed())
        assert kept.uplink_load() == approx(fresh.uplink_load())
        slowed += len(kept.slowed())
    assert slowed > 300


AMOUNTS = st.floats(0.1, 10)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.tuples(AMOUNTS, st.dictionaries(st.sampled_from("vwxyz"), AMOUNTS, min_size=1)), max_size=6),
    st.fixed_dictionaries(dict.fromkeys("vwxyz", AMOUNTS)),
)
def test_every_rate_is_at_its_ceiling_or_the_largest_on_a_full_link(
    links: list[tuple[float, dict[str, float]]], ceilings: dict[str, float]
) -> None:
    rates = max_min(links, ceilings)
    used = [sum(rates[job] * weight for job, weight in users.items()) / room for room, users in links]
    assert all(share < 1 + 1e-9 for share in used)
    full = [users for share, (_, users) in zip(used, links, strict=True) if share == approx(1)]
    for job, rate in rates.items():
        assert rate < ceilings[job] + 1e-9
        leads = any(job in users and rate == approx(max(map(rates.get, users))) for users in full)
        assert leads or rate == approx(ceilings[job])
