"""A job's use of reserved capacity that it is sure to leave before a forecast needs it."""

import math

from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, Allocation


def needed_only_after(cycle: CycleState, gang: Gang) -> list[Allocation]:
    """The reservations that this gang may ignore, if it starts now."""
    if not (gang.ready and gang.kind == NON_PREEMPTIBLE and gang.longest_run < math.inf):
        return []
    return [each for needed_at, each in cycle.needed_later if cycle.now + gang.longest_run <= needed_at]
