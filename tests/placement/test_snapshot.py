from random import Random

from leafwise.placement.demands import Agenda, Policy
from leafwise.placement.planner import plan
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import Wiring
from tests.placement.builders import NOW, cables, fabric, gang, node, nvlink, runs, service

DRAWING = "aaa bbb | cc"
AGENDA = Agenda(gangs=[gang("small", 2), gang("large", 5)], services=[service("chat", 1, reserved=2)])


def answer(occupancy):
    return plan(occupancy, AGENDA, Policy(), NOW)


def test_a_snapshot_that_followed_events_answers_like_a_fresh_one():
    random, snapshot = Random(1), Snapshot()
    graphs, nodes, claims = [], {}, {}
    for _ in range(400):
        name, event = random.choice([*cables(DRAWING), "unknown"]), random.randrange(10)
        if event < 4:
            nodes[name] = random.choice([node(name), node(name), node(name, 0), *nvlink(name)])
            snapshot.set_node(nodes[name])
        elif event < 5:
            nodes.pop(name, None)
            snapshot.remove_node(name)
        elif event < 9:
            claims[event] = random.choice([(), (), runs("old", name).claims, service("old").claims([name])])
            snapshot.set_claims(event, claims[event])
        else:
            graphs = [fabric(DRAWING, {name: "c-r0 c-r1"})]
            snapshot.set_wiring(Wiring(graphs))
        fresh = Snapshot(Wiring(graphs), nodes.values())
        for holder, held in claims.items():
            fresh.set_claims(holder, held)
        assert answer(snapshot.occupancy()) == answer(fresh.occupancy())


def test_an_occupancy_is_the_same_until_something_changes_and_never_changes_itself():
    snapshot = Snapshot(Wiring([fabric(DRAWING)]), map(node, cables(DRAWING)))
    before = snapshot.occupancy()
    expected = answer(before)
    snapshot.set_node(node("a1"))
    assert snapshot.occupancy() is before
    snapshot.set_claims("old", runs("old", "a1 b1 c1").claims)
    assert answer(snapshot.occupancy()) != expected
    assert answer(before) == expected
