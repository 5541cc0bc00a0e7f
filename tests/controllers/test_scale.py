"""Long lines, bursts and the largest objects. How long they take is measured in benchmarks/cluster."""

import pytest

from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.placement.pending.reasons import clipped
from tests.support.auditor import Auditor
from tests.support.jobs import custom, priority_class, reaches, running, training_job, waits, wire
from tests.support.workloads import plain_pod


def test_a_change_that_helps_no_waiting_job_rewrites_none_of_them(cluster, stopped_operator):
    wire(cluster, 4, 2)
    cluster.create(priority_class("urgent", 1000))
    cluster.create(plain_pod("stranger-1", 8, nodeName="a1"))
    line = [f"job-{number:02}" for number in range(12)]
    for name in line:
        cluster.create(training_job(name, 6))
    stopped_operator.start()

    def versions():
        return {name: cluster.get("TrainingJob", name)["metadata"]["resourceVersion"] for name in line}

    for name in line:
        waits(cluster, name, "InsufficientCapacity", "room for 5")
    before = versions()
    cluster.create(plain_pod("stranger-2", 8, nodeName="a2"))
    cluster.patch("Node", "b1", {"metadata": {"labels": {"example.com/rack": "7"}}})
    cluster.create(training_job("small", 1))
    reaches(cluster, "small", "Running")
    cluster.create(training_job("urgent", 6, pod={"priorityClassName": "urgent"}))
    waits(cluster, "urgent", "InsufficientCapacity", "room for 3")
    assert versions() == before

    stopped_operator.restart()
    for name in line:
        waits(cluster, name, "InsufficientCapacity", "room for 3")
    before = versions()
    stopped_operator.kill()
    cluster.create(training_job("urgent-2", 6, pod={"priorityClassName": "urgent"}))
    stopped_operator.start()
    waits(cluster, "urgent-2", "InsufficientCapacity", "room for 3")
    cluster.create(training_job("last", 6))
    waits(cluster, "last", "InsufficientCapacity", "room for 3")
    assert versions() == before, "a new operator goes by the statuses that it finds"


@pytest.mark.usefixtures("also_harsh")
def test_a_burst_of_jobs_starts_on_the_first_attempt_with_no_node_booked_twice(cluster, stopped_operator):
    names = [f"job-{number}" for number in range(18)]
    auditor = Auditor(cluster, wire(cluster, *[6] * 6), dict.fromkeys(names, "bulk"))
    for name in names:
        cluster.create(training_job(name, 2))
    stopped_operator.start()
    for name in names:
        running(cluster, name, 2)
        reaches(cluster, name, "Running", attempt=1)
    auditor.verify()


def test_the_largest_placement_fits_with_the_longest_node_names(cluster):
    nodes = [f"{rank:0253}" for rank in range(MAX_GANG_SIZE)]
    spec = {"state": "Reserved", "class": "Bulk", "nodes": nodes, "since": "2026-01-01T00:00:00Z"}
    cluster.create(custom("Placement", "vast", spec))
    assert cluster.patch("Placement", "vast", {"spec": {"state": "Bound"}})["spec"]["nodes"] == nodes


@pytest.mark.parametrize(
    ("text", "ending"), [("x" * 5000, ""), ("故障" * 400, " Add a node."), ("x" * 800, " " + "y" * 2000)]
)
def test_a_message_stays_under_a_kibibyte(text, ending):
    message = clipped(text, ending)
    assert len(message.encode()) < 1024
    assert message.startswith(text[:100])
    assert ending[:100] in message
