"""reserveAhead in the operator: days on the virtual clock, and a restart on the real control plane."""

import re
import time

import pytest

from leafwise.placement.serving.demand_history import HOUR, DemandHistory
from leafwise.workload.conditions import Findings
from leafwise.workload.service_conditions import capacity_conditions, forecast_status
from tests.integrations.builders import CLASS, deployment, template
from tests.support.jobs import (
    custom,
    edit,
    groups_of,
    inference_job,
    live_pods,
    policy,
    running,
    says,
    training_job,
    waits,
    wire,
)
from tests.views.commands import Commands
from tests.workload.stage import Stage

HISTORY = "placed.leafwise.dev/demand-history"
CHAT = "InferenceJob team/chat"
LANES = {"lanes": {"latency": {"serviceLevel": 1}, "bulk": {"serviceLevel": 0}}}
RAILS = {"latencyRails": [1]}


def staged(partition, *nodes):
    stage = Stage(nodes=nodes)
    wiring = [{"nodes": name, "leaves": [f"{name[0]}0", f"{name[0]}1"]} for name in nodes]
    stage.put(custom("Fabric", "compute", {"rails": ["mlx5_0", "mlx5_1"], "wiring": wiring}), namespace="")
    stage.put(policy(partition=partition), namespace="")
    return stage


