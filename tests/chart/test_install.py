"""The chart and the examples against a real API server. tests/e2e runs their containers."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from leafwise.sandbox.errors import SandboxError
from tests.support.cluster import Cluster
from tests.support.paths import CHART, CRDS, ROOT

READ = {"get", "list", "watch"}
WRITE = {"create", "update", "patch", "delete"}


@pytest.fixture
def release(cluster: Cluster) -> Iterator[None]:
    """Installed after `kubectl apply -f crds/`, into a namespace that enforces the `restricted` level."""
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    cluster.kubectl("apply", "--filename", CRDS)
    cluster.helm("install", "second", CHART)
    yield
    cluster.helm("uninstall", "second")


def allowed(cluster: Cluster, user: str, resource: str) -> set[str]:
    name, _, subresource = resource.partition("/")

    def may(verb: str) -> bool:
        what = {"group": "leafwise.dev", "resource": name, "subresource": subresource, "verb": verb}
        spec = {"user": user, "resourceAttributes": {**what, "namespace": cluster.namespace}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.request("POST", path, {"spec": spec})["status"]["allowed"]

    return set(filter(may, READ | WRITE))


@pytest.mark.usefixtures("release")
def test_the_pod_is_admitted_at_the_restricted_level_and_a_second_release_is_not(cluster: Cluster) -> None:
    pod, *_ = cluster.wait_for(lambda: cluster.list("Pod"))
    assert pod["spec"]["serviceAccountName"] == "second-leafwise"
    with pytest.raises(SandboxError, match=f"as the release second in the namespace {cluster.namespace}"):
        cluster.helm("install", "third", CHART)


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_tenants_write_their_jobs_and_never_a_decision(cluster: Cluster, role: str) -> None:
    cluster.kubectl("create", "rolebinding", "tenant", f"--clusterrole={role}", "--user=tenant")
    writes = set() if role == "view" else WRITE
    expected = {
        "trainingjobs": READ | writes,
        "inferencejobs": READ | writes,
        "inferencejobs/scale": READ | (writes & {"update", "patch"}),
        "trainingjobs/status": READ,
        "inferencejobs/status": READ,
        "placements": READ,
        "fabrics": READ,
    }
    # The controller manager folds the roles together in its own time.
    cluster.wait_for(lambda: allowed(cluster, "tenant", "trainingjobs") == expected["trainingjobs"])
    assert {resource: allowed(cluster, "tenant", resource) for resource in expected} == expected


@pytest.mark.parametrize("example", sorted((ROOT / "examples").rglob("*.yaml")), ids=lambda path: path.stem)
def test_the_api_server_accepts_the_example(cluster: Cluster, example: Path) -> None:
    assert "created" in cluster.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "--filename", example
    )
