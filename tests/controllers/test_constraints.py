"""A pod's own spread constraints and inter-pod affinity, from the manifest to the bound pod."""

from tests.support.auditor import Auditor
from tests.support.constraints import HOST, ZONE, affinity, spread, term
from tests.support.jobs import (
    edit,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    running,
    training_job,
    waits,
    wire,
)


def zoned(cluster, *sizes):
    """Leaf groups that are each a zone."""
    leaves = wire(cluster, *sizes)
    for node in leaves:
        cluster.patch("Node", node, {"metadata": {"labels": {ZONE: node[0]}}})
    return leaves


def deletion_cost(pod):
    return int(pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"])


def test_replicas_spread_over_zones_and_wait_for_one_that_training_has(cluster, stopped_operator):
    auditor = Auditor(cluster, zoned(cluster, 2, 2, 3), {"chat": "latency", "train": "bulk"})
    stopped_operator.start()
    cluster.create(training_job("train", 2, pod={"nodeSelector": {ZONE: "c"}}))
    running(cluster, "train", 2)
    over_zones = spread(ZONE, "chat", minDomains=3, matchLabelKeys=["pod-template-hash"])
    cluster.create(
        inference_job("chat", 3, 8, {"topologySpreadConstraints": [over_zones]}, reservedReplicas=6)
    )
    waits(cluster, "chat", "IsolationConflict", f"spread constraint on {ZONE}", "train", kind="InferenceJob")

    cluster.delete("TrainingJob", "train")
    assert groups_of(running(cluster, "chat", 3)) == {"a": 1, "b": 1, "c": 1}
    edit(cluster, "InferenceJob", "chat", replicas=6)
    assert groups_of(running(cluster, "chat", 6)) == {"a": 2, "b": 2, "c": 2}
    cluster.wait_for(lambda: len(groups_of(sorted(live_pods(cluster, "chat"), key=deletion_cost)[3:])) == 3)
    edit(cluster, "InferenceJob", "chat", replicas=3)
    assert groups_of(running(cluster, "chat", 3)) == {"a": 1, "b": 1, "c": 1}
    auditor.verify()


def test_replicas_and_gangs_spread_over_nodes(cluster, stopped_operator):
    zoned(cluster, 2, 2)
    stopped_operator.start()
    cluster.create(inference_job("chat", 4, pod={"topologySpreadConstraints": [spread(HOST, "chat")]}))
    assert sorted(nodes_of(running(cluster, "chat", 4))) == ["a1", "a2", "b1", "b2"]

    # With Ignore, kube-scheduler sees the skew itself, and refuses a pod that comes before its turn.
    seen = spread(ZONE, "seen", nodeAffinityPolicy="Ignore", matchLabelKeys=["job-name"])
    apart = affinity(anti=[term(HOST, "seen")])
    cluster.create(training_job("seen", 4, 1, {"topologySpreadConstraints": [seen], "affinity": apart}))
    assert nodes_of(running(cluster, "seen", 4)) == ["a1", "a2", "b1", "b2"]

    cluster.create(training_job("shy", 1, 1, {"affinity": affinity(anti=[term(ZONE, "chat")])}))
    waits(cluster, "shy", "PodConstraintsNotMet", f"anti-affinity on {ZONE}")
