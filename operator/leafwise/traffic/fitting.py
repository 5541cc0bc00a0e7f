"""Fits the model's latency and bandwidth to measured all-reduces, and tests the fit on sizes left out."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.traffic import Collective
from leafwise.traffic.collectives import ring_factor
from leafwise.traffic.nccl_log import LogError, Sample
from leafwise.traffic.timing import Unhindered

LEAST_SIZES = 6
LARGE_BYTES = 64 * 2**20
"""From here on, a message is of the size that training sends."""
POOR_MEDIAN_ERROR = 0.2
POOR_LARGE_ERROR = 0.3
"""For the worst of the large sizes."""
MOST_EXTRAPOLATION = 1.25
"""How far the fitted rate may be above the measured one without a warning."""


class HeldOut(NamedTuple):
    size: int
    measured_seconds: float
    predicted_seconds: float

    @property
    def error(self) -> float:
        return abs(self.predicted_seconds / self.measured_seconds - 1)


def predict(fitted: Unhindered, size: int) -> float:
    return fitted.seconds(Collective.ALL_REDUCE, fitted.ring_or_tree(size), size)


def check_range(samples: Sequence[Sample]) -> None:
    """Latency shows only in small messages, and bandwidth only in large ones."""
    if len(samples) < LEAST_SIZES:
        problem = f"a fit needs {LEAST_SIZES} message sizes, and there are {len(samples)}"
    elif samples[0].size > 2**20:
        problem = "no message is small enough to show the latency"
    elif samples[-1].size < LARGE_BYTES:
        problem = "no message is large enough to show the bandwidth"
    elif samples[-1].seconds < 4 * min(sample.seconds for sample in samples):
        problem = "the time hardly grows with the size"
    else:
        return
    raise LogError(f"{problem}: run with -b 8 -e 8G -f 2")


def bandwidth_sample(samples: Sequence[Sample]) -> Sample:
    """The largest size that runs about as fast as any of the last few: one slow run must not set the rate."""
    largest = [sample for sample in samples if 8 * sample.size >= samples[-1].size]
    best = max(size / seconds for size, seconds in largest)
    return max(sample for sample in largest if sample.size / sample.seconds >= 0.97 * best)


def fit(samples: Sequence[Sample], nodes: int, ranks: int) -> Unhindered:
    """The curve passes through the size that shows the bandwidth best, and the other sizes set the latency.

    Most sizes are too small to show the bandwidth, and on large gangs the middle ones run far below it, so a
    fit in which all count alike gives a fraction of the true rate. The bytes that pass in one hop's latency
    set the curve's shape. They are chosen to minimise the absolute error of log time, in which a spike counts
    little.
    """
    anchor = bandwidth_sample(samples)

    def scaled(log_bytes_per_hop: float) -> tuple[float, Unhindered]:
        shape = Unhindered(nodes, ranks, 2**log_bytes_per_hop, 1)
        hop = anchor.seconds / predict(shape, anchor.size)
        error = sum(abs(math.log(seconds / (hop * predict(shape, size)))) for size, seconds in samples)
        return error, Unhindered(nodes, ranks, shape.node_rate / hop, hop)

    best = 20.0
    for step in (1, 1 / 16, 1 / 256):
        best = min((best + step * offset for offset in range(-16, 17)), key=lambda each: scaled(each)[0])
    return scaled(best)[1]


def held_out(samples: Sequence[Sample], nodes: int, ranks: int) -> list[HeldOut]:
    """Every size, as predicted by a fit to the alternate sizes, among which it is not."""
    fits = [fit(samples[1::2], nodes, ranks), fit(samples[::2], nodes, ranks)]
    return [
        HeldOut(size, seconds, predict(fits[index % 2], size))
        for index, (size, seconds) in enumerate(samples)
    ]


def doubts(samples: Sequence[Sample], fitted: Unhindered, tests: Sequence[HeldOut], field: str) -> list[str]:
    """The reasons not to trust a fit, for a person. `field` is where its rate goes."""
    found = []
    median = statistics.median(test.error for test in tests)
    worst = max((test for test in tests if test.size >= LARGE_BYTES), key=lambda test: test.error)
    if median > POOR_MEDIAN_ERROR or worst.error > POOR_LARGE_ERROR:
        found.append(
            f"the fit is poor: its median error is {median:.0%}, and it is {worst.error:.0%} out at "
            f"{worst.size / 2**20:,.0f} MiB. {field} follows the largest sizes, so predictions for smaller "
            "messages are rough."
        )
    size, seconds = bandwidth_sample(samples)
    measured_rate = ring_factor(Collective.ALL_REDUCE, fitted.ranks) * size / seconds
    if fitted.node_rate > MOST_EXTRAPOLATION * measured_rate:
        found.append(
            f"the rate has not levelled off by {size / 2**20:,.0f} MiB, so {field} is extrapolated to "
            f"{fitted.node_rate / measured_rate:.1f} times what was measured. Run with a larger -e."
        )
    return found
