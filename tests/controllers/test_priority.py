"""Preemption against the real kube-scheduler and the real controllers, which replace what is evicted."""

from tests.integrations.builders import deployment, replicated, template
from tests.support.jobs import (
    budget,
    event_reasons,
    inference_job,
    live_pods,
    policy,
    priority_class,
    reaches,
    running,
    training_job,
    waits,
    wire,
)

HIGH = {"priorityClassName": "high"}


def fillers(cluster, replicas, **spec):
    cluster.create(priority_class("filler", -1))
    cluster.create(priority_class("high", 100))
    cluster.create(
        deployment("filler", replicas, template("filler", None, priorityClassName="filler", **spec))
    )


def gone(history, app):
    pods = (pod for change, pod in history if change == "DELETED" or "deletionTimestamp" in pod["metadata"])
    return {pod["metadata"]["name"] for pod in pods if pod["metadata"]["labels"].get("app") == app}


def told(cluster, name, whom):
    def check():
        events = cluster.list("Event", fields=f"involvedObject.name={name},source=leafwise")
        return any(each["reason"] == "Preempted" and whom in each["message"] for each in events)

    cluster.wait_for(check, f"an Event on {name} that names {whom}")


def test_fillers_are_preempted_once_and_only_when_the_policy_allows_it(cluster, operator):
    wire(cluster, 2)
    fillers(cluster, 2, terminationGracePeriodSeconds=300)
    pods = running(cluster, "filler", 2)
    history = cluster.record("Pod")
    cluster.create(training_job("tune", 2, pod=HIGH))
    waits(cluster, "tune", "InsufficientCapacity", "the PlacementPolicy, whose preemption is Never")
    assert not gone(history, "filler")

    cluster.kubelet.hold_termination(*pods)
    cluster.create(policy(preemption="LowerPriority"))
    for pod in pods:
        told(cluster, pod["metadata"]["name"], "TrainingJob")
    cluster.wait_for(lambda: len(gone(history, "filler")) == 2)
    operator.restart()
    cluster.kubelet.resume_termination()
    reaches(cluster, "tune", "Running", attempt=1, restarts=0)
    assert gone(history, "filler") == {pod["metadata"]["name"] for pod in pods}
    assert [pod["status"]["phase"] for pod in live_pods(cluster, "filler")] == ["Pending"] * 2


def test_fillers_under_a_budget_go_only_as_it_allows_and_their_replacements_do_not_stay(cluster, operator):
    wire(cluster, 2)
    fillers(cluster, 2)
    cluster.create(policy(preemption="LowerPriority"))
    running(cluster, "filler", 2)
    cluster.create(budget("filler", 1))
    cluster.wait_for(
        lambda: cluster.get("PodDisruptionBudget", "filler")["status"]["disruptionsAllowed"] == 1
    )
    history = cluster.record("Pod")
    cluster.create(training_job("wide", 2, pod=HIGH))
    waits(cluster, "wide", "InsufficientCapacity", "but for the PodDisruptionBudget")
    assert not gone(history, "filler")

    cluster.create(training_job("tune", 1, pod=HIGH))
    reaches(cluster, "tune", "Running", restarts=0)
    assert sorted(pod["status"]["phase"] for pod in live_pods(cluster, "filler")) == ["Pending", "Running"]


def test_a_replica_evicts_training_and_a_gang_evicts_what_never_ends(cluster, operator):
    wire(cluster, 2, 3)
    cluster.create(priority_class("high", 100))
    cluster.create(policy(preemption="LowerPriority"))
    cluster.create(training_job("big", 5))
    reaches(cluster, "big", "Running")
    cluster.create(inference_job("chat", 2, pod=HIGH))
    running(cluster, "chat", 2)
    reaches(cluster, "big", "Pending", restarts=0)
    assert "Preempted" in event_reasons(cluster, "big")

    cluster.delete("InferenceJob", "chat")
    cluster.delete("TrainingJob", "big")
    cluster.create(
        replicated("StatefulSet", "sim", 3, template("sim", "bulk"), podManagementPolicy="Parallel")
    )
    running(cluster, "sim", 3)
    cluster.create(deployment("notebooks", 2, template("notebooks", "auto")))
    owner = running(cluster, "notebooks", 2)[0]["metadata"]["ownerReferences"][0]["name"]
    cluster.create(training_job("tune", 5, pod=HIGH))
    reaches(cluster, "tune", "Running", attempt=1)
    told(cluster, "sim", "tune")
    told(cluster, owner, "tune")


def test_a_small_job_does_not_take_the_first_nodes_of_an_ending_gang(cluster, operator):
    wire(cluster, 3)
    cluster.create(priority_class("high", 100))
    cluster.create(training_job("ending", 3))
    first, *rest = running(cluster, "ending", 3)
    reaches(cluster, "ending", "Running")
    cluster.create(training_job("urgent", 3, pod=HIGH))
    cluster.create(training_job("small", 1))
    waits(cluster, "small", "InsufficientCapacity")
    cluster.kubelet.succeed(first)
    waits(cluster, "urgent", "PodsTerminating", "while the last pods of", "ending")
    waits(cluster, "small", "RoomReserved", "urgent")
    cluster.kubelet.succeed(*rest)
    reaches(cluster, "urgent", "Running")
