"""A tenant with `edit` cannot forge a decision, to take leaves or to have another's work stopped."""

import pytest

from leafwise.sandbox import ApiError
from tests.integrations.builders import deployment, pod, template, uids
from tests.support.jobs import (
    condition,
    custom,
    inference_job,
    live_pods,
    policy,
    running,
    training_job,
    waits,
    wire,
)
from tests.support.workloads import plain_pod

STAMPS = {
    "placed.leafwise.dev/class": "Latency",
    "placed.leafwise.dev/network": "Compute",
    "placed.leafwise.dev/node": "a1",
    "placed.leafwise.dev/work": "InferenceJob other/chat",
}
GUARD = "only Leafwise writes"


def refused(call, *args, **options):
    with pytest.raises(ApiError) as caught:
        call(*args, **options)
    assert caught.value.status == 403
    return caught.value.message


def owned_by(obj, kind, api_version):
    meta = obj["metadata"]
    return [
        {
            "apiVersion": api_version,
            "kind": kind,
            "name": meta["name"],
            "uid": meta["uid"],
            "controller": True,
        }
    ]


def stamps(made):
    return {key: value for key, value in made["metadata"].get("annotations", {}).items() if key in STAMPS}


def start_borrower(cluster):
    """Another namespace's preemptible gang, on two nodes. Returns a check that it runs on."""
    namespace = cluster.new_namespace()
    job = training_job("victim", 2, preemptible=True)
    job["metadata"]["namespace"] = namespace
    job = cluster.create(job)

    def state():
        found = cluster.get("TrainingJob", "victim", namespace=namespace)
        assert (found["status"]["phase"], found["status"]["attempt"]) == ("Running", 1)
        assert condition(found, "Isolated")["status"] == "True"
        return uids(live_pods(cluster, "victim", namespace))

    before = cluster.wait_for(state)
    return job, lambda: state() == before


def test_no_write_of_a_tenants_makes_a_decision_or_a_stamp(cluster, tenant, operator):
    wire(cluster, 2)
    job = training_job("train", 1)
    job["spec"]["template"]["metadata"]["annotations"] = STAMPS
    tenant.create(job)
    (worker,) = running(cluster, "train", 1)
    assert stamps(worker)["placed.leafwise.dev/class"] == "Light", "its template's stamps are dropped"
    name, forged = worker["metadata"]["name"], {"metadata": {"annotations": STAMPS}}

    spec = cluster.get("Placement", "train")["spec"]
    refused(tenant.create, custom("Placement", "mine", spec))
    refused(tenant.patch, "Placement", "train", {"spec": {"nodes": ["a2"]}})
    refused(tenant.delete, "Placement", "train")
    refused(tenant.patch, "TrainingJob", "train", {"status": {"restarts": 0}}, subresource="status")
    refused(tenant.create, policy(preemption="LowerPriority"))
    refused(tenant.patch, "Fabric", "compute", {"spec": {"linkGbps": 1}})
    refused(tenant.patch, "Node", "a1", {"metadata": {"labels": {"leafwise.dev/leaf": "mine"}}})

    stamped = plain_pod("stamped") | {"metadata": {"name": "stamped", "annotations": STAMPS}}
    assert GUARD in refused(tenant.create, stamped)
    assert GUARD in refused(tenant.patch, "Pod", name, forged)
    assert GUARD in refused(tenant.patch, "Pod", name, {"metadata": {"annotations": dict.fromkeys(STAMPS)}})
    # Each of these would carry annotations onto the pod, past a guard of the pod itself.
    refused(tenant.patch, "Pod", name, forged, subresource="status")
    binding = {"metadata": {"name": name, "annotations": STAMPS}, "target": {"name": "a2"}}
    refused(tenant.request, "POST", cluster.path("Pod", name) + "/binding", binding)
    refused(tenant.request, "POST", f"/api/v1/namespaces/{cluster.namespace}/bindings", binding)

    # The controller that makes these pods has every right here.
    smuggler = deployment("smuggler", 1)
    smuggler["spec"]["template"]["metadata"]["annotations"] = STAMPS
    tenant.create(smuggler)
    failure = cluster.wait_for(lambda: condition(cluster.get("Deployment", "smuggler"), "ReplicaFailure"))
    assert GUARD in failure["message"]
    assert [stamps(each) for each in cluster.list("Pod")] == [stamps(worker)]


def test_edits_and_forged_labels_fence_off_no_leaf_and_evict_nobody(cluster, tenant, operator):
    wire(cluster, 3)
    cluster.create(policy(latency={"namespaceSelector": {"matchLabels": {"tier": "serving"}}}))
    _, borrower_runs_on = start_borrower(cluster)

    tenant.create(inference_job("chat", 1, slo=None))
    (replica,) = running(cluster, "chat", 1)
    latency = {"metadata": {"labels": {"leafwise.dev/class": "latency"}}}
    tenant.patch("Pod", replica["metadata"]["name"], latency)
    tenant.patch("Deployment", "chat", {"spec": {"template": latency}})
    (gated,) = cluster.wait_for(
        lambda: [each for each in live_pods(cluster, "chat") if each["spec"].get("schedulingGates")]
    )
    tenant.create(
        pod(
            "bound", template("bound", "latency", 1, schedulingGates=[], nodeName=replica["spec"]["nodeName"])
        )
    )

    tenant.create(training_job("train", 1, gpus=1))
    running(cluster, "train", 1)
    impostor = pod("impostor", template("impostor", "latency", 8))
    impostor["metadata"]["labels"]["leafwise.dev/training-job"] = "victim"
    impostor["metadata"]["ownerReferences"] = owned_by(cluster.get("Job", "train-1"), "Job", "batch/v1")
    tenant.create(impostor)
    tenant.patch("Job", "train-1", {"spec": {"parallelism": 3, "completions": 3}})
    cluster.wait_for(lambda: cluster.get("TrainingJob", "train")["status"]["attempt"] == 2)
    running(cluster, "train", 1)

    tenant.create(inference_job("last", 1))
    waits(cluster, "last", "NotPermitted", kind="InferenceJob")
    assert cluster.get("Pod", gated["metadata"]["name"])["spec"]["schedulingGates"]
    assert not [each for each in cluster.list("Pod") if "Latency" in stamps(each).values()]
    assert borrower_runs_on()


def test_a_job_that_names_another_namespaces_job_as_its_owner_does_not_touch_it(cluster, tenant, operator):
    wire(cluster, 3)
    victim, borrower_runs_on = start_borrower(cluster)
    forged = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": "victim-1",
            "labels": {"leafwise.dev/training-job": "victim"},
            "ownerReferences": owned_by(victim, "TrainingJob", victim["apiVersion"]),
            "finalizers": ["example.com/stay"],
        },
        "spec": {"suspend": True, "template": template("forged", None, 0, restartPolicy="Never")},
    }
    tenant.create(forged)
    cluster.wait_for(lambda: cluster.get("Job", "victim-1")["metadata"]["deletionTimestamp"])
    # Any change of its own Job makes the operator look at the victim again.
    namespace = victim["metadata"]["namespace"]
    cluster.patch("Job", "victim-1", {"metadata": {"annotations": {"touched": "1"}}}, namespace=namespace)
    tenant.create(training_job("later", 1))
    running(cluster, "later", 1)
    assert borrower_runs_on()
