"""Which gangs the operator counts, and when it says that a status has changed."""

import pytest
from pytest import approx

from leafwise.api.network import Role, TrafficClass
from leafwise.api.traffic import Traffic, duration_seconds, duration_text
from leafwise.controllers.predictions import Predictions, Sender
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import NetworkUse, Wiring
from tests.traffic.fabrics import UNIT, fabric

STATED = Traffic(bytes_per_step=round(8 * UNIT), compute_per_step="12s")


def sender(nodes: str, traffic: Traffic = STATED, rails: tuple[int, ...] = (), bulk: bool = True) -> Sender:
    """Its work is named for its nodes."""
    traffic_class = TrafficClass.BULK if bulk else TrafficClass.LIGHT
    use = NetworkUse((Role.COMPUTE,), rails)
    allocation = Allocation(
        nodes.split()[0], PodRequirements((), 1), nodes, traffic_class=traffic_class, use=use
    )
    return Sender(allocation, tuple(nodes.split()), traffic)


@pytest.fixture
def predictions() -> Predictions:
    return Predictions(ClusterState(Wiring([fabric(2, uplinks={"a-0": 1, "a-1": 1})])))


@pytest.mark.parametrize(
    ("gang", "load"),
    [
        pytest.param(sender("a1 b1"), 4 / 16, id="stated"),
        pytest.param(sender("a1 b1", rails=(1,)), 8 / 20, id="on one rail"),
        pytest.param(sender("a1 b1", Traffic()), 1, id="bulk that states nothing always sends"),
        pytest.param(sender("a1 b1", bulk=False), 4 / 16, id="light and stated"),
        pytest.param(sender("a1 b1", Traffic(), bulk=False), 0, id="light that states nothing"),
        pytest.param(sender("a1 a1"), 0, id="one node"),
        pytest.param(sender("a1 stranger"), 0, id="a node off the fabric"),
        pytest.param(sender("stranger a1"), 0, id="rank 0 off the fabric"),
    ],
)
def test_load(predictions: Predictions, gang: Sender, load: float) -> None:
    foreseen = predictions.load_if_placed(gang)
    assert not predictions.uplink_load
    predictions.refresh([gang])
    assert predictions.uplink_load == foreseen
    assert max(foreseen.values(), default=0) == approx(load)


def test_only_jobs_whose_prediction_moved_are_named(predictions: Predictions) -> None:
    first, apart, rival = sender("a1 b1"), sender("c1 d1"), sender("a2 b2", Traffic())
    assert predictions.refresh([first, apart]) == {"a1 b1", "c1 d1"}
    assert predictions.refresh([apart, first]) == set()
    assert predictions.refresh([first, apart, rival]) == {"a1 b1"}
    forecast = predictions.of("a1 b1")
    assert forecast and forecast.step_seconds == approx(20)
    assert predictions.refresh([rival]) == {"a1 b1", "c1 d1"}
    assert predictions.status("a1 b1") is predictions.of("a1 b1") is None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(1.2, "1.2s"), (0.99996, "1s"), (0.0105, "10.5ms"), (3.6e-5, "36us"), (1230, "1230s")],
)
def test_durations(seconds: float, text: str) -> None:
    assert duration_text(seconds) == text
    assert duration_seconds(text) == approx(seconds, rel=0.005)
    assert duration_seconds(f"1h2m{text}") == approx(3720 + seconds)
