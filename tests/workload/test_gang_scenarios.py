"""What a gang of each kind goes through over several steps, on a virtual clock."""

from copy import deepcopy

import pytest

from leafwise.records.objects import timestamp
from tests.integrations.builders import template
from tests.support.jobs import custom, policy
from tests.workload.kinds import GANGS, RAY_CLUSTER
from tests.workload.stage import NAMESPACE, START, Stage, described
from tests.workload.steps import LATE, PREEMPTED, RIVAL, Row, restart_into_errors, staged

every_gang = pytest.mark.parametrize("kind", GANGS.values(), ids=GANGS)
owned = {name: kind for name, kind in GANGS.items() if kind.owners(2, {"spec": {}})}
every_gang_with_an_owner = pytest.mark.parametrize("kind", owned.values(), ids=owned)
with_templates = {name: kind for name, kind in owned.items() if name != "PodGroup"}
suspendable = {name: kind for name, kind in GANGS.items() if kind.stops_by.startswith("suspend")}
every_suspendable = pytest.mark.parametrize("kind", suspendable.values(), ids=suspendable)


def submitted(kind, **fields):
    stage = Stage(kind)
    stage.submit(**fields)
    if not kind.ref.startswith("TrainingJob"):
        stage.pods("gg")
    return stage


@every_gang
def test_a_decision_is_stored_before_anything_follows_from_it(kind):
    stage = submitted(kind, limit=100)
    result = stage.step()
    assert result.save.state == ("Reserved" if kind.ref.startswith("TrainingJob") else "Releasing")
    assert (result.save.nodes, result.save.attempt, result.actions) == (stage.nodes, 1, ())
    assert (result.save.deadline, result.save.max_runtime_seconds) == (timestamp(START + 60), 100)


@every_gang
def test_a_gang_that_does_not_fit_whole_gets_nothing(kind):
    stage = submitted(kind)
    stage.stranger("a1")
    assert described(stage.step()) == ""
    assert stage.scheduler.result.pending[kind.ref].reason == "InsufficientCapacity"


def test_a_training_job_gets_its_pods_once_admitted_and_they_are_ungated_together():
    stage = submitted(GANGS["TrainingJob"])
    stage.placement("Reserved")
    assert described(stage.step()) == "make Service, make Job"
    stage.pods("g-")
    assert described(stage.step()) == ""
    stage.pods("gg")
    assert described(stage.step()) == "Releasing"


@every_gang
def test_an_eviction_is_tried_first_and_only_as_a_dry_run_where_it_would_cost_a_retry(kind):
    result = staged(kind, Row("", "Bound", "rr", "", event="outranked")).step()
    assert (result.only_if.dry_run, result.save.nodes) == (kind.stops_by.startswith("suspend"), ())


@every_suspendable
@pytest.mark.parametrize("why", [PREEMPTED, LATE], ids=["evicted", "late"])
def test_a_slow_controller_never_has_its_pods_deleted(kind, why):
    stage = staged(kind, Row("", "Aborting", "rr", "", after=3600, spec=why))
    stage.submit(suspended_by_us=True)
    stage.restart()
    warned = stage.step()
    assert "has not removed its pods" in warned.events[0].message and not warned.actions
    stage.placement("Aborting", **why, message=warned.save.message)
    assert described(stage.step()) == ""


@pytest.mark.parametrize(
    ("is_suspended", "launcher", "stated", "seconds", "then"),
    [
        (True, "t", "bulk", 10, "delete Pod"),
        (True, "t", "bulk", 9, ""),
        (False, "t", "bulk", 10, "suspend MPIJob"),
        (True, "r", "bulk", 10, ""),
        (True, "-", None, 10, ""),
    ],
    ids=["stalled", "not yet", "not suspended", "the launcher runs", "the launcher cannot be seen"],
)
def test_but_a_suspended_mpi_job_has_its_workers_deleted_once_its_launcher_has_stopped(
    is_suspended, launcher, stated, seconds, then
):
    stage = staged(GANGS["MPIJob"], Row("", "Aborting", "rr", "", after=seconds, spec=PREEMPTED))
    stage.submit(suspended_by_us=is_suspended)
    owner = stage._unwatched["MPIJob", NAMESPACE, "train"]
    owner["spec"]["mpiReplicaSpecs"]["Launcher"] = {"replicas": 1, "template": template("train", stated, 0)}
    stage.put(owner)
    if launcher != "-":
        pod = deepcopy(stage._unwatched["Pod", NAMESPACE, "train-worker-0"])
        pod["metadata"]["labels"]["training.kubeflow.org/replica-type"] = "launcher"
        deleted = {"deletionTimestamp": timestamp(stage.now + 30)} if launcher == "t" else {}
        stage.put(pod, name="train-launcher", uid="launcher", **deleted)
    stage.restart()
    assert described(stage.step()) == then


