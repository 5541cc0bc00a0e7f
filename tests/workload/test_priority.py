"""Which pods are victims, and which gangs count as ending, from the objects to the plan."""

import pytest

from leafwise.records.objects import timestamp
from tests.integrations.builders import template
from tests.support.jobs import custom, policy
from tests.support.workloads import plain_pod
from tests.workload.kinds import GANGS, SERVICES
from tests.workload.stage import NAMESPACE, START, Stage, described

RIVAL, SMALL = "TrainingJob other/rival", "TrainingJob other/small"


def preempting(kind=None, **options):
    stage = Stage(kind, **options)
    stage.put(policy(preemption="LowerPriority"), namespace="")
    return stage


def bound(stage, name, node, gpus=8, owner="", labels=None, namespace="other", started=START, **spec):
    pod = plain_pod(name, gpus, nodeName=node, **{"restartPolicy": "Always", "priority": -1, **spec})
    ready = [{"type": "Ready", "status": "True"}]
    pod["status"] = {"phase": "Running", "startTime": timestamp(started), "conditions": ready}
    owners = [{"kind": owner, "name": "train", "uid": "x", "controller": True}] if owner else []
    stage.put(pod, namespace=namespace, ownerReferences=owners, labels=labels or {})


def plan(stage):
    stage.settle()
    return stage.scheduler.result


@pytest.mark.parametrize(
    ("owner", "labels", "fate"),
    [
        ("", {}, "displaced"),
        ("ReplicaSet", {}, "displaced"),
        ("Job", {}, "displaced"),
        ("ReplicaSet", {"leafwise.dev/class": "auto"}, "evicted"),
        ("ReplicaSet", {"leafwise.dev/class": "latency"}, "stays"),
        ("Workflow", {"leafwise.dev/class": "auto"}, "stays"),
        ("DaemonSet", {}, "stays"),
        ("Node", {}, "stays"),
    ],
)
def test_which_single_pods_are_victims(owner, labels, fate):
    stage = preempting(nodes=("a1",))
    bound(stage, "low", "a1", owner=owner, labels=labels)
    stage.rival(priority=10)
    result = plan(stage)
    assert fate == ("displaced" if result.displaced else "evicted" if result.evictions else "stays")
    assert (RIVAL in result.starts, RIVAL in result.nominations) == (fate == "displaced", fate == "evicted")


def test_the_unlabelled_launcher_of_a_gang_is_no_victim():
    stage = preempting(GANGS["MPIJob"], nodes=("a1", "a2", "a3"))
    labels = GANGS["MPIJob"].pod(0)[1] | {"training.kubeflow.org/replica-type": "launcher"}
    bound(stage, "launcher", "a3", owner="MPIJob", labels=labels, namespace=NAMESPACE)
    stage.submit(priority=20)
    stage.pods("rr")
    stage.placement("Bound")
    stage.rival(priority=10)
    assert not plan(stage).evictions


@pytest.mark.parametrize("kind", ["StatefulSet", "LeaderWorkerSet"])
def test_a_gang_that_never_ends_is_a_victim(kind):
    stage = preempting(GANGS[kind])
    stage.submit(restartPolicy="Always")
    stage.pods("rr")
    stage.placement("Bound")
    stage.rival(2, priority=10)
    assert described(stage.step()) == "Aborting Preempted"


@pytest.mark.parametrize(("rule", "does"), [("PreemptLowerPriority", "ungate a1, ungate a2"), ("Never", "")])
def test_replicas_displace_fillers_unless_their_class_forbids_it(rule, does):
    stage = preempting(SERVICES["Deployment"], stated="latency")
    for node in stage.nodes:
        bound(stage, f"filler-{node}", node)
    stage.submit(preemptionPolicy=rule)
    stage.pods("gg")
    assert described(stage.step()) == does
    assert does or "its own preemptionPolicy" in plan(stage).pending[stage.kind.ref].message


@pytest.mark.parametrize(
    ("priority", "allows", "does"),
    [(-1, True, "ungate a1, ungate a2"), (0, True, "Aborting NodeTaken"), (-1, False, "Aborting NodeTaken")],
)
def test_a_replacement_that_lands_first_is_displaced_too(priority, allows, does):
    stage = (preempting if allows else Stage)(GANGS["Job"])
    stage.submit()
    stage.pods("gg")
    stage.placement("Releasing")
    bound(stage, "replacement", "a1", priority=priority)
    assert described(stage.step()) == does


def test_the_deadline_allows_for_the_grace_period_of_what_is_displaced():
    stage = preempting(GANGS["Job"])
    stage.submit()
    stage.pods("gg")
    stage.placement("Waiting")
    bound(stage, "filler", "a1", terminationGracePeriodSeconds=300)
    assert stage.step().save.deadline == timestamp(START + 360)


