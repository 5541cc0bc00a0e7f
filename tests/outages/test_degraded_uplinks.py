"""What one operator learnt from Prometheus holds for the next, until that has asked Prometheus itself."""

import threading

import pytest

from tests.outages.tenants import assert_others_are_placed
from tests.support.jobs import condition, edit, live_pods, says, training_job, wire
from tests.telemetry.exporters import Live, uplink_series
from tests.telemetry.servers import prometheus, serving


@pytest.fixture
def sees_a_bad_uplink():
    """The URL of a real Prometheus, to which one uplink of leaf-a0 reports errors."""
    with (
        serving(Live(lambda: uplink_series("leaf-a0", load=0.1, errors=50))) as exporter,
        prometheus(targets=[exporter]) as url,
    ):
        yield url


@pytest.fixture
def never_answers():
    ended = threading.Event()
    with serving(lambda _: ended.wait()) as address:
        yield f"http://{address}"
        ended.set()


def test_a_restart_keeps_gangs_from_under_a_degraded_uplink(
    cluster, stopped_operator, sees_a_bad_uplink, never_answers
):
    def waits_for_the_uplink():
        admitted = condition(cluster.get("TrainingJob", "picky"), "Admitted")
        assert admitted["status"] == "False" and "degraded" in admitted["message"], admitted
        return True

    wire(cluster, 2, 6)  # At most a quarter of the nodes is avoided.
    edit(cluster, "Fabric", "compute", linkGbps=400, transport="InfiniBand")
    stopped_operator.start(f"--prometheus-url={sees_a_bad_uplink}", "--prometheus-window=5")
    says(cluster, "Fabric", "compute", "LinksHealthy", "DegradedLink", "leaf-a0")
    cluster.create(training_job("picky", 2, pod={"nodeSelector": {"leafwise.dev/leaf": "leaf-a0"}}))
    cluster.wait_for(waits_for_the_uplink)

    stopped_operator.restart(f"--prometheus-url={never_answers}")
    # A younger job has been placed, so the older one has been considered too.
    assert_others_are_placed(cluster)
    assert not live_pods(cluster, "picky"), "it was placed under the degraded uplink"
    cluster.wait_for(waits_for_the_uplink)
