"""Shapes, and getting them back when nodes go."""

import os
import signal

from tests.support.auditor import Auditor
from tests.support.jobs import (
    event_reasons,
    inference_job,
    nodes_of,
    reaches,
    running,
    training_job,
    waits,
    wire,
)


def test_segments_and_nvlink_domains(cluster, operator):
    wire(cluster, 3, 3, 5)
    for node, domain in {"c1": "x", "c2": "y", "c3": "x", "c4": "y", "c5": "y"}.items():
        cluster.kubectl("label", "node", node, f"nvidia.com/gpu.clique={domain}")
    cluster.create(training_job("linked", 6, gpus=4, topology={"required": "NVLinkDomain"}))
    assert nodes_of(running(cluster, "linked", 6)) == ["c2", "c2", "c4", "c4", "c5", "c5"]

    cluster.create(training_job("fours", 4, topology={"segmentSize": 4}))
    waits(cluster, "fours", "TopologyNotMet", "each 4 in one leaf group")
    cluster.create(training_job("pairs", 5, topology={"segmentSize": 2}))
    groups = [node[0] for node in nodes_of(running(cluster, "pairs", 5))]
    assert (groups[0] == groups[1], groups[2] == groups[3], len(set(groups))) == (True, True, 2)


def test_survivors_keep_their_ranks_and_nobody_takes_their_nodes(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 6, 1), {"train": "bulk", "rival": "bulk", "chat": "latency"})
    cluster.create(training_job("rival", 4, suspend=True))
    cluster.create(inference_job("chat", 1))
    cluster.create(training_job("train", 4))
    before = running(cluster, "train", 4)
    assert nodes_of(before) == ["a1", "a2", "a3", "a4"]
    reaches(cluster, "train", "Running")
    cluster.patch("TrainingJob", "rival", {"spec": {"suspend": False}})
    waits(cluster, "rival", "InsufficientCapacity")

    cluster.kubelet.hold_termination(before[0])
    cluster.kubectl("cordon", "a3")
    cluster.kubectl("taint", "node", "a2", "a3", "example.com/broken=yes:NoExecute")
    waits(cluster, "train", "PodsTerminating")
    cluster.kubelet.resume_termination()
    reaches(cluster, "train", "Running", attempt=2, restarts=0)
    assert nodes_of(running(cluster, "train", 4)) == ["a1", "a5", "a6", "a4"]
    reaches(cluster, "rival", "Pending", attempt=0)
    auditor.verify()


def test_a_deleted_node_is_replaced_and_a_short_spell_of_not_ready_moves_nothing(cluster, operator):
    wire(cluster, 4)
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    cluster.delete("Node", "a2")
    reaches(cluster, "train", "Running", attempt=2, restarts=0)
    assert nodes_of(running(cluster, "train", 2)) == ["a1", "a3"]

    cluster.kubelet.kill_node("a1")
    cluster.create(training_job("probe", 3))
    waits(cluster, "probe", "NeverFits", "1 not ready")
    cluster.kubelet.revive_node("a1")
    waits(cluster, "probe", "InsufficientCapacity")
    reaches(cluster, "train", "Running", attempt=2)


def test_a_crash_that_a_dead_node_caused_is_free_and_its_stuck_pod_is_given_up_on(cluster, stopped_operator):
    stopped_operator.start("--stuck-after=5")
    wire(cluster, 3)
    cluster.create(training_job("train", 2, maxRestarts=0, pod={"terminationGracePeriodSeconds": 1}))
    workers = running(cluster, "train", 2)
    reaches(cluster, "train", "Running")
    cluster.kubelet.kill_node("a2", noticed=False)
    cluster.kubelet.fail(workers[0])
    cluster.wait_for(lambda: "WorkerFailed" in event_reasons(cluster, "train"))
    cluster.kubelet.kill_node("a2")

    reaches(cluster, "train", "Running", attempt=2, restarts=0)
    assert nodes_of(running(cluster, "train", 2)) == ["a1", "a3"]
    assert cluster.get("Pod", workers[1]["metadata"]["name"])["status"]["phase"] == "Running"


def test_a_node_that_keeps_rejecting_pods_is_avoided_at_no_cost(cluster, operator):
    wire(cluster, 3)
    cluster.kubelet.reject_pods("a2")
    cluster.create(training_job("train", 2, maxRestarts=0))
    assert nodes_of(running(cluster, "train", 2)) == ["a1", "a3"]
    reaches(cluster, "train", "Running", attempt=3, restarts=0)
    cluster.create(training_job("other", 1))
    waits(cluster, "other", "InsufficientCapacity", "1 avoided for rejecting pods")


def test_a_job_made_again_does_not_wait_for_the_garbage_collector(cluster, operator):
    """After an API server restart it can miss the deletion, and then never takes what the first job made."""
    wire(cluster, 2, 1)
    jobs = [training_job("train", 2), inference_job("chat", 1)]
    for job in jobs:
        cluster.create(job)
    running(cluster, "train", 2)
    running(cluster, "chat", 1)

    collector = cluster.plane.pid("kube-controller-manager")
    os.kill(collector, signal.SIGSTOP)
    try:
        for job in jobs:
            cluster.delete(job["kind"], job["metadata"]["name"])
        jobs[0]["spec"]["suspend"] = True  # So it makes nothing that would replace the first one's.
        uids = {cluster.create(job)["metadata"]["uid"] for job in jobs}

        def owners():
            kinds = ("Job", "Service", "Placement", "Deployment")
            made = (each for kind in kinds for each in cluster.list(kind))
            return {each["metadata"]["ownerReferences"][0]["uid"] for each in made}

        cluster.wait_for(lambda: owners() <= uids, "the first jobs' objects to go", timeout=20)
    finally:
        os.kill(collector, signal.SIGCONT)
    cluster.patch("TrainingJob", "train", {"spec": {"suspend": False}})
    reaches(cluster, "train", "Running", attempt=1)
    running(cluster, "chat", 1)
