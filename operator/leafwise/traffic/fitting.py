"""Fits the model's latency and bandwidth to measured all-reduces, and tests the fit on sizes left out."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from leafwise.api.traffic import Collective
from leafwise.traffic.nccl_log import LogError, Sample
from leafwise.traffic.timing import Unhindered

LEAST_SIZES = 6
LARGE_BYTES = 64 * 2**20
"""From here on, a message is of the size that training sends."""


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


def fit(samples: Sequence[Sample], nodes: int, ranks: int) -> Unhindered:
    """It minimises the absolute error of log time, so that every size counts alike and a spike little.

    The bytes that pass in one hop's latency set the curve's shape, and are searched for. The scale follows.
    """

    def scaled(log_bytes_per_hop: float) -> tuple[float, Unhindered]:
        shape = Unhindered(nodes, ranks, 2**log_bytes_per_hop, 1)
        gaps = [math.log(seconds / predict(shape, size)) for size, seconds in samples]
        middle = statistics.median(gaps)
        hop = math.exp(middle)
        return sum(abs(gap - middle) for gap in gaps), Unhindered(nodes, ranks, shape.node_rate / hop, hop)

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
