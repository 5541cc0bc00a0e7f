"""The nodes that are held for the gang at the head of the queue, and who may backfill them."""

import math
from functools import partial

from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, Running
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.preemption.victims import without_gangs
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.snapshot.allocations import (
    FOR_NON_PREEMPTIBLE,
    FOR_PREEMPTIBLE,
    HELD,
    IGNORING_HOLDS,
    PREEMPTIBLE,
    AllocationMask,
)
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.borrowing import borrowed_jobs


class Hold:
    """The hold of one scheduling cycle. It is not stored: every cycle computes it again."""

    def __init__(self, cycle: CycleState) -> None:
        self._cycle = cycle
        self._backfilled: list[Running] = []
        self.ends: float | None = None
        """When the head of the queue can start. None while nothing is held."""

    def mask_for(self, gang: Gang) -> AllocationMask:
        """The gang's allocation mask.

        It may backfill held nodes if it is preemptible or sure to end in time. Another team's hold does not
        keep it from its guarantee.
        """
        if gang.preemptible:
            return FOR_PREEMPTIBLE
        if self.ends is None or self._cycle.now + gang.longest_run <= self.ends < math.inf:
            return IGNORING_HOLDS
        if gang.ref in self._cycle.within_guarantee and not self._are_teammates(
            gang.ref, self._cycle.result.holder
        ):
            return IGNORING_HOLDS
        return FOR_NON_PREEMPTIBLE

    def note_overtaking(self, gang: Gang) -> None:
        """Records whom a gang that gets nodes has overtaken. Between teams that cannot be told later from
        priorities and ages, since their order changes with their use."""
        cycle, holder = self._cycle, self._cycle.result.holder
        if gang.nominated and gang.overtook:
            cycle.result.overtakes[gang.ref] = gang.overtook
        elif holder and gang.preemptible and not self._are_teammates(gang.ref, holder):
            cycle.result.overtakes[gang.ref] = holder

    def backfilled_since(self, gang: Gang, holds_from: float) -> list[Running]:
        """The preemptible jobs that overtook this gang, on the condition that they give way to it."""

        def has_overtaken(job: Running) -> bool:
            if not job.gang.preemptible:
                return False
            if self._are_teammates(job.gang.ref, gang.ref):
                return job.started >= holds_from and job.gang.queue_order > gang.queue_order
            return job.gang.overtook == gang.ref and job in borrowed_jobs(self._cycle)

        return self._cycle.evictable(has_overtaken)

    def take(self, gang: Gang, node_filter: NodeFilter, backfilled: list[Running]) -> None:
        """Holds the nodes on which this gang can start soonest."""
        self._backfilled = backfilled
        ahead = self.without_backfilled(self._cycle.once_started(self._cycle.snapshot))
        outlook = soonest_for_gang(ahead, gang, node_filter)
        if outlook:
            self._cycle.allocate(partial(gang.allocations, outlook.nodes, HELD))
            self._cycle.result.holder, self.ends = gang.ref, outlook.start

    def without_backfilled(self, snapshot: Snapshot) -> Snapshot:
        """The cluster once the backfilled jobs have given way.

        A preemptible gang that was just admitted cannot be evicted yet, but will be. Counting on its end
        would delay the head's estimated start, and so admit long jobs that then really delay it.
        """
        cycle = self._cycle
        still_there = [each for each in self._backfilled if each.gang.ref not in cycle.result.evictions]
        snapshot = without_gangs(snapshot, still_there)
        if not snapshot.has(PREEMPTIBLE) or all(end == math.inf for end in cycle.ends().values()):
            return snapshot
        bound = {each.gang.ref for each in cycle.inputs.running}
        states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
        allocations = (each for state in states for each in state.allocations)
        starting = [each for each in allocations if each.kind == PREEMPTIBLE and each.ref not in bound]
        return snapshot.changed(removed=starting)

    def _are_teammates(self, one: str, other: str) -> bool:
        teams = self._cycle.policy.teams
        return teams is None or teams.name_of(one) == teams.name_of(other)
