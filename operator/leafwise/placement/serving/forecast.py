"""How many replicas a service needs capacity for now, given what it has needed at this time before."""

from typing import NamedTuple

from leafwise.api.inference import Basis
from leafwise.placement.demands import Rise
from leafwise.placement.serving.demand_history import HOUR, DemandHistory

DAY, WEEK = 24, 168
CAUTION_HOURS = 6
"""How long the peak is kept after a surprise."""
SURPRISE_RATIO = 1.25
"""Demand is a surprise when it is this many times what was expected, and two replicas more."""
_NEARLY = 0.8


class Forecast(NamedTuple):
    basis: Basis
    replicas: int
    """How many to keep capacity for."""
    rises: tuple[Rise, ...]
    """When each part of that is first needed. It is empty if all may be needed at any moment."""
    changes_at: float
    """When it may be different by time alone."""


class Record(NamedTuple):
    """How the forecast has fared in the last week."""

    hours: int
    """Those for which there was a forecast."""
    hours_short: int
    """Those in which more replicas were wanted than were expected."""
    last_surprise: float | None
    replica_hours_freed: int
    """What keeping the peak all the time would have kept besides."""


class Forecaster:
    """The forecasts that follow from one history."""

    def __init__(self, history: DemandHistory, ahead: float, most: int) -> None:
        """`ahead` is in seconds. `most` is the reservation that it never exceeds, and falls back to."""
        self._history, self._most = history, most
        self.ahead = min(ahead, (DAY - 1) * HOUR)
        self._known: dict[int, int | None] = {}

    def forecast(self, now: float) -> Forecast:
        hour, window = int(now // HOUR), self._window(now)
        changes_at = min((hour + 1) * HOUR, (hour + len(window)) * HOUR - self.ahead)
        expected = [min(each, self._most) for each in window if each is not None]
        if len(expected) < len(window):
            return Forecast(Basis.LEARNING, self._most, (), changes_at)
        if any(map(self._is_surprise, range(hour - CAUTION_HOURS, hour + 1))):
            return Forecast(Basis.SURPRISE, self._most, (), changes_at)
        # Once this hour's peak has come, what is left of the hour is taken to be like the next.
        if (self._history.peak(hour) or 0) >= _NEARLY * expected[0]:
            expected[0] = min(expected[:2])
        rises = [Rise(0, expected[0])]
        for later, replicas in enumerate(expected, hour):
            if replicas > rises[-1].replicas:
                rises.append(Rise(later * HOUR, replicas))
        return Forecast(Basis.HISTORY, rises[-1].replicas, tuple(rises), changes_at)

    def record(self, now: float) -> Record:
        last = int(now // HOUR)
        hours = short = freed = 0
        for hour in range(last - WEEK, last):
            wanted, expected = self._history.peak(hour), self._most_expected(hour)
            if wanted is not None and expected is not None:
                hours += 1
                short += min(wanted, self._most) > expected
                freed += max(self._most - max(self.forecast(hour * HOUR).replicas, wanted), 0)
        surprise = next(filter(self._is_surprise, range(last, last - WEEK - 1, -1)), None)
        return Record(hours, short, None if surprise is None else surprise * HOUR, freed)

    def _window(self, now: float) -> list[int | None]:
        """What is expected in this hour, and in each that begins within the look-ahead."""
        return [self._expected(hour) for hour in range(int(now // HOUR), int((now + self.ahead) // HOUR) + 1)]

    def _expected(self, hour: int) -> int | None:
        """The most that was wanted at this hour on the latest day, and on this weekday in the last two weeks.
        Until a week has passed, every day counts."""
        if hour not in self._known:
            days = {day: self._history.peak(hour - day * DAY) for day in range(1, 15)}
            peaks = {day: peak for day, peak in days.items() if peak is not None}
            alike = (min(peaks), 7, 14) if 7 in peaks or 14 in peaks else peaks
            self._known[hour] = max((peaks[day] for day in alike if day in peaks), default=None)
        return self._known[hour]

    def _most_expected(self, hour: int) -> int | None:
        window = self._window(hour * HOUR)
        return None if None in window else max(filter(None, window), default=0)

    def _is_surprise(self, hour: int) -> bool:
        wanted, expected = self._history.peak(hour), self._most_expected(hour)
        if wanted is None or expected is None:
            return False
        return min(wanted, self._most) >= max(expected * SURPRISE_RATIO, expected + 2)
