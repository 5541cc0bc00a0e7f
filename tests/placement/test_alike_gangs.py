"""One answer serves all waiting gangs of a shape, and is the one that each would have had by itself."""

from dataclasses import replace
from random import Random

import pytest

from leafwise.placement.inputs import Budget, Ending, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.placement.queue.queue import Queue
from tests.placement.builders import Row, gang, runs, service
from tests.placement.test_histories import History, PartitionedHistory
from tests.teams.test_histories import PartitionedTeamHistory, TeamHistory

SEEDS = range(3)


def crowded(inputs, now, random):
    """With copies of each waiting gang, of other ages, and sometimes with an ending gang or a budget."""
    copies = [
        replace(
            each,
            ref=f"{random.choice(inputs.gangs).ref}-{index}-{number}",
            created=each.created + random.choice([-50, 0, 50]),
            waiting_since=now - random.choice([0, 100, 5000]),
        )
        for index, each in enumerate(inputs.gangs)
        for number in range(3)
        if not each.nominated
    ]
    ending = [
        Ending(each.gang.ref, frozenset(pod.node for pod in each.allocations), now + 60)
        for each in inputs.running
        if random.random() < 0.2
    ]
    idle = {f"compute/{letter}-r0": 0.0 for letter in "abcde"}
    budget = Budget(0.5, idle, {}, lambda its, nodes: dict.fromkeys(idle, 0.9 * its.ref.endswith("-0")))
    return replace(
        inputs, gangs=[*inputs.gangs, *copies], ending=ending, budget=random.choice([None, None, budget])
    )


@pytest.mark.parametrize("history", [History, PartitionedHistory, TeamHistory, PartitionedTeamHistory])
def test_sharing_an_answer_changes_no_plan(history, monkeypatch):
    repeated, repeat = [], Queue._repeat
    monkeypatch.setattr(Queue, "_repeat", lambda *args: repeated.append(repeat(*args)))

    def compare(world, cycle):
        snapshot = world._cluster_state.snapshot()
        asked = (snapshot, crowded(cycle.inputs, world.now, random), world.policy, world.now)
        shared = plan(*asked)
        with monkeypatch.context() as patch:
            patch.setattr(Queue, "_kind_of", lambda *_: None)
            assert shared == plan(*asked), f"seed {seed}"

    for seed in SEEDS:
        random, played = Random(seed), history(seed)
        played.world.audit = compare
        for event in [played.submit, played.submit, played.scale, played.wait, played.edit_policy] * 4:
            event()
            played.world.advance(1)
            played.world.decide()
    assert repeated


def test_under_a_budget_a_quiet_gang_starts_where_a_loud_one_of_its_shape_does_not():
    def load_of(its, nodes):
        return {"compute/a-r0": 0.1 if its.ref == "quiet" else 0.9}

    things = [service("chat", on="a1"), gang("loud", 2, created=1), gang("quiet", 2, created=2)]
    inputs = SchedulingInput(budget=Budget(0.5, {"compute/a-r0": 0}, {}, load_of))
    assert Row("", "aaaa", things, inputs=inputs).plan().starts.keys() == {"quiet"}


def test_a_long_queue_is_weighed_once_for_each_shape(monkeypatch):
    weighed, wait = [], Queue._wait
    monkeypatch.setattr(Queue, "_wait", lambda *args: weighed.append(args[1].ref) or wait(*args))
    line = [gang(f"job-{number}", 3 + number % 2, created=number) for number in range(50)]
    pending = Row("", "aaaa", [runs("x", "a1 a2"), *line]).plan().pending
    assert [pending[each.ref].position for each in line] == list(range(1, 51))
    assert weighed == ["job-0", "job-1", "job-2"], "the head, and then one of each size"
