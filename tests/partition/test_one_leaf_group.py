"""A service and bulk gangs in one leaf group, on the real control plane."""

import pytest

from leafwise.sandbox import ApiError
from tests.integrations.builders import GATE, deployment, job, template, told, uids
from tests.support.auditor import Auditor
from tests.support.checks import environment_of
from tests.support.jobs import (
    edit,
    inference_job,
    live_pods,
    policy,
    running,
    says,
    training_job,
    waits,
    wire,
)

RAILS = {"latencyRails": [1]}
LANES = {"lanes": {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}}
CLASSES = {"chat": "latency", "embed": "latency", "own": "bulk", "labelled": "bulk", "gated": "bulk"}
EITHER = pytest.mark.parametrize(
    ("partition", "reason", "serving", "training"),
    [
        (RAILS, "ByRail", ("=mlx5_1", None), ("=mlx5_0", None)),
        (LANES, "ByLane", ("=mlx5_0,mlx5_1", "0"), ("=mlx5_0,mlx5_1", "1")),
    ],
    ids=["rails", "lanes"],
)


def sees(pods):
    (values,) = {(each.get("NCCL_IB_HCA"), each.get("NCCL_IB_SL")) for each in map(environment_of, pods)}
    return values


@EITHER
def test_gangs_of_any_kind_fill_the_group_beside_a_service(
    cluster,
    stopped_operator,
    release,
    partition,
    reason,
    serving,
    training,
):
    auditor = Auditor(cluster, wire(cluster, 7), CLASSES)
    cluster.create(policy(partition=partition))
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    cluster.create(inference_job("chat", 2))
    cluster.create(deployment("embed", 2, template("embed", "latency", 1, schedulingGates=[])))
    assert sees(running(cluster, "chat", 2) + running(cluster, "embed", 2)) == serving

    cluster.create(training_job("own", 2))
    cluster.create(job("labelled", 2, template("labelled", schedulingGates=[])))
    cluster.create(job("gated", 2, template("gated", schedulingGates=[GATE])))
    assert (
        sees([pod for name in ("own", "labelled", "gated") for pod in running(cluster, name, 2)]) == training
    )
    says(cluster, "InferenceJob", "chat", "Isolated", reason)
    says(cluster, "TrainingJob", "own", "Isolated", reason)

    edit(cluster, "InferenceJob", "chat", replicas=4)
    assert sees(running(cluster, "chat", 4)) == serving
    auditor.verify()


@EITHER
def test_turning_it_on_restarts_nothing_and_needs_no_webhook_for_our_kinds(
    cluster, operator, partition, reason, serving, training
):
    auditor = Auditor(cluster, wire(cluster, 5), CLASSES)
    cluster.create(inference_job("chat", 1))
    before = running(cluster, "chat", 1)
    cluster.create(training_job("own", 2))
    cluster.create(job("gated", 2))
    waits(cluster, "own", "IsolationConflict")

    cluster.create(policy(partition=partition))
    waits(cluster, "own", "IsolationConflict", "chat closes its whole leaf group", "lack NCCL_IB_")
    assert uids(live_pods(cluster, "chat")) == uids(before)

    cluster.patch(
        "InferenceJob", "chat", {"spec": {"template": {"metadata": {"annotations": {"roll": "1"}}}}}
    )
    assert sees(running(cluster, "own", 2)) == training
    assert sees(running(cluster, "chat", 1)) == serving
    says(cluster, "InferenceJob", "chat", "Isolated", reason)
    told(cluster, "gated", "IsolationConflict", "It cannot run beside inference", "webhook")
    auditor.verify()


def test_a_service_chooses_how_much_separation_it_needs(cluster, operator):
    wire(cluster, 3)
    cluster.create(policy(partition=RAILS))
    cluster.create(inference_job("chat", 1, separation="LeafGroup"))
    running(cluster, "chat", 1)
    cluster.create(training_job("own", 2))
    waits(cluster, "own", "IsolationConflict")
    edit(cluster, "InferenceJob", "chat", separation="None")
    assert sees(running(cluster, "own", 2)) == ("=mlx5_0,mlx5_1", None)
    assert says(cluster, "InferenceJob", "chat", "Isolated", "NoneRequired")["status"] == "True"
    says(cluster, "TrainingJob", "own", "Isolated", "NoSharedLeaf")


def test_a_service_that_asks_for_more_is_told_that_its_pods_have_less(cluster, operator):
    wire(cluster, 3)
    cluster.create(policy(partition=LANES))
    cluster.create(inference_job("chat", 1))
    cluster.create(training_job("own", 2))
    says(cluster, "InferenceJob", "chat", "Isolated", "ByLane")
    edit(cluster, "InferenceJob", "chat", separation="LeafGroup")
    assert says(cluster, "InferenceJob", "chat", "Isolated", "OlderPods", "only Lane")["status"] == "False"
    # Stopping the old replica would not start the new one.
    assert "maxUnavailable" not in waits(cluster, "chat", "IsolationConflict", kind="InferenceJob")["message"]


def test_a_gang_gets_its_replacement_after_the_partition_is_removed(cluster, stopped_operator, release):
    auditor = Auditor(cluster, wire(cluster, 3), CLASSES, replacing=["labelled"])
    cluster.create(policy(partition=RAILS))
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    cluster.create(inference_job("chat", 1))
    running(cluster, "chat", 1)
    cluster.create(job("labelled", 2, template("labelled", schedulingGates=[])))
    lost = running(cluster, "labelled", 2)[0]
    edit(cluster, "PlacementPolicy", "default", partition=None)
    cluster.wait_for(lambda: "Partitioned" not in str(cluster.get("PlacementPolicy", "default")["status"]))
    cluster.delete("Pod", lost["metadata"]["name"])
    assert sees(running(cluster, "labelled", 2)) == ("=mlx5_0", None)
    auditor.verify()


def lanes(latency, bulk):
    return policy(partition={"lanes": {"latency": latency, "bulk": bulk}})


def test_the_api_server_refuses_a_partition_that_cannot_work(cluster):
    for manifest, words in [
        (lanes({"serviceLevel": 1}, {"serviceLevel": 1}), "must differ"),
        (lanes({"trafficClass": 104}, {"trafficClass": 106}), "must differ"),
        (lanes({"serviceLevel": 0}, {"trafficClass": 106}), "the same fields"),
        (lanes({}, {}), "give a serviceLevel"),
        (lanes({"serviceLevel": 16}, {"serviceLevel": 1}), "less than or equal to 15"),
        (policy(partition={"latencyRails": [7, 7]}), "Duplicate"),
        (inference_job("chat", 1, slo=None, separation="Rail"), "with an slo"),
    ]:
        with pytest.raises(ApiError, match=words):
            cluster.create(manifest)
