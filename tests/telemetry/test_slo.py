"""A service's percentile against its SLO, from histograms in a real Prometheus."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pytest

from leafwise.api.base import Json
from leafwise.api.inference import Slo
from leafwise.api.partition import Lane
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse
from leafwise.telemetry.inventory import Member, ObservedWork
from tests.telemetry.backfill import Samples
from tests.telemetry.exporters import history, latency_series, uplink_series
from tests.telemetry.scenes import diagnosed
from tests.telemetry.servers import prometheus

pytestmark = pytest.mark.slow

POD, OTHER = ("team", "chat-1"), ("team", "chat-2")
QUICK, SLOW = {0.05: 9.95, 0.4: 0.05}, {0.05: 9.8, 0.4: 0.2}
TRITON = ("nv_inference_first_response_histogram_ms", (100, 500, 2000, 5000, math.inf))
SGLANG_BUCKETS = (0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, math.inf)
OLD, NEW = "vllm:time_per_output_token_seconds", "vllm:inter_token_latency_seconds"
SERIES = {
    "quick": chain(latency_series(POD, QUICK), latency_series(("elsewhere", "chat-1"), {9: 100})),
    "slow": latency_series(POD, SLOW),
    "between": latency_series(POD, {0.15: 10}),
    "idle": latency_series(POD, {}),
    "beyond": latency_series(POD, {99: 1}),
    "triton": latency_series(POD, {50: 9, 900: 1}, *TRITON),
    "sglang": chain(
        latency_series(POD, SLOW, "sglang:time_to_first_token_seconds", SGLANG_BUCKETS),
        latency_series(POD, QUICK, "sglang:inter_token_latency_seconds", SGLANG_BUCKETS),
        latency_series(POD, {1.5: 10}, "sglang:e2e_request_latency_seconds", SGLANG_BUCKETS),
    ),
    "no colon": latency_series(POD, QUICK, "sglang_time_to_first_token_seconds", SGLANG_BUCKETS),
    "old name": latency_series(POD, QUICK, OLD),
    "both names": chain(latency_series(POD, QUICK, OLD), latency_series(POD, QUICK, NEW)),
    "unlike pods": chain(latency_series(POD, QUICK), latency_series(OTHER, {50: 10}, *TRITON)),
}
# A process that takes over more of this file's tests sets their fixture up a second time.
SERIES = {case: list(series) for case, series in SERIES.items()}


def turning(case: str, before: float, during: float) -> Iterator[Samples]:
    """It met its SLO for half an hour, and has missed it for ten minutes."""
    periods = (
        history(
            chain(latency_series(POD, requests), uplink_series("leaf-a0", load)), case, seconds=2400, noise=0
        )
        for requests, load in ((QUICK, before), (SLOW, during))
    )
    for (labels, early), (_, late) in zip(*periods, strict=True):
        step = early[-41][1] - late[-41][1]
        yield Samples(labels, [*early[:-40], *((moment, value + step) for moment, value in late[-40:])])


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    lines = chain(
        *(history(series, case, noise=0) for case, series in SERIES.items()),
        turning("with load", 0.1, 0.9),
        turning("always loaded", 0.8, 0.8),
        turning("quiet", 0.1, 0.1),
    )
    with prometheus(history=lines) as url:
        yield url


def judged(url: str, case: str, use: NetworkUse = EVERY_FABRIC, **slo: Any) -> Json:
    members = (Member(POD, "a1", 1), Member(OTHER, "a2", 1))
    goal = Slo(**{"latency": "250ms", **slo})
    return diagnosed(url, case, ObservedWork(ref="chat", members=members, use=use, serves=True, slo=goal))


def quantile(case: str) -> str:
    buckets = f'vllm:time_to_first_token_seconds_bucket{{case="{case}",namespace="team"}}'
    return f"histogram_quantile(0.99, rate({buckets}[5m]))"


@pytest.mark.parametrize(
    ("case", "slo", "verdict", "words"),
    [
        ("quick", {}, "WithinSLO", "99.50% of 3,000"),
        ("quick", {"percentile": 99.9}, "SLOMissed", "p99.9"),
        ("quick", {"latency": "200ms"}, "WithinSLO", "at least"),
        ("slow", {}, "SLOMissed", "at most 98.00%"),
        ("slow", {"latency": "200ms"}, "SLOMissed", "against 200ms"),
        ("slow", {"percentile": 98}, "WithinSLO", ""),
        ("between", {"latency": "200ms"}, "BucketsTooCoarse", "100ms and 250ms"),
        ("beyond", {}, "SLOMissed", ""),
        ("idle", {}, "NoRequests", ""),
        ("nothing", {}, "NotEnoughData", "vllm:time_to_first_token_seconds"),
        ("triton", {"latency": "500ms"}, "SLOMissed", "90.00%"),
        ("triton", {"latency": "2s"}, "WithinSLO", ""),
        ("sglang", {"latency": "200ms"}, "SLOMissed", "98.00%"),
        ("sglang", {"latency": "200ms", "metric": "InterTokenLatency"}, "WithinSLO", "99.50%"),
        ("sglang", {"latency": "1s", "metric": "EndToEndLatency"}, "SLOMissed", "0.00%"),
        ("no colon", {"latency": "200ms"}, "WithinSLO", "99.50% of 3,000"),
        ("old name", {"metric": "InterTokenLatency"}, "WithinSLO", "of 3,000"),
        ("both names", {"metric": "InterTokenLatency"}, "WithinSLO", "of 3,000"),
        ("unlike pods", {}, "WithinSLO", "of 6,000"),
        ("nothing", {"query": quantile("slow")}, "SLOMissed", "375ms"),
        ("nothing", {"query": quantile("idle")}, "NoRequests", ""),
        ("nothing", {"query": "0.1"}, "WithinSLO", "100ms"),
        ("nothing", {"query": "no_such_metric"}, "NotEnoughData", "no series"),
        ("nothing", {"query": "sum("}, "QueryRefused", "parse error"),
        ("nothing", {"query": '"text"'}, "QueryRefused", "not a number"),
        ("nothing", {"query": "vector(1)[1m:10s]"}, "QueryRefused", "range of values"),
    ],
)
def test_outcome(url: str, case: str, slo: Json, verdict: str, words: str) -> None:
    found = judged(url, case, **slo)
    assert found["verdict"] == verdict, found
    assert words in found["summary"]


@pytest.mark.parametrize("case", ["quick", "slow", "between", "beyond"])
def test_the_percentile_is_that_of_prometheus(url: str, case: str) -> None:
    theirs = judged(url, case, query=quantile(case))["measuredSeconds"]
    assert judged(url, case)["measuredSeconds"] == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("case", "coincides"), [("with load", True), ("always loaded", False), ("quiet", False), ("slow", None)]
)
def test_whether_misses_come_with_load(url: str, case: str, coincides: bool | None) -> None:
    found = judged(url, case)
    assert (found["verdict"], found["coincidesWithLoad"]) == ("SLOMissed", coincides), found


@pytest.mark.parametrize(
    ("use", "coincides", "step"),
    [
        (EVERY_FABRIC.narrowed_to((0,)), True, "Move the work"),
        (EVERY_FABRIC.narrowed_to((1,)), None, "Compare"),
        (NetworkUse(lane=Lane.LATENCY), True, "serve that lane first"),
        (NetworkUse(lane=Lane.UNPROTECTED), True, "separation is None"),
    ],
)
def test_only_load_on_its_own_rails_counts_and_the_step_suits_its_separation(
    url: str, use: NetworkUse, coincides: bool | None, step: str
) -> None:
    found = judged(url, "with load", use)
    assert found["coincidesWithLoad"] is coincides and step in found["nextStep"], found
