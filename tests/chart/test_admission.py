"""The operator makes nothing for a tenant that the namespace's rules forbid, and keeps no room for it."""

import pytest

from leafwise.sandbox import ApiError
from tests.integrations.builders import job as labelled_job
from tests.integrations.builders import told
from tests.support.jobs import inference_job, running, training_job, waits, wire
from tests.support.workloads import plain_pod

API = "admissionregistration.k8s.io/v1"


@pytest.fixture
def forbid(cluster):
    """Gives a new namespace a rule against one resource."""

    def by_policy(namespace, group, resource, reason):
        rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}
        selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        spec = {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": "false", "message": "house rule", "reason": reason}],
        }
        head = {"apiVersion": API, "metadata": {"name": namespace, "labels": {"made-by": "test"}}}
        cluster.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
        binding = {"policyName": namespace, "validationActions": ["Deny"]}
        cluster.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    def by_quota(namespace, item):
        metadata = {"name": "counts", "namespace": namespace}
        cluster.create(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {item: 0}}}
        )

    def forbid(rule):
        kind, _, what = rule.partition(" ")
        namespace = cluster.new_namespace(
            {"pod-security.kubernetes.io/enforce": what} if kind == "level" else None
        )
        if kind == "quota":
            by_quota(namespace, what)
        elif kind == "policy":
            resource, _, reason = what.partition(" ")
            by_policy(namespace, {"jobs": "batch", "deployments": "apps"}.get(resource, ""), resource, reason)
        return namespace

    yield forbid
    for kind in ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"):
        cluster.delete_all(kind, labels="made-by=test")


def wait_until_policies_apply(cluster, forbid):
    """The server loads them all together, so the last one stands for those before it."""
    path = cluster.path("Pod", namespace=forbid("policy pods Forbidden"))

    def is_refused():
        try:
            cluster.request("POST", path, plain_pod("trial"), query={"dryRun": "All"})
        except ApiError as error:
            return "house rule" in error.message

    cluster.wait_for(is_refused)


TRAINING = {
    "level restricted": ("PodRefused", "PodSecurity"),
    "policy pods Invalid": ("PodRefused", "house rule"),
    "policy jobs Forbidden": ("CreationRefused", "house rule"),
    "policy services RequestEntityTooLarge": ("CreationRefused", "house rule"),
    "quota requests.nvidia.com/gpu": ("QuotaExceeded", "nvidia.com/gpu"),
    "quota count/pods": ("QuotaExceeded", "count/pods"),
    "quota count/jobs.batch": ("CreationRefused", "count/jobs.batch"),
    "quota services": ("CreationRefused", "services"),
    "quota count/placements.leafwise.dev": ("CreationRefused", "count/placements"),
}
INFERENCE = {
    "level restricted": ("PodRefused", "PodSecurity"),
    "policy pods Invalid": ("PodRefused", "house rule"),
    "policy deployments Forbidden": ("CreationRefused", "house rule"),
    "quota count/pods": ("QuotaExceeded", "count/pods"),
    "quota count/deployments.apps": ("CreationRefused", "count/deployments.apps"),
    "quota count/replicasets.apps": ("CreationRefused", "count/replicasets.apps"),
}


@pytest.mark.parametrize(
    ("job", "cases"),
    [(training_job("work", 2), TRAINING), (inference_job("work", 1, reservedReplicas=16), INFERENCE)],
    ids=["TrainingJob", "InferenceJob"],
)
def test_a_forbidden_job_says_why_and_leaves_the_nodes_to_others(
    cluster, tenant, operator, forbid, job, cases
):
    """Each rule has a namespace, and each job would take the whole cluster."""
    wire(cluster, 2)
    home, namespaces = cluster.namespace, {rule: forbid(rule) for rule in cases}
    binding = cluster.get("RoleBinding", "tenant")
    for namespace in namespaces.values():
        cluster.create(binding | {"metadata": {"name": "tenant", "namespace": namespace}})
    wait_until_policies_apply(cluster, forbid)
    cluster.wait_for(
        lambda: all(each["status"]["used"] for each in cluster.list("ResourceQuota", namespace="*"))
    )
    for namespace in namespaces.values():
        tenant.create(job | {"metadata": {"name": "work", "namespace": namespace}})
    for rule, (reason, words) in cases.items():
        cluster.namespace = namespaces[rule]
        waits(cluster, "work", reason, words, kind=job["kind"])
    assert cluster.list("Pod", namespace="*") == []

    cluster.namespace = home
    tenant.create(training_job("lawful", 2))
    running(cluster, "lawful", 2)


def test_a_labelled_gang_whose_placement_is_forbidden_says_so(cluster, operator, forbid):
    wire(cluster, 2)
    cluster.namespace = forbid("quota count/placements.leafwise.dev")
    cluster.create(labelled_job("work", 2))
    told(cluster, "work", "CreationRefused", "placements")