@pytest.mark.parametrize("name", ["PyTorchJob", "MPIJob"])
def test_a_deleted_pod_that_has_exited_still_keeps_a_kubeflow_job_suspended(name):
    stage = staged(GANGS[name], Row("", "Aborting", "t-", "", spec=PREEMPTED))
    stage.submit(suspended_by_us=True)
    exited = stage._unwatched["Pod", NAMESPACE, "train-worker-0"]
    stage.put(exited | {"status": {"phase": "Failed"}}, uid=exited["metadata"]["uid"])
    stage.restart()
    assert described(stage.step()) == ""
    stage.pods("--")
    assert described(stage.step()) == "Waiting Preempted"


@every_suspendable
def test_the_back_off_outlasts_an_owner_that_is_slow_to_make_pods(kind):
    stage = staged(kind, Row("", "Waiting", "gg", "", spec=LATE | {"aborts": 9, "nodes": []}))
    stage.pods("--")
    stage.settle()
    stage.now += 200
    assert not stage.step().discard


@every_suspendable
def test_a_suspension_by_its_owner_is_never_taken_for_ours(kind):
    stage = staged(kind, Row("", "Bound", "rr", ""))
    stage.settle()
    stage.submit(suspended_by_us=True)
    for raw in stage._unwatched.values():
        raw["metadata"].get("annotations", {}).pop("placed.leafwise.dev/suspended", None)
    stage.placement("Aborting", **LATE)
    assert "suspend" not in described(stage.step())


@every_suspendable
def test_an_owner_is_resumed_only_when_its_pods_are_gone(kind):
    stage = staged(kind, Row("", "Aborting", "tt", "", spec=PREEMPTED))
    stage.submit(suspended_by_us=True)
    stage.restart()
    assert described(stage.step()) == ""
    stage.pods("--")
    assert described(stage.step()) == "Waiting Preempted"
    stage.placement("Waiting", **PREEMPTED)
    stage.now += 3600
    assert described(stage.step()) == kind.stops_by.replace("suspend", "resume")


@every_suspendable
def test_a_stuck_pod_delays_only_an_owner_that_would_count_it_as_failed(kind):
    stage = staged(kind, Row("", "Aborting", "t-", "", after=3600, spec=PREEMPTED))
    stage.submit(suspended_by_us=True)
    stage.restart()
    result = stage.step()
    if kind.owners(2, {"spec": {}})[0]["apiVersion"].startswith("kubeflow.org/"):
        assert result.save.state == "Aborting" and "train-worker-0 is stuck" in result.events[0].message
        stage.placement("Aborting", **PREEMPTED, message=result.save.message)
        assert described(stage.step()) == "" and stage.scheduler.next_due > stage.now
        stage.pods("--")
    assert described(stage.step()) == "Waiting Preempted"


@pytest.mark.parametrize("name", ["JobSet", "LeaderWorkerSet", "StatefulSet"])
def test_a_restarting_gang_keeps_its_nodes_for_as_long_as_its_pods_take_to_exit(name):
    stage = staged(GANGS[name], Row("", "Bound", "t-", ""))
    stage.rival()
    for seconds, pods, then in ((0, "t-", ""), (89, "--", ""), (59, "--", ""), (1, "--", "Reserved")):
        stage.settle()
        stage.now += seconds
        if pods == "--":
            stage.pods(pods)
        assert described(stage.step(RIVAL)) == then


