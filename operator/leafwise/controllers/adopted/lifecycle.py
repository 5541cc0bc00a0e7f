"""The steps of an adopted gang. Its pods exist before it is admitted, and its owner replaces them.

Waiting -> Releasing -> Bound
   ^           |          |
   +------ Aborting <-----+
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from leafwise.api import names
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.cluster.membership import Membership
from leafwise.cluster.writer import Lane
from leafwise.controllers.adopted.lineup import Seat
from leafwise.controllers.adopted.notices import Notices
from leafwise.controllers.adopted.owners import fetch_suspendable
from leafwise.controllers.adopted.view import GangView
from leafwise.controllers.context import Context
from leafwise.controllers.endings import EVICTIONS, Ending
from leafwise.controllers.placements import Placement, Placements
from leafwise.controllers.previews import digest
from leafwise.placement.demands import Gang
from leafwise.placement.fit.recheck import obstacle
from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.objects import Key, Object, timestamp
from leafwise.records.pods import Pod

# How long suspending the owner, or else eviction, has to remove a gang's pods before they are deleted.
_GENTLE_SECONDS = 10


def placement_key(member: Membership) -> Key:
    """The dot keeps it apart from a TrainingJob's, whose name has none."""
    safe = re.sub(r"[^a-z0-9]+", "-", member.title.lower())[:200].strip("-")
    name = safe if safe == member.title else f"{safe}-{digest(member.title)[:8]}"
    return (member.namespace, f"{member.kind.lower()}.{name}")


def member_of(placement: Object) -> Membership | None:
    words = placement.annotations.get(names.WORK_STAMP, "").split("/")
    return Membership(placement.namespace, *words) if len(words) == 3 else None


