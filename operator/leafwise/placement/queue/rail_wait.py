"""A gang's short wait for nodes on which it keeps every rail, when it could start at once on fewer."""

import math
from functools import partial

from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, PendingReason
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import rails_in_words
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.snapshot.allocations import NOMINATED
from leafwise.placement.topology.gangs import fits
from leafwise.placement.topology.rails import with_every_rail

ASSUMED_RUN_SECONDS = 3600
"""For a gang with no runtime limit."""


def await_every_rail(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> bool:
    """Sets nodes aside for the gang, if they are sure to be free before waiting costs more than narrowing.

    The time that it has waited already counts, so the wait has an end even if those nodes are taken after
    all.
    """
    run = gang.longest_run if gang.longest_run < math.inf else ASSUMED_RUN_SECONDS
    worth_until = gang.waiting_since + gang.narrowing_cost * run
    if not gang.ready or cycle.now >= worth_until:
        return False
    snapshot = cycle.snapshot
    whole = with_every_rail(snapshot, gang, node_filter)
    if whole is None or fits(snapshot, gang, whole) or not fits(snapshot, gang, node_filter):
        return False
    outlook = soonest_for_gang(snapshot, gang.granted(whole.use), whole)
    if outlook is None or outlook.start > worth_until:
        return False
    cycle.allocate(partial(gang.allocations, outlook.nodes, NOMINATED))
    cycle.result.wake_at = min(cycle.result.wake_at, worth_until)
    if cycle.explain:
        rails = rails_in_words(gang.use.given_up(snapshot.wiring.devices.rails))
        text = (
            f"It could start now without {rails}, and would then run about {gang.narrowing_cost:.0%} longer. "
            "It loses less by waiting for jobs that are about to end, on nodes where it keeps every rail."
        )
        start = outlook.start if outlook.start > cycle.now else None
        cycle.result.pending[gang.ref] = PendingReason(Reason.AWAITING_RAILS, text, estimated_start=start)
    return True