@pytest.mark.parametrize("name", ["Job", "StatefulSet", "LeaderWorkerSet"])
def test_a_replacement_from_an_edited_template_joins_its_gang(name):
    kind = GANGS[name]._replace(size=3)
    stage = Stage(kind, ("a1", "a2", "a3"))
    stage.submit(limit=100)
    stage.pods("rrr")
    stage.placement("Bound")
    edited = stage._unwatched["Pod", NAMESPACE, kind.pod(2)[0]]
    stage.pods("rr-")
    edited["metadata"]["annotations"] = {"leafwise.dev/max-runtime-seconds": "200"}
    stage.put(edited | {"spec": stage.template["spec"], "status": {}}, uid="new")
    assert described(stage.step()) == "ungate a3"


@every_gang
def test_a_gang_past_its_runtime_limit_ends_for_good(kind):
    stage = staged(kind, Row("", "Aborting", "rr", "", spec={"reason": "RuntimeExceeded"}, limit=1))
    assert described(stage.step()) == kind.stops_by.replace("suspend", "halt")
    if kind.stops_by == "delete Pod":
        stage.pods("--")
        assert described(stage.step()) == "Ended RuntimeExceeded"


@every_gang_with_an_owner
@pytest.mark.parametrize("event", ["", "restart_into_errors"])
@pytest.mark.parametrize(("state", "pods"), [("Releasing", "gg"), ("Aborting", "tt"), ("Waiting", "--")])
def test_a_gang_that_is_starting_or_restarting_keeps_its_nodes(kind, state, pods, event):
    stage = staged(kind, Row("", state, "gg", "", spec=LATE))
    stage.pods("--")
    stage.pods(pods)
    if event:
        restart_into_errors(stage)
    stage.rival()
    stage.settle()
    result = stage.scheduler.result
    assert RIVAL in result.pending and RIVAL not in result.nominations


@every_gang_with_an_owner
def test_a_gang_that_has_ended_for_good_takes_no_node_back_through_an_error(kind):
    stage = staged(kind, Row("", "Aborting", "gg", "", spec={"reason": "RuntimeExceeded"}))
    restart_into_errors(stage)
    stage.rival(workers=2)
    assert described(stage.step(RIVAL)) == "Reserved"


@pytest.mark.parametrize(("state", "pods"), [("Aborting", "tt"), ("Waiting", "--")])
def test_a_quota_that_still_counts_its_last_pods_does_not_cost_a_job_its_nodes(state, pods):
    stage = Stage(GANGS["TrainingJob"])
    stage.dry_run_refusal = "exceeded quota: gpus"
    stage.submit()
    stage.pods(pods)
    stage.placement(state, reason="WorkerFailed")
    stage.rival()
    assert described(stage.step(RIVAL)) == ""
    stage.pods("--")
    stage.placement("Waiting", reason="WorkerFailed")
    stage.now += 60
    assert described(stage.step(RIVAL)) == "Reserved"


