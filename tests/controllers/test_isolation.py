import os
import signal

import pytest

from leafwise.records.constraints import MAX_SELECTOR_SIZE
from tests.support.auditor import Auditor
from tests.support.jobs import (
    condition,
    edit,
    event_reasons,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    reaches,
    running,
    says,
    training_job,
    waits,
    wire,
)
from tests.support.workloads import plain_pod

CLASSES = {"chat": "latency", "train": "bulk", "first": "bulk"}


def test_training_waits_for_serving_leaves_until_the_last_replica_has_gone(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 2, 2), CLASSES)
    cluster.create(inference_job("chat", 1))
    replicas = running(cluster, "chat", 1)
    cluster.create(training_job("train", 3))
    blocker = f"2 on leaves that serve inference (InferenceJob {cluster.namespace}/chat)"
    waits(cluster, "train", "IsolationConflict", "room for 3 pods", "room for 2 now", blocker)
    assert cluster.list("Job") == cluster.list("Service") == []
    assert "IsolationConflict" in cluster.kubectl("get", "trainingjobs")

    cluster.kubelet.hold_termination(*replicas)
    cluster.delete("InferenceJob", "chat")
    waits(cluster, "train", "PodsTerminating", "chat")
    assert live_pods(cluster, "train") == []
    cluster.kubelet.resume_termination()
    assert sorted(groups_of(running(cluster, "train", 3)).values()) == [1, 2]
    auditor.verify()


def test_a_replica_waits_for_training_leaves_until_the_last_worker_has_gone(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 2, 2), CLASSES)
    cluster.create(training_job("train", 3))
    workers = running(cluster, "train", 3)
    cluster.create(inference_job("chat", 2))
    blocker = f"on leaves with bulk training (TrainingJob {cluster.namespace}/train)"
    waits(cluster, "chat", "IsolationConflict", "2 replicas", blocker, kind="InferenceJob")

    cluster.kubelet.hold_termination(*workers)
    cluster.delete("TrainingJob", "train")
    waits(cluster, "chat", "PodsTerminating", "train", kind="InferenceJob")
    operator.restart()  # The Placement is gone, so only the pods' own stamps still say what they are.
    cluster.kubectl("scale", "inferencejob/chat", "--replicas=3")
    waits(cluster, "chat", "PodsTerminating", "3 replicas", kind="InferenceJob")
    cluster.kubelet.resume_termination()
    assert len(set(nodes_of(running(cluster, "chat", 3)))) == 1
    auditor.verify()


def test_scaling_and_a_rollout_stay_off_the_training_leaves(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 3, 2), CLASSES)
    cluster.create(training_job("train", 2, topology={"required": "Leaf"}))
    assert groups_of(running(cluster, "train", 2)) == {"b": 2}
    cluster.create(inference_job("chat", 2, gpus=2))
    running(cluster, "chat", 2)
    cluster.kubectl("scale", "inferencejob/chat", "--replicas=8")
    old = {pod["metadata"]["uid"] for pod in running(cluster, "chat", 8)}
    scale = cluster.request("GET", cluster.path("InferenceJob", "chat") + "/scale")
    assert len(cluster.list("Pod", labels=scale["status"]["selector"])) == 8

    edit(
        cluster, "InferenceJob", "chat", template={"metadata": {"annotations": {"example.com/version": "2"}}}
    )
    cluster.wait_for(lambda: not old & {pod["metadata"]["uid"] for pod in cluster.list("Pod")})
    assert groups_of(running(cluster, "chat", 8)) == {"a": 8}
    cluster.wait_for(lambda: cluster.get("InferenceJob", "chat")["status"]["readyReplicas"] == 8)
    says(cluster, "InferenceJob", "chat", "Isolated", "NoSharedLeaf", "compute")
    auditor.verify()


@pytest.fixture
def frozen_scheduler(cluster):
    """Released pods stay unbound until the returned function is called."""
    os.kill(cluster.plane.pid("kube-scheduler"), signal.SIGSTOP)
    # A thawed one could bind before it has heard of the stranger. A new one lists the pods first.
    yield lambda: cluster.plane.crash("kube-scheduler")
    os.kill(cluster.plane.pid("kube-scheduler"), signal.SIGCONT)


