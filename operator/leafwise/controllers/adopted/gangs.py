"""Puts adopted gangs before the planner, and carries its decisions out."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import partial

from leafwise.api import names
from leafwise.api.placement import GangState
from leafwise.cluster.membership import Membership
from leafwise.cluster.objects import Object, timestamp
from leafwise.controllers.adopted.lifecycle import Lifecycle, member_of, placement_key, subject
from leafwise.controllers.adopted.lineup import Seat
from leafwise.controllers.adopted.members import Members
from leafwise.controllers.adopted.notices import Notices
from leafwise.controllers.adopted.owners import Owner, fetch_owner
from leafwise.controllers.adopted.view import GangView
from leafwise.controllers.adopted.wishes import Unplaceable
from leafwise.controllers.context import Context, Requests
from leafwise.controllers.endings import EVICTIONS, SPARED_SECONDS, Ending
from leafwise.controllers.placements import ADMITTED, Placement, Placements
from leafwise.controllers.waits import Waits
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.demands import Eviction, Gang, Plan, Running, Wait
from leafwise.placement.reasons import listed

# An owner that is still making its pods is read this often, and not called incomplete before the second.
_REREAD_SECONDS = 0.5
_SETTLE_SECONDS = 3


@dataclass(kw_only=True)
class _Tracked:
    member: Membership
    owner: Owner | None = None
    read_at: float = -math.inf
    read_for: Hashable = None
    gang: Gang | None = None
    seats: list[Seat] = field(default_factory=list)
    """Those that `gang` is about."""
    wait: Wait | None = None
    running: Running | None = None
    missing_since: dict[int, float] = field(default_factory=dict)
    empty_since: float = math.inf
    spared_until: float = 0


class AdoptedGangs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tracked: dict[str, _Tracked] = {}
        self._queue = WorkQueue[Membership]()
        self._untold = WorkQueue[Membership]()
        self._members = Members(context, self._queue.add, gangs=True)
        self._waits = Waits()
        self._notices = Notices(context)
        self._placements = Placements(context)
        self._lifecycle = Lifecycle(context, self._placements, self._notices, self._queue.add)
        context.cache.placements.on_change(self._placement_changed)
        context.cache.budgets.listen(self._budget_changed)

    @property
    def next_due(self) -> float:
        return min(self._queue.next_due, self._untold.next_due)

    def revisit(self, works: Collection[str] | None = None) -> None:
        for work in self._tracked if works is None else self._tracked.keys() & works:
            self._queue.add(self._tracked[work].member)

    def reconcile(self, *, act: bool) -> None:
        now = self._context.clock()
        members = self._queue.take(now)
        for member in members:
            with self._queue.retrying(member, member.work, now):
                self._observe(member)
        for member in members if act else ():
            if not self._context.has_time:
                self._queue.add(member)
            elif tracked := self._tracked.get(member.work):
                with self._queue.retrying(member, member.work, now):
                    self._act(tracked)

    def request(self, requests: Requests) -> None:
        now = self._context.clock()
        for tracked in self._tracked.values():
            if tracked.gang:
                requests.gangs.append(tracked.gang)
            elif tracked.running and tracked.spared_until <= now:
                requests.running.append(tracked.running)

    def carry_out(self, plan: Plan) -> bool:
        for work in self._tracked.keys() & self._waits.update(plan, self._tracked):
            self._untold.add(self._tracked[work].member)
        for work, tracked in list(self._tracked.items()):
            gang, kept = tracked.gang, plan.keeps.get(work, ())
            if gang is None or (work not in plan.starts and gang.kept == kept):
                continue
            view = self._view(tracked)
            if work not in plan.starts and view.state is GangState.BOUND and not kept:
                continue
            if not self._context.has_time:
                return False
            with self._queue.retrying(tracked.member, work, view.now):
                tracked.gang = None
                if work in plan.starts:
                    self._lifecycle.admit(view, gang, tracked.seats, plan.starts[work])
                else:
                    self._lifecycle.record(view, gang, tracked.seats, kept)
                self._observe(tracked.member)
        return True

    def evict(self, work: str, eviction: Eviction) -> None:
        """Where an eviction would count as a failure, it is only tried, and the owner is suspended."""
        tracked = self._tracked.get(work)
        view = self._view(tracked) if tracked else None
        if not (tracked and view and view.placement and view.placed):
            return
        with self._queue.retrying(tracked.member, work, view.now):
            tracked.spared_until = view.now + SPARED_SECONDS
            self._queue.add(tracked.member, tracked.spared_until)
            if self._context.releaser.evict(
                view.placed[0], dry_run=bool(view.owner and view.owner.suspend_path)
            ):
                message = EVICTIONS[eviction.reason].format(eviction.for_work)
                self._lifecycle.abort(view, view.placement, Ending(eviction.reason, message))
                tracked.spared_until = 0
                self._observe(tracked.member)

    def report(self) -> None:
        now = self._context.clock()
        for member in self._untold.take(now):
            if tracked := self._tracked.get(member.work):
                with self._untold.retrying(member, member.work, now):
                    view = self._view(tracked)
                    wait = tracked.wait or (self._waits.get(member.work) if tracked.gang else None)
                    self._notices.tell(
                        member.work, view.pods, subject(view), wait, partial(self._untold.add, member)
                    )

    def _view(self, tracked: _Tracked) -> GangView:
        member, owner = tracked.member, tracked.owner
        pods = list(self._members[member])
        if owner:  # Those of an earlier owner of this name are about to be collected.
            pods = [
                pod
                for pod in pods
                if not pod.owner or pod.owner[:2] != member[1:3] or pod.owner.uid == owner.object.uid
            ]
        placement = self._placements.get(placement_key(member), None)
        now = self._context.clock()
        return GangView(
            context=self._context, member=member, owner=owner, pods=pods, placement=placement, now=now
        )

    def _act(self, tracked: _Tracked) -> None:
        view = self._view(tracked)
        try:
            if view.placement and view.state is GangState.ABORTING:
                self._lifecycle.give_back(view, view.placement)
                tracked.read_for = None
            elif view.placement and self._is_over(tracked, view, view.placement):
                self._placements.delete(view.placement)
            elif view.active:
                self._lifecycle.step(view)
        except Unplaceable:
            return  # Observing it has found the same, and says so.
        self._observe(tracked.member)

    def _is_over(self, tracked: _Tracked, view: GangView, placement: Placement) -> bool:
        if placement.spec.digest != view.incarnation:
            return not view.placed or view.owner is not None
        if view.active:
            return False
        lingers = view.owner and view.owner.wants_pods
        return not lingers or view.now >= tracked.empty_since + self._context.settings.gang_deadline

    def _observe(self, member: Membership) -> None:
        """Works out the gang's demand and reservation. It writes nothing."""
        context, work = self._context, member.work
        if not self._members[member] and not context.cache.placements.get(placement_key(member)):
            context.ledger.snapshot.set_claims(member, ())
            self._tracked.pop(work, None)
            self._notices.forget(work)
            return
        tracked = self._tracked.setdefault(work, _Tracked(member=member))
        tracked.gang = tracked.wait = tracked.running = None
        self._read_owner(tracked)
        self._untold.add(member)
        view = self._view(tracked)
        context.ledger.snapshot.set_claims(member, ())
        tracked.empty_since = math.inf if view.active else min(tracked.empty_since, view.now)
        if view.placement and not view.active:
            self._poll(tracked, view)
        try:
            self._work_out(tracked, view)
        except Unplaceable as error:
            tracked.wait = error.wait

    def _read_owner(self, tracked: _Tracked) -> None:
        """Whatever matters in the owner changes its pods too, so it is read again when they change."""
        now = self._context.clock()
        pods = frozenset((pod.uid, pod.ended, pod.terminating) for pod in self._members[tracked.member])
        if pods == tracked.read_for:
            return
        if now < tracked.read_at + _REREAD_SECONDS:
            self._queue.add(tracked.member, tracked.read_at + _REREAD_SECONDS)
        else:
            tracked.owner = fetch_owner(self._context.client, tracked.member)
            tracked.read_at, tracked.read_for = now, pods

    def _poll(self, tracked: _Tracked, view: GangView, seconds: float = 2) -> None:
        """While a pod is missing, only its owner can tell whether one is still to come."""
        if view.now >= tracked.read_at + seconds:
            tracked.read_for = None
        self._queue.add(tracked.member, max(tracked.read_at + seconds, view.now + 0.01))

    def _work_out(self, tracked: _Tracked, view: GangView) -> None:
        context, placement = self._context, view.placement
        if view.state is GangState.ABORTING:
            for pod in view.placed:
                context.ledger.expect_to_leave(pod)
            return
        if not view.pods or (placement and placement.spec.digest != view.incarnation):
            return
        if view.state in ADMITTED:
            self._reserve(tracked, view)
        elif view.placed:
            for seat in view.needed:
                if seat.pod and not seat.pod.gated and view.wishes.stated_class == "auto":
                    context.ledger.classify(
                        seat.pod, view.gang([seat]).claims([seat.pod.node or "?"])[0].traffic_class
                    )
        if view.gated and view.state is not GangState.RELEASING:
            self._demand(tracked, view)
        elif placement and view.state is GangState.BOUND and view.placed:
            claims = tuple(filter(None, map(context.ledger.claim_of, view.placed)))
            budgets = context.limits.budgets_over(view.member.namespace, view.placed)
            tracked.running = Running(
                gang=view.gang(view.needed), claims=claims, started=placement.since, budgets=budgets
            )

    def _demand(self, tracked: _Tracked, view: GangView) -> None:
        joining = view.state is GangState.BOUND and bool(view.placed)
        seats = view.waiting if joining else view.needed
        has_nodes = joining and all("".join(view.recorded[seat.rank : seat.rank + 1]) for seat in seats)
        if view.placement and view.now < view.placement.retry_at:
            spec, at = view.placement.spec, view.placement.retry_at
            tracked.wait = Wait(spec.reason, f"{spec.message} Next try: {timestamp(at)}.")
            self._queue.add(view.member, at)
        elif not view.waiting or not (view.complete or has_nodes):
            self._await_pods(tracked, view)
        elif joining or (not view.placed and view.state is not GangState.BOUND):
            gang = view.gang(seats, joining=joining)
            tracked.wait = self._context.refuses(view.member.namespace, gang.traffic_class)
            if tracked.wait is None:
                tracked.gang, tracked.seats = gang, seats

    def _await_pods(self, tracked: _Tracked, view: GangView) -> None:
        """An incomplete gang holds no room, so two can never hold half each."""
        settled = max(pod.created for pod in view.gated) + _SETTLE_SECONDS
        self._poll(tracked, view, min(max(view.now - settled, 1), 30))
        if view.now < settled:
            return
        gates = {gate for pod in view.gated if pod.gated for gate in pod.gated.gates} - {names.GATE}
        present = sum(seat.pod is not None for seat in view.needed)
        if gates:
            tracked.wait = Wait(
                "OtherGates", f"It is placed once these gates are lifted: {listed(sorted(gates))}."
            )
        elif view.complete:
            text = f"{view.member.work} has {len(view.seats)} ranks, and none is left for this pod."
            tracked.wait = Wait("GangFull", text)
        else:
            text = f"Only {present} of the {len(view.needed)} pods of {view.member.work} exist."
            tracked.wait = Wait("GangIncomplete", f"{text} It holds no room until all do.")

    def _reserve(self, tracked: _Tracked, view: GangView) -> None:
        """A rank without a pod keeps its node for a while. One whose pod comes later keeps it for as long as
        the pods before it are starting."""
        seats = [seat for seat in view.needed if "".join(view.recorded[seat.rank : seat.rank + 1])]
        starting = any(not pod.ready for pod in view.placed)
        tracked.missing_since = {
            seat.rank: view.now
            if seat.part.later and starting
            else tracked.missing_since.get(seat.rank, view.now)
            for seat in seats
            if seat.pod is None or not view.placed
        }
        patience = self._context.settings.gang_deadline
        wanted = view.owner.wants_pods if view.owner else bool(view.active)
        held = {
            rank for rank, since in tracked.missing_since.items() if wanted and view.now < since + patience
        }
        if held:
            self._poll(tracked, view)
        if view.state is GangState.RELEASING:
            held |= {seat.rank for seat in view.waiting}
        if seats := [seat for seat in seats if seat.rank in held]:
            claims = view.gang(seats).claims([view.recorded[seat.rank] for seat in seats])
            self._context.ledger.snapshot.set_claims(view.member, claims)

    def _placement_changed(self, placement: Object) -> None:
        if member := member_of(placement):
            self._queue.add(member)

    def _budget_changed(self, old: Object | None, new: Object | None) -> None:
        if not (old and new and old.spec == new.spec):
            self.revisit([work for work, tracked in self._tracked.items() if tracked.running])
