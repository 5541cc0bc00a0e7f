"""However many jobs wait, one that fits starts.

It takes minutes, so it runs only when asked: `LEAFWISE_WAITING_JOBS=10000 pytest tests/outages`. It has a
control plane of its own, as emptying one would take as long again.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from leafwise.api.crds import all_crds
from leafwise.sandbox import ControlPlane
from tests.outages.tenants import assert_others_are_placed
from tests.support.chart import install_chart
from tests.support.cluster import Cluster
from tests.support.jobs import policy, training_job, wire

WAITING = int(os.environ.get("LEAFWISE_WAITING_JOBS") or 0)
# After a start, each waiting job may cost a dry run and a write of its status.
PATIENCE = 30 + WAITING / 50

pytestmark = [
    pytest.mark.skipif(not WAITING, reason="takes minutes: set LEAFWISE_WAITING_JOBS=10000"),
    pytest.mark.timeout(4 * PATIENCE),
]


@pytest.fixture
def control_plane():
    with ControlPlane(crds=all_crds()) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    return Cluster(control_plane)


@pytest.fixture
def operator_kubeconfig(control_plane):
    return install_chart(control_plane)


def test_a_job_that_fits_starts_after_a_restart_and_after_a_policy_edit(cluster, stopped_operator):
    wire(cluster, 2)
    too_large = (training_job(f"waiting-{number}", 3) for number in range(WAITING))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cluster.create, too_large))
    stopped_operator.start()
    assert_others_are_placed(cluster, timeout=PATIENCE)
    cluster.create(policy(bulkAccelerators=32))
    assert_others_are_placed(cluster, timeout=PATIENCE)
