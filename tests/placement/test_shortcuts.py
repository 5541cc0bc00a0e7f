"""The planner's caches and bounds, each against the same work done in full."""

from random import Random

import pytest

from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import Taint
from leafwise.placement.fit.soft_rules import penalty_on
from leafwise.placement.serving import replicas
from leafwise.placement.snapshot import runs as runs_module
from leafwise.placement.snapshot.allocations import IGNORING_HOLDS, PRESENT, RESERVED
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, Wiring
from leafwise.placement.topology.refinement import Refinement
from tests.placement.builders import (
    BULK,
    LATENCY,
    Row,
    cables,
    fabric,
    gang,
    node,
    requirements,
    runs,
    service,
    stranger,
)

DRAWING = "aaaa bbb cc | ddddd ee f | gggg hhh"
NAMES = list(cables(DRAWING))
SPOT = (Taint("spot", "", "PreferNoSchedule"),)


def miscabled(chance):
    leaves = {name: f"{name[0]}-r0 {chance.choice(NAMES)[0]}-r1" for name in chance.sample(NAMES, 3)}
    return [fabric(DRAWING, leaves)]


def contents(snapshot):
    allocations = {name: snapshot.state(name).allocations for name in NAMES}
    return allocations, snapshot.fence(BULK, PRESENT), snapshot.fence(LATENCY, RESERVED)


@pytest.mark.parametrize("most_kept", [3, 1000])
def test_kept_runs_change_a_snapshot_as_a_fresh_one_would_be(monkeypatch, most_kept):
    monkeypatch.setattr(runs_module, "_MOST_ALLOCATIONS_KEPT", most_kept)
    chance = Random(1)
    graphs = miscabled(chance)
    jobs = [runs(f"job-{n}", " ".join(chance.sample([*NAMES, "gone"], 4)), 1) for n in range(6)]
    whole = Row("", graphs, jobs).snapshot()
    for _ in range(60):
        ended = chance.sample(jobs, 3)
        reserved = service("chat").allocations(chance.sample(NAMES[:6], 3), RESERVED)
        changed = whole.with_runs(
            whole.runs.of_replicas(reserved[0], [each.node for each in reserved]),
            [run for job in ended for run in whole.runs.of_gang(job.allocations)],
        )
        fresh = Row("", graphs, [*(job for job in jobs if job not in ended), reserved]).snapshot()
        allocations, *fences = contents(fresh)
        fresh_order = {name: sorted(held) for name, held in allocations.items()}
        allocations, *found = contents(changed)
        assert ({name: sorted(held) for name, held in allocations.items()}, found) == (fresh_order, fences)


def test_what_a_cell_keeps_of_its_nodes_lasts_until_one_of_them_changes():
    cluster_state = ClusterState(Wiring([fabric("aa")]), [node("a1"), node("a2")])
    assert not penalty_on(cluster_state.snapshot(), "a1", requirements())
    cluster_state.set_allocations("job", stranger("a2"))
    cluster_state.set_node(node("a1", soft_taints=SPOT))
    assert penalty_on(cluster_state.snapshot(), "a1", requirements())


def test_ranking_only_the_changed_pools_places_replicas_as_ranking_all_does(monkeypatch):
    def placements():
        chance = Random(2)
        for _ in range(120):
            busy = stranger(" ".join(chance.sample(NAMES, 5)), chance.choice([4, 8]))
            chat = service("chat", on=" ".join(chance.sample(NAMES, chance.randrange(3))), gpus=4)
            yield replicas.place_replicas(
                Row("", miscabled(chance), [busy, chat]).snapshot(),
                NodeFilter(chat.requirements, LATENCY, EVERY_FABRIC, IGNORING_HOLDS, wired=True),
                chance.randrange(1, 30),
                beside=chat.running,
                expected=chance.randrange(30),
                min_groups=chance.choice([1, 1, 3]),
            )

    def rank_all(packer, expected):
        packer.pools.sort(key=lambda pool: packer.cost(pool, expected))

    quick = list(placements())
    monkeypatch.setattr(replicas._Packer, "rank", rank_all)
    assert list(placements()) == quick


def test_the_bound_on_leaf_groups_rules_out_no_placement_that_would_be_chosen(monkeypatch):
    def placements():
        chance = Random(3)
        for _ in range(120):
            nodes = [
                node(name, gpu_type=chance.choice("xxyz"), soft_taints=chance.choice([(), (), SPOT]))
                for name in NAMES
            ]
            yield (
                Row("", miscabled(chance), [nodes, gang("job", chance.randrange(2, 9))]).plan().starts["job"]
            )

    quick = list(placements())
    monkeypatch.setattr(Refinement, "_fewest_groups", lambda *_: 0)
    assert list(placements()) == quick
