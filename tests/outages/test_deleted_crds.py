"""The operator outlives its CRDs.

This has a control plane of its own, as the garbage collector is slow to get over a kind that goes away.
"""

import pytest

from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane
from tests.outages.tenants import assert_others_are_placed
from tests.support.chart import install_chart
from tests.support.cluster import Cluster
from tests.support.jobs import custom, wire
from tests.support.paths import CRDS


@pytest.fixture
def control_plane():
    with ControlPlane(crds=all_crds()) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    return Cluster(control_plane)


@pytest.fixture
def operator_kubeconfig(control_plane, proxy):
    return proxy.kubeconfig_like(install_chart(control_plane))


def test_the_same_process_places_jobs_once_the_crds_are_back(cluster, operator, proxy):
    wire(cluster, 2)
    assert_others_are_placed(cluster)
    wiring = cluster.get("Fabric", "compute")["spec"]

    cluster.kubectl("delete", "--filename", CRDS)
    asked = proxy.notice(r"^GET \S*/trainingjobs\b")
    cluster.wait_for(lambda: len(asked.seen) >= 2, "the operator to find a kind gone, and to ask again")

    cluster.kubectl("apply", "--server-side", "--filename", CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "--filename", CRDS)
    cluster.create(custom("Fabric", "compute", wiring))
    assert_others_are_placed(cluster, timeout=60)
