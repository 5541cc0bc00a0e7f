"""The steps of an adopted gang. Its pods exist before it is admitted, and its owner replaces them.

Waiting -> Releasing -> Bound
   ^           |          |
   +------ Aborting <-----+
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from leafwise.api import names
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.cluster.membership import Membership
from leafwise.cluster.objects import Key, Object, timestamp
from leafwise.cluster.writer import Lane
from leafwise.controllers.adopted.lineup import Seat
from leafwise.controllers.adopted.notices import Notices, Subject
from leafwise.controllers.adopted.owners import fetch_suspendable
from leafwise.controllers.adopted.view import GangView
from leafwise.controllers.context import Context
from leafwise.controllers.endings import EVICTIONS, Ending
from leafwise.controllers.placements import Placement, Placements
from leafwise.controllers.previews import digest
from leafwise.placement.demands import Gang
from leafwise.placement.reasons import counted, listed
from leafwise.placement.recheck import obstacle

# How long a suspended owner has to remove its pods, before they are deleted for it.
_SUSPENDING_SECONDS = 10


def placement_key(member: Membership) -> Key:
    """The dot keeps it apart from a TrainingJob's, whose name has none."""
    safe = re.sub(r"[^a-z0-9]+", "-", member.title.lower())[:200].strip("-")
    name = safe if safe == member.title else f"{safe}-{digest(member.title)[:8]}"
    return (member.namespace, f"{member.kind.lower()}.{name}")


def member_of(placement: Object) -> Membership | None:
    words = placement.annotations.get(names.WORK_STAMP, "").split("/")
    return Membership(placement.namespace, *words) if len(words) == 3 else None


