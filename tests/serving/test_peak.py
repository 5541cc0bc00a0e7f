"""What a service that reserves ahead keeps for its peak."""

from dataclasses import replace

import pytest

from leafwise.api.network import Role
from leafwise.placement.demands import GangService, Peak, QuotaItem
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.serving.demand_history import HOUR, DemandHistory
from leafwise.placement.serving.forecast import Forecaster
from leafwise.placement.serving.peak import with_forecast
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse
from tests.placement.builders import (
    IN_LANE,
    LATENCY,
    ON_RAIL,
    UNPROTECTED,
    Row,
    gang,
    light,
    may_narrow,
    runs,
    service,
    table,
)


@pytest.mark.parametrize(
    ("use", "basis", "reserved", "peak"),
    [
        pytest.param(IN_LANE, "History", 1, None, id="a lane"),
        pytest.param(UNPROTECTED, "History", 1, None, id="no separation"),
        pytest.param(ON_RAIL, "History", 1, Peak(6, HOUR), id="the latency rails"),
        pytest.param(EVERY_FABRIC, "WholeGroups", 6, None, id="whole groups"),
        pytest.param(NetworkUse(rails=(1,)), "WholeGroups", 6, None, id="rails that no gang gives up"),
        pytest.param(NetworkUse((Role.STORAGE,)), "History", 1, Peak(6, HOUR), id="off the Compute fabric"),
    ],
)
def test_what_follows_the_forecast_depends_on_the_separation(use, basis, reserved, peak):
    forecaster = Forecaster(DemandHistory(100, (1,) * 30), HOUR, 6)
    chat, forecast = with_forecast(service("chat", on="a1", reserved=6, use=use), forecaster, 100 * HOUR)
    assert (forecast.basis, forecast.replicas, chat.reserved, chat.peak) == (basis, reserved, reserved, peak)


CHAT = service("chat", on="a1", reserved=1, use=ON_RAIL, peak=Peak(2, HOUR))
LARGE = replace(CHAT, peak=Peak(4, HOUR))
QUOTA = QuotaItem("team/gpus", "requests.nvidia.com/gpu")
PAIR = gang("chat", 2, traffic_class=LATENCY, use=ON_RAIL)
GROUPS = GangService(
    ref="chat",
    traffic_class=LATENCY,
    use=ON_RAIL,
    requirements=PAIR.main.requirements,
    gang=PAIR,
    reserved=1,
    peak=Peak(2, HOUR),
)


@table(
    Row("a gang gets the GPUs, but not the latency rail", "aa bbbb", [CHAT, may_narrow("job", 4)],
        {"job": "b1 b2 b3 b4"}, narrowed="job", capacity={}),
    Row("beyond three peaks it keeps every rail", "aaaaaa bbbb", [CHAT, may_narrow("job", 4)],
        {"job": "b1 b2 b3 b4"}),
    Row("so does one that can be evicted", "aa bbbb", [CHAT, may_narrow("job", 4, preemptible=True)],
        {"job": "b1 b2 b3 b4"}),
    Row("and one that ends within the look-ahead", "aa bbbb", [CHAT, may_narrow("job", 4, longest_run=HOUR)],
        {"job": "b1 b2 b3 b4"}),
    Row("but not a second later", "aa bbbb", [CHAT, may_narrow("job", 4, longest_run=HOUR + 1)],
        {"job": "b1 b2 b3 b4"}, narrowed="job"),
    Row("rails that are closed now get no new gang", "aa bbbb",
        [CHAT, runs("old", "b1"), may_narrow("job", 3)], {"job": "b2 b3 b4"}, narrowed="job"),
    Row("open rails are kept before closed ones", "aa bbbb cccc",
        [CHAT, runs("old", "b1"), may_narrow("job", 3)], {"job": "b2 b3 b4"}),
    Row("two services do not count on the same nodes", "aaaaaaa bbbbbb",
        [CHAT, replace(CHAT, ref="code", running=("a2",)), may_narrow("job", 6)],
        {"job": "b1 b2 b3 b4 b5 b6"}, narrowed="job"),
    Row("no rails are kept where it may not serve", "aa bbbb", [CHAT, may_narrow("job", 4)],
        {"job": "b1 b2 b3 b4"}, policy=Policy(max_serving_groups=1)),
    Row("a gang that cannot give up a rail keeps off the peak's leaves", "aa bb", [LARGE, gang("job", 2)],
        pending={"job": "RoomReserved"}, says={"job": "on leaves reserved for inference (chat)"}),
    Row("but off no others", "aa bb cc", [LARGE, gang("job", 2)], {"job": "c1 c2"}),
    Row("unless it ends within the look-ahead", "aa bb", [LARGE, gang("job", 2, longest_run=HOUR)],
        {"job": "b1 b2"}),
    Row("the peak is no more than its quota allows", "aa bb",
        [replace(LARGE, charges=((QUOTA, 8),)), gang("job", 2)], {"job": "b1 b2"},
        inputs=SchedulingInput(quota_hard={QUOTA: 16})),
    Row("a peak of groups counts all their pods", "aa bb", [GROUPS, gang("job", 2)],
        pending={"job": "RoomReserved"}),
    Row("a light job takes any of the GPUs", "aa bb", [LARGE, light("job", 3)], {"job": "a2 b1 b2"}),
)  # fmt: skip
def test_the_latency_rails_stay_open_for_the_peak(row):
    row.check()