def at_night(stage):
    """Adds a service that wants 1 replica of its 4, as it did all yesterday. Returns how it is assessed."""
    job = inference_job("chat", 1, 8, reservedReplicas=4, reserveAhead="2h", strategy={"type": "Recreate"})
    history = DemandHistory(int(stage.now // HOUR), (1,) * 30).text()
    stage.put(job | {"status": {"forecast": {"history": history}}})
    stage.settle()
    return stage.scheduler.observer.tracked[CHAT].assessment


def test_under_rails_a_job_gets_the_gpus_of_the_peak_and_leaves_its_rails():
    stage = staged(RAILS, "a1", "a2", "b1", "b2")
    at_night(stage)
    stage.put(training_job("train", 2))
    stage.settle()
    result = stage.scheduler.result
    assert result.reserved_capacity == {CHAT: 1}
    assert [use.rails for use in result.footprints.values()] == [(0,)]


def test_with_whole_groups_it_keeps_its_peak_and_says_why():
    stage = staged({}, "a1", "a2", "b1", "b2")
    assessment = at_night(stage)
    status = forecast_status(assessment, stage.now)
    assert stage.scheduler.result.reserved_capacity == {CHAT: 4}
    assert (status.basis, status.replicas, status.replica_hours_freed) == ("WholeGroups", 4, 0)
    [reserved] = capacity_conditions(
        assessment.seen, Findings(isolated=None, spare_replicas=4, forecast=status)
    )
    assert "room for 4 replicas. It keeps its peak in spite of reserveAhead" in reserved.message


def test_a_day_teaches_it_to_free_the_night_and_to_be_back_in_time():
    stage = staged(LANES, "a1", "a2", "a3", "a4")
    stage.now -= stage.now % (24 * HOUR)
    midnight, kept = stage.now, []
    job = inference_job("chat", 1, 8, reservedReplicas=4, reserveAhead="2h", strategy={"type": "Recreate"})
    for hour in range(24 + 9):
        stage.now = midnight + hour * HOUR
        job["spec"]["replicas"] = 3 if 9 <= hour % 24 < 17 else 1
        stage.put(job)
        stage.settle()
        kept.append(stage.scheduler.result.reserved_capacity[CHAT])
        assert stage.scheduler.next_due <= stage.now + HOUR
    assert kept == [4] * 24 + [1] * 7 + [3] * 2


def a_quiet_day():
    return DemandHistory(int(time.time() // HOUR), (1,) * 30).text()


def test_an_inference_job_keeps_its_history_through_a_restart(cluster, operator):
    wire(cluster, 4, 2)
    cluster.apply(policy(partition=RAILS))
    cluster.create(inference_job("chat", 1, 8, reservedReplicas=6, reserveAhead="2h"))
    says(cluster, "InferenceJob", "chat", "Reserved", "RoomKept", "for 6 replicas", "a day of history")
    cluster.create(training_job("train", 2))
    waits(cluster, "train", "RoomReserved")

    operator.kill()
    status = {"status": {"forecast": {"history": a_quiet_day()}}}
    cluster.patch("InferenceJob", "chat", status, subresource="status")
    operator.start()
    running(cluster, "train", 2)
    says(cluster, "InferenceJob", "chat", "Reserved", "RoomKept", "for 1 replicas", "fell short in 0 of")
    [placement] = cluster.list("Placement")
    assert placement["spec"]["network"]["rails"] == [0]
    shown = Commands(cluster.plane.kubeconfig).run("map", "-o", "json").stdout
    assert len(re.findall(r'"reservedFor": \[\s*"InferenceJob', shown)) == 1, "only the surge keeps a node"

    edit(cluster, "InferenceJob", "chat", replicas=3)
    says(cluster, "InferenceJob", "chat", "Reserved", "RoomShort", "4 of 6", "well above the forecast")
    forecast = cluster.get("InferenceJob", "chat")["status"]["forecast"]
    assert (forecast["basis"], forecast["replicas"], forecast["history"][-2:]) == ("Surprise", 6, " 3")


def told(cluster, kind, *words):
    def check():
        pods = live_pods(cluster, "chat")
        found = [each for pod in pods for each in pod["status"]["conditions"] if each["type"].endswith(kind)]
        return all(word in found[0]["message"] for word in words)

    cluster.wait_for(check, f"{kind} to say {words}")


def test_a_labelled_deployment_reserves_spreads_and_learns(cluster, operator):
    wire(cluster, 2, 2, 2)
    notes = {"reserved-replicas": "6", "reserve-ahead": "2h", "min-leaf-groups": "2", "separation": "None"}
    cluster.create(deployment("chat", 2, template("chat", "latency", 8, notes)))
    assert len(groups_of(running(cluster, "chat", 2))) == 2
    told(cluster, "Reserved", "for 6 replicas")
    told(cluster, "Spread", "in 2 leaf groups")
    cluster.create(training_job("train", 2))
    waits(cluster, "train", "RoomReserved")
    assert cluster.wait_for(
        lambda: cluster.get("Deployment", "chat")["metadata"]["annotations"][HISTORY]
    ).endswith(" 2")

    operator.kill()
    cluster.patch("Deployment", "chat", {"metadata": {"annotations": {HISTORY: a_quiet_day()}}})
    operator.start()
    running(cluster, "train", 2)


@pytest.mark.parametrize(
    ("label", "stated", "reserved", "spare"),
    [
        ({CLASS: "latency"}, "latency", "2", 2),
        ({}, "latency", "2", None),
        ({CLASS: "latency"}, "auto", "2", None),
        ({CLASS: "latency"}, "latency", "many", None),
    ],
)
def test_a_deployment_with_no_pods_reserves_if_it_has_the_label_itself(label, stated, reserved, spare):
    stage = Stage()
    stage.put(
        deployment("chat", 0, template("chat", stated, 8, {"reserved-replicas": reserved})), labels=label
    )
    stage.settle()
    assert stage.scheduler.result.reserved_capacity.get("Deployment team/chat") == spare


def test_a_deployment_keeps_its_reservation_from_zero_to_zero(cluster, operator):
    wire(cluster, 2)
    made = deployment("chat", 0, template("chat", "latency", 8, {"reserved-replicas": "2"}))
    made["metadata"]["labels"] = {CLASS: "latency"}
    cluster.create(made)
    cluster.create(training_job("spot", 2, preemptible=True))
    running(cluster, "spot", 2)
    cluster.create(training_job("train", 2))
    edit(cluster, "Deployment", "chat", replicas=2)
    running(cluster, "chat", 2)
    cluster.delete("TrainingJob", "spot")
    edit(cluster, "Deployment", "chat", replicas=0)
    waits(cluster, "train", "RoomReserved")
    cluster.delete("Deployment", "chat")
    running(cluster, "train", 2)
