"""Advice on a cluster whose running pods rely on the rails that they started under."""

from contextlib import contextmanager

import pytest

from leafwise.sandbox.demo.webhook import gates_pods
from tests.integrations import builders as labelled
from tests.support.jobs import (
    edit,
    inference_job,
    live_pods,
    policy,
    running,
    says,
    training_job,
    waits,
    wire,
)
from tests.views.commands import Commands, advice_of
from tests.views.test_partition import LANES, hooked, paste, with_own_devices

__all__ = ["hooked"]

RAILS = {"latencyRails": [1]}


def set_partition(cluster, reason, **partition):
    edit(cluster, "PlacementPolicy", "default", partition=partition)

    def is_seen():
        found = cluster.get("PlacementPolicy", "default")
        seen = {each["type"]: each for each in found["status"]["conditions"]}["Partitioned"]
        return (seen["reason"], seen["observedGeneration"]) == (reason, found["metadata"]["generation"])

    cluster.wait_for(is_seen)


@pytest.fixture
def admin(cluster, hooked):
    """One group of eight nodes, with the service chat on rail 1 and the gang first on rail 0."""
    wire(cluster, 8)
    edit(cluster, "Fabric", "compute", transport="InfiniBand")
    cluster.apply(policy(partition=RAILS))
    says(cluster, "PlacementPolicy", "default", "Partitioned", "ByRail")
    cluster.apply(inference_job("chat", 1))
    running(cluster, "chat", 1)
    cluster.apply(training_job("first", 2))
    running(cluster, "first", 2)
    return Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)


@contextmanager
def no_webhook(cluster):
    hook = cluster.get("MutatingWebhookConfiguration", "leafwise-demo")
    cluster.delete("MutatingWebhookConfiguration", "leafwise-demo")
    cluster.wait_for(lambda: not gates_pods(cluster.plane))
    try:
        yield
    finally:
        cluster.create(hook | {"metadata": {"name": "leafwise-demo"}})
    cluster.wait_for(lambda: gates_pods(cluster.plane))


def advised(cluster, *arguments):
    return Commands(cluster.plane.kubeconfig).json("advise", "--days", 0.05, *arguments)


def test_advice_keeps_the_rails_that_running_pods_rely_on(cluster, admin):
    chat, first = (f"{cluster.namespace}/{name}" for name in ("chat", "first"))
    found = advised(cluster, "--separation", "Lane")
    assert found["policy"]["spec"]["partition"].keys() == {"latencyRails", "lanes"}
    assert [each["name"] for each in found["restart"]] == [f"InferenceJob {chat}"]

    def stranded(**spec):
        effects = admin.json("plan", "-f", "-", given=[policy(**spec)])["effects"]
        return {each["workload"] for each in effects if each["effect"] == "CannotBeReplaced"}

    both = {f"InferenceJob {chat}", f"TrainingJob {first}"}
    assert stranded() == stranded(partition={"latencyRails": [0]}) == stranded(partition=LANES) == both
    assert stranded(partition=RAILS | LANES) == set()


def test_a_moved_or_mistyped_rail_is_put_back_and_no_stalling_restart_is_offered(cluster, admin):
    set_partition(cluster, "ByRail", latencyRails=[0])
    cluster.apply(training_job("second", 2))
    waits(cluster, "second", "IsolationConflict")
    advice = advice_of(admin.json("explain", "second"))
    assert "RestartPods" not in advice and '"latencyRails":[1]' in advice["PartitionByRail"]["command"]
    found = advised(cluster)
    assert (found["restart"], len(found["cannotRestart"])) == ([], 1)

    set_partition(cluster, "UnknownRail", latencyRails=[2])
    assert "Partitioned=False (UnknownRail)" in admin.text("explain", "second")
    advice = advice_of(admin.json("explain", "second"))["PartitionByRail"]
    assert advice["workloads"] == []
    paste(cluster, advice["command"])
    running(cluster, "second", 2)


def test_a_restart_needs_room_for_its_surge(cluster, operator):
    wire(cluster, 1)
    cluster.apply(labelled.deployment("full", 1, labelled.template("full", "latency", 8)))
    running(cluster, "full", 1)
    found = advised(cluster, "--separation", "Rail")
    assert found["restart"] == [] and found["withoutRdma"][0]["command"] is None
    edit(cluster, "Deployment", "full", strategy={"rollingUpdate": {"maxUnavailable": 1}})
    assert len(advised(cluster, "--separation", "Rail")["restart"]) == 1


def test_gated_pods_from_before_the_partition_are_made_again(cluster, admin):
    def restart(name, pods):
        def command():
            found = admin.json("explain", name)
            assert "RestartPods" in advice_of(found), found
            return advice_of(found)["RestartPods"]["command"]

        paste(cluster, cluster.wait_for(command))
        return running(cluster, name, pods)

    edit(cluster, "PlacementPolicy", "default", partition=None)
    cluster.wait_for(lambda: len(cluster.get("PlacementPolicy", "default")["status"]["conditions"]) == 2)
    with no_webhook(cluster):
        cluster.apply(labelled.replicated("StatefulSet", "set", 2, labelled.template("set", "bulk")))
        cluster.apply(labelled.job("batch", 2, backoffLimit=0))
        cluster.wait_for(lambda: (len(live_pods(cluster, "set")), len(live_pods(cluster, "batch"))) == (1, 2))
    assert len(advised(cluster, "--separation", "Rail")["waitingGangs"]) == 2
    set_partition(cluster, "ByRail", **RAILS)
    restart("batch", 2)
    old = restart("set", 2)

    with no_webhook(cluster):
        cluster.delete("Pod", "set-1")
        cluster.wait_for(lambda: len(labelled.uids(live_pods(cluster, "set")) - labelled.uids(old)) == 1)
    assert len(labelled.uids(restart("set", 2)) & labelled.uids(old)) == 1


def test_the_command_drops_only_the_settings_that_are_in_the_way(cluster, admin):
    job = with_own_devices(training_job("own", 2, network={"rails": [0]}))
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    cluster.apply(job)
    waits(cluster, "own", "IsolationConflict")
    paste(cluster, advice_of(admin.json("explain", "own"))["DropOwnSettings"]["command"])
    running(cluster, "own", 2)
    assert cluster.get("TrainingJob", "own")["spec"]["network"] == {"rails": [0]}


def test_the_policy_says_what_keeps_the_classes_apart(cluster, admin):
    says(cluster, "PlacementPolicy", "default", "Isolated", "ByRail")
    cluster.delete("TrainingJob", "first")
    says(cluster, "PlacementPolicy", "default", "Isolated", "NoSharedLeaf")
    cluster.delete("InferenceJob", "chat")
    cluster.wait_for(lambda: not cluster.list("Pod"))
    set_partition(cluster, "ByLane", latencyRails=None, **LANES)
    cluster.apply(inference_job("embed", 1))
    running(cluster, "embed", 1)
    cluster.apply(training_job("second", 2))
    says(cluster, "PlacementPolicy", "default", "Isolated", "ByLane")
    set_partition(cluster, "ByLane", lanes={"latency": {"serviceLevel": 5}})
    says(cluster, "PlacementPolicy", "default", "Isolated", "LeafShared", "embed have marks that")
