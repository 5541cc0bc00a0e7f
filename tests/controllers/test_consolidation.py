"""Moves of replicas and jobs, with the real Deployment, Job and garbage controllers."""

import json

import pytest

from leafwise.sandbox.pace import INSTANT, Pace
from tests.integrations import builders as labelled
from tests.support.auditor import Auditor
from tests.support.checks import Availability, environment_of
from tests.support.jobs import (
    budget,
    edit,
    event_reasons,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    reaches,
    roll_out,
    running,
    training_job,
    waits,
    wire,
)
from tests.views.commands import Commands

NEVER_READY = Pace(start_seconds=3600)
STAND_IN = "move.leafwise.dev/stands-in-for"


def start_on(cluster, made, *nodes):
    """Starts a workload with one pod on each of these nodes, by cordoning the others meanwhile."""
    others = [each["metadata"]["name"] for each in cluster.list("Node")]
    others = [name for name in others if name not in nodes]

    def cordon(unschedulable):
        for name in others:
            edit(cluster, "Node", name, unschedulable=unschedulable)
        cluster.wait_for(
            lambda: all(
                bool(cluster.get("Node", name)["spec"].get("taints")) == unschedulable for name in others
            )
        )

    cordon(True)
    cluster.create(made)
    pods = running(cluster, made["metadata"]["name"], len(nodes))
    cordon(False)
    return pods


def stand_ins(cluster):
    return [pod for pod in cluster.list("Pod") if STAND_IN in pod["metadata"].get("annotations", {})]


def ends_on(cluster, app, *nodes):
    cluster.wait_for(lambda: sorted(nodes_of(live_pods(cluster, app))) == list(nodes))
    return running(cluster, app, len(nodes))


def half_moved(cluster):
    """A labelled replica is in the way of a gang, and its stand-in has a node but never becomes ready."""
    start_on(cluster, labelled.deployment("web", 1, labelled.template("web", "latency")), "a1")
    start_on(cluster, labelled.pod("fixed", labelled.template("fixed", "latency")), "b1")
    cluster.kubelet.set_pace(NEVER_READY)
    cluster.apply(policy(consolidation="Replicas"))
    cluster.create(training_job("big", 2))
    return cluster.wait_for(lambda: [pod for pod in stand_ins(cluster) if pod["spec"]["nodeName"] == "b2"])[0]


def test_plan_says_what_turning_consolidation_on_would_move(cluster, operator, tmp_path):
    wire(cluster, 2, 2)
    start_on(cluster, labelled.deployment("web", 1, labelled.template("web", "latency")), "a1")
    start_on(cluster, labelled.pod("fixed", labelled.template("fixed", "latency")), "b1")
    cluster.create(training_job("big", 2))
    waits(cluster, "big", "IsolationConflict")
    (tmp_path / "policy.yaml").write_text(json.dumps(policy(consolidation="Replicas")))
    found = Commands(cluster.plane.kubeconfig).json("plan", "-f", str(tmp_path / "policy.yaml"))
    effects = [(each["effect"], each["workload"].rpartition("/")[2]) for each in found["effects"]]
    assert effects == [("Moved", "web"), ("Starts", "big")]


def test_a_move_outlives_the_operator_and_the_replica_goes_only_once_replaced(cluster, operator):
    classes = {"web": "latency", "fixed": "latency", "big": "bulk"}
    auditor = Auditor(cluster, wire(cluster, 2, 2), classes, more_checks=[Availability({"web": 1})])
    cluster.create(budget("web", 1))
    stand_in = half_moved(cluster)
    waits(cluster, "big", "Consolidating", "1 replica of Deployment")
    cluster.wait_for(lambda: cluster.get("Placement", "big")["spec"]["nodes"] == ["a1", "a2"])
    operator.kill()
    cluster.kubelet.set_pace(INSTANT)
    operator.start()
    assert nodes_of(running(cluster, "big", 2)) == ["a1", "a2"]
    [replica] = ends_on(cluster, "web", "b2")
    assert replica["metadata"]["uid"] == stand_in["metadata"]["uid"]
    assert [each["kind"] for each in replica["metadata"]["ownerReferences"]] == ["ReplicaSet"]
    assert cluster.get("Deployment", "web")["metadata"]["generation"] == 1
    cluster.wait_for(lambda: [job["metadata"]["name"] for job in cluster.list("Job")] == ["big-1"])
    reasons = {event["reason"] for event in cluster.list("Event", fields="source=leafwise")}
    assert "Moving" in reasons and not reasons & {"UnknownKey", "MoveCancelled"}
    auditor.verify()


def test_with_no_operator_kubernetes_itself_removes_a_stand_in(cluster, operator):
    wire(cluster, 2, 2)
    stand_in = half_moved(cluster)
    operator.kill()
    cluster.health_checks.clear()
    timer = cluster.get("Job", stand_in["metadata"]["ownerReferences"][0]["name"])
    assert timer["spec"]["activeDeadlineSeconds"] == 1860
    edit(cluster, "Job", timer["metadata"]["name"], activeDeadlineSeconds=1)
    ends_on(cluster, "web", "a1")
    assert not cluster.list("Job")
    operator.start()


def test_a_move_is_given_up_when_its_gang_goes(cluster, operator):
    wire(cluster, 2, 2)
    half_moved(cluster)
    cluster.delete("TrainingJob", "big")
    [replica] = ends_on(cluster, "web", "a1")
    assert "move.leafwise.dev/at" in replica["metadata"]["annotations"]


