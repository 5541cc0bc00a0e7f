"""The operator, a real control plane, and a real Prometheus that scrapes."""

import json
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from leafwise.sandbox import Json
from leafwise.sandbox.operator_process import OperatorProcess
from tests.integrations.builders import CLASS, deployment, event, template
from tests.integrations.builders import job as labelled_job
from tests.integrations.builders import pod as pod_of
from tests.support.cluster import Cluster
from tests.support.jobs import (
    condition,
    edit,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    running,
    says,
    training_job,
    waits,
)
from tests.support.workloads import plain_pod
from tests.telemetry.exporters import Machine, address, latency_series
from tests.telemetry.servers import fetch, free_port, reply, serving
from tests.telemetry.world import TOKEN, World
from tests.views.commands import invoke


def leafwise(cluster: Cluster, *arguments: str) -> str:
    done = invoke(*arguments, kubeconfig=cluster.plane.kubeconfig)
    assert "Traceback" not in done.stderr
    return done.stderr if done.exit_code else done.stdout


def scrape(port: int) -> dict[str, float]:
    families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics").decode())
    return {
        " ".join(
            [each.name.removeprefix("leafwise_"), *(v for _, v in sorted(each.labels.items()))]
        ): each.value
        for family in families
        for each in family.samples
    }


def degraded(cluster: Cluster) -> list[Json]:
    return cluster.get("Fabric", "compute")["status"].get("degradedLinks", [])


def test_a_sick_port_is_named_avoided_and_used_again(
    cluster: Cluster, stopped_operator: OperatorProcess, world: World
) -> None:
    world.add(cluster, 2, 3)
    stopped_operator.start(*world.flags)
    traffic = {"bytesPerStep": "10G", "computePerStep": "1s"}
    cluster.apply(training_job("first", 2, traffic=traffic))
    pods = running(cluster, "first", 2)
    assert nodes_of(pods) == ["a1", "a2"]
    says(cluster, "Fabric", "compute", "LinksHealthy", "NoDegradedLink")
    says(cluster, "TrainingJob", "first", "Diagnosed", "ComputeBound", "88%")

    # Other numbers with the same verdict are no reason to write.
    version = cluster.get("TrainingJob", "first")["metadata"]["resourceVersion"]
    world.machines["a2"].sm = 0.8
    world.await_polls(cluster, 4)
    assert cluster.get("TrainingJob", "first")["metadata"]["resourceVersion"] == version

    world.machines["a1"].errors = 50
    for node in ("a1", "a2"):
        world.machines[node].sm = 0.4
    says(cluster, "Fabric", "compute", "LinksHealthy", "DegradedLink", "port mlx5_1 of a1 (leaf leaf-a1)")
    assert degraded(cluster) == [
        {"node": "a1", "port": "mlx5_1", "leaf": "leaf-a1", "reason": "Errors", "avoided": True}
    ]
    says(cluster, "TrainingJob", "first", "LinksHealthy", "DegradedLink", "mlx5_1 of a1")
    says(cluster, "TrainingJob", "first", "Diagnosed", "DegradedLink")
    text = leafwise(cluster, "diagnose", "first", "-n", cluster.namespace, "--gpu-hour-price=2", *world.flags)
    for words in (
        "first: DegradedLink",
        "mlx5_1 of a1",
        "GPU-seconds, costing",
        "the model predicts",
        "Next: ",
    ):
        assert words in text
    assert [pod["metadata"]["uid"] for pod in live_pods(cluster, "first")] == [
        p["metadata"]["uid"] for p in pods
    ]

    cluster.delete("TrainingJob", "first")
    cluster.wait_for(lambda: not cluster.list("Pod"))
    cluster.apply(training_job("second", 2))
    assert nodes_of(running(cluster, "second", 2)) == ["b1", "b2"]
    cluster.apply(training_job("third", 3))
    waits(cluster, "third", "InsufficientCapacity", "1 with a degraded link")
    stopped_operator.restart()
    world.await_polls(cluster, 2)
    assert not live_pods(cluster, "third")
    assert "is not running" in leafwise(cluster, "diagnose", "third", "-n", cluster.namespace, *world.flags)

    world.machines["a1"].errors = 0
    assert "a1" in nodes_of(running(cluster, "third", 3))
    says(cluster, "Fabric", "compute", "LinksHealthy", "NoDegradedLink")
    assert degraded(cluster) == []

    for machine in world.machines.values():
        machine.state = 1
    cluster.wait_for(lambda: [link["avoided"] for link in degraded(cluster)] == [True] + [False] * 4)
    world.machines["b3"].nic = None
    ports_of_b3 = urlencode({"query": f'node_infiniband_state_id{{instance="{address(4)}:9100"}}'})
    cluster.wait_for(lambda: b'"result":[]' in fetch(f"{world.upstream}/api/v1/query?{ports_of_b3}"))
    found = json.loads(leafwise(cluster, "telemetry", "-o", "json", *world.flags))["signals"]
    counts = {each["signal"]: (each["found"], each["expected"], each["missing"]) for each in found}
    assert counts["gpu_sm_active"] == (5, 5, [])
    assert counts["port_down"] == (4, 5, ["b3"])
    assert counts["switch_sent"][:2] == (0, 4)
    assert not any(each["error"] for each in found)