def released_to(cluster, app, count):
    def check():
        nodes = [
            pod["metadata"]["annotations"]["placed.leafwise.dev/node"] for pod in live_pods(cluster, app)
        ]
        return len(nodes) == count and nodes

    return cluster.wait_for(check)


def test_a_gang_whose_node_a_stranger_takes_gives_everything_back(cluster, operator, frozen_scheduler):
    auditor = Auditor(cluster, wire(cluster, 3, 2), CLASSES, deadline=30)
    cluster.create(training_job("train", 3))
    taken = released_to(cluster, "train", 3)[1]
    cluster.create(plain_pod("stranger", 8, nodeName=taken))
    frozen_scheduler()

    job = reaches(cluster, "train", "Running", attempt=2, restarts=0)
    assert taken not in nodes_of(running(cluster, "train", 3))
    assert condition(job, "Admitted")["observedGeneration"] == 1
    cluster.wait_for(lambda: "NodeTaken" in event_reasons(cluster, "train"))
    assert cluster.get("Pod", "stranger")["status"]["phase"] == "Running"
    auditor.verify()


def test_a_replica_whose_node_a_stranger_takes_is_replaced(cluster, operator, frozen_scheduler):
    wire(cluster, 2)
    cluster.create(inference_job("chat", 1))
    (taken,) = released_to(cluster, "chat", 1)
    cluster.create(plain_pod("stranger", 8, nodeName=taken))
    frozen_scheduler()
    assert nodes_of(running(cluster, "chat", 1)) != [taken]


def test_half_a_gang_is_given_back_at_its_deadline(cluster, stopped_operator):
    """Placement cannot see an anti-affinity that is past its limits, so the second worker never binds."""
    auditor = Auditor(cluster, wire(cluster, 2), CLASSES, deadline=15)
    apps = {"key": "app", "operator": "In", "values": ["train", *map(str, range(MAX_SELECTOR_SIZE))]}
    term = {"labelSelector": {"matchExpressions": [apps]}, "topologyKey": "kubernetes.io/hostname"}
    repels = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.create(plain_pod("loner", nodeName="a2", affinity=repels))
    stopped_operator.start("--gang-deadline=4")
    cluster.create(training_job("train", 2))

    waits(cluster, "train", "DeadlineExceeded", "1 of 2 workers", "anti-affinity", "Next try")
    cluster.delete("Pod", "loner")
    reaches(cluster, "train", "Running", restarts=0)
    auditor.verify()


def test_the_auditor_sees_a_shared_leaf_and_so_do_both_jobs(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 3), CLASSES)
    cluster.create(training_job("train", 2))
    running(cluster, "train", 2)
    intruder = plain_pod("intruder", 1, nodeName="a3")
    intruder["metadata"]["labels"] = {"app": "chat", "leafwise.dev/class": "latency"}
    cluster.create(intruder)

    assert (
        says(cluster, "TrainingJob", "train", "Isolated", "LeafShared", "leaf-a0", "intruder")["status"]
        == "False"
    )
    with pytest.raises(AssertionError, match="shared leaves"):
        auditor.verify()
    cluster.delete("Pod", "intruder")
    says(cluster, "TrainingJob", "train", "Isolated", "NoSharedLeaf")
    reaches(cluster, "train", "Running", attempt=1)


def test_a_node_that_no_fabric_knows_is_not_taken_for_isolated(cluster, operator):
    cluster.add_nodes(["x1", "x2"])
    cluster.create(training_job("train", 2))
    cluster.create(inference_job("chat", 1))
    waits(cluster, "train", "FabricMissing", "leafwise discover")
    waits(cluster, "chat", "FabricMissing", kind="InferenceJob")
    cluster.delete("InferenceJob", "chat")

    wire(cluster, 1)
    waits(cluster, "train", "NeverFits", "2 not on a Compute fabric")
    cluster.create(training_job("light", 3, gpus=5))
    assert says(cluster, "TrainingJob", "light", "Isolated", "WiringUnknown", "x1, x2")["status"] == "Unknown"