@pytest.mark.parametrize("kind", ["TrainingJob", "Job"])
def test_a_preemptible_job_leaves_a_closed_leaf_at_no_cost_in_restarts(cluster, operator, kind):
    wire(cluster, 2, 2)
    template = labelled.template("tune", notes={"preemptible": "true"}, restartPolicy="Never")
    made = {
        "TrainingJob": training_job("tune", 2, preemptible=True, maxRestarts=0),
        "Job": labelled.job("tune", 2, template, backoffLimit=0),
    }
    start_on(cluster, made[kind], "a1", "a2")
    cluster.kubelet.set_pace(Pace(exit_seconds=1))
    cluster.apply(
        policy(consolidation="ReplicasAndPreemptible", moveCooldownSeconds=0, closedLeaves=["leaf-a0"])
    )
    cluster.wait_for(lambda: "Moved" in event_reasons(cluster, "tune"))
    cluster.create(training_job("rival", 2))
    ends_on(cluster, "tune", "b1", "b2")
    assert kind == "TrainingJob" or not cluster.get("Job", "tune")["status"].get("failed")
    assert not cluster.get("Placement", "tune" if kind == "TrainingJob" else "job.tune")["spec"].get(
        "restarts"
    )


def test_a_day_of_waves_and_rollouts_on_a_full_cluster_ends_on_the_fewest_groups(cluster, operator):
    jobs = ["night", "spot-1", "spot-2", "evening"]
    classes = {"chat": "latency", "web": "latency", **dict.fromkeys(jobs, "bulk")}
    available = Availability({"chat": 2, "web": 1})
    auditor = Auditor(cluster, wire(cluster, 4, 4, 4), classes, more_checks=[available])
    cluster.apply(policy(consolidation="Replicas"))
    cluster.create(budget("chat", 2))
    cluster.create(inference_job("chat", 2, gpus=8))
    running(cluster, "chat", 2)
    cluster.create(labelled.deployment("web", 1, labelled.template("web", "latency", 4)))
    running(cluster, "web", 1)
    cluster.create(training_job("night", 4))
    cluster.create(training_job("spot-1", 4, preemptible=True))
    running(cluster, "night", 4)
    running(cluster, "spot-1", 4)

    # The morning's wave evicts the borrower, and the noon's takes the group that the night's job leaves.
    edit(cluster, "InferenceJob", "chat", replicas=6)
    running(cluster, "chat", 6)
    roll_out(cluster, "InferenceJob", "chat", 6)
    cluster.delete("TrainingJob", "spot-1")
    cluster.delete("TrainingJob", "night")
    edit(cluster, "InferenceJob", "chat", replicas=7)
    running(cluster, "chat", 7)
    edit(cluster, "Deployment", "web", replicas=6)
    running(cluster, "web", 6)
    roll_out(cluster, "Deployment", "web", 6)
    edit(cluster, "InferenceJob", "chat", replicas=2)
    edit(cluster, "Deployment", "web", replicas=2)
    serving = running(cluster, "chat", 2) + running(cluster, "web", 2)
    assert len(groups_of(serving)) > 1, "the day has left nothing to consolidate"

    cluster.create(training_job("evening", 4))
    cluster.create(training_job("spot-2", 4, preemptible=True))
    reaches(cluster, "evening", "Running", attempt=1)
    reaches(cluster, "spot-2", "Running", attempt=1)
    assert len(groups_of(running(cluster, "chat", 2) + running(cluster, "web", 2))) == 1
    auditor.verify()
    assert available.seen["services at their budget"] == 2


def test_replicas_keep_their_rail_and_their_service_through_a_move(cluster, stopped_operator, release):
    classes, checks = {"web": "latency", "big": "bulk"}, [Availability({"web": 2})]
    auditor = Auditor(cluster, wire(cluster, 3, 2), classes, more_checks=checks)
    settings = {"partition": {"latencyRails": [1]}, "consolidation": "Replicas"}
    cluster.apply(policy(**settings))
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    web = labelled.deployment("web", 2, labelled.template("web", "latency", schedulingGates=[]))
    web["spec"]["minReadySeconds"] = 1
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    start_on(cluster, web, "b1", "b2")
    slices, pods = cluster.record("EndpointSlice"), cluster.record("Pod")
    cluster.apply(policy(**settings, closedLeaves=["leaf-b1"]))
    assert {environment_of(pod)["NCCL_IB_HCA"] for pod in ends_on(cluster, "web", "a1", "a2")} == {"=mlx5_1"}
    its = [each["endpoints"] for _, each in slices if each["metadata"]["namespace"] == cluster.namespace]
    ready = [sum(each["conditions"]["ready"] for each in endpoints or ()) for endpoints in its]
    assert min(ready) == 2 < max(ready)
    first_to_go = set()
    for _, pod in pods:
        metadata = pod["metadata"]
        first_to_go.discard(metadata["uid"])
        cost = metadata.get("annotations", {}).get("controller.kubernetes.io/pod-deletion-cost")
        if cost == str(-(2**31)) and "deletionTimestamp" not in metadata:
            first_to_go.add(metadata["uid"])
        assert len(first_to_go) <= 1, "the ReplicaSet could delete the wrong replica"
    auditor.verify()
