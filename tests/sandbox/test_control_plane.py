import pytest

from leafwise.sandbox import ApiError, SandboxError
from tests.support.cleanup import clean
from tests.support.workloads import plain_job, plain_pod


def test_a_service_account_has_only_the_rights_that_it_is_given(cluster):
    account = cluster.with_token(cluster.plane.service_account_token(cluster.namespace, "default"))
    with pytest.raises(ApiError, match="403"):
        account.list("ServiceAccount")
    cluster.kubectl(
        "create", "rolebinding", "view", "--clusterrole=view", f"--serviceaccount={cluster.namespace}:default"
    )
    review = ("auth", "can-i", "list", "pods", f"--as=system:serviceaccount:{cluster.namespace}:default")
    cluster.wait_for(
        lambda: cluster.plane.run("kubectl", "-n", cluster.namespace, *review, check=False).returncode == 0
    )
    assert [each["metadata"]["name"] for each in account.list("ServiceAccount")] == ["default"]


def test_the_garbage_collector_follows_our_kinds(cluster):
    template = {"spec": plain_pod("any")["spec"]}
    identity = {"apiVersion": "leafwise.dev/v1alpha1", "kind": "TrainingJob"}
    owner = cluster.create(
        {**identity, "metadata": {"name": "owner"}, "spec": {"workers": 1, "template": template}}
    )
    pod = plain_pod("owned")
    pod["metadata"]["ownerReferences"] = [{**identity, "name": "owner", "uid": owner["metadata"]["uid"]}]
    cluster.create(pod)
    cluster.delete("TrainingJob", "owner")
    assert cluster.wait_for(lambda: not cluster.list("Pod"))


def test_quota_is_enforced(cluster):
    cluster.kubectl("create", "quota", "small", "--hard=pods=1")
    cluster.wait_for(lambda: cluster.get("ResourceQuota", "small")["status"]["used"])
    cluster.create(plain_pod("first"))
    with pytest.raises(ApiError, match="exceeded quota"):
        cluster.create(plain_pod("second"))


def test_a_disruption_budget_is_counted(cluster):
    cluster.add_nodes(1)
    cluster.kubectl("create", "deployment", "web", "--image=example.com/web", "--replicas=3")
    cluster.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=2")
    assert (
        cluster.wait_for(lambda: cluster.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"])
        == 1
    )


def test_hundreds_of_nodes_take_a_job_and_are_cleaned_away(cluster):
    cluster.add_nodes(200)
    cluster.create(plain_job("large", pods=200, gpus=8))
    cluster.wait_for(lambda: len(cluster.list("Pod", fields="status.phase=Running")) == 200)
    assert not any(node["spec"].get("taints") for node in cluster.list("Node"))

    cluster.kubelet.hold_termination()
    stuck = plain_pod("stuck")
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    cluster.create(stuck)
    clean(cluster)
    assert [cluster.list(kind, namespace="*") for kind in ("Node", "Job", "Pod")] == [[], [], []]


def test_a_failed_wait_quotes_the_condition_and_its_last_outcome(cluster):
    with pytest.raises(AssertionError, match=r'cluster\.get\("Pod", "ghost"\).*pods "ghost" not found'):
        cluster.wait_for(lambda: cluster.get("Pod", "ghost"), timeout=0)


def test_a_failed_command_raises_with_its_message(cluster):
    with pytest.raises(SandboxError, match="release: not found"):
        cluster.helm("status", "ghost")
