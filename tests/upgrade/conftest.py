"""A cluster as the last release left it: its CRDs, and its operator, taken from this repository's history."""

import pytest
import yaml

from leafwise.sandbox import ControlPlane
from leafwise.sandbox.operator_process import OperatorProcess
from tests.outages.proxy import AimedProxy
from tests.support.chart import install_chart
from tests.support.cluster import Cluster
from tests.support.history import checked_out

RELEASED = "7b431d3"


@pytest.fixture
def released(tmp_path):
    """A folder with that commit's `operator` and `crds`."""
    return checked_out(RELEASED, tmp_path, "operator", "crds")


@pytest.fixture
def control_plane(released):
    """Not the shared one, which has today's CRDs."""
    crds = [yaml.safe_load(path.read_text()) for path in sorted((released / "crds").glob("*.yaml"))]
    with ControlPlane(crds=crds) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    return Cluster(control_plane)


@pytest.fixture
def old_proxy(control_plane):
    with AimedProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def old_operator(cluster, released, old_proxy):
    """Not started yet."""
    kubeconfig = old_proxy.kubeconfig_like(cluster.plane.kubeconfig)
    process = OperatorProcess(cluster.plane, kubeconfig, source=released / "operator")
    cluster.health_checks.append(process.check_running)
    yield process
    process.kill()


@pytest.fixture
def new_proxy(control_plane):
    with AimedProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def operator_kubeconfig(control_plane, new_proxy):
    """For the new operator, with the rights that today's chart gives it."""
    return new_proxy.kubeconfig_like(install_chart(control_plane, "--skip-crds"))
