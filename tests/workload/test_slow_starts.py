"""A gang that is slow to start: its deadline, its eviction, and what `explain` says of it."""

from types import SimpleNamespace

import pytest

from leafwise.controllers.status.isolation import Isolation
from leafwise.records.objects import timestamp
from leafwise.views.explanation import explanation
from leafwise.views.report import Report
from leafwise.workload.step import step
from tests.support.jobs import policy
from tests.workload.hooked import Hooked, admitted
from tests.workload.stage import START, described


@pytest.mark.parametrize(
    ("decided", "deadline"),
    [({"is_moving": True}, timestamp(START + 61 + 30)), ({"is_held_back": True}, None)],
)
def test_a_deadline_gives_way_to_progress_and_to_back_pressure(decided, deadline):
    stage = admitted()
    stage.now += 61
    stage.settle()
    decision = stage.scheduler.decision_for(stage.tracked)._replace(**decided)
    result = step(stage.tracked.assessment, decision, stage.now)
    assert (result.save.state, result.save.deadline) == ("Reserved", deadline)


def test_a_gang_that_was_held_back_gets_a_deadline_before_its_pods_are_made():
    stage = Hooked("TrainingJob")
    stage.placement("Reserved", deadline=None)
    stage.settle()
    held_back = stage.scheduler.decision_for(stage.tracked)._replace(is_held_back=True)
    assert described(step(stage.tracked.assessment, held_back, stage.now)) == ""
    assert stage.advance().deadline == timestamp(START + 60)


@pytest.mark.parametrize(("kind", "pods"), [("TrainingJob", None), ("TrainingJob", "r-"), ("Job", "rp")])
def test_a_gang_that_is_slow_to_start_can_be_preempted(kind, pods):
    stage = Hooked(kind)
    stage.put(policy(preemption="LowerPriority"), namespace="")
    if pods:
        stage.pods(pods)
    stage.placement("Releasing" if kind == "Job" else "Reserved")
    stage.rival(2, priority=10)
    stage.settle()
    assert stage.scheduler.result.evictions == {}
    stage.now = stage.tracked.assessment.demand.wake_at
    assert stage.now == START + 3
    result = stage.step()
    assert (described(result), result.save.nodes, bool(result.only_if)) == (
        "Aborting Preempted",
        (),
        bool(pods),
    )


def test_the_planner_hears_at_once_of_each_pod_of_a_starting_gang_that_it_may_evict():
    stage = Hooked("TrainingJob", 3)
    stage.put(policy(preemption="LowerPriority"), namespace="")
    stage.advance()
    stage.pods("---")
    stage.now += 3
    stage.settle()
    stage.pods("p--")
    stage.pins.catch_up(stage.scheduler.observe())
    (running,) = stage.scheduler.inputs.running
    snapshot = stage.cache.state.snapshot()
    assert {each for node in stage.nodes for each in snapshot.state(node).allocations} == set(
        running.allocations
    )
    assert sum(each.standing is not None for each in running.allocations) == 1


@pytest.mark.parametrize(
    ("pods", "note"),
    [
        (None, "Its pods are created once those of earlier jobs are."),
        ("rp-", "2 of its 3 pods exist, and 1 is bound."),
    ],
)
def test_explain_says_how_far_a_gang_has_started(pods, note):
    stage = admitted(3)
    if pods:
        stage.pods(pods)
    stage.settle()
    reader = SimpleNamespace(
        scheduler=stage.scheduler, cache=stage.cache, server=None, isolation=Isolation(stage.cache.state)
    )
    report = Report(reader)
    found = explanation(report, report.workloads[stage.kind.ref])
    assert found["state"] == "Starting"
    assert any(each.startswith(note) for each in found["notes"]), found["notes"]
