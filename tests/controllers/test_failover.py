"""Two replicas and a Lease."""

import os
import re
import signal

import pytest

from leafwise.cluster.lease import Term
from leafwise.cluster.server import ApiServer
from leafwise.sandbox.operator_process import OperatorProcess
from tests.support.auditor import Auditor
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.jobs import custom, inference_job, live_pods, reaches, running, training_job, waits, wire

LEASE = f"--lease={NAMESPACE}/{RELEASE}"


@pytest.fixture
def replicas(cluster, stopped_operator, operator_kubeconfig):
    """The leader, and the one that stands by."""
    cluster.delete_all("Lease", namespace=NAMESPACE)
    stopped_operator.start(LEASE)
    standby = OperatorProcess(cluster.plane, operator_kubeconfig)
    standby.start(LEASE, wait=False)
    cluster.wait_for(lambda: "Standing by" in standby.log())
    yield stopped_operator, standby
    standby.kill()
    assert "Traceback" not in standby.log()


def test_a_leader_that_stops_cleanly_hands_over_without_waiting_for_the_lease(cluster, replicas):
    leader, standby = replicas
    wire(cluster, 4)
    cluster.create(training_job("first", 2))
    reaches(cluster, "first", "Running")
    assert "Admitted" not in standby.log()
    leases = cluster.record("Lease")
    assert leader.stop() == 0

    cluster.create(training_job("second", 2))
    reaches(cluster, "second", "Running")
    ours = [lease["spec"] for _, lease in leases if lease["metadata"]["name"] == RELEASE]
    assert any("holderIdentity" not in spec for spec in ours), "it let go"
    assert [cluster.get("Placement", name)["spec"]["term"] for name in ("first", "second")] == [1, 2]
    reaches(cluster, "first", "Running", attempt=1)


def test_first_lists_are_trusted_only_for_the_term_that_follows_a_free_lease(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
    server, key = ApiServer.connect(), (cluster.namespace, "election")
    first, second = (server.lease(key, lambda: None, lambda: True) for _ in range(2))
    expected = first.next_term_if_free()
    first.start()
    assert cluster.wait_for(lambda: first.term) == expected == Term(1, seized=False)
    assert second.next_term_if_free() is None
    first.resign()
    assert second.next_term_if_free() == Term(2, seized=False)


def test_a_frozen_leader_does_no_harm_when_it_wakes(cluster, replicas):
    leader, standby = replicas
    auditor = Auditor(cluster, wire(cluster, 2), {"chat": "latency", "train": "bulk", "late": "bulk"})
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    cluster.create(inference_job("chat", 1))
    waits(cluster, "chat", "InsufficientCapacity", kind="InferenceJob")
    (replica,) = live_pods(cluster, "chat")

    os.kill(leader.pid, signal.SIGSTOP)
    cluster.wait_for(lambda: "Deciding" in standby.log())
    (touched,) = live_pods(cluster, "chat")
    assert touched["metadata"]["resourceVersion"] != replica["metadata"]["resourceVersion"]

    # What the old leader could have had on the wire: a Placement of its own term.
    job = cluster.create(training_job("late", 2))
    waits(cluster, "late", "InsufficientCapacity")
    spec = {
        "state": "Reserved",
        "class": "Bulk",
        "nodes": ["a1", "a2"],
        "term": 1,
        "since": "2026-01-01T00:00:00Z",
    }
    stale = custom("Placement", "late", spec)
    owner = {"apiVersion": job["apiVersion"], "kind": "TrainingJob", "name": "late", "controller": True}
    stale["metadata"]["ownerReferences"] = [owner | {"uid": job["metadata"]["uid"]}]
    cluster.create(stale)
    cluster.wait_for(lambda: cluster.find("Placement", "late") is None)
    assert cluster.list("Job", labels="leafwise.dev/training-job=late") == []

    os.kill(leader.pid, signal.SIGCONT)
    cluster.wait_for(lambda: "Standing by" in leader.log().rpartition("Deciding")[2])
    cluster.delete("TrainingJob", "train")
    running(cluster, "chat", 1)
    assert not re.search(r"\blate\b", leader.log())
    auditor.verify()
