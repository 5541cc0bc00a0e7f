"""What only a job that Kueue manages goes through. The conformance suite has the rest."""

import pytest

from tests.controllers.test_sidecars import with_proxy
from tests.integrations.builders import job, on_node, template, told
from tests.integrations.kueue import CHECKED, QUEUE, UNCHECKED, kueue_object, queued, queues, workload_of
from tests.support.existing import KUBECONFIG
from tests.support.jobs import (
    condition,
    inference_job,
    nodes_of,
    priority_class,
    reaches,
    running,
    training_job,
    waits,
    wire,
)

needs_the_real_one = pytest.mark.skipif(not KUBECONFIG, reason="the stand-in has no webhook or topology")


def test_a_job_waits_for_nodes_with_no_pods_and_gives_its_quota_to_one_that_fits(
    cluster, controllers, operator
):
    controllers("Workload")
    wire(cluster, 2, 3)
    pods = cluster.record("Pod")
    cluster.create(inference_job("chat", 1, pod={"nodeSelector": on_node("a1")}))
    running(cluster, "chat", 1)
    with queues(cluster, gpus=32):
        cluster.create(queued(job("large", 4), CHECKED))
        check = cluster.wait_for(lambda: _check_saying(cluster, "large", "IsolationConflict"))
        assert check["state"] == "Pending"

        cluster.create(queued(training_job("small", 2), CHECKED))
        waits(cluster, "small", "Queued", "LocalQueue checked", "insufficient unused quota")
        assert not cluster.list("Placement")
        assert cluster.get("Job", "small-1")["metadata"]["labels"][QUEUE] == CHECKED
        cluster.kubelet.succeed(*running(cluster, "small", 2))
        reaches(cluster, "small", "Succeeded", attempt=1, restarts=0)
        assert not [each for _, each in pods if each["metadata"]["labels"]["app"] == "large"]

        cluster.delete("TrainingJob", "small")
        cluster.delete("InferenceJob", "chat")
        running(cluster, "large", 4)
        assert cluster.get("Placement", "job.large")["spec"]["attempt"] == 1


@needs_the_real_one
def test_a_training_job_whose_sidecars_run_on_gives_its_quota_back(cluster, controllers, operator):
    controllers("Workload")
    wire(cluster, 4)
    with queues(cluster, gpus=16):
        for name, exit_code, phase in (
            ("good", 0, "Succeeded"),
            ("bad", 1, "Failed"),
            ("next", 0, "Succeeded"),
        ):
            cluster.create(queued(with_proxy(name, maxRestarts=0), CHECKED))
            pods = running(cluster, name, 2)
            for pod in pods:
                cluster.kubelet.exit_container(pod, "main", exit_code)
            reaches(cluster, name, phase, attempt=1)


@needs_the_real_one
def test_kueues_preemption_starts_the_preemptor_and_is_not_repeated_for_one_that_never_fits(
    cluster, controllers, operator
):
    controllers("Workload")
    wire(cluster, 2)
    cluster.apply(priority_class("high", 1000))
    with queues(cluster, gpus=24):
        cluster.create(queued(training_job("low", 2), CHECKED))
        running(cluster, "low", 2)
        cluster.create(queued(job("urgent", 2, template("urgent", priorityClassName="high")), CHECKED))
        cluster.kubelet.succeed(*running(cluster, "urgent", 2))
        reaches(cluster, "low", "Running", attempt=2, restarts=0)

        cluster.create(queued(training_job("vast", 3, pod={"priorityClassName": "high"}), CHECKED))
        waits(cluster, "vast", "NeverFits", "given its Kueue quota back")
        reaches(cluster, "low", "Running", attempt=3, restarts=0)
        assert not workload_of(cluster, "vast-1")["spec"]["active"]
        cluster.delete("TrainingJob", "low")
        cluster.patch("TrainingJob", "vast", {"spec": {"workers": 2}})
        running(cluster, "vast", 2)


@needs_the_real_one
def test_a_job_that_never_fitted_preempts_once_it_is_made_smaller(cluster, controllers, operator):
    controllers("Workload")
    wire(cluster, 2)
    cluster.apply(priority_class("high", 1000))
    with queues(cluster, gpus=24):
        cluster.create(queued(job("vast", 3, template("vast", priorityClassName="high")), CHECKED))
        cluster.wait_for(lambda: not workload_of(cluster, "vast")["spec"]["active"])
        cluster.create(queued(training_job("low", 2), CHECKED))
        running(cluster, "low", 2)
        cluster.patch("Job", "vast", {"spec": {"parallelism": 2, "completions": 2}})
        running(cluster, "vast", 2)


def _check_saying(cluster, name, words):
    (check,) = workload_of(cluster, name)["status"]["admissionChecks"]
    return words in check["message"] and check


@needs_the_real_one
def test_a_default_queue_takes_a_training_job_to_the_nodes_of_its_flavor(cluster, controllers, operator):
    controllers("Workload")
    wire(cluster, 2, 3)
    for node in ("b1", "b2", "b3"):
        taints = [{"key": "spot", "effect": "NoSchedule"}]
        cluster.patch("Node", node, {"metadata": {"labels": {"pool": "spot"}}, "spec": {"taints": taints}})
    with queues(
        cluster, 16, nodeLabels={"pool": "spot"}, tolerations=[{"key": "spot", "operator": "Exists"}]
    ):
        cluster.create(kueue_object("LocalQueue", "default", clusterQueue=f"{cluster.namespace}-{CHECKED}"))
        cluster.wait_for(
            lambda: condition(cluster.get("LocalQueue", "default"), "Active")["status"] == "True"
        )
        cluster.create(training_job("first", 2))
        first = running(cluster, "first", 2)
        assert {node[0] for node in nodes_of(first)} == {"b"}
        cluster.create(training_job("second", 1))
        waits(cluster, "second", "Queued", "LocalQueue default")

        name = workload_of(cluster, "first-1")["metadata"]["name"]
        cluster.patch("Workload", name, {"spec": {"active": False}})
        waits(cluster, "first", "Queued", "deactivated")
        cluster.kubelet.succeed(*running(cluster, "second", 1))
        cluster.patch("Workload", name, {"spec": {"active": True}})
        reaches(cluster, "first", "Running", attempt=2, restarts=0)


@needs_the_real_one
@pytest.mark.parametrize("queue", [CHECKED, UNCHECKED])
def test_nodes_that_kueue_chose_beside_inference_are_named_with_the_fix(
    cluster, controllers, operator, queue
):
    controllers("Workload")
    wire(cluster, 3, 4)
    cluster.create(inference_job("chat", 1, pod={"nodeSelector": on_node("a1")}))
    running(cluster, "chat", 1)
    levels = [{"nodeLabel": "leafwise.dev/leaf"}, {"nodeLabel": "kubernetes.io/hostname"}]
    cluster.create(kueue_object("Topology", cluster.namespace, levels=levels))
    with queues(cluster, topologyName=cluster.namespace, nodeLabels={"kubernetes.io/os": "linux"}):
        made_from = template("train")
        made_from["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"] = "leafwise.dev/leaf"
        cluster.create(queued(job("train", 2, made_from), queue))
        told(
            cluster,
            "train",
            "IsolationConflict",
            "Kueue's topology-aware",
            "no topologyName",
            cluster.namespace,
        )
    cluster.delete("Topology", cluster.namespace)
