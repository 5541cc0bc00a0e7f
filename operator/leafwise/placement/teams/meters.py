"""A team's use over time: its totals, and the fading average that the queue counts."""

from typing import NamedTuple

HALF_LIFE_SECONDS = 6 * 3600
"""A team that had every idle accelerator goes last for about this long once another wants them."""


class Meter(NamedTuple):
    accelerator_hours: float = 0
    borrowed_hours: float = 0
    waiting_hours: float = 0
    recently_borrowed: float = 0

    def after(self, seconds: float, used: int, borrowed: int, waiting: int) -> "Meter":
        """The meter once the team has had these accelerators, and waiting workloads, for this long."""
        hours, kept = seconds / 3600, 0.5 ** (seconds / HALF_LIFE_SECONDS)
        return Meter(
            self.accelerator_hours + used * hours,
            self.borrowed_hours + borrowed * hours,
            self.waiting_hours + waiting * hours,
            self.recently_borrowed * kept + borrowed * (1 - kept),
        )
