"""Independent pods, each a gang of one, on a virtual clock."""

import pytest

from leafwise.api.ref import workload_ref
from leafwise.records.objects import timestamp
from leafwise.workload.actions import Delete, Patch
from tests.integrations.builders import replicated_job, template, workload
from tests.support.jobs import policy, team
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import NAMESPACE, STAMP, START, Stage, described
from tests.workload.steps import RIVAL

NOBODY = {"narrowing": {"namespaceSelector": {"matchLabels": {"trusted": "true"}}}}
labelled = {name: kind for name, kind in GANGS.items() if not kind.ref.startswith("TrainingJob")}


def sweep(kind, states, stated="auto", **notes):
    """Those of its pods that run were placed by themselves."""
    stage = Stage(kind, stated=stated)
    stage.submit()
    notes = {"independent": "true"} | {key.replace("_", "-"): value for key, value in notes.items()}
    stage.template["metadata"]["annotations"] |= {
        f"leafwise.dev/{key}": value for key, value in notes.items()
    }
    stage.pods(states)
    for rank, state in enumerate(states[: kind.size]):
        if state == "r":
            raw = stage._unwatched["Pod", NAMESPACE, trial(stage, rank).name]
            stamps = {"work": str(trial(stage, rank)), "class": "Light"}
            marks = raw["metadata"]["annotations"] | {STAMP + key: value for key, value in stamps.items()}
            stage.put(raw, annotations=marks, uid=raw["metadata"]["uid"])
            store(stage, trial(stage, rank))
    return stage


def trial(stage, rank):
    return workload_ref("Pod", NAMESPACE, stage.kind.pod(rank)[0])


def store(stage, ref):
    """Stores the Placement that its next step saves."""
    saved = stage.step(ref).save
    metadata = stage.scheduler.observer.tracked[ref].assessment.seen.workload.placement_metadata
    stage.put({"kind": "Placement", "metadata": metadata, "spec": saved.to_json()})
    return saved


@pytest.mark.parametrize("kind", labelled.values(), ids=labelled)
def test_one_starts_as_light_work_though_another_has_no_room(kind):
    stage = sweep(kind, "gg")
    if kind.size > 1:
        stage.stranger("a2")
    stage.settle()
    assert list(stage.scheduler.result.starts.values()) == [("a1",)]
    (ref,) = stage.scheduler.result.starts
    saved = stage.step(ref).save
    assert (ref.kind, saved.state, saved.traffic_class, saved.size) == ("Pod", "Releasing", "Light", 1)


def test_bulk_stays_bulk():
    stage = sweep(GANGS["Job"], "gg", "bulk")
    assert stage.step(trial(stage, 0)).save.traffic_class == "Bulk"


def test_without_permission_they_are_a_gang_and_those_that_run_stay_as_they_are():
    stage = sweep(GANGS["Job"], "gg")
    stage.put(policy(**NOBODY), namespace="")
    saved = stage.step().save
    assert (saved.traffic_class, saved.size) == ("Bulk", 2)

    stage = sweep(GANGS["Job"], "rr")
    stage.put(policy(**NOBODY), namespace="")
    assert described(stage.step(trial(stage, 0))) == ""
    assert stage.kind.ref not in stage.scheduler.observer.tracked


def test_a_running_gang_does_not_fall_apart_for_the_annotation():
    stage = Stage(GANGS["Job"])
    stage.submit()
    stage.pods("rr", {"leafwise.dev/independent": "true"})
    stage.placement("Bound")
    assert described(stage.step()) == ""
    assert list(stage.scheduler.observer.tracked) == [stage.kind.ref]


def test_a_value_that_is_neither_true_nor_false_is_named():
    stage = sweep(GANGS["Job"], "gg", independent="yes")
    stage.settle()
    problem = stage.scheduler.observer.tracked[stage.kind.ref].assessment.demand.held_back
    assert problem.message == "leafwise.dev/independent is 'yes', and must be true or false."


def test_the_rest_of_a_job_set_does_not_wait_for_its_independent_job():
    stage = Stage(GANGS["JobSet"])
    stage.submit()
    stage.pods("gg")
    raw = stage._unwatched["JobSet", NAMESPACE, NAME]
    trials = replicated_job("trials", 5, template("trials", notes={"independent": "true"}))
    stage.put(workload("JobSet", NAME, replicatedJobs=[*raw["spec"]["replicatedJobs"], trials]))
    assert stage.step().save.size == 2


def test_a_trial_queues_by_its_own_age_and_keeps_off_held_nodes():
    stage = sweep(GANGS["Job"], "rg")
    raw = stage._unwatched["Pod", NAMESPACE, trial(stage, 1).name]
    stage.put(raw, creationTimestamp=timestamp(START + 700), uid=raw["metadata"]["uid"])
    stage.rival(workers=2)
    stage.now += 700
    stage.settle()
    pending = stage.scheduler.result.pending
    assert (pending[RIVAL].position, pending[trial(stage, 1)].reason) == (1, "NodesHeld")


@pytest.mark.parametrize("cause", ["Preempted", "GuaranteeReclaimed"])
def test_only_as_many_are_evicted_as_are_needed_and_their_job_does_not_count_them(cause):
    stage = sweep(GANGS["Job"], "rr")
    stage.put({"kind": "Namespace", "metadata": {"name": "other", "labels": {"team": "a"}}}, namespace="")
    spec = {"preemption": "LowerPriority"} if cause == "Preempted" else {"teams": [team("a", 8)]}
    stage.put(policy(**spec), namespace="")
    stage.rival(priority=100)
    stage.settle()
    (victim,) = stage.scheduler.result.evictions
    assert stage.step(victim).only_if.dry_run
    assert store(stage, victim).reason == cause
    stage.restart()
    (stop,) = stage.step(victim).actions
    assert [type(each) for each in stop.actions] == [Patch, Delete]
    assert "batch.kubernetes.io/job-tracking" in str(stop.actions[0].body)


def test_a_pod_whose_owner_might_fail_is_never_evicted_and_borrows_nothing():
    stage = sweep(GANGS["PyTorchJob"], "rg", preemptible="true")
    stage.settle()
    assert [gang.preemptible for gang in stage.scheduler.inputs.gangs] == [False]
    assert not stage.scheduler.inputs.running


def test_a_trial_that_runs_too_long_is_deleted_as_a_failure():
    stage = sweep(GANGS["Job"], "rr", max_runtime_seconds="100")
    stage.now += 100
    assert store(stage, trial(stage, 0)).reason == "RuntimeExceeded"
    assert [type(each) for each in stage.step(trial(stage, 0)).actions] == [Delete]