def test_the_slo_the_budget_and_an_outage(
    cluster: Cluster, stopped_operator: OperatorProcess, world: World
) -> None:
    world.add(cluster, 7)
    for machine in world.machines.values():
        machine.nic = 0.7
    port = free_port()
    stopped_operator.start(
        *world.flags, "--listen-address=127.0.0.1", f"--metrics-port={port}", "--allow-slo-queries"
    )
    cluster.apply(policy(isolation="Budgeted", uplinkCeilingPercent=50))
    cluster.apply(inference_job("chat", 1, slo={"latency": "250ms"}))
    pod = (cluster.namespace, running(cluster, "chat", 1)[0]["metadata"]["name"])
    world.extra = list(latency_series(pod, {}))
    says(cluster, "InferenceJob", "chat", "SLOMet", "NoRequests")
    world.extra = list(latency_series(pod, {0.05: 90, 0.4: 10}))
    says(cluster, "InferenceJob", "chat", "SLOMet", "SLOMissed", "p99 TimeToFirstToken")
    assert "chat: SLOMissed" in leafwise(cluster, "diagnose", "chat", "-n", cluster.namespace, *world.flags)
    edit(cluster, "InferenceJob", "chat", slo={"query": "vector(0.1)"})
    assert says(cluster, "InferenceJob", "chat", "SLOMet", "WithinSLO")["status"] == "True"

    cluster.apply(training_job("first", 2))
    waits(cluster, "first", "IsolationConflict", "under 50%")
    metrics = scrape(port)
    assert metrics["waiting_workloads TrainingJob IsolationConflict"] == 1
    assert metrics["fenced_accelerators Latency"] == metrics["free_accelerators"] == 55
    assert metrics["fragmentation_ratio"] == pytest.approx(1 - 48 / 55)
    assert metrics["reserved_accelerators"] == 1
    assert metrics["port_info mlx5_1 compute leaf-a1 leaf-a0 a3 1 1"] == metrics["prometheus_up"] == 1
    for machine in world.machines.values():
        machine.nic = 0.1
    running(cluster, "first", 2)
    says(cluster, "TrainingJob", "first", "Isolated", "LeafShared")
    cluster.wait_for(lambda: scrape(port)["bind_seconds_count"] == 1)
    assert scrape(port)["shared_leaves compute"] == 2
    assert scrape(port)["decision_seconds_count"] > 0

    for failure, words in (("down", "connection"), ("rubbish", "not that of"), ("hung", "no answer within")):
        world.failure = failure
        says(cluster, "Fabric", "compute", "LinksHealthy", "PrometheusUnavailable", words)
        cluster.apply(training_job(failure, 1))
        running(cluster, failure, 1)
        says(cluster, "TrainingJob", "first", "Diagnosed", "PrometheusUnavailable", words)
        cluster.delete("TrainingJob", failure)
    assert condition(cluster.get("InferenceJob", "chat"), "SLOMet")["status"] == "Unknown"
    assert scrape(port)["prometheus_up"] == 0
    cluster.apply(training_job("second", 2))
    waits(cluster, "second", "IsolationConflict", "as Strict")
    assert TOKEN not in stopped_operator.log() + cluster.kubectl(
        "get", "fabric,trainingjob,event", "-o", "json"
    )

    world.failure = ""
    running(cluster, "second", 2)
    says(cluster, "Fabric", "compute", "LinksHealthy", "NoDegradedLink")


def test_load_steers_other_kinds_their_first_pod_has_the_findings_and_a_restart_keeps_conditions(
    cluster: Cluster, stopped_operator: OperatorProcess, world: World
) -> None:
    world.add(cluster, 2, 2, 1)
    world.machines["a1"].nic = 0.9  # Nothing that Leafwise placed sends this.
    stopped_operator.start(*world.flags)
    says(cluster, "Fabric", "compute", "LinksHealthy", "NoDegradedLink")
    world.await_polls(cluster, 3)
    cluster.apply(labelled_job("theirs", 2))
    workers = running(cluster, "theirs", 2)
    assert sorted(nodes_of(workers)) == ["b1", "b2"]

    cluster.apply(training_job("ours", 2))
    running(cluster, "ours", 2)
    cluster.apply(deployment("chat", 1, template("chat", "latency", 1, {"slo-latency": "250ms"})))
    worker, replica = (pod["metadata"]["name"] for pod in (workers[0], *running(cluster, "chat", 1)))
    world.extra = list(latency_series((cluster.namespace, replica), {0.05: 90, 0.4: 10}))
    says(cluster, "Pod", worker, "leafwise.dev/Diagnosed", "ComputeBound")
    says(cluster, "Pod", replica, "leafwise.dev/SLOMet", "SLOMissed", "p99 TimeToFirstToken")
    says(cluster, "TrainingJob", "ours", "Diagnosed", "ComputeBound")
    assert "theirs: ComputeBound" in leafwise(
        cluster, "diagnose", "job/theirs", "-n", cluster.namespace, *world.flags
    )
    changes = cluster.record("TrainingJob")
    stopped_operator.restart()
    world.await_polls(cluster, 2)
    assert {condition(job, "Diagnosed")["reason"] for _, job in changes} == {"ComputeBound"}

    world.machines["b1"].errors = 50
    says(cluster, "Pod", worker, "leafwise.dev/LinksHealthy", "DegradedLink", "mlx5_1 of b1")
    assert "mlx5_1 of b1" in event(cluster, "theirs", "DegradedLink")
    world.failure = "rubbish"
    says(cluster, "Pod", worker, "leafwise.dev/LinksHealthy", "PrometheusUnavailable")


