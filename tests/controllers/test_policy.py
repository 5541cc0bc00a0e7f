"""Each choice of the PlacementPolicy."""

import pytest

from tests.support.jobs import (
    edit,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    priority_class,
    reaches,
    running,
    says,
    training_job,
    waits,
    wire,
)


def test_preferred_shares_as_few_leaves_as_it_can_and_says_so_on_both(cluster, operator):
    wire(cluster, 3, 3, 2)
    cluster.create(inference_job("chat", 2, minLeafGroups=2, pod={"affinity": only_on("a1", "b1")}))
    running(cluster, "chat", 2)
    cluster.create(training_job("train", 4))
    waits(cluster, "train", "IsolationConflict")
    cluster.create(policy(isolation="Preferred"))
    groups = groups_of(running(cluster, "train", 4))
    assert (groups["c"], len(groups)) == (2, 2)
    says(cluster, "TrainingJob", "train", "Isolated", "LeafShared", "2 leaves", "chat")
    says(cluster, "InferenceJob", "chat", "Isolated", "LeafShared", "2 leaves", "train")


def only_on(*nodes):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


@pytest.mark.usefixtures("also_harsh")
def test_preemption_takes_the_cheapest_gangs_within_budgets_and_keeps_the_room(cluster, operator):
    wire(cluster, 7)
    cluster.create(policy(preemption="LowerPriority"))
    cluster.create(priority_class("urgent", 1000))
    for name, workers in (("guarded", 2), ("cheap", 2), ("costly", 3)):
        cluster.create(training_job(name, workers))
        reaches(cluster, name, "Running")
    cluster.kubectl("create", "pdb", "guard", "--selector=app=guarded", "--min-available=1")
    cluster.wait_for(lambda: cluster.get("PodDisruptionBudget", "guard")["status"]["disruptionsAllowed"] == 1)
    urgent = {"priorityClassName": "urgent"}
    cluster.create(training_job("in-vain", 6, pod=urgent))
    waits(cluster, "in-vain", "InsufficientCapacity")
    cluster.delete("TrainingJob", "in-vain")

    victims = running(cluster, "cheap", 2)
    cluster.kubelet.hold_termination(victims[1])
    cluster.create(training_job("boss", 2, pod=urgent))
    waits(cluster, "boss", "PodsTerminating", "cheap")
    cluster.wait_for(lambda: len(cluster.list("Pod", labels="app=cheap")) == 1)
    operator.restart()
    cluster.create(training_job("sneak", 1))
    waits(cluster, "sneak", "RoomReserved", "about to start", "boss")
    cluster.kubelet.resume_termination()

    assert nodes_of(running(cluster, "boss", 2)) == nodes_of(victims)
    waits(cluster, "cheap", "InsufficientCapacity", "higher priority")
    reaches(cluster, "cheap", "Pending", restarts=0)
    for name in ("guarded", "costly"):
        reaches(cluster, name, "Running", attempt=1)


def test_a_closed_leaf_takes_no_new_pods_and_the_status_says_what_remains(cluster, operator):
    wire(cluster, 3, 1)
    cluster.create(training_job("old", 2))
    workers = running(cluster, "old", 2)
    cluster.create(policy(closedLeaves=["leaf-a1", "leaf-z9"]))
    says(cluster, "PlacementPolicy", "default", "Ready", "UnknownLeaf", "leaf-z9")
    says(cluster, "PlacementPolicy", "default", "Drained", "WorkRemains", "old")
    (closed,) = cluster.get("PlacementPolicy", "default")["status"]["closedLeaves"]
    assert closed == {"name": "leaf-a1", "pods": 2, "work": [f"TrainingJob {cluster.namespace}/old"]}
    cluster.create(training_job("new", 2))
    waits(cluster, "new", "LeavesClosed", "3 on closed leaves (leaf-a1)")

    cluster.kubelet.succeed(*workers)
    says(cluster, "PlacementPolicy", "default", "Drained", "Empty")
    assert live_pods(cluster, "new") == []
    edit(cluster, "PlacementPolicy", "default", closedLeaves=None)
    running(cluster, "new", 2)


def test_only_chosen_namespaces_fence_leaves_or_narrow_their_network(cluster, operator):
    wire(cluster, 1, 1, 2)
    trusted = {"namespaceSelector": {"matchLabels": {"trusted": "yes"}}}
    cluster.create(policy(latency={**trusted, "maxLeafGroups": 1}, narrowing=trusted))
    says(cluster, "PlacementPolicy", "default", "Ready", "InUse")
    cluster.create(inference_job("chat", 2, gpus=8))
    waits(cluster, "chat", "NotPermitted", "latency.namespaceSelector", kind="InferenceJob")
    cluster.create(training_job("train", 2, network={"rails": [0]}))
    says(cluster, "TrainingJob", "train", "Admitted", "Placed", "every rail counts")
    assert "rails" not in cluster.get("Placement", "train")["spec"]["network"]

    cluster.kubectl("label", "namespace", cluster.namespace, "trusted=yes")
    waits(cluster, "chat", "LeafGroupLimit", "1 replica", "maxLeafGroups", kind="InferenceJob")
    edit(cluster, "PlacementPolicy", "default", latency={"maxLeafGroups": 2})
    running(cluster, "chat", 2)