class Lifecycle:
    def __init__(
        self,
        context: Context,
        placements: Placements,
        notices: Notices,
        wake: Callable[[Membership, float], object],
    ) -> None:
        self._context = context
        self._placements = placements
        self._notices = notices
        self._wake = wake

    def record(
        self, view: GangView, gang: Gang, seats: Sequence[Seat], nodes: Sequence[str], **changes: Any
    ) -> None:
        """Writes these seats' nodes, and those of the pods that have one."""
        chosen = {seat.rank: node for seat, node in zip(seats, nodes, strict=False)}
        bound = view.state is GangState.BOUND
        changes |= {
            "traffic_class": gang.traffic_class,
            "network": gang.use.as_network(),
            "size": len(view.seats),
            "nodes": tuple(
                chosen.get(seat.rank) or seat.node or (seat.recorded if bound else "") for seat in view.seats
            ),
        }
        if view.placement is None:
            member, since = view.member, timestamp(gang.waiting_since)
            blank = PlacementSpec(state=GangState.WAITING, traffic_class=gang.traffic_class, since=since)
            namespace, name = placement_key(member)
            marks = {names.WORK_STAMP: f"{member.kind}/{member.name}/{member.part}"}
            spec = blank.model_copy(update={**changes, "digest": view.incarnation})
            self._placements.create({"namespace": namespace, "name": name, "annotations": marks}, spec)
        elif view.placement.spec.model_copy(update=changes) != view.placement.spec:
            self._placements.update(view.placement, **changes)

    def admit(self, view: GangView, gang: Gang, seats: Sequence[Seat], nodes: Sequence[str]) -> None:
        """Pods that join a bound gang start no new attempt."""
        if view.state is GangState.BOUND:
            self.record(view, gang, seats, nodes)
        else:
            attempt = view.placement.spec.attempt + 1 if view.placement else 1
            deadline = view.now + self._context.settings.deadline_for(gang.size)
            times = {"since": timestamp(view.now), "deadline": timestamp(deadline)}
            self.record(view, gang, seats, nodes, state=GangState.RELEASING, attempt=attempt, **times)
            where = f"{counted(len(set(nodes)), 'node')} ({listed(dict.fromkeys(nodes))})"
            message = f"{view.member.ref} is {gang.traffic_class.lower()} work, and gets {where}."
            self._notices.event(view.active, view.owner, "Admitted", message, warning=False)
        self._lift(view, gang, seats, nodes)

    def step(self, view: GangView) -> None:
        placement = view.placement
        if placement is None:
            # Its Placement was deleted, or some of its pods started without Leafwise. They run on.
            stamped = any(names.NODE_STAMP in pod.annotations for pod in view.placed)
            if view.placed and (stamped or view.waiting):
                self._record_as_it_runs(view, state=GangState.BOUND, since=timestamp(view.now))
        elif view.state is GangState.RELEASING:
            self._release(view, placement)
        elif view.state is GangState.BOUND:
            self._tend(view, placement)
        elif view.placed:
            self._placements.update(placement, state=GangState.BOUND)

    def evict(self, view: GangView, ending: Ending) -> bool:
        """False when a disruption budget says no. Where an eviction would count as a failure it is only
        tried, and the owner is then suspended."""
        only_try = bool(view.owner and view.owner.suspend_path)
        if view.placement and view.placed and self._context.releaser.evict(view.placed[0], dry_run=only_try):
            self._abort(view, view.placement, ending)
            return True
        return False

    def give_back(self, view: GangView, placement: Placement) -> None:
        client, releaser = self._context.client, self._context.releaser
        owner = fetch_suspendable(client, view.member)
        gentle_until = placement.since + _GENTLE_SECONDS
        if not view.placed:
            if owner and owner.suspended_by_us:
                owner.set_suspended(client, False)
            self._placements.update(placement, state=GangState.WAITING)
        elif owner and view.now < gentle_until:
            if not owner.suspended:
                owner.set_suspended(client, True)
            self._wake(view.member, gentle_until)
        else:
            evicts = placement.spec.reason in EVICTIONS and view.now < gentle_until
            for pod in view.placed:
                remove = partial(releaser.evict if evicts else releaser.delete, pod)
                self._context.writer.submit(Lane.GANGS, ("remove", pod.uid), remove)
            self._wake(view.member, view.now + 1)

    def _abort(self, view: GangView, placement: Placement, ending: Ending) -> None:
        aborts = 0 if ending.reason in EVICTIONS else placement.spec.aborts + 1
        changes = {"reason": ending.reason, "message": ending.message, "nodes": (), "deadline": None}
        self._placements.update(placement, state=GangState.ABORTING, aborts=aborts, **changes)
        self._notices.event(view.active, view.owner, ending.reason, ending.message, warning=True)

    def _release(self, view: GangView, placement: Placement) -> None:
        """Pods are still gated here only after a restart of the operator, or a refused patch."""
        unbound = [pod for pod in view.placed if not pod.node]
        seats = [seat for seat in view.waiting if seat.recorded]
        if not unbound and not seats:
            changes = {"deadline": None, "aborts": 0, "reason": "", "message": ""}
            self._placements.update(placement, state=GangState.BOUND, **changes)
            for observer in self._context.observers:
                observer.bound(len(view.placed), view.now - placement.since)
        elif ending := self._obstacle(view, unbound, seats):
            self._abort(view, placement, ending)
        elif view.now >= placement.deadline:
            late = f"{counted(len(unbound) + len(seats), 'pod')} of {len(view.needed)} had no node in time."
            self._abort(view, placement, Ending("DeadlineExceeded", late + _scheduler_hint(unbound)))
        else:
            self._wake(view.member, placement.deadline)
            if seats:
                self._lift(view, view.gang(seats), seats, [seat.recorded for seat in seats])

    def _obstacle(self, view: GangView, unbound: Sequence[Pod], seats: Sequence[Seat]) -> Ending | None:
        ledger, wake = self._context.ledger, partial(self._wake, view.member)
        for pod in unbound:
            if cause := self._context.releaser.hopeless(view.member.ref, pod, wake):
                return Ending("NodeTaken", f"Pod {pod.name} cannot start: {cause}.")
        if not seats:
            return None
        allocations = view.gang(seats).allocations([seat.recorded for seat in seats])
        others = ledger.cluster_state.snapshot().changed(
            removed=ledger.cluster_state.allocations(view.member)
        )
        cause = obstacle(others, allocations, isolated=not self._context.may_share)
        return Ending("NodeTaken", f"Its pods cannot start: {cause}.") if cause else None

    def _tend(self, view: GangView, placement: Placement) -> None:
        if not view.placed:
            if view.waiting and view.complete:
                # Its owner has replaced every pod, so all or nothing holds again. It may keep its nodes.
                self._placements.update(placement, state=GangState.WAITING)
            return
        wake = partial(self._wake, view.member)
        for pod in view.placed:
            if news := self._context.releaser.replace_if_hopeless(view.member.ref, pod, wake):
                self._notices.event([pod], view.owner, "NodeTaken", news, warning=True)
        moved = any(seat.node not in ("", seat.recorded) for seat in view.seats)
        if moved or len(placement.spec.nodes) != len(view.seats):
            self._record_as_it_runs(view)

    def _record_as_it_runs(self, view: GangView, **changes: Any) -> None:
        if view.needed:
            self.record(view, view.gang(view.needed), (), (), **changes)

    def _lift(self, view: GangView, gang: Gang, seats: Sequence[Seat], nodes: Sequence[str]) -> None:
        for seat, allocation in zip(
            seats, gang.allocations(nodes, ends_at=view.now + gang.longest_run), strict=True
        ):
            if seat.pod and seat.pod.awaits_us:
                self._context.releaser.release(seat.pod, allocation, Lane.GANGS)


def _scheduler_hint(unbound: Sequence[Pod]) -> str:
    for pod in unbound:
        if pod.unschedulable:
            return f" The scheduler says: {pod.unschedulable}"
        if pod.other_scheduler:
            return f" Is the scheduler {pod.other_scheduler} running?"
    return ""
