"""The line of waiting gangs: who starts, who preempts, and for whom nodes are held."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Eviction, Gang, PendingReason, Running
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.pending.hints import with_hints
from leafwise.placement.pending.reasons import counted, why_gang_waits, why_not_yet
from leafwise.placement.preemption.victims import choose_victims, lowest_and_smallest, without_gangs
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.snapshot.allocations import (
    FOR_NON_PREEMPTIBLE,
    FOR_PREEMPTIBLE,
    HELD,
    IGNORING_HOLDS,
    NOMINATED,
    NON_PREEMPTIBLE,
    PASSING,
    PREEMPTIBLE,
    PRESENT,
    RESERVED,
    SERVING,
    TERMINATING,
)
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.budget import place_within_budget
from leafwise.placement.topology.gangs import Filter, Nodes, fits, layout_of, place_gang
from leafwise.placement.topology.group_limit import groups_to_serve_on
from leafwise.placement.topology.repair import place_as_before
from leafwise.placement.topology.sharing import least_sharing

_MOST_ESTIMATES = 10


def _kind(gang: Gang) -> object:
    """All that decides which nodes its main pods may use."""
    shaped = gang.required is not None or gang.segment_size > 1
    return (gang.main.requirements, gang.traffic_class, gang.use, gang.preemptible, gang.longest_run, shaped)


def _moved(gang: Gang, nodes: Nodes) -> int:
    return sum(old != new for old, new in zip(gang.nominated, nodes, strict=True))


class Queue:
    def __init__(self, cycle: CycleState) -> None:
        self.cycle = cycle
        self.waiting: list[Gang] = []
        """In turn, the gangs that could fit one day and have no nodes yet."""
        self.hold_ends: float | None = None
        """When the first in line can start, once it holds nodes."""
        self._backfilled: list[Running] = []
        """Those that overtook the gang which holds nodes."""
        self._has_preempted = False
        """Choosing victims is slow, so one gang does it in a plan. Its evictions bring on the next plan."""
        self._most_capacity: dict[object, int] = {}
        self._quota_left = Counter(cycle.inputs.quota_left)

    def return_to_nodes(self, gang: Gang) -> bool:
        """For a gang with kept nodes, ahead of the line. False when it cannot have them, or some nearby."""
        cycle = self.cycle
        cycle.snapshot = cycle.snapshot.changed(removed=gang.allocations(gang.nominated, NOMINATED))
        if self._blocked(gang):
            return False
        node_filter = self._node_filter(gang, gang.nominated)
        soon = place_as_before(cycle.snapshot, gang, node_filter.once_gone(TERMINATING))
        at_once = place_as_before(cycle.snapshot, gang, node_filter)
        # A rank does not give up its node only because its own last pod is still leaving it.
        if at_once and (not soon or _moved(gang, at_once) <= _moved(gang, soon)):
            self._settle(gang, at_once)
        elif soon:
            self._nominate(gang, soon)
        return bool(at_once or soon)

    def start_elsewhere(self, gang: Gang) -> bool:
        """A gang that lost its nodes is still ahead of the line. False when it must join it."""
        return not self._blocked(gang) and self._start_or_nominate(gang, self._node_filter(gang))

    def consider(self, gang: Gang) -> None:
        if self._is_hopeless(gang) or self._blocked(gang):
            return
        cycle, node_filter = self.cycle, self._node_filter(gang)
        if self._start_or_nominate(gang, node_filter):
            return
        if not (
            cycle.explain or cycle.policy.may_share or cycle.inputs.budget or cycle.snapshot.has(TERMINATING)
        ):
            self._most_capacity[_kind(gang)] = node_filter.capacity(cycle.snapshot)
            if self._can_only_backfill(gang):
                return
        loosest = node_filter._replace(shareable=ALL_LEAVES) if cycle.policy.may_share else node_filter
        could_fit = fits(cycle.snapshot, gang, loosest.once_gone(PASSING | HELD))
        is_first = could_fit and not self.waiting
        holds_from = gang.waiting_since + cycle.policy.hold_after
        holds = is_first and holds_from <= cycle.now
        backfilled = self._backfilled_since(gang, holds_from) if holds else []
        if could_fit and self._preempt(gang, loosest, backfilled):
            return
        if could_fit:
            self.waiting.append(gang)
        if cycle.explain:
            pending = with_hints(cycle, gang, loosest, self._why(gang, node_filter))
            cycle.result.pending[gang.ref] = replace(
                pending, position=len(self.waiting) if could_fit else None
            )
        if holds:
            self._hold(gang, loosest, backfilled)
        elif is_first:
            cycle.result.wake_at = holds_from

    def estimate_starts(self) -> None:
        """Plays the head of the line forward, until a job without a runtime limit is in the way."""
        if not self.waiting or all(end == math.inf for end in self.cycle.ends().values()):
            return
        snapshot = self.cycle.snapshot if self.hold_ends is None else self._without_backfilled()
        pending = self.cycle.result.pending
        for gang in self.waiting[:_MOST_ESTIMATES]:
            outlook = soonest_for_gang(snapshot, gang, self._node_filter(gang).once_gone(HELD))
            if outlook is None or not 0 < outlook.start < math.inf:
                return
            pending[gang.ref] = replace(pending[gang.ref], estimated_start=outlook.start)
            snapshot = snapshot.changed(
                gang.allocations(outlook.nodes, NON_PREEMPTIBLE, outlook.start + gang.longest_run)
            )

    def _why(self, gang: Gang, node_filter: NodeFilter) -> PendingReason:
        """A long line has few kinds of gang."""
        snapshot = self.cycle.snapshot
        question = (why_gang_waits, gang.pod_sets, layout_of(gang), gang.segment_size, node_filter)
        return snapshot.remember(question, lambda: why_gang_waits(snapshot, gang, node_filter))

    def _is_hopeless(self, gang: Gang) -> bool:
        """In a long line, most gangs are larger than the room that an earlier one of their kind saw."""
        return self._can_only_backfill(gang) and gang.main.size > self._most_capacity.get(
            _kind(gang), math.inf
        )

    def _can_only_backfill(self, gang: Gang) -> bool:
        may_evict = self.cycle.policy.preempts or gang.traffic_class is TrafficClass.LATENCY
        return bool(self.waiting) and not may_evict

    def _node_filter(self, gang: Gang, nominated: Nodes = ()) -> NodeFilter:
        if gang.preemptible:
            mask = FOR_PREEMPTIBLE
        elif self.hold_ends is None or self.cycle.now + gang.longest_run <= self.hold_ends < math.inf:
            mask = IGNORING_HOLDS
        else:
            mask = FOR_NON_PREEMPTIBLE
        node_filter = self.cycle.node_filter(gang, gang.main.requirements, mask)
        limit = self.cycle.max_serving_groups(gang)
        if limit is None or node_filter.only_groups is not None:
            return node_filter
        snapshot = self.cycle.snapshot
        wish = nominated or place_gang(snapshot, gang, node_filter, self._preferences(gang)) or ()
        groups = groups_to_serve_on(snapshot, gang, node_filter, wish, limit, self.cycle.policy.may_share)
        return node_filter._replace(only_groups=groups)

    def _blocked(self, gang: Gang) -> bool:
        for item, amount in gang.charges if gang.ready else ():
            if amount > (left := max(self._quota_left[item], 0)):
                unit = "m" if item.resource.endswith("cpu") else ""
                needs = f"Needs {amount}{unit} of {item.resource}"
                text = f"{needs}, and ResourceQuota {item.quota} has {left}{unit} left."
                self.cycle.result.pending[gang.ref] = PendingReason("QuotaExceeded", text)
                return True
        return self.cycle.lacks_fabric(gang)

    def _start_or_nominate(self, gang: Gang, node_filter: NodeFilter) -> bool:
        cycle = self.cycle
        if nodes := self._place_or_share(gang, node_filter):
            self._settle(gang, nodes)
        elif cycle.snapshot.has(TERMINATING) and (nodes := self._place_once_left(gang, node_filter)):
            self._nominate(gang, nodes)
        return bool(nodes)

    def _place_once_left(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        return self._place_or_share(gang, node_filter.once_gone(TERMINATING)._replace(shareable=0))

    def _place_or_share(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        nodes = self._place(gang, node_filter)
        if nodes or gang.traffic_class is TrafficClass.LIGHT:
            return nodes
        if not self.cycle.policy.may_share:
            return place_within_budget(self.cycle, gang, node_filter, partial(self._place, gang))
        sharing = least_sharing(self.cycle.snapshot, gang, node_filter)
        return self._place(gang, sharing) if sharing else None

    def _place(self, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
        snapshot = self.cycle.snapshot
        if not fits(snapshot, gang, node_filter):
            return None
        return place_gang(snapshot, gang, node_filter, self._preferences(gang), self.cycle.inputs.uplink_load)

    def _preferences(self, gang: Gang) -> list[Filter]:
        """Light work fills the leaves that bulk cannot use. Nobody borrows without need."""
        snapshot = self.cycle.snapshot
        serving = snapshot.fence(TrafficClass.LATENCY, PRESENT)
        reserved = snapshot.fence(TrafficClass.LATENCY, RESERVED) if gang.preemptible else 0
        wishes: list[Filter] = []
        if (near := self.cycle.near(gang)).groups:
            wishes += (
                lambda offer: near.distance(offer.reach) == 0,
                lambda offer: near.distance(offer.reach) < 2,
            )
        if not gang.main.requirements.accelerators:
            wishes.append(lambda offer: not offer.key.accelerated)
        if serving and gang.traffic_class is not TrafficClass.BULK:
            wishes.append(lambda offer: bool(offer.reach.footprint & serving & ~reserved))
        if gang.kind == NON_PREEMPTIBLE and gang.traffic_class is TrafficClass.LIGHT:
            beside_room = snapshot.fence(TrafficClass.LATENCY, SERVING)
            wishes.append(lambda offer: bool(offer.reach.footprint & beside_room))
        if reserved:
            wishes.append(lambda offer: not offer.reach.footprint & reserved)
        return wishes

    def _settle(self, gang: Gang, nodes: Nodes) -> None:
        if not gang.ready:
            self._nominate(gang, nodes)
            return
        self.cycle.result.starts[gang.ref] = nodes
        self.cycle.allocate(partial(gang.allocations, nodes, ends_at=self.cycle.now + gang.longest_run))
        self._quota_left.subtract(dict(gang.charges))

    def _nominate(self, gang: Gang, nodes: Nodes) -> None:
        cycle = self.cycle
        cycle.result.nominations[gang.ref] = nodes
        cycle.allocate(partial(gang.allocations, nodes, NOMINATED))
        self._quota_left.subtract(dict(gang.charges) if gang.ready else {})
        if cycle.explain:
            cycle.result.pending[gang.ref] = why_not_yet(
                cycle.snapshot, gang, nodes, counted(gang.size, "pod")
            )

    def _backfilled_since(self, gang: Gang, holds_from: float) -> list[Running]:
        """Preemptible jobs that were let past it on the condition that they give way."""
        return self.cycle.evictable(
            lambda each: (
                each.started >= holds_from
                and each.gang.preemptible
                and each.gang.queue_order > gang.queue_order
            )
        )

    def _preempt(self, gang: Gang, node_filter: NodeFilter, backfilled: list[Running]) -> bool:
        cycle, soon = self.cycle, node_filter.once_gone(TERMINATING)
        outranks = cycle.policy.preempts and gang.may_preempt
        serves = gang.traffic_class is TrafficClass.LATENCY
        if self._has_preempted or not gang.ready or not (outranks or serves or backfilled):
            return False
        reasons = {each.gang.ref: "HoldReclaimed" for each in backfilled}
        for each in cycle.inputs.running if serves or outranks else ():
            if serves and each.gang.preemptible:
                reasons[each.gang.ref] = "RoomReclaimed"
            elif outranks and each.gang.priority < gang.priority and each.gang.kind & PASSING:
                reasons[each.gang.ref] = "Preempted"
        candidates = (
            cycle.evictable(lambda each: each.gang.ref in reasons) if serves or outranks else backfilled
        )
        victims = choose_victims(
            cycle.snapshot,
            candidates,
            lambda snapshot: fits(snapshot, gang, soon),
            lowest_and_smallest,
            cycle.disruptions_allowed,
        )
        if not victims:
            return False
        snapshot = cycle.snapshot
        cycle.snapshot = without_gangs(snapshot, victims)
        nodes = self._place_once_left(gang, node_filter)
        cycle.snapshot = snapshot
        if nodes:
            self._has_preempted = True
            self._most_capacity.clear()
            for victim in victims:
                cycle.evict([victim], Eviction(reasons[victim.gang.ref], gang.ref))
            self._nominate(gang, nodes)
        return bool(nodes)

    def _hold(self, gang: Gang, node_filter: NodeFilter, backfilled: list[Running]) -> None:
        self._backfilled = backfilled
        if outlook := soonest_for_gang(self._without_backfilled(), gang, node_filter):
            self.cycle.allocate(partial(gang.allocations, outlook.nodes, HELD))
            self.hold_ends = outlook.start

    def _without_backfilled(self) -> Snapshot:
        """A borrower that is still starting cannot be evicted yet, but will be. Counting on its end would put
        the holder's start off, and so let in long jobs that then make that true."""
        still_there = [each for each in self._backfilled if each.gang.ref not in self.cycle.result.evictions]
        snapshot = without_gangs(self.cycle.snapshot, still_there)
        if not snapshot.has(PREEMPTIBLE) or all(end == math.inf for end in self.cycle.ends().values()):
            return snapshot
        bound = {each.gang.ref for each in self.cycle.inputs.running}
        states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
        starting = [
            c for state in states for c in state.allocations if c.kind == PREEMPTIBLE and c.ref not in bound
        ]
        return snapshot.changed(removed=starting)
