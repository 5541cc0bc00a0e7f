"""The queue of waiting gangs: who is first, who may preempt, and what each is told."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang, Running, Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.pending.hints import with_hints
from leafwise.placement.pending.reasons import why_gang_waits
from leafwise.placement.preemption.preempt import preempt
from leafwise.placement.preemption.priority import entitlement
from leafwise.placement.queue.admission import Admission
from leafwise.placement.queue.early_use import needed_only_after
from leafwise.placement.queue.ending import EndingWait, await_closer_nodes, await_ending
from leafwise.placement.queue.rail_wait import await_every_rail
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.result import PendingReason
from leafwise.placement.serving.bounds import within_team_limits
from leafwise.placement.serving.reservations import plan_light_service
from leafwise.placement.snapshot.allocations import HELD, NON_PREEMPTIBLE, PASSING, TERMINATING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.aligned import gang_on_rails
from leafwise.placement.topology.gangs import fits, layout_of

_MOST_ESTIMATES = 10


class _Refusal(NamedTuple):
    """What became of a gang that only waits. It holds for others of its shape until the snapshot changes."""

    snapshot: Snapshot
    pending: PendingReason
    is_queued: bool


class Queue:
    """Takes the gangs in queue order. Each starts, preempts, or is given its position and its reason."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._cycle = admission.cycle
        self._waiting: list[Gang] = []
        """In queue order, the gangs that could fit one day and have no nodes yet."""
        self._head: Gang | None = None
        """The first of them that may hold nodes."""
        self._has_preempted = False
        """Whether a gang has preempted in this cycle.

        Choosing victims is slow, so only one does, and its evictions trigger the next cycle.
        """
        self._most_capacity: dict[object, int] = {}
        self._refusals: dict[Hashable, _Refusal] = {}
        self._kept: list[Allocation] = []
        """What is set aside for the gangs that wait for another to end."""

    def take(self, demands: Sequence[Gang | Service]) -> None:
        """Considers every demand. They come by priority and age, with inference first."""
        for demand in demands:
            self.consider(demand)

    def consider(self, demand: Gang | Service) -> None:
        if isinstance(demand, Gang):
            self._consider_gang(demand)
        else:
            self._refusals.clear()
            plan_light_service(self._cycle, *within_team_limits(self._cycle, [demand]))

    def _consider_gang(self, gang: Gang) -> None:
        """Starts the gang, preempts for it, or leaves it pending."""
        cycle, admission = self._cycle, self._admission
        kind = self._kind_of(gang)
        refusal = self._refusals.get(kind)
        if refusal and refusal.snapshot is cycle.snapshot:
            self._repeat(gang, refusal)
            return
        snapshot, head = cycle.snapshot if kind else None, self._head
        if gang.rail_choices:  # Those ahead of it may have taken the rails that it was first given.
            gang = gang_on_rails(cycle.snapshot, gang, cycle.closed, admission.hold.mask_for(gang))
            cycle.result.footprints[gang.ref] = gang.use
        if self._is_hopeless(gang) or admission.is_blocked(gang):
            return
        node_filter = admission.node_filter(gang)
        rail_wait = await_every_rail(cycle, gang, node_filter)
        if rail_wait and rail_wait.queues_for:
            # It could start without evicting anyone, so it evicts nobody for its priority.
            self._wait(replace(gang, may_preempt=False), rail_wait.queues_for, lambda: rail_wait.pending)
        elif rail_wait:
            cycle.result.pending[gang.ref] = rail_wait.pending
        elif cycle.ending and self._await(gang, node_filter, await_closer_nodes(cycle, gang, node_filter)):
            return
        if rail_wait or admission.start_or_nominate(gang, node_filter):
            return
        early = needed_only_after(cycle, gang)
        if early and admission.start_ignoring(gang, node_filter, early):
            return
        if not (
            early
            or cycle.ending
            or cycle.explain
            or cycle.policy.may_share
            or cycle.inputs.budget
            or cycle.snapshot.has(TERMINATING)
        ):
            self._most_capacity[_equivalence_class(gang)] = node_filter.capacity(cycle.snapshot)
            if self._can_only_backfill(gang):
                return
        loosest = node_filter._replace(shareable=ALL_LEAVES) if cycle.policy.may_share else node_filter
        if cycle.ending and self._await(gang, loosest, await_ending(cycle, gang, loosest)):
            return
        refusal = self._wait(
            gang, loosest, lambda: with_hints(cycle, gang, loosest, self._why(gang, node_filter))
        )
        # With no head yet, whether a gang that could fit becomes the head is its own affair.
        is_plain = refusal and refusal.snapshot is snapshot and (head or not refusal.is_queued)
        if refusal and is_plain and not self._was_turned_down(gang, node_filter):
            self._refusals[kind] = refusal

    def _was_turned_down(self, gang: Gang, node_filter: NodeFilter) -> bool:
        """Whether it may have had nodes but for its own traffic or the time that it has waited."""
        cycle, snapshot = self._cycle, self._cycle.snapshot
        if cycle.inputs.budget:
            may_evict = cycle.policy.preempts or gang.traffic_class is TrafficClass.LATENCY
            sharing = node_filter.once_gone(TERMINATING)._replace(shareable=ALL_LEAVES)
            return may_evict or fits(snapshot, gang, sharing)
        return bool(gang.narrowing_cost) and fits(snapshot, gang, node_filter)

    def _kind_of(self, gang: Gang) -> Hashable:
        """A key that is equal for gangs that get the same answer. None if the answer may depend on the gang's
        name or labels, or if no reasons are wanted, when `_is_hopeless` does the same job."""
        cycle = self._cycle
        if (
            not cycle.explain
            or gang.is_constrained
            or gang.rail_choices
            or gang.ref in cycle.within_guarantee
        ):
            return None
        return gang.shape, entitlement(cycle, gang) if cycle.policy.teams else None

    def _repeat(self, gang: Gang, refusal: _Refusal) -> None:
        if refusal.is_queued:
            self._waiting.append(gang)
        self._cycle.result.pending[gang.ref] = self._explained(
            gang, refusal.pending, is_queued=refusal.is_queued
        )

    def _await(self, gang: Gang, node_filter: NodeFilter, wait: EndingWait | None) -> bool:
        """Keeps nodes for a gang that waits for another to end. It keeps its place and its hold as well, in
        case that one runs on. Only inference evicts meanwhile."""
        if wait is None:
            return False
        self._wait(gang, node_filter, lambda: wait.pending, evicts=gang.traffic_class is TrafficClass.LATENCY)
        if gang.ref not in self._cycle.result.nominations and gang.ref not in self._cycle.result.starts:
            self._cycle.set_aside(gang, lambda: wait.kept)
            self._kept += wait.kept
        return True

    def _wait(
        self, gang: Gang, node_filter: NodeFilter, why: Callable[[], PendingReason], *, evicts: bool = True
    ) -> _Refusal | None:
        """Preempts for a gang that does not start now, or else gives it its place, its reason and its
        hold. Returns what it was told, if anything."""
        cycle, hold = self._cycle, self._admission.hold
        could_fit = fits(cycle.once_started(cycle.snapshot), gang, node_filter.once_gone(PASSING | HELD))
        is_first = could_fit and self._head is None and self._may_hold(gang)
        holds_from = gang.waiting_since + cycle.policy.hold_after
        holds = is_first and holds_from <= cycle.now
        backfilled = hold.backfilled_since(gang, holds_from) if holds else []
        # Pods with no end in sight are no reason to queue, but those of lower priority can be evicted.
        if evicts and (could_fit or cycle.policy.preempts) and self._preempt(gang, node_filter, backfilled):
            return None
        if could_fit:
            self._waiting.append(gang)
        if is_first:
            self._head = gang
        pending = why() if cycle.explain else None
        if pending:
            cycle.result.pending[gang.ref] = self._explained(gang, pending, is_queued=could_fit)
        if holds:
            hold.take(gang, node_filter, backfilled)
        elif is_first:
            cycle.result.wake_at = min(cycle.result.wake_at, holds_from)
        return _Refusal(cycle.snapshot, pending, could_fit) if pending else None

    def _may_hold(self, gang: Gang) -> bool:
        return True

    def _explained(self, gang: Gang, pending: PendingReason, *, is_queued: bool) -> PendingReason:
        """The reason of a waiting gang, with what the order of the queue adds to it."""
        return pending

    def _in_starting_order(self) -> list[Gang]:
        return self._waiting

    def explain(self) -> None:
        """Adds positions and start estimates to the reasons, once every demand has been considered."""
        pending, waiting = self._cycle.result.pending, self._in_starting_order()
        for position, gang in enumerate(waiting, 1):
            pending[gang.ref] = pending[gang.ref].at(position)
        self._estimate_starts(waiting)

    def _estimate_starts(self, waiting: Sequence[Gang]) -> None:
        """Estimates start times for the first gangs, until a job without a runtime limit is in the way."""
        cycle, hold = self._cycle, self._admission.hold
        if not waiting or all(end == math.inf for end in cycle.ends().values()):
            return
        snapshot = cycle.snapshot.changed(removed=self._kept) if self._kept else cycle.snapshot
        snapshot = cycle.once_started(snapshot)
        snapshot = snapshot if hold.ends is None else hold.without_backfilled(snapshot)
        pending = cycle.result.pending
        for gang in waiting[:_MOST_ESTIMATES]:
            outlook = soonest_for_gang(snapshot, gang, self._admission.node_filter(gang).once_gone(HELD))
            if outlook is None or not 0 < outlook.start < math.inf:
                return
            pending[gang.ref] = replace(pending[gang.ref], estimated_start=outlook.start)
            ends_at = outlook.start + gang.longest_run
            snapshot = snapshot.changed(gang.allocations(outlook.nodes, NON_PREEMPTIBLE, ends_at))

    def _preempt(self, gang: Gang, node_filter: NodeFilter, backfilled: list[Running]) -> bool:
        if self._has_preempted:
            return False
        room = preempt(self._cycle, gang, node_filter, backfilled, self._admission.place_after_termination)
        if room:
            self._has_preempted = True
            self._most_capacity.clear()
            (self._admission.start if room.is_ready else self._admission.nominate)(gang, room.nodes)
        return bool(room)

    def _why(self, gang: Gang, node_filter: NodeFilter) -> PendingReason:
        """The gang's pending reason. It is remembered, as a long queue has few kinds of gang."""
        snapshot = self._cycle.snapshot
        question = (why_gang_waits, gang.pod_sets, layout_of(gang), gang.segment_size, node_filter)
        return snapshot.remember(question, lambda: why_gang_waits(snapshot, gang, node_filter))

    def _is_hopeless(self, gang: Gang) -> bool:
        """Whether the gang can be skipped, as it exceeds the capacity that an equivalent gang found.

        Most gangs in a long queue do.
        """
        if not self._can_only_backfill(gang):
            return False
        return gang.main.size > self._most_capacity.get(_equivalence_class(gang), math.inf)

    def _can_only_backfill(self, gang: Gang) -> bool:
        may_evict = self._cycle.policy.preempts or gang.traffic_class is TrafficClass.LATENCY
        return self._head is not None and not may_evict


def _equivalence_class(gang: Gang) -> object:
    """A key that is equal for gangs whose main pods may use the same nodes."""
    return (
        gang.main.requirements,
        gang.traffic_class,
        gang.use,
        gang.preemptible,
        gang.longest_run,
        gang.has_topology_rule,
        gang.required,
        gang.joins,
    )
