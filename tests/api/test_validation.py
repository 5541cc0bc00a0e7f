"""What the real API server accepts and refuses."""

import pytest

from leafwise.sandbox import ApiError
from tests.support.jobs import custom, edit, inference_job, policy, team, training_job


def test_nonsense_is_refused_with_its_cause(cluster):
    no_image = {"spec": {"containers": [{"name": "main"}]}}
    rows = [
        (training_job("a", 0), "spec.workers"),
        (training_job("a", 5001), "spec.workers"),
        (training_job("1st", 1), "also names a Service"),
        (training_job("a.b", 1), "also names a Service"),
        (training_job("a" * 53, 1), "at most 52"),
        (training_job("a", 1, template={"spec": {"containers": []}}), "containers"),
        (training_job("a", 1, template=no_image), "image"),
        (training_job("a", 1, pod={"nodeName": "n"}), "nodeName bypasses placement"),
        (training_job("a", 1, pod={"restartPolicy": "Always"}), "run to an end"),
        (training_job("a", 1, topology={"required": "Rack"}), "Unsupported value"),
        (training_job("a", 1, topology={"segmentLevel": "Leaf"}), "needs a segmentSize"),
        (training_job("a", 1, traffic={"class": "Light"}), "Unsupported value"),
        (training_job("a", 1, network={"roles": []}), "at least 1"),
        (training_job("a", 1, network={"rails": [0, 0]}), "Duplicate"),
        (training_job("a", 1, network={"roles": ["Storage"], "rails": [0]}), "must include Compute"),
        (training_job("a", 1, maxRestarts=-1), "maxRestarts"),
        (training_job("a", 1, wokers=2), "unknown field"),
        (inference_job("a" * 64, 1), "at most 63"),
        (inference_job("a", -1), "spec.replicas"),
        (inference_job("a", 1, slo={}), "latency"),
        (inference_job("a", 1, slo={"latency": "fast"}), "slo.latency"),
        (inference_job("a", 1, slo={"latency": "0ms"}), "above zero"),
        (inference_job("a", 1, slo={"latency": "1s", "percentile": 100}), "percentile"),
        (inference_job("a", 1, slo=None, reservedReplicas=2), "only for a service with an slo"),
        (inference_job("a", 1, pod={"restartPolicy": "Never"}), "must be Always"),
        (inference_job("a", 1, strategy={"rollingUpdate": {"maxSurge": "lots"}}), "percentage"),
        (
            inference_job("a", 1, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "0%"}}),
            "both be 0",
        ),
        (custom("PlacementPolicy", "other", {}), "named default"),
        (policy(isolation="Loose"), "Unsupported value"),
        (policy(teams=[team("a"), team("a")]), "two teams have one name"),
        (policy(teams=[team("(no team)")]), "name in body should match"),
        (policy(teams=[team("a", -8)]), "must be a number of accelerators"),
        (policy(teams=[team("a", "16", limit={"nvidia.com/gpu": 8})]), "limit must be at least guaranteed"),
        (policy(teams=[team("a", weight=0)]), "weight in body should be greater"),
        (
            policy(latency={"namespaceSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}),
            "need values",
        ),
    ]
    for manifest, cause in rows:
        with pytest.raises(ApiError, match=cause):
            cluster.create(manifest)


def test_a_template_is_stored_whole_under_the_longest_name(cluster):
    job = training_job("a" * 52, 5000, pod={"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]})
    job["spec"]["template"]["metadata"]["annotations"] = {"example.com/note": "kept"}
    stored = cluster.create(job)["spec"]
    assert (stored["template"], stored["maxRestarts"]) == (job["spec"]["template"], 3)


def test_only_edits_that_can_take_effect_are_accepted(cluster):
    def enter(phase):
        cluster.patch("TrainingJob", "train", {"status": {"phase": phase}}, subresource="status")

    cluster.create(training_job("train", 2, maxRuntimeSeconds=100))
    enter("Pending")
    edit(cluster, "TrainingJob", "train", workers=3, topology={"required": "Leaf"})
    enter("Running")
    for change in (
        {"workers": 4},
        {"topology": None},
        {"network": {"rails": [0]}},
        {"preemptible": True},
        {"template": {"spec": {"hostNetwork": True}}},
        {"maxRuntimeSeconds": 200},
        {"maxRuntimeSeconds": None},
    ):
        with pytest.raises(ApiError, match=f"spec.{next(iter(change))}"):
            edit(cluster, "TrainingJob", "train", **change)
    edit(cluster, "TrainingJob", "train", maxRestarts=9, maxRuntimeSeconds=50, suspend=True)
    enter("Failed")
    with pytest.raises(ApiError, match="has ended"):
        edit(cluster, "TrainingJob", "train", maxRestarts=10)
    cluster.patch("TrainingJob", "train", {"metadata": {"labels": {"kept": "yes"}}})
