"""A TrainingJob with sidecars, from its first failure until its TTL, with the real Job controller."""

import json
import subprocess

import pytest

from leafwise.sandbox import ApiError
from leafwise.sandbox.operator_process import LEAFWISE
from tests.support.jobs import condition, edit, live_pods, reaches, running, training_job, wire


def with_proxy(name, **spec):
    job = training_job(name, 2, **spec)
    job["spec"]["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "example.com/proxy"})
    return job


def explain(cluster, *arguments):
    command = [*LEAFWISE, "explain", "-n", cluster.namespace, *arguments]
    return subprocess.check_output(command, env=cluster.plane.environment(), text=True)


def test_workers_end_beside_their_sidecars(cluster, operator):
    wire(cluster, 2)
    cluster.create(with_proxy("train"))
    first = running(cluster, "train", 2)
    cluster.create(with_proxy("tune", maxRestarts=0))
    cluster.kubelet.exit_container(first[1], "main", 7, "step 1\n" * 500 + "the loss is NaN\n")
    failure = reaches(cluster, "train", "Running", attempt=2, restarts=1)["status"]["lastFailure"]
    assert (failure["attempt"], failure["rank"], failure["exitCode"]) == (1, 1, 7)
    assert failure["node"] == first[1]["spec"]["nodeName"]
    assert failure["message"] == "step 1\n" * 79 + "the loss is NaN"

    second = running(cluster, "train", 2)
    for pod in second:
        cluster.kubelet.exit_container(pod, "main", 0)
    reaches(cluster, "train", "Succeeded", lastFailure=failure)
    cluster.wait_for(lambda: condition(cluster.get("Job", "train-2"), "Complete"))
    assert all(cluster.find("Pod", pod["metadata"]["name"]) for pod in second), "they stay, for their logs"
    assert json.loads(explain(cluster, "train", "-o", "json"))["lastFailure"] == failure

    workers = running(cluster, "tune", 2)
    cluster.kubelet.exit_container(workers[0], "main", 1, "no such file\n")
    assert condition(reaches(cluster, "tune", "Failed"), "Failed")["reason"] == "RestartsExhausted"
    cluster.wait_for(lambda: condition(cluster.get("Job", "tune-1"), "Failed"))
    assert live_pods(cluster, "tune") == []
    assert cluster.find("Pod", workers[0]["metadata"]["name"])
    assert "exited with code 1.\n  | no such file\n" in explain(cluster, "tune")

    with pytest.raises(ApiError, match="the job has ended"):
        edit(cluster, "TrainingJob", "tune", maxRestarts=1)
    for name, seconds in {"train": 0, "tune": 2}.items():
        edit(cluster, "TrainingJob", name, ttlSecondsAfterFinished=seconds)
    cluster.wait_for(lambda: not any(map(cluster.list, ("TrainingJob", "Job", "Pod", "Service"))))