def test_bytes_on_a_rail_that_was_given_up_name_the_pod(
    cluster: Cluster, stopped_operator: OperatorProcess, world: World
) -> None:
    world.add(cluster, 6)
    for machine in world.machines.values():
        machine.second_nic = 1e-5
    cluster.apply(policy(partition={"latencyRails": [1]}))
    port = free_port()
    stopped_operator.start(*world.flags, "--listen-address=127.0.0.1", f"--metrics-port={port}")
    cluster.apply(inference_job("chat", 1))
    (serving_node,) = nodes_of(running(cluster, "chat", 1))
    world.machines[serving_node] = Machine(nic=0, second_nic=0.1)
    cluster.apply(training_job("ours", 2))
    ours = running(cluster, "ours", 2)[1]
    made_from = template("theirs", "bulk")
    made_from["spec"]["containers"][0]["env"] = [{"name": "NCCL_IB_HCA", "value": "=mlx5_0"}]
    cluster.apply(labelled_job("theirs", 2, made_from))
    theirs = running(cluster, "theirs", 2)[1]
    (our_node, their_node), their_pod = nodes_of([ours, theirs]), theirs["metadata"]["name"]
    # A pod such as this is on every node, and excuses nothing.
    cluster.apply(plain_pod("exporter", nodeName=our_node))
    says(cluster, "InferenceJob", "chat", "Isolated", "ByRail")
    metrics = scrape(port)
    assert (metrics["free_accelerators"], metrics["fenced_accelerators Latency"]) == (15, 0)
    assert metrics["fenced_accelerators Bulk"] == metrics["shared_leaves compute"] == 0

    for node in (our_node, their_node):
        world.machines[node].second_nic = 0.1
    words = (ours["metadata"]["name"], f"mlx5_1 of {our_node}", "exports its own NCCL_IB_HCA")
    assert says(cluster, "TrainingJob", "ours", "Isolated", "StrayTraffic", *words)["status"] == "False"
    says(cluster, "Pod", their_pod, "leafwise.dev/Isolated", "StrayTraffic", their_pod, "does not set")
    says(cluster, "InferenceJob", "chat", "Isolated", "ExposedToStrayTraffic", "leaf-a1", "/ours", "/theirs")
    assert their_node in event(cluster, "theirs", "StrayTraffic")
    assert scrape(port)["stray_ports compute"] == 2

    jobs, pods = cluster.record("TrainingJob"), cluster.record("Pod")
    stopped_operator.restart()
    world.await_polls(cluster, 3)
    assert {condition(job, "Isolated")["reason"] for _, job in jobs} == {"StrayTraffic"}
    on_pod = (pod for _, pod in pods if pod["metadata"]["name"] == their_pod)
    assert {condition(pod, "leafwise.dev/Isolated")["reason"] for pod in on_pod} == {"StrayTraffic"}

    # The bytes of a pod that may use the rail stay in the window after it has gone.
    world.machines[their_node].second_nic = 0
    says(cluster, "Pod", their_pod, "leafwise.dev/Isolated", "ByRail")
    pods = cluster.record("Pod")
    cluster.apply(pod_of("visitor", template("visitor", None, 0, nodeName=their_node), {CLASS: "light"}))
    running(cluster, "visitor", 1)
    world.machines[their_node].second_nic = 0.9
    world.await_polls(cluster, 3)
    world.machines[their_node].second_nic = world.machines[our_node].second_nic = 0
    cluster.delete("Pod", "visitor", grace_seconds=0)
    says(cluster, "TrainingJob", "ours", "Isolated", "ByRail")
    says(cluster, "InferenceJob", "chat", "Isolated", "ByRail")
    on_pod = (pod for _, pod in pods if pod["metadata"]["name"] == their_pod)
    assert {condition(pod, "leafwise.dev/Isolated")["reason"] for pod in on_pod} == {"ByRail"}
    assert scrape(port)["stray_ports compute"] == 0


def test_the_telemetry_command_fails_when_every_query_is_refused(cluster: Cluster) -> None:
    refusal = json.dumps({"status": "error", "errorType": "execution", "error": "no tenant"})
    with serving(lambda handler: reply(handler, refusal, 422)) as gateway:
        said = leafwise(cluster, "telemetry", f"--prometheus-url=http://{gateway}")
    assert said.startswith("Error: Prometheus refused every query") and "no tenant" in said
