"""The line: priority, backfill, holds and quota."""

from datetime import datetime

from tests.support.jobs import (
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


def test_small_jobs_backfill_until_the_first_in_line_holds_the_nodes(cluster, operator):
    wire(cluster, 4)
    cluster.create(training_job("current", 2, maxRuntimeSeconds=3600))
    started = datetime.fromisoformat(reaches(cluster, "current", "Running")["status"]["startTime"])
    cluster.create(training_job("impossible", 9))
    cluster.create(training_job("large", 4))
    estimate = reaches(cluster, "large", "Pending", queuePosition=1)["status"]["estimatedStartTime"]
    assert 3600 <= (datetime.fromisoformat(estimate) - started).total_seconds() <= 3700
    cluster.create(training_job("small-early", 1))
    cluster.kubelet.succeed(*running(cluster, "small-early", 1))
    reaches(cluster, "small-early", "Succeeded")

    cluster.create(policy(holdAfterSeconds=0))
    cluster.wait_for(lambda: cluster.get("PlacementPolicy", "default")["status"])
    cluster.create(training_job("small-endless", 1))
    waits(cluster, "small-endless", "NodesHeld", "held for the first in line", "large")
    reaches(cluster, "small-endless", "Pending", queuePosition=2)
    cluster.create(training_job("small-brief", 1, maxRuntimeSeconds=600))
    cluster.create(training_job("small-polite", 1, preemptible=True))
    reaches(cluster, "small-polite", "Running")

    cluster.kubelet.succeed(*running(cluster, "small-brief", 1), *running(cluster, "current", 2))
    running(cluster, "large", 4)
    reaches(cluster, "small-polite", "Pending", restarts=0)
    assert live_pods(cluster, "small-endless") == []


def test_priority_comes_before_age(cluster, operator):
    wire(cluster, 2)
    cluster.create(priority_class("urgent", 1000))
    cluster.create(training_job("current", 2))
    workers = running(cluster, "current", 2)
    cluster.create(training_job("a-old", 2))
    cluster.create(training_job("b-urgent", 2, pod={"priorityClassName": "urgent"}))
    reaches(cluster, "a-old", "Pending", queuePosition=2)
    reaches(cluster, "current", "Running", attempt=1)
    cluster.kubelet.succeed(*workers)
    running(cluster, "b-urgent", 2)
    reaches(cluster, "a-old", "Pending", queuePosition=1)


def test_quota_is_checked_for_the_whole_gang_before_a_pod_is_made(cluster, stopped_operator):
    wire(cluster, 6)
    cluster.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=24")
    cluster.wait_for(lambda: cluster.get("ResourceQuota", "gpus")["status"]["used"])
    history = cluster.record("Pod")
    for name in ("first", "second"):
        cluster.create(training_job(name, 2))
    stopped_operator.start()
    workers = running(cluster, "first", 2)
    waits(cluster, "second", "QuotaExceeded", "Needs 16 of requests.nvidia.com/gpu", "gpus has 8 left")
    assert {pod["metadata"]["labels"]["app"] for _, pod in history} == {"first"}
    cluster.kubelet.succeed(*workers)
    reaches(cluster, "second", "Running", attempt=1)


def test_a_service_over_its_quota_says_so_and_can_still_shrink(cluster, operator):
    wire(cluster, 1)
    cluster.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=2")
    cluster.wait_for(lambda: cluster.get("ResourceQuota", "gpus")["status"]["used"])
    cluster.create(inference_job("chat", 3))
    waits(cluster, "chat", "QuotaExceeded", "gpus", kind="InferenceJob")
    operator.restart()
    cluster.kubectl("scale", "inferencejob/chat", "--replicas=1")
    running(cluster, "chat", 1)