def test_a_pod_whose_eviction_was_refused_is_spared_for_a_while():
    stage = preempting(nodes=("a1",))
    bound(stage, "low", "a1")
    stage.rival(priority=10)
    pod = stage.cache.pods.get(("other", "low"))
    stage.cache.mark_evicted(pod)
    assert not plan(stage).evictions and RIVAL in plan(stage).nominations
    stage.cache.spare(pod, START + 60)
    assert not plan(stage).evictions and not plan(stage).nominations
    stage.now += 60
    assert plan(stage).evictions


def ending(kind="TrainingJob", nodes=("a1", "a2", "a3", "a4"), head=4, small=True):
    """A gang of four runs, and the head of the queue waits for its nodes."""
    stage = Stage(GANGS[kind]._replace(size=4), nodes=nodes)
    stage.submit()
    stage.pods("rrrr")
    stage.placement("Bound")
    stage.rival(head, priority=10)
    if small:
        job = custom("TrainingJob", "small", {"workers": 1, "template": template("small", None)})
        stage.put(job, namespace="other")
    stage.settle()
    return stage


def succeed(stage, rank):
    name = stage.kind.pod(rank)[0]
    raw = stage._unwatched["Pod", NAMESPACE, name]
    state = {"terminated": {"exitCode": 0, "finishedAt": timestamp(stage.now)}}
    status = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]}
    stage.put(raw | {"status": status}, uid=raw["metadata"]["uid"])
    stage.settle()


@pytest.mark.parametrize("kind", ["TrainingJob", "Job", "JobSet", "PyTorchJob", "Gang"])
def test_the_first_nodes_of_an_ending_gang_are_kept_for_the_head_of_the_queue(kind):
    stage = ending(kind)
    for rank in range(3):
        succeed(stage, rank)
        stage.now += 100
        assert not plan(stage).starts
        assert f"while the last pods of {stage.kind.ref} end" in plan(stage).pending[RIVAL].message
    succeed(stage, 3)
    assert list(plan(stage).starts) == [RIVAL]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_gang_whose_other_pods_run_on_is_not_waited_for(restarts):
    stage = ending()
    succeed(stage, 0)
    stage.now += 119
    if restarts:
        stage.restart()
    assert not plan(stage).starts and stage.scheduler.next_due <= START + 120
    stage.now += 1
    assert plan(stage).starts == {SMALL: ("a1",)}


def test_pods_that_end_hours_apart_cost_one_wait():
    stage = ending()
    stage.put(policy(holdAfterSeconds=86400), namespace="")
    succeed(stage, 0)
    stage.now += 7200
    succeed(stage, 1)
    assert SMALL in plan(stage).starts


@pytest.mark.parametrize("kind", ["TrainingJob", "Job"])
def test_the_pods_of_a_deleted_job_are_waited_for(kind):
    stage = ending(kind)
    del stage._unwatched[kind, NAMESPACE, "train"]
    for job in list(stage.cache.training_jobs):
        if job.namespace == NAMESPACE:
            stage.cache.training_jobs.remove(job)
    stage.cache.pods.remove(stage.cache.pods.get((NAMESPACE, stage.kind.pod(0)[0])))
    assert not plan(stage).starts
    stage.now += 130
    assert SMALL in plan(stage).starts


def test_a_waiting_gang_does_not_scatter_over_the_first_nodes():
    stage = ending("Job", nodes=("a1", "a2", "b1", "b2"), head=2, small=False)
    succeed(stage, 0)
    succeed(stage, 2)
    stage.now += 10
    assert not plan(stage).starts
    succeed(stage, 3)
    assert plan(stage).starts == {RIVAL: ("b1", "b2")}


@pytest.mark.parametrize("kind", ["TrainingJob", "Job"])
@pytest.mark.parametrize("moments", [("trtr", "-r-r", "-t-t"), ("-r-r", "-r-t", "-t-t")], ids=" ".join)
def test_nor_over_those_of_a_deleted_job_whose_pods_take_a_while_to_exit(kind, moments):
    stage = ending(kind, nodes=("a1", "a2", "b1", "b2"), head=2, small=False)
    del stage._unwatched[kind, NAMESPACE, "train"]
    if kind == "TrainingJob":
        stage.cache.training_jobs.remove(stage.cache.training_jobs.get((NAMESPACE, "train")))
    for states in moments:
        for rank, state in enumerate(states):
            name = stage.kind.pod(rank)[0]
            raw, pod = stage._unwatched["Pod", NAMESPACE, name], stage.cache.pods.get((NAMESPACE, name))
            if state == "t":
                stage.put(raw, uid=pod.uid, deletionTimestamp=timestamp(START + 30))
            elif state == "-" and pod:
                stage.cache.pods.remove(pod)
        assert not plan(stage).starts and plan(stage).nominations.get(RIVAL) != ("a1", "b1"), states
    stage.cache.pods.remove(pod)
    assert plan(stage).starts == {RIVAL: ("b1", "b2")}
