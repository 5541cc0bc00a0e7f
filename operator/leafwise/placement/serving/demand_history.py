"""A service's past demand: the most replicas that it wanted in each hour of the last weeks.

It is all that is stored. The forecast, and how that has fared, are worked out from it again whenever they are
needed, so a restart changes neither.
"""

import re
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

HOUR = 3600
HOURS_KEPT = 3 * 168

_HOUR_FORMAT = "%Y-%m-%dT%HZ"
_RUN = re.compile(r"([0-9]{1,6}|-)(?:x([0-9]{1,3}))?")
_LONGEST_TEXT = 8 * HOURS_KEPT


class DemandHistory(NamedTuple):
    last_hour: int = 0
    """The hour of the last peak, counted from 1970 in UTC."""
    peaks: tuple[int | None, ...] = ()
    """Oldest first. None is an hour in which no operator was looking."""

    def peak(self, hour: int) -> int | None:
        index = hour - self.last_hour + len(self.peaks) - 1
        return self.peaks[index] if 0 <= index < len(self.peaks) else None

    def with_demand(self, now: float, replicas: int) -> "DemandHistory":
        """The history once this demand has been seen. It must be told at least once in every hour."""
        hour = int(now // HOUR)
        if hour > self.last_hour or not self.peaks:
            unseen = (None,) * min(hour - self.last_hour - 1, HOURS_KEPT) if self.peaks else ()
            return DemandHistory(hour, (*self.peaks, *unseen, replicas)[-HOURS_KEPT:])
        if hour < self.last_hour - 1:  # No clock is that far out, so the history is not to be trusted.
            return DemandHistory(hour, (replicas,))
        if replicas > (self.peaks[-1] or 0):
            return self._replace(peaks=(*self.peaks[:-1], replicas))
        return self

    def text(self) -> str:
        """Such as `2026-01-31T09Z 4x6 5 9 -x2 12`: the last hour, then the peaks, with repeats counted."""
        runs = ((peak, len(list(run))) for peak, run in groupby(self.peaks))
        words = (f"{'-' if peak is None else peak}{f'x{count}' * (count > 1)}" for peak, count in runs)
        return " ".join([datetime.fromtimestamp(self.last_hour * HOUR, UTC).strftime(_HOUR_FORMAT), *words])

    @classmethod
    def read(cls, text: str) -> "DemandHistory":
        """Text that is no history gives an empty one, with which a service keeps its peak."""
        first, *words = text[:_LONGEST_TEXT].split() or [""]
        runs = [run for run in map(_RUN.fullmatch, words) if run]
        if len(runs) < len(words) or len(text) > _LONGEST_TEXT:
            return cls()
        try:
            last = datetime.strptime(first, _HOUR_FORMAT).replace(tzinfo=UTC)
        except ValueError:
            return cls()
        peaks = [None if run[1] == "-" else int(run[1]) for run in runs for _ in range(int(run[2] or 1))]
        return cls(int(last.timestamp() // HOUR), tuple(peaks[-HOURS_KEPT:]))