def subject(view: GangView) -> Subject | None:
    return (view.owner.resource, view.owner.object) if view.owner else None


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
        self, view: GangView, gang: Gang, seats: list[Seat], nodes: tuple[str, ...], **changes: Any
    ) -> None:
        """Writes these seats' nodes, and those of the pods that have one."""
        chosen = {seat.rank: node for seat, node in zip(seats, nodes, strict=False)}
        before = view.recorded if view.state is GangState.BOUND else ()
        changes["nodes"] = tuple(
            chosen.get(seat.rank)
            or (seat.pod and seat.pod.destination)
            or "".join(before[seat.rank : seat.rank + 1])
            for seat in view.seats
        )
        changes |= {
            "traffic_class": gang.traffic_class,
            "network": gang.use.as_network(),
            "size": len(view.seats),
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

    def admit(self, view: GangView, gang: Gang, seats: list[Seat], nodes: tuple[str, ...]) -> None:
        if view.state is GangState.BOUND:
            self.record(view, gang, seats, nodes)
            self._lift(view, gang, seats, nodes)
            return
        attempt = view.placement.spec.attempt + 1 if view.placement else 1
        deadline = timestamp(view.now + self._context.settings.deadline_for(gang.size))
        times = {"since": timestamp(view.now), "deadline": deadline}
        self.record(view, gang, seats, nodes, state=GangState.RELEASING, attempt=attempt, **times)
        self._lift(view, gang, seats, nodes)
        where = f"{counted(len(set(nodes)), 'node')} ({listed(dict.fromkeys(nodes))})"
        message = f"{view.member.work} is {gang.traffic_class.lower()} work, and gets {where}."
        self._notices.event(view.active, subject(view), "Admitted", message, warning=False)

    def step(self, view: GangView) -> None:
        placement = view.placement
        if placement is None:
            if view.placed and (
                view.waiting or any(names.NODE_STAMP in pod.annotations for pod in view.placed)
            ):
                # Its Placement was deleted, or some of its pods started without Leafwise. They run on.
                self.record(
                    view, view.gang(view.needed), [], (), state=GangState.BOUND, since=timestamp(view.now)
                )
        elif placement.spec.state is GangState.RELEASING:
            self._release(view, placement)
        elif placement.spec.state is GangState.BOUND:
            self._tend(view, placement)
        elif view.placed:
            self._placements.update(placement, state=GangState.BOUND)

    def abort(self, view: GangView, placement: Placement, ending: Ending) -> None:
        aborts = 0 if ending.reason in EVICTIONS else placement.spec.aborts + 1
        changes = {"reason": ending.reason, "message": ending.message, "nodes": (), "deadline": None}
        self._placements.update(placement, state=GangState.ABORTING, aborts=aborts, **changes)
        self._notices.event(view.active, subject(view), ending.reason, ending.message, warning=True)

    def give_back(self, view: GangView, placement: Placement) -> None:
        context = self._context
        owner = fetch_suspendable(context.client, view.member)
        patience = placement.since + _SUSPENDING_SECONDS
        if view.placed and owner and view.now < patience:
            if not owner.suspended:
                owner.set_suspended(context.client, True)
            self._wake(view.member, patience)
        elif view.placed:
            evicts = placement.spec.reason in EVICTIONS and view.now < patience
            for pod in view.placed:
                remove = partial(context.releaser.evict if evicts else context.releaser.delete, pod)
                context.writer.submit(Lane.GANGS, ("remove", pod.uid), remove)
            self._wake(view.member, view.now + 1)
        else:
            if owner and owner.suspended_by_us:
                owner.set_suspended(context.client, False)
            self._placements.update(placement, state=GangState.WAITING)

    def _release(self, view: GangView, placement: Placement) -> None:
        """Pods that are left after a restart of the operator, or a refused patch, and the deadline."""
        ledger, unbound = self._context.ledger, [pod for pod in view.placed if not pod.node]
        for pod in unbound:
            if cause := self._context.releaser.hopeless(
                view.member.work, pod, partial(self._wake, view.member)
            ):
                self.abort(view, placement, Ending("NodeTaken", f"Pod {pod.name} cannot start: {cause}."))
                return
        seats = [seat for seat in view.waiting if "".join(view.recorded[seat.rank : seat.rank + 1])]
        if not unbound and not seats:
            changes = {"deadline": None, "aborts": 0, "reason": "", "message": ""}
            self._placements.update(placement, state=GangState.BOUND, **changes)
            for observer in self._context.observers:
                observer.bound(len(view.placed), view.now - placement.since)
            return
        if view.now >= placement.deadline:
            said = next(
                (f" The scheduler says: {pod.unschedulable}" for pod in unbound if pod.unschedulable), ""
            )
            late = counted(len(unbound) + len(seats), "pod")
            text = f"{late} of {len(view.needed)} had no node in time.{said}"
            self.abort(view, placement, Ending("DeadlineExceeded", text))
            return
        self._wake(view.member, placement.deadline)
        if seats:
            gang, nodes = view.gang(seats), tuple(view.recorded[seat.rank] for seat in seats)
            others = ledger.snapshot.occupancy().changed(removed=ledger.snapshot.claims(view.member))
            if cause := obstacle(others, gang.claims(nodes), isolated=not ledger.rules.policy.may_share):
                self.abort(view, placement, Ending("NodeTaken", f"Its pods cannot start: {cause}."))
            else:
                self._lift(view, gang, seats, nodes)

    def _tend(self, view: GangView, placement: Placement) -> None:
        if view.waiting and not view.placed and view.complete:
            # Its owner has replaced every pod, so all or nothing holds again. It keeps its nodes if it can.
            self._placements.update(placement, state=GangState.WAITING)
            return
        for pod in view.placed:
            if cause := self._context.releaser.replace_if_hopeless(
                view.member.work, pod, partial(self._wake, view.member)
            ):
                self._notices.event([pod], subject(view), "NodeTaken", cause, warning=True)
        moved = any(
            seat.pod and seat.pod.node not in ("", *view.recorded[seat.rank : seat.rank + 1])
            for seat in view.seats
        )
        if view.placed and (moved or len(view.recorded) != len(view.seats)):
            self.record(view, view.gang(view.needed), [], ())

    def _lift(self, view: GangView, gang: Gang, seats: list[Seat], nodes: tuple[str, ...]) -> None:
        for seat, claim in zip(seats, gang.claims(nodes, ends_at=view.now + gang.longest_run), strict=True):
            if seat.pod and seat.pod.awaits_us:
                self._context.releaser.release(seat.pod, claim, Lane.GANGS)
