"""The operator outlives its CRDs, and a restore of etcd.

Each test has a control plane of its own, as the garbage collector is slow to get over a kind that goes away.
"""

import shutil

import pytest

from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane
from tests.outages.tenants import assert_others_are_placed
from tests.support.chart import install_chart
from tests.support.cluster import Cluster
from tests.support.jobs import custom, training_job, waits, wire
from tests.support.paths import CRDS
from tests.support.workloads import plain_pod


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


def test_a_pod_that_an_etcd_restore_has_undone_holds_no_node(cluster, operator, tmp_path):
    plane, data, backup = cluster.plane, next(cluster.plane.folder.glob("*/etcd")), tmp_path / "backup"
    wire(cluster, 2)
    plane.crash("etcd", meanwhile=lambda: shutil.copytree(data, backup))
    # The restored cluster must not catch up with these versions before the operator looks.
    for number in range(300):
        cluster.patch("Node", "a1", {"metadata": {"annotations": {"beat": str(number)}}})
    cluster.create(plain_pod("ghost", 8, nodeName="a1"))
    cluster.create(training_job("undone", 2))
    waits(cluster, "undone", "InsufficientCapacity", "ghost")

    plane.crash(
        "etcd", "kube-apiserver", meanwhile=lambda: (shutil.rmtree(data), shutil.copytree(backup, data))
    )
    # If the operator lists the pods before the jobs, it starts the lost job. Only a garbage collector that
    # has been restarted, as it should be after a restore, knows to clear that away.
    plane.crash("kube-controller-manager")
    cluster.create(training_job("train", 2))
    cluster.wait_for(lambda: cluster.get("Placement", "train")["spec"]["nodes"] == ["a1", "a2"])
