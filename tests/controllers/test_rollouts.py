"""Rollouts by the real Deployment controller leave a service on as few leaf groups as it had."""

import pytest

from leafwise.sandbox.pace import Pace
from tests.integrations import builders as labelled
from tests.support.auditor import Auditor
from tests.support.jobs import groups_of, inference_job, reaches, roll_out, running, training_job, wire


def test_a_service_that_fills_a_group_moves_whole_and_the_borrower_returns(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 2, 2), {"chat": "latency", "tune": "bulk"})
    cluster.create(inference_job("chat", 2, gpus=8))
    running(cluster, "chat", 2)
    cluster.create(training_job("tune", 2, preemptible=True))
    reaches(cluster, "tune", "Running")
    assert len(groups_of(roll_out(cluster, "InferenceJob", "chat", 2))) == 1
    reaches(cluster, "tune", "Running", attempt=2)
    auditor.verify()


@pytest.mark.parametrize("kind", ["InferenceJob", "Deployment"])
def test_a_replica_waits_for_the_node_of_an_outdated_one_and_opens_no_other_group(cluster, operator, kind):
    wire(cluster, 3, 2)
    made = {
        "InferenceJob": inference_job("chat", 2, gpus=8),
        "Deployment": labelled.deployment("chat", 2, labelled.template("chat", "latency")),
    }
    cluster.kubectl("cordon", "b1", "b2")
    cluster.create(made[kind])
    running(cluster, "chat", 2)
    cluster.kubectl("uncordon", "b1", "b2")
    cluster.kubelet.set_pace(Pace(exit_seconds=1))
    assert groups_of(roll_out(cluster, kind, "chat", 2)) == {"a": 2}
