"""Puts adopted gangs before the planner, and carries its decisions out."""

from functools import partial

from leafwise.api.placement import GangState
from leafwise.cluster.membership import Membership
from leafwise.controllers.adopted.lifecycle import Lifecycle, member_of, placement_key
from leafwise.controllers.adopted.members import Members
from leafwise.controllers.adopted.notices import Notices
from leafwise.controllers.adopted.tracking import TrackedGang
from leafwise.controllers.adopted.view import GangView
from leafwise.controllers.adopted.wishes import Unplaceable
from leafwise.controllers.context import Context, Requests
from leafwise.controllers.endings import EVICTIONS, SPARED_SECONDS, Ending
from leafwise.controllers.family import Family
from leafwise.controllers.placements import Placements
from leafwise.placement.demands import Eviction, SchedulingResult
from leafwise.records.objects import Object


class AdoptedGangs(Family[Membership, TrackedGang]):
    def __init__(self, context: Context) -> None:
        super().__init__(context, lambda tracked: tracked.member, lambda member: member.ref)
        self._members = Members(context, self._queue.add, gangs=True)
        self._notices = Notices(context)
        self._placements = Placements(context)
        self._lifecycle = Lifecycle(context, self._placements, self._notices, self._queue.add)
        context.cache.placements.on_change(self._placement_changed)
        context.cache.budgets.listen(self._budget_changed)

    def reconcile(self, *, act: bool) -> None:
        """Every reservation is made before any gang is acted on."""
        now = self._context.clock()
        members = self._queue.take(now)
        for member in members:
            with self._queue.retrying(member, member.ref, now):
                self._observe(member)
        for member in self._write_each(members if act else (), self._act):
            self._queue.add(member)

    def request(self, requests: Requests) -> None:
        now = self._context.clock()
        for ref, tracked in self._tracked.items():
            if tracked.gang:
                requests.gangs.append(tracked.gang)
            if tracked.running and tracked.spared_until <= now:
                requests.running.append(tracked.running)
            if tracked.sender:
                requests.senders.append(tracked.sender)
            if tracked.wait:
                requests.held_back[ref] = tracked.wait

    def carry_out(self, plan: SchedulingResult) -> bool:
        for ref in self._tracked.keys() & self._waits.update(plan, self._tracked):
            self._untold.add(self._tracked[ref].member)

        def write(tracked: TrackedGang) -> None:
            gang, view, ref = tracked.gang, self._view(tracked), tracked.member.ref
            starts, nominations = plan.starts.get(ref), plan.nominations.get(ref, ())
            # A replacement with nowhere to go leaves its rank's last node on record.
            if gang and (starts or nominations or view.state is not GangState.BOUND):
                tracked.gang = None
                record = self._lifecycle.admit if starts else self._lifecycle.record
                record(view, gang, tracked.seats, starts or nominations)
                self._observe(tracked.member)

        decided = [t.member for t in self._tracked.values() if t.gang and plan.has_news_for(t.gang)]
        return not self._write_each(decided, write)

    def evict(self, ref: str, eviction: Eviction) -> None:
        tracked = self._tracked.get(ref)
        if tracked is None:
            return
        view = self._view(tracked)
        with self._queue.retrying(tracked.member, ref, view.now):
            tracked.spared_until = view.now + SPARED_SECONDS
            self._queue.add(tracked.member, tracked.spared_until)
            message = EVICTIONS[eviction.reason].format(eviction.for_ref)
            if self._lifecycle.evict(view, Ending(eviction.reason, message)):
                tracked.spared_until = 0
                self._observe(tracked.member)

    def report(self) -> None:
        now = self._context.clock()
        for member in self._untold.take(now):
            if tracked := self._tracked.get(member.ref):
                with self._untold.retrying(member, member.ref, now):
                    view, again = self._view(tracked), partial(self._untold.add, member)
                    wait = self._waits.get(member.ref) if tracked.gang else tracked.wait
                    self._notices.tell(member.ref, view.pods, view.owner, wait, again)

    def _view(self, tracked: TrackedGang) -> GangView:
        member, owner = tracked.member, tracked.reader.owner
        return GangView(
            context=self._context,
            member=member,
            owner=owner,
            unborn=tracked.unborn,
            pods=[pod for pod in self._members[member] if not (owner and owner.has_replaced(pod.owner))],
            placement=self._placements.get(placement_key(member), None),
            now=self._context.clock(),
        )

    def _observe(self, member: Membership) -> None:
        context, ref = self._context, member.ref
        if not self._members[member] and not context.cache.placements.get(placement_key(member)):
            context.ledger.cluster_state.set_allocations(member, ())
            self._tracked.pop(ref, None)
            self._notices.forget(ref)
            return
        if ref not in self._tracked:
            self._tracked[ref] = TrackedGang(context, member, partial(self._queue.add, member))
        tracked = self._tracked[ref]
        tracked.read_owner(self._members[member])
        tracked.observe(self._view(tracked))
        if tracked.gang and (refusal := self._placements.refusal(placement_key(member))):
            tracked.gang, tracked.wait = None, refusal.wait
            self._queue.add(member, refusal.retry_at)
        self._untold.add(member)

    def _act(self, tracked: TrackedGang) -> None:
        view = self._view(tracked)
        try:
            if view.placement and view.state is GangState.ABORTING:
                self._lifecycle.give_back(view, view.placement)
                tracked.reader.expire()
            elif view.placement and tracked.is_over(view):
                self._placements.delete(view.placement)
            elif view.active:
                self._lifecycle.step(view)
        except Unplaceable:
            return  # Observing it has found the same, and says so.
        self._observe(tracked.member)

    def _placement_changed(self, placement: Object) -> None:
        if member := member_of(placement):
            self._queue.add(member)

    def _budget_changed(self, old: Object | None, new: Object | None) -> None:
        if not (old and new and old.spec == new.spec):
            self.revisit([ref for ref, tracked in self._tracked.items() if tracked.running])
