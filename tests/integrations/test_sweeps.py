"""A sweep under the real Job controller, and what the commands say of it."""

import json
import subprocess

from click.testing import CliRunner

from leafwise.cli.main import main
from leafwise.sandbox.operator_process import LEAFWISE
from tests.integrations.builders import job, stamped_classes, template, uids
from tests.support.jobs import (
    condition,
    custom,
    live_pods,
    policy,
    priority_class,
    running,
    training_job,
    wire,
)


def sweep(name, pods, **spec):
    return job(name, pods, template(name, gpus=4, notes={"independent": "true"}), **spec)


def test_trials_fill_the_gpus_and_an_eviction_costs_their_job_nothing(cluster, operator):
    def started(count):
        pods = [pod for pod in live_pods(cluster, "sweep") if pod["status"]["phase"] == "Running"]
        assert len(pods) == count
        return pods

    wire(cluster, 2)
    cluster.create(policy(preemption="LowerPriority"))
    cluster.create(priority_class("urgent", 100))
    cluster.create(sweep("sweep", 5, backoffLimit=0))
    first = cluster.wait_for(lambda: started(4))
    assert stamped_classes(first) == {"Light"}
    command = [*LEAFWISE, "explain", "-n", cluster.namespace, "job/sweep", "-o", "json"]
    told = json.loads(subprocess.check_output(command, env=cluster.plane.environment()))
    assert told["wait"]["reason"] == "InsufficientCapacity"
    assert f"Job {cluster.namespace}/sweep has 5 independent pods: 4 running, 1 waiting." in told["notes"]

    cluster.create(training_job("urgent", 1, pod={"priorityClassName": "urgent"}))
    (urgent,) = running(cluster, "urgent", 1)
    assert uids(started(2)) < uids(first)
    cluster.kubelet.succeed(urgent)
    cluster.kubelet.succeed(*cluster.wait_for(lambda: started(4)))
    cluster.kubelet.succeed(*cluster.wait_for(lambda: started(1)))
    cluster.wait_for(lambda: condition(cluster.get("Job", "sweep"), "Complete"))
    assert "failed" not in cluster.get("Job", "sweep")["status"]
    cluster.wait_for(lambda: not cluster.list("Placement"))


def test_plan_counts_the_trials(tmp_path):
    (tmp_path / "fabric.yaml").write_text(
        json.dumps(custom("Fabric", "compute", {"wiring": [{"nodes": "a[1-2]", "leaves": ["leaf"]}]}))
    )
    arguments = ["plan", "--fabric", str(tmp_path / "fabric.yaml"), "-f", "-"]
    lines = CliRunner().invoke(main, arguments, input=json.dumps(sweep("sweep", 5))).stdout.splitlines()
    assert lines[:3] == [
        "Job default/sweep has 5 independent pods:",
        "  4 would start now, on 2 nodes (a1, a2)",
        "  1 would wait: InsufficientCapacity",
    ]
