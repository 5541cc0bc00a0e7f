"""Room for inference to grow."""

from collections import Counter

import pytest

from tests.support.auditor import Auditor
from tests.support.jobs import (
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

NO_SURGE = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def test_a_service_grows_into_its_reservation_while_bulk_jobs_queue_for_every_node(cluster, operator):
    jobs = [f"bulk-{number}" for number in range(4)]
    auditor = Auditor(cluster, wire(cluster, 2, 2, 2), {"chat": "latency", **dict.fromkeys(jobs, "bulk")})
    cluster.create(inference_job("chat", 1, gpus=8, reservedReplicas=4, strategy=NO_SURGE))
    running(cluster, "chat", 1)
    says(cluster, "InferenceJob", "chat", "Reserved", "RoomKept")
    for name in jobs:
        cluster.create(training_job(name, 2))
    cluster.create(training_job("light", 1))
    running(cluster, "bulk-0", 2)
    waits(cluster, "bulk-3", "RoomReserved", "reserved for inference", "chat")
    waits(cluster, "light", "RoomReserved", "3 reserved for inference")

    history = cluster.record("InferenceJob")
    cluster.kubectl("scale", "inferencejob/chat", "--replicas=4")
    running(cluster, "chat", 4)
    says(cluster, "InferenceJob", "chat", "Admitted", "Placed", "4 replicas")
    admitted = {
        c["status"] for _, job in history for c in job["status"]["conditions"] if c["type"] == "Admitted"
    }
    assert "False" not in admitted, "no replica waited"
    reaches(cluster, "bulk-0", "Running", attempt=1)
    auditor.verify()


@pytest.mark.usefixtures("also_harsh")
def test_borrowers_give_way_and_come_back_with_no_restart(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 2, 2), {"chat": "latency", "bulk": "bulk"})
    cluster.create(inference_job("chat", 1, gpus=8, reservedReplicas=4, strategy=NO_SURGE))
    running(cluster, "chat", 1)
    cluster.create(training_job("bulk", 2, preemptible=True))
    cluster.create(training_job("light", 1, preemptible=True))
    reaches(cluster, "bulk", "Running")
    reaches(cluster, "light", "Running")
    history = cluster.record("Pod")

    edit(cluster, "InferenceJob", "chat", replicas=2)
    running(cluster, "chat", 2)
    waits(cluster, "light", "InsufficientCapacity", "Evicted because InferenceJob")
    reaches(cluster, "bulk", "Running", attempt=1)

    edit(cluster, "InferenceJob", "chat", replicas=4)
    running(cluster, "chat", 4)
    reaches(cluster, "bulk", "Pending", restarts=0)
    assert "RoomReclaimed" in event_reasons(cluster, "bulk")
    reasons = {c.get("reason") for _, pod in history for c in pod["status"].get("conditions", ())}
    assert "EvictionByEvictionAPI" in reasons

    # Replicas leave one by one, and the light job would backfill whichever node is free first.
    edit(cluster, "TrainingJob", "light", suspend=True)
    reaches(cluster, "light", "Suspended")
    edit(cluster, "InferenceJob", "chat", replicas=1)
    reaches(cluster, "bulk", "Running", attempt=2, restarts=0)
    edit(cluster, "TrainingJob", "light", suspend=False)
    reaches(cluster, "light", "Running", attempt=2, restarts=0)
    auditor.verify()


def test_a_scale_down_empties_whole_leaves(cluster, operator):
    wire(cluster, 2, 2)
    cluster.create(inference_job("chat", 12, gpus=2, strategy=NO_SURGE))
    assert sorted(groups_of(running(cluster, "chat", 12)).values()) == [4, 8]
    cluster.create(training_job("train", 2))
    waits(cluster, "train", "InsufficientCapacity")
    cost = "controller.kubernetes.io/pod-deletion-cost"
    cluster.wait_for(
        lambda: len({pod["metadata"]["annotations"][cost] for pod in live_pods(cluster, "chat")}) == 12
    )

    edit(cluster, "InferenceJob", "chat", replicas=5)
    running(cluster, "train", 2)
    assert sorted(Counter(nodes_of(running(cluster, "chat", 5))).values()) == [1, 4]


def test_a_service_spreads_where_it_can_and_light_work_fills_its_leaves(cluster, operator):
    wire(cluster, 2, 2, 2)
    cluster.create(training_job("train", 2))
    (training,) = groups_of(running(cluster, "train", 2))
    cluster.create(inference_job("chat", 4, minLeafGroups=3))
    serving = groups_of(running(cluster, "chat", 4))
    assert (list(serving.values()), training in serving) == ([2, 2], False)
    assert (
        says(cluster, "InferenceJob", "chat", "Spread", "Degraded", "2 leaf groups of 3")["status"] == "False"
    )

    cluster.delete("TrainingJob", "train")
    cluster.wait_for(lambda: not cluster.list("Pod", labels="app=train"))
    cluster.create(training_job("light", 1))
    assert groups_of(running(cluster, "light", 1)).keys() <= serving.keys()
