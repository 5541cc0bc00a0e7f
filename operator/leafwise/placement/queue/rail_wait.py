"""A gang's wait for nodes on which it keeps every rail, when it could start at once on fewer.

It waits only while that costs it less than the lost bandwidth would. Runtime limits make the length of the
wait certain. Without them it is estimated, and then it has a deadline.
"""

import math
from functools import partial
from typing import NamedTuple

from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import rails_in_words
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.allocations import HELD, NOMINATED, PASSING
from leafwise.placement.topology.gangs import fits
from leafwise.placement.topology.rails import with_every_rail

ASSUMED_RUN_SECONDS = 3 * 3600
"""For a gang with no runtime limit. It is about the mean of the Philly trace's jobs of ten minutes or
more."""
_LEAST_LEFT_SECONDS = 3600


class RailWait(NamedTuple):
    pending: PendingReason
    queues_for: NodeFilter | None
    """The nodes that it queues for. None if some have been set aside for it."""


def await_every_rail(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> RailWait | None:
    """None if the gang need not choose, or does better to start now."""
    if not (gang.narrowing_cost and gang.ready):
        return None
    snapshot, whole = cycle.snapshot, with_every_rail(cycle, gang, node_filter)
    if whole is None or not fits(snapshot, gang, node_filter) or fits(snapshot, gang, whole):
        return None
    ahead = cycle.once_started(snapshot)
    if not fits(ahead, gang, whole.once_gone(PASSING | HELD)):
        return None
    loss = gang.narrowing_cost * (gang.longest_run if gang.longest_run < math.inf else ASSUMED_RUN_SECONDS)
    outlook = soonest_for_gang(ahead, gang.granted(whole.use), whole)
    if outlook and outlook.start <= cycle.now + loss:
        cycle.set_aside(gang, partial(gang.allocations, outlook.nodes, NOMINATED))
        start = outlook.start if outlook.start > cycle.now else None
        return RailWait(_why(cycle, gang, "for jobs that are about to end", start), None)
    deadline = gang.waiting_since + loss
    missing = max(gang.main.size - whole.capacity(snapshot), 1)
    if cycle.now >= deadline or _likely_wait(cycle, missing) >= loss:
        return None
    cycle.result.wake_at = min(cycle.result.wake_at, deadline)
    return RailWait(_why(cycle, gang, f"up to {math.ceil(loss / 60)} minutes in all", None), whole)


def _likely_wait(cycle: CycleState, pods: int) -> float:
    """How long the jobs that have every rail and no runtime limit will take to make way for this many pods.

    Each is taken to run for as long again as it has run, and for an hour at least.
    """
    rates = [
        (len(each.allocations), 1 / max(cycle.now - each.started, _LEAST_LEFT_SECONDS))
        for each in cycle.inputs.running
        if each.gang.kind & PASSING and not each.gang.use.narrowed and each.allocations[0].ends_at == math.inf
    ]
    if not rates:
        return math.inf
    return max(1 / sum(rate for _, rate in rates), pods / sum(size * rate for size, rate in rates))


def _why(cycle: CycleState, gang: Gang, awaited: str, start: float | None) -> PendingReason:
    rails = rails_in_words(gang.use.given_up(cycle.snapshot.wiring.devices.rails))
    text = (
        f"It could start now without {rails}, and would then run about {gang.narrowing_cost:.0%} longer. "
        f"It loses less by waiting {awaited}, to get nodes where it keeps every rail."
    )
    return PendingReason(Reason.AWAITING_RAILS, text, estimated_start=start)