@pytest.mark.parametrize("kind", with_templates.values(), ids=with_templates)
def test_each_rank_keeps_its_own_node_while_the_last_pods_still_run(kind):
    stage = Stage(kind, ("a2", "a1", "a3"))
    for node in stage.nodes:
        stage.put_node(node, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    stage.submit(tolerations=[{"key": "gpu", "operator": "Exists"}])
    stage.pods("rt")
    stage.placement("Aborting", **LATE)
    stage.settle()
    assert stage.scheduler.result.nominations[kind.ref] == ("a2", "a1")


@every_gang_with_an_owner
def test_a_gang_that_keeps_failing_to_bind_gives_up_its_nodes_and_backs_off(kind):
    stage = submitted(kind)
    stage.placement("Waiting", reason="DeadlineExceeded", aborts=3)
    assert stage.step().save.nodes == ()
    stage.placement("Waiting", reason="DeadlineExceeded", aborts=3, nodes=[])
    stage.now += 9
    assert described(stage.step()) == ""
    stage.now += 1
    assert stage.step().save.attempt == 2


@every_gang_with_an_owner
def test_the_head_of_the_queue_keeps_its_hold_through_errors(kind):
    stage = submitted(kind)
    stage.put(policy(holdAfterSeconds=0), namespace="")
    stage.stranger("a1")
    stage.placement("Waiting", nodes=[])
    stage.rival()
    restart_into_errors(stage)
    for stage.now in (START + 2, START + 600):
        assert described(stage.step(RIVAL)) == ""
        assert stage.scheduler.result.pending[RIVAL].reason == "NodesHeld"


@pytest.mark.parametrize("event", ["", "restart_into_errors"])
def test_what_was_read_of_an_earlier_owner_does_not_hide_the_pods_of_the_next(event):
    stage = submitted(GANGS["Job"])
    stage.settle()
    stage.pods("--")
    stage.put(stage._unwatched["Job", NAMESPACE, "train"], uid="second")
    for rank in range(2):
        owner = {"kind": "Job", "name": "train", "uid": "second", "controller": True}
        stage.put(
            stage._unwatched["Pod", NAMESPACE, f"train-{rank}"], uid=f"new-{rank}", ownerReferences=[owner]
        )
    stage.lookups = "fail"
    if event:
        restart_into_errors(stage)
    stage.rival()
    assert (described(stage.step(RIVAL)), described(stage.step())) == ("", "")


def test_the_nodes_of_a_job_that_is_deleted_as_it_starts_are_free_at_once():
    stage = Stage(GANGS["Job"], reread_seconds=0.5)
    stage.submit()
    stage.pods("rr")
    stage.placement("Bound")
    stage.settle()
    del stage._unwatched["Job", NAMESPACE, "train"]
    stage.pods("--")
    stage.rival(workers=2)
    assert described(stage.step(RIVAL)) == "Reserved"


@every_gang_with_an_owner
def test_a_new_gang_whose_look_ups_fail_steps_aside(kind):
    stage = submitted(kind)
    stage.lookups = "fail"
    stage.rival()
    ref = f"RayCluster team/{RAY_CLUSTER}" if kind.ref.startswith("RayJob") else kind.ref
    assert (described(stage.step(ref)), described(stage.step(RIVAL))) == ("", "")
    stage.now += 5
    assert (described(stage.step(ref)), described(stage.step(RIVAL))) == ("", "Reserved")
    assert "etcd is busy" in stage.scheduler.observer.tracked[ref].assessment.demand.held_back.message


@pytest.mark.parametrize("name", ["TrainingJob", "StatefulSet"])
def test_pods_that_are_still_to_be_made_must_fit_the_quota(name):
    kind = GANGS[name]
    in_order = kind._replace(owners=lambda *given: [_in_order(each) for each in kind.owners(*given)])
    stage = submitted(in_order)
    if name == "StatefulSet":
        stage.pods("g-")
    hard = {"requests.nvidia.com/gpu": 12}
    used = {"requests.nvidia.com/gpu": 8 * len(stage.cache.pods)}
    stage.put(
        {
            "kind": "ResourceQuota",
            "metadata": {"name": "gpus"},
            "spec": {"hard": hard},
            "status": {"used": used},
        }
    )
    assert described(stage.step()) == ""
    assert f"ResourceQuota {NAMESPACE}/gpus" in stage.scheduler.result.pending[kind.ref].message


def test_a_younger_job_does_not_take_the_quota_of_one_whose_dry_run_has_no_answer():
    class OnlyTheYounger(Stage):
        def _look_up(self, query):
            self.lookups = "answer" if "younger" in repr(vars(query)) else "fail"
            return super()._look_up(query)

    stage = OnlyTheYounger(GANGS["TrainingJob"])
    stage.submit()
    younger = custom("TrainingJob", "younger", {"workers": 1, "template": template("younger", None)})
    stage.put(younger, creationTimestamp=timestamp(START + 1))
    quota = {"spec": {"hard": {"requests.nvidia.com/gpu": 16}}, "status": {"used": {}}}
    stage.put({"kind": "ResourceQuota", "metadata": {"name": "gpus"}, **quota})
    stage.step()
    result = stage.scheduler.result
    assert not result.starts
    assert [each.reason for ref, each in result.pending.items() if "younger" in ref] == ["QuotaExceeded"]


def _in_order(owner):
    owner["spec"].pop("podManagementPolicy", None)
    return owner
