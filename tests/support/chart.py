"""The chart, installed for real, as the source of the operator's rights."""

from pathlib import Path

from leafwise.sandbox import ControlPlane, wait_for
from tests.support.paths import CHART

RELEASE = "leafwise"
NAMESPACE = "leafwise-system"


def install_chart(plane: ControlPlane, *more: str) -> Path:
    """Return a kubeconfig that has the rights of the chart's operator pod, and no others."""
    # Nothing would answer the webhook. Its own tests install it again, with a server.
    options = ["--namespace", NAMESPACE, "--create-namespace", "--set=webhook.enabled=false"]
    plane.run("helm", "upgrade", "--install", RELEASE, CHART, *options, *more)
    (deployment,) = plane.client.list("Deployment", namespace=NAMESPACE)
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    # The operator runs as a local process instead. Its pod would only take room on the tests' nodes.
    for kind in ("Deployment", "ReplicaSet"):
        plane.client.delete_all(kind, namespace=NAMESPACE)
    wait_for(lambda: not plane.client.list("Pod", namespace=NAMESPACE), "the chart's pod to go")
    return plane.write_kubeconfig("operator", plane.service_account_token(NAMESPACE, account), NAMESPACE)
