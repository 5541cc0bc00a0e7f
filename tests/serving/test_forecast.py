"""The demand history, and what is reserved from it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.placement.demands import Rise
from leafwise.placement.serving.demand_history import HOUR, HOURS_KEPT, DemandHistory
from leafwise.placement.serving.forecast import Forecaster
from tests.placement.builders import BULK_LANE, IN_LANE, NOW, Row, gang, runs, service, table

MONDAY = 20_451 * 24
OFFICE = [2] * 8 + [6, 10] + [10] * 7 + [6] + [2] * 6
QUIET = [2] * 24
WEEK = OFFICE * 5 + QUIET * 2


def at(peaks, minute=0, ahead=2 * HOUR, most=12):
    """The forecaster in the hour of the last peak. The first is that of a Monday at midnight."""
    history = DemandHistory(MONDAY + len(peaks) - 1, tuple(peaks))
    return Forecaster(history, ahead, most), history.last_hour * HOUR + 60 * minute


@pytest.mark.parametrize(
    ("peaks", "basis", "replicas"),
    [
        pytest.param(OFFICE[:20], "Learning", 12, id="the first day"),
        pytest.param(OFFICE + OFFICE[:4], "History", 2, id="the night"),
        pytest.param(OFFICE + OFFICE[:7], "History", 6, id="two hours before the rise"),
        pytest.param(OFFICE + OFFICE[:8], "History", 10, id="two hours before the peak"),
        pytest.param(OFFICE + OFFICE[:18], "History", 2, id="once the last busy hour has had its peak"),
        pytest.param([*OFFICE, *OFFICE[:17], 2], "History", 6, id="and while that is still to come"),
        pytest.param(WEEK + OFFICE[:8], "History", 10, id="Monday goes by last Monday, not by Sunday"),
        pytest.param(WEEK + OFFICE * 5 + QUIET + QUIET[:8], "History", 2, id="Sunday goes by last Sunday"),
        pytest.param([*OFFICE, 2, 2, 3], "History", 2, id="one replica more is no surprise"),
        pytest.param([*OFFICE, 2, 2, 5], "Surprise", 12, id="a spike"),
        pytest.param([*QUIET, 5, *QUIET[:6]], "Surprise", 12, id="six hours on"),
        pytest.param([*QUIET, 5, *QUIET[:7]], "History", 2, id="seven hours on"),
        pytest.param([40] * 30, "History", 12, id="never more than reservedReplicas"),
        pytest.param([2, 2, None, *QUIET[3:], 2], "Learning", 12, id="an hour that nobody saw"),
        pytest.param([0] * 30, "History", 0, id="a service that sleeps"),
    ],
)
def test_what_is_kept(peaks, basis, replicas):
    forecaster, now = at(peaks)
    assert forecaster.forecast(now)[:2] == (basis, replicas)


def test_it_says_when_each_part_is_needed_and_when_to_ask_again():
    forecaster, now = at(OFFICE + OFFICE[:8], minute=40, ahead=1.5 * HOUR)
    eight = now + 20 * 60
    assert forecaster.forecast(now)[2:] == ((Rise(0, 2), Rise(eight, 6), Rise(eight + HOUR, 10)), eight)
    assert forecaster.forecast(now - 30 * 60)[1:] == (6, (Rise(0, 2), Rise(eight, 6)), now - 10 * 60)


def test_how_it_has_fared():
    forecaster, now = at([*QUIET, 2, 3, 2, 9, 2, 2])
    assert forecaster.record(now) == (5, 2, now - 2 * HOUR, 10 + 9 + 10)


def test_a_history_takes_each_hours_peak_and_marks_the_hours_that_nobody_saw():
    history = DemandHistory()
    for hour, replicas in [(0, 4), (0.2, 9), (0.9, 4), (1, 4), (2, 4), (5.5, 1)]:
        history = history.with_demand((MONDAY + hour) * HOUR, replicas)
    assert history.text() == "2025-12-29T05Z 9 4x2 -x2 1"
    assert history.with_demand((MONDAY + 10**6) * HOUR, 3).peaks == (None,) * (HOURS_KEPT - 1) + (3,)
    assert history.with_demand(MONDAY * HOUR, 3) == (MONDAY, (3,))


@pytest.mark.parametrize(
    "text",
    ["", "soon 4", "2026-01-01T00Z many", "2026-01-01T00Z -1", "2026-01-01T00Z" + " 1" * 10**6],
    ids=len,
)
def test_text_that_is_no_history_is_an_empty_one(text):
    assert DemandHistory.read(text) == DemandHistory()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.none() | st.integers(0, 100_000), min_size=1, max_size=30),
    st.integers(1, 16),
    st.integers(0, 59),
    st.floats(1e-9, 1e18),
)
def test_any_history_reads_back_and_gives_a_forecast_within_its_bounds(peaks, repeats, minute, ahead):
    forecaster, now = at(peaks * repeats, minute, ahead)
    history = DemandHistory(int(now // HOUR), tuple(peaks * repeats))
    assert DemandHistory.read(history.text()) == history
    forecast = forecaster.forecast(now)
    assert 0 <= forecast.replicas <= 12
    assert now < forecast.changes_at <= now + HOUR


CHAT = service(
    "chat", on="a1", reserved=3, use=IN_LANE, rises=(Rise(0, 1), Rise(NOW + 100, 2), Rise(NOW + 500, 3))
)
RESERVED = {"job": "RoomReserved"}


def job(ref, size, **fields):
    return gang(ref, size, use=BULK_LANE, **fields)


@table(
    Row("with no limit it takes only the rest", "aaaa", [CHAT, job("job", 2)], pending=RESERVED),
    Row("it takes what it will leave in time", "aaaa", [CHAT, job("job", 2, longest_run=500)],
        {"job": "a3 a4"}),
    Row("but not a second later", "aaaa", [CHAT, job("job", 2, longest_run=501)], pending=RESERVED),
    Row("nor what is needed sooner", "aaaa", [CHAT, job("job", 3, longest_run=500)], pending=RESERVED),
    Row("the next job finds the reservation still there", "aaaa",
        [CHAT, job("first", 2, longest_run=500), job("job", 1, created=1)], {"first": "a3 a4"}, RESERVED),
    Row("the soonest need gets the free node", "aaaa",
        [CHAT, runs("old", "a2 a3", use=BULK_LANE, ends_at=NOW + 400), job("job", 1, longest_run=400)],
        pending=RESERVED),
    Row("a rollout's surge is never lent", "aaa",
        [service("chat", on="a1", reserved=3, surge=1, use=IN_LANE, rises=CHAT.rises),
         job("job", 2, longest_run=50)], pending=RESERVED),
    Row("a whole group that is needed later is lent too", "aa",
        [service("chat", reserved=1, rises=(Rise(0, 0), Rise(NOW + 100, 1))),
         gang("job", 2, longest_run=100)], {"job": "a1 a2"}),
)  # fmt: skip
def test_a_job_with_a_runtime_limit(row):
    row.check()
