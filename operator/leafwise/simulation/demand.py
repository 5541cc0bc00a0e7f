"""A recorded serving demand: a table of times and of any measure of load, such as requests or replicas."""

import csv
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from leafwise.placement.serving.demand_history import HOUR
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.traces import A_MOMENT, check_no_grouped_digits, moment, number, read_lines
from leafwise.simulation.workload import DAY, MOST_DAYS, SCALE_SECONDS, WARM_UP


class _Sample(NamedTuple):
    at: float
    load: float


def read_demand(path: Path) -> tuple[float, ...]:
    """The load in each period of SCALE_SECONDS, as a share of the highest. Raises SimulationError.

    Each line's load holds until the next line's time, and the last one's for the usual interval.
    """
    source = read_lines(path)
    samples = sorted(dict(_samples(source.name, source.text)).items())
    if len(samples) < 2 or not any(load for _, load in samples):
        raise SimulationError(
            f"{source.name} needs two or more lines of a time and a load, not all of them 0"
        )
    times, loads = zip(*samples, strict=True)
    span = times[-1] - times[0] + median(later - earlier for earlier, later in pairwise(times))
    if span < HOUR:
        raise SimulationError(f"{source.name} spans under an hour: its times must be {A_MOMENT}")
    if span > MOST_DAYS * DAY:
        raise SimulationError(
            f"{source.name} spans {span / DAY:,.0f} days, and at most {MOST_DAYS} can be simulated"
        )
    starts = (times[0] + period * SCALE_SECONDS for period in range(math.ceil(span / SCALE_SECONDS)))
    highest = max(loads)
    return tuple(
        max(loads[bisect_right(times, start) - 1 : bisect_right(times, start + SCALE_SECONDS - 1e-3)])
        / highest
        for start in starts
    )


def days_to_measure(demand: Sequence[float]) -> float:
    """So that the run ends with the recording. A short one is repeated, to have a day after the warm-up."""
    return max(len(demand) * SCALE_SECONDS - WARM_UP, DAY) / DAY


def _samples(name: str, text: str) -> Iterator[_Sample]:
    """Lines that do not begin with a digit are a heading or a title, until the first that does."""
    lines = [(at, line) for at, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]
    rows = list(dropwhile(lambda row: not row[1].lstrip(' \t,;"')[:1].isdigit(), lines))
    delimiter = next((each for each in "\t;|" if rows and each in rows[0][1]), ",")
    for at, line in rows:
        place = f"{name}, line {at}"
        if delimiter == ";":
            check_no_grouped_digits(place, {"the load": line.rstrip(";").rpartition(";")[2].strip(' "')})
            line = line.replace(",", ".")
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            when, load = filter(None, map(str.strip, cells))
            yield _Sample(moment(when), number(load))
        except (ValueError, OverflowError, csv.Error):
            raise SimulationError(
                f"{place}: {line[:60]!r} must be two columns: {A_MOMENT}, and then a load"
            ) from None
