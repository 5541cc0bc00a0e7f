"""A service's latency against its SLO.

Buckets are coarse, so the verdict counts the requests that are surely within the bound and surely over it.
The interpolated percentile is only shown.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from leafwise.api.inference import Slo
from leafwise.api.traffic import duration_seconds
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.inventory import ObservedWork
from leafwise.telemetry.prometheus import Prometheus, QueryRefused
from leafwise.telemetry.readings import Buckets, Readings
from leafwise.telemetry.signals import origins
from leafwise.telemetry.survey import Survey
from leafwise.telemetry.uplinks import Load

HISTOGRAMS = {
    "TimeToFirstToken": {"first_token_seconds": 1, "first_response_ms": 1000},
    "InterTokenLatency": {"inter_token_seconds": 1},
    "EndToEndLatency": {"end_to_end_seconds": 1},
}
"""For each metric of an SLO: its signals, and how many of their units make a second."""

HEAVY_LOAD = 0.5
LOAD_GAP = 0.2
CHECK_LANES = (
    "Only its lane protects it there: check that the switches serve that lane first (`leafwise lanes`), or "
    "ask for the separation Rail or LeafGroup."
)


class Outcome(NamedTuple):
    met: bool | None
    reason: str
    summary: str
    seconds: float | None = None
    requests: float | None = None


class Moment(NamedTuple):
    met: bool
    load: Load
    leaf: str


def from_histograms(workload: ObservedWork, slo: Slo, readings: Readings) -> Outcome:
    signals = HISTOGRAMS[slo.metric]
    histograms = [
        {bound / per_second: count for bound, count in sorted(buckets.items())}
        for member in workload.members
        for signal, per_second in signals.items()
        if math.inf in (buckets := readings.histograms.get(member.pod, {}).get(signal, {}))
    ]
    if not histograms:
        step = f"Scrape {origins(*signals)}, or set slo.query."
        text = f"No histogram has its pods' namespace and pod labels. {step}"
        return Outcome(None, "NotEnoughData", text)
    total = sum(buckets[math.inf] for buckets in histograms)
    if total < 0.5:
        return _no_requests(readings.window)
    bound, wanted = _bound(slo), total * slo.percentile / 100 * (1 - 1e-9)
    below = max((le for each in histograms for le in each if le <= bound), default=0)
    above = min(le for each in histograms for le in each if le >= bound)
    surely = sum(max((n for le, n in each.items() if le <= bound), default=0) for each in histograms)
    at_most = sum(next(n for le, n in each.items() if le >= bound) for each in histograms)
    seconds = _percentile(histograms, wanted)
    what = f"p{slo.percentile:g} {slo.metric}"
    if surely < wanted <= at_most:
        text = (
            f"{what} is between the buckets {_shown(below)} and {_shown(above)}, and so is the SLO of "
            f"{slo.latency}. Set slo.latency to a bucket's bound for a sure answer."
        )
        return Outcome(None, "BucketsTooCoarse", text, seconds, total)
    met = surely >= wanted
    share = f"at least {surely / total:.2%}" if met else f"at most {at_most / total:.2%}"
    text = (
        f"{what} is about {_shown(seconds)}, against {slo.latency}: {share} of {total:,.0f} observations "
        f"in {readings.window} s were within it."
    )
    return Outcome(met, "WithinSLO" if met else "SLOMissed", text, seconds, total)


def from_query(prometheus: Prometheus, slo: Slo, at: float | None = None) -> Outcome:
    """Raises Unavailable. Of several series the slowest counts."""
    assert slo.query
    try:
        samples = prometheus.query(slo.query, at)
    except QueryRefused as error:
        return Outcome(None, "QueryRefused", f"slo.query failed: {error}.")
    if not samples:
        return Outcome(None, "NotEnoughData", "slo.query gives no series.")
    values = [value for _, value in samples if not math.isnan(value)]
    if not values:
        return _no_requests(prometheus.source.window)
    if not 0 <= (seconds := max(values)) < math.inf:
        return Outcome(None, "NotEnoughData", f"slo.query gives {seconds:g}, which is no latency in seconds.")
    met = seconds <= _bound(slo)
    text = f"slo.query gives {_shown(seconds)}, against {slo.latency}."
    return Outcome(met, "WithinSLO" if met else "SLOMissed", text, seconds)


def moment(
    workload: ObservedWork, outcome: Outcome, survey: Survey, loads: Mapping[Leaf, Load]
) -> Moment | None:
    """The outcome beside the load on its busiest leaf, where both are known."""
    leaves = {leaf for node in workload.nodes for leaf in survey.leaves_of(node, workload.use)}
    measured = [(loads[leaf], leaf.name) for leaf in leaves & loads.keys()]
    return Moment(outcome.met, *max(measured)) if measured and outcome.met is not None else None


def coincidence(moments: Iterable[Moment]) -> tuple[bool | None, str]:
    """Whether misses come with load on its leaves."""
    moments = list(moments)
    missed = [each for each in moments if not each.met]
    if not missed:
        return None, f"The load on its leaves is not known: that needs {origins('port_sent', 'switch_sent')}."
    worst = max(missed, key=lambda each: each.load)
    during = Load(fmean(each.load.share for each in missed), all(each.load.exact for each in missed))
    full = f"its busiest uplinks ({worst.leaf}) were {during} full during misses"
    if during.share < HEAVY_LOAD:
        return False, f"Misses do not coincide with load on its leaves: {full}."
    if not (otherwise := [each.load.share for each in moments if each.met]):
        return None, f"Its leaves are loaded, with no good period to compare: {full}."
    coincides = during.share - fmean(otherwise) >= LOAD_GAP
    verb = "coincide" if coincides else "do not coincide"
    return coincides, f"Misses {verb} with load on its leaves: {full}, and {fmean(otherwise):.0%} otherwise."


def _no_requests(window: int) -> Outcome:
    return Outcome(None, "NoRequests", f"It served no request in {window} s.", requests=0)


def _bound(slo: Slo) -> float:
    # Rounded, so that 300ms is the bucket 0.3 and not a hair beside it.
    return round(duration_seconds(slo.latency), 9)


def _percentile(histograms: Sequence[Buckets], wanted: float) -> float:
    """As `histogram_quantile`, but pods need not agree on their buckets."""
    lower = reached = 0.0
    for upper in sorted({bound for each in histograms for bound in each} - {math.inf}):
        count = sum(_within(each, upper) for each in histograms)
        if count >= wanted:
            return lower + (upper - lower) * (wanted - reached) / (count - reached)
        lower, reached = upper, count
    return lower


def _within(buckets: Buckets, seconds: float) -> float:
    lower = reached = 0.0
    for upper, count in buckets.items():
        if upper >= seconds:
            return (
                count
                if upper == seconds
                else reached + (count - reached) * (seconds - lower) / (upper - lower)
            )
        lower, reached = upper, count
    return reached


def _shown(seconds: float) -> str:
    if seconds == math.inf:
        return "+Inf"
    return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else f"{seconds:.3g}s"
