"""The line of waiting gangs: who starts, who preempts, and for whom nodes are held."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.access import ALL_LEAVES, Access
from leafwise.placement.budget import place_within_budget
from leafwise.placement.claims import (
    BORROWED,
    FIRM,
    FOR_BORROWERS,
    FOR_FIRM_WORK,
    HELD,
    IGNORING_HOLDS,
    KEPT,
    LEAVING,
    PASSING,
    PRESENT,
    RESERVED,
    SERVING,
)
from leafwise.placement.demands import Eviction, Gang, Running, Wait
from leafwise.placement.draft import Draft
from leafwise.placement.foresight import soonest_for_gang
from leafwise.placement.gangs import Filter, Nodes, fits, layout_of, place_gang
from leafwise.placement.group_limit import groups_to_serve_on
from leafwise.placement.hints import with_hints
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.reasons import counted, why_gang_waits, why_not_yet
from leafwise.placement.repair import place_as_before
from leafwise.placement.sharing import least_sharing
from leafwise.placement.victims import choose_victims, lowest_and_smallest, without_gangs

_MOST_ESTIMATES = 10


def _kind(gang: Gang) -> object:
    """All that decides which nodes its main pods may use."""
    shaped = gang.required is not None or gang.segment_size > 1
    return (gang.main.shape, gang.traffic_class, gang.use, gang.preemptible, gang.longest_run, shaped)


def _moved(gang: Gang, nodes: Nodes) -> int:
    return sum(old != new for old, new in zip(gang.kept, nodes, strict=True))


class Line:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.waiting: list[Gang] = []
        """In turn, the gangs that could fit one day and have no nodes yet."""
        self.hold_ends: float | None = None
        """When the first in line can start, once it holds nodes."""
        self._jumpers: list[Running] = []
        """Those that overtook the gang which holds nodes."""
        self._has_preempted = False
        """Choosing victims is slow, so one gang does it in a plan. Its evictions bring on the next plan."""
        self._most_room: dict[object, int] = {}
        self._quota_left = Counter(draft.agenda.quota_left)

    def return_to_nodes(self, gang: Gang) -> bool:
        """For a gang with kept nodes, ahead of the line. False when it cannot have them, or some nearby."""
        draft = self.draft
        draft.occupancy = draft.occupancy.changed(removed=gang.claims(gang.kept, KEPT))
        if self._blocked(gang):
            return False
        access = self._access(gang, gang.kept)
        soon = place_as_before(draft.occupancy, gang, access.once_gone(LEAVING))
        at_once = place_as_before(draft.occupancy, gang, access)
        # A rank does not give up its node only because its own last pod is still leaving it.
        if at_once and (not soon or _moved(gang, at_once) <= _moved(gang, soon)):
            self._settle(gang, at_once)
        elif soon:
            self._keep(gang, soon)
        return bool(at_once or soon)

    def start_elsewhere(self, gang: Gang) -> bool:
        """A gang that lost its nodes is still ahead of the line. False when it must join it."""
        return not self._blocked(gang) and self._start_or_keep(gang, self._access(gang))

    def consider(self, gang: Gang) -> None:
        if self._is_hopeless(gang) or self._blocked(gang):
            return
        draft, access = self.draft, self._access(gang)
        if self._start_or_keep(gang, access):
            return
        if not (
            draft.explain or draft.policy.may_share or draft.agenda.budget or draft.occupancy.has(LEAVING)
        ):
            self._most_room[_kind(gang)] = access.room(draft.occupancy)
            if self._can_only_backfill(gang):
                return
        loosest = access._replace(shareable=ALL_LEAVES) if draft.policy.may_share else access
        could_fit = fits(draft.occupancy, gang, loosest.once_gone(PASSING | HELD))
        is_first = could_fit and not self.waiting
        holds_from = gang.waiting_since + draft.policy.hold_after
        holds = is_first and holds_from <= draft.now
        jumpers = self._line_jumpers(gang, holds_from) if holds else []
        if could_fit and self._preempt(gang, loosest, jumpers):
            return
        if could_fit:
            self.waiting.append(gang)
        if draft.explain:
            wait = with_hints(draft, gang, loosest, self._why(gang, access))
            draft.plan.waits[gang.work] = replace(wait, position=len(self.waiting) if could_fit else None)
        if holds:
            self._hold(gang, loosest, jumpers)
        elif is_first:
            draft.plan.wake_at = holds_from

    def estimate_starts(self) -> None:
        """Plays the head of the line forward, until a job without a runtime limit is in the way."""
        if not self.waiting or all(end == math.inf for end in self.draft.ends().values()):
            return
        occupancy = self.draft.occupancy if self.hold_ends is None else self._without_jumpers()
        waits = self.draft.plan.waits
        for gang in self.waiting[:_MOST_ESTIMATES]:
            outlook = soonest_for_gang(occupancy, gang, self._access(gang).once_gone(HELD))
            if outlook is None or not 0 < outlook.start < math.inf:
                return
            waits[gang.work] = replace(waits[gang.work], estimated_start=outlook.start)
            occupancy = occupancy.changed(gang.claims(outlook.nodes, FIRM, outlook.start + gang.longest_run))

    def _why(self, gang: Gang, access: Access) -> Wait:
        """A long line has few kinds of gang."""
        occupancy = self.draft.occupancy
        question = (why_gang_waits, gang.pod_sets, layout_of(gang), gang.segment_size, access)
        return occupancy.remember(question, lambda: why_gang_waits(occupancy, gang, access))

    def _is_hopeless(self, gang: Gang) -> bool:
        """In a long line, most gangs are larger than the room that an earlier one of their kind saw."""
        return self._can_only_backfill(gang) and gang.main.size > self._most_room.get(_kind(gang), math.inf)

    def _can_only_backfill(self, gang: Gang) -> bool:
        may_evict = self.draft.policy.preempts or gang.traffic_class is TrafficClass.LATENCY
        return bool(self.waiting) and not may_evict

    def _access(self, gang: Gang, kept: Nodes = ()) -> Access:
        if gang.preemptible:
            view = FOR_BORROWERS
        elif self.hold_ends is None or self.draft.now + gang.longest_run <= self.hold_ends < math.inf:
            view = IGNORING_HOLDS
        else:
            view = FOR_FIRM_WORK
        access = self.draft.access(gang, gang.main.shape, view)
        limit = self.draft.max_serving_groups(gang)
        if limit is None or access.only_groups is not None:
            return access
        occupancy = self.draft.occupancy
        wish = kept or place_gang(occupancy, gang, access, self._preferences(gang)) or ()
        groups = groups_to_serve_on(occupancy, gang, access, wish, limit, self.draft.policy.may_share)
        return access._replace(only_groups=groups)

    def _blocked(self, gang: Gang) -> bool:
        for item, amount in gang.charges if gang.ready else ():
            if amount > (left := max(self._quota_left[item], 0)):
                unit = "m" if item.resource.endswith("cpu") else ""
                needs = f"Needs {amount}{unit} of {item.resource}"
                text = f"{needs}, and ResourceQuota {item.quota} has {left}{unit} left."
                self.draft.plan.waits[gang.work] = Wait("QuotaExceeded", text)
                return True
        return self.draft.lacks_fabric(gang)

    def _start_or_keep(self, gang: Gang, access: Access) -> bool:
        draft = self.draft
        if nodes := self._place_or_share(gang, access):
            self._settle(gang, nodes)
        elif draft.occupancy.has(LEAVING) and (nodes := self._place_once_left(gang, access)):
            self._keep(gang, nodes)
        return bool(nodes)

    def _place_once_left(self, gang: Gang, access: Access) -> Nodes | None:
        return self._place_or_share(gang, access.once_gone(LEAVING)._replace(shareable=0))

    def _place_or_share(self, gang: Gang, access: Access) -> Nodes | None:
        nodes = self._place(gang, access)
        if nodes or gang.traffic_class is TrafficClass.LIGHT:
            return nodes
        if not self.draft.policy.may_share:
            return place_within_budget(self.draft, gang, access, partial(self._place, gang))
        sharing = least_sharing(self.draft.occupancy, gang, access)
        return self._place(gang, sharing) if sharing else None

    def _place(self, gang: Gang, access: Access) -> Nodes | None:
        occupancy = self.draft.occupancy
        if not fits(occupancy, gang, access):
            return None
        return place_gang(occupancy, gang, access, self._preferences(gang), self.draft.agenda.uplink_load)

    def _preferences(self, gang: Gang) -> list[Filter]:
        """Light work fills the leaves that bulk cannot use. Nobody borrows without need."""
        occupancy = self.draft.occupancy
        serving = occupancy.fence(TrafficClass.LATENCY, PRESENT)
        reserved = occupancy.fence(TrafficClass.LATENCY, RESERVED) if gang.preemptible else 0
        wishes: list[Filter] = []
        if (near := self.draft.near(gang)).groups:
            wishes += (
                lambda offer: near.distance(offer.reach) == 0,
                lambda offer: near.distance(offer.reach) < 2,
            )
        if not gang.main.shape.accelerators:
            wishes.append(lambda offer: not offer.key.accelerated)
        if serving and gang.traffic_class is not TrafficClass.BULK:
            wishes.append(lambda offer: bool(offer.reach.footprint & serving & ~reserved))
        if gang.tenure == FIRM and gang.traffic_class is TrafficClass.LIGHT:
            beside_room = occupancy.fence(TrafficClass.LATENCY, SERVING)
            wishes.append(lambda offer: bool(offer.reach.footprint & beside_room))
        if reserved:
            wishes.append(lambda offer: not offer.reach.footprint & reserved)
        return wishes

    def _settle(self, gang: Gang, nodes: Nodes) -> None:
        if not gang.ready:
            self._keep(gang, nodes)
            return
        self.draft.plan.starts[gang.work] = nodes
        self.draft.claim(partial(gang.claims, nodes, ends_at=self.draft.now + gang.longest_run))
        self._quota_left.subtract(dict(gang.charges))

    def _keep(self, gang: Gang, nodes: Nodes) -> None:
        draft = self.draft
        draft.plan.keeps[gang.work] = nodes
        draft.claim(partial(gang.claims, nodes, KEPT))
        self._quota_left.subtract(dict(gang.charges) if gang.ready else {})
        if draft.explain:
            draft.plan.waits[gang.work] = why_not_yet(draft.occupancy, gang, nodes, counted(gang.size, "pod"))

    def _line_jumpers(self, gang: Gang, holds_from: float) -> list[Running]:
        """Preemptible jobs that were let past it on the condition that they give way."""
        return self.draft.evictable(
            lambda each: each.started >= holds_from and each.gang.preemptible and each.gang.turn > gang.turn
        )

    def _preempt(self, gang: Gang, access: Access, jumpers: list[Running]) -> bool:
        draft, soon = self.draft, access.once_gone(LEAVING)
        outranks = draft.policy.preempts and gang.may_preempt
        serves = gang.traffic_class is TrafficClass.LATENCY
        if self._has_preempted or not gang.ready or not (outranks or serves or jumpers):
            return False
        reasons = {each.gang.work: "HoldReclaimed" for each in jumpers}
        for each in draft.agenda.running if serves or outranks else ():
            if serves and each.gang.preemptible:
                reasons[each.gang.work] = "RoomReclaimed"
            elif outranks and each.gang.priority < gang.priority and each.gang.tenure & PASSING:
                reasons[each.gang.work] = "Preempted"
        candidates = (
            draft.evictable(lambda each: each.gang.work in reasons) if serves or outranks else jumpers
        )
        victims = choose_victims(
            draft.occupancy,
            candidates,
            lambda occupancy: fits(occupancy, gang, soon),
            lowest_and_smallest,
            draft.disruptions_allowed,
        )
        if not victims:
            return False
        occupancy = draft.occupancy
        draft.occupancy = without_gangs(occupancy, victims)
        nodes = self._place_once_left(gang, access)
        draft.occupancy = occupancy
        if nodes:
            self._has_preempted = True
            self._most_room.clear()
            for victim in victims:
                draft.evict([victim], Eviction(reasons[victim.gang.work], gang.work))
            self._keep(gang, nodes)
        return bool(nodes)

    def _hold(self, gang: Gang, access: Access, jumpers: list[Running]) -> None:
        self._jumpers = jumpers
        if outlook := soonest_for_gang(self._without_jumpers(), gang, access):
            self.draft.claim(partial(gang.claims, outlook.nodes, HELD))
            self.hold_ends = outlook.start

    def _without_jumpers(self) -> Occupancy:
        """A borrower that is still starting cannot be evicted yet, but will be. Counting on its end would put
        the holder's start off, and so let in long jobs that then make that true."""
        still_there = [each for each in self._jumpers if each.gang.work not in self.draft.plan.evictions]
        occupancy = without_gangs(self.draft.occupancy, still_there)
        if not occupancy.has(BORROWED) or all(end == math.inf for end in self.draft.ends().values()):
            return occupancy
        bound = {each.gang.work for each in self.draft.agenda.running}
        states = (state for cell in occupancy.cells.values() for state in cell.nodes.values())
        starting = [
            c for state in states for c in state.claims if c.tenure == BORROWED and c.work not in bound
        ]
        return occupancy.changed(removed=starting)
