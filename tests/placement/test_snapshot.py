from random import Random

from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import Wiring
from tests.placement.builders import NOW, cables, fabric, gang, node, nvlink, runs, service

DRAWING = "aaa bbb | cc"
INPUTS = SchedulingInput(
    gangs=[gang("small", 2), gang("large", 5)], services=[service("chat", 1, reserved=2)]
)


def answer(snapshot):
    return plan(snapshot, INPUTS, Policy(), NOW)


def test_a_snapshot_that_followed_events_answers_like_a_fresh_one():
    random, cluster_state = Random(1), ClusterState()
    graphs, nodes, allocations = [], {}, {}
    for _ in range(400):
        name, event = random.choice([*cables(DRAWING), "unknown"]), random.randrange(10)
        if event < 4:
            nodes[name] = random.choice([node(name), node(name), node(name, 0), *nvlink(name)])
            cluster_state.set_node(nodes[name])
        elif event < 5:
            nodes.pop(name, None)
            cluster_state.remove_node(name)
        elif event < 9:
            allocations[event] = random.choice(
                [(), (), runs("old", name).allocations, service("old").allocations([name])]
            )
            cluster_state.set_allocations(event, allocations[event])
        else:
            graphs = [fabric(DRAWING, {name: "c-r0 c-r1"})]
            cluster_state.set_wiring(Wiring(graphs))
        fresh = ClusterState(Wiring(graphs), nodes.values())
        for holder, held in allocations.items():
            fresh.set_allocations(holder, held)
        assert answer(cluster_state.snapshot()) == answer(fresh.snapshot())


def test_an_occupancy_is_the_same_until_something_changes_and_never_changes_itself():
    cluster_state = ClusterState(Wiring([fabric(DRAWING)]), map(node, cables(DRAWING)))
    before = cluster_state.snapshot()
    expected = answer(before)
    cluster_state.set_node(node("a1"))
    assert cluster_state.snapshot() is before
    cluster_state.set_allocations("old", runs("old", "a1 b1 c1").allocations)
    assert answer(cluster_state.snapshot()) != expected
    assert answer(before) == expected
