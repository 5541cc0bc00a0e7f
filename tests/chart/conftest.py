import pytest

from leafwise.sandbox import ApiError
from tests.support.jobs import training_job


@pytest.fixture
def tenant(cluster, operator_kubeconfig):
    """A client with the `edit` role in the test's namespace, and no other rights."""
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", account)
    tenant = cluster.with_token(cluster.plane.service_account_token(cluster.namespace, "default"))

    def may_submit():
        try:
            path = cluster.path("TrainingJob")
            return tenant.request("POST", path, training_job("trial", 1), query={"dryRun": "All"})
        except ApiError:
            return None

    cluster.wait_for(may_submit, "the chart's rules to reach the role edit")
    return tenant
