"""What one adopted gang asks for, and the room that it holds. Nothing here writes to the cluster."""

import math
from collections.abc import Callable, Iterable

from leafwise.api.placement import GangState
from leafwise.cluster.membership import Membership
from leafwise.controllers.adopted.lineup import Seat
from leafwise.controllers.adopted.notices import other_gates
from leafwise.controllers.adopted.owners import OwnerReader
from leafwise.controllers.adopted.unborn import UnbornPods
from leafwise.controllers.adopted.view import GangView
from leafwise.controllers.adopted.wishes import Unplaceable
from leafwise.controllers.context import Context
from leafwise.controllers.placements import ADMITTED
from leafwise.controllers.predictions import Sender
from leafwise.placement.demands import Gang, PendingReason, Running
from leafwise.placement.pending.reasons import counted
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.records.objects import timestamp
from leafwise.records.pods import Pod

# A gang is not called incomplete until its newest pod is this old.
_SETTLE_SECONDS = 3
_LONGEST_POLL_SECONDS = 30


class TrackedGang:
    def __init__(self, context: Context, member: Membership, wake: Callable[[float], object]) -> None:
        self.member = member
        self.reader = OwnerReader(context.client, member, wake)
        self.unborn = UnbornPods(context)
        self.gang: Gang | None = None
        self.seats: list[Seat] = []
        """Those that `gang` is about."""
        self.wait: PendingReason | None = None
        """Why there is no `gang`, though pods are gated."""
        self.running: Running | None = None
        self.sender: Sender | None = None
        self.spared_until = 0.0
        self._context = context
        self._wake = wake
        self._missing_since: dict[int, float] = {}
        self._empty_since = math.inf

    def read_owner(self, pods: Iterable[Pod]) -> None:
        self.gang = self.wait = self.running = self.sender = None  # Nothing stale, if the read fails.
        self.reader.follow(pods, self._context.clock())

    def observe(self, view: GangView) -> None:
        self._empty_since = math.inf if view.active else min(self._empty_since, view.now)
        if view.placement and not view.active:
            self.reader.poll(view.now)
        reserved: list[Allocation] = []
        if view.state is GangState.ABORTING:
            for pod in view.placed:
                self._context.ledger.expect_to_leave(pod)
        elif view.pods and not view.has_stale_placement:
            self.running, self.sender = view.running(), view.sender()
            try:
                if view.state in ADMITTED:
                    reserved = self._reserve(view)
                else:
                    self._classify_unplaced(view)
                if view.gated and view.state is not GangState.RELEASING:
                    self._demand(view)
            except Unplaceable as error:
                self.wait = error.wait
        self._context.ledger.cluster_state.set_allocations(self.member, reserved)

    def is_over(self, view: GangView) -> bool:
        """Whether its Placement can go. An owner that has no pod left is given time to make new ones."""
        if view.has_stale_placement:
            return not view.placed or view.owner is not None
        if view.active:
            return False
        lingers = view.owner and view.owner.wants_pods
        return not lingers or view.now >= self._empty_since + self._context.settings.gang_deadline

    def _classify_unplaced(self, view: GangView) -> None:
        """Pods that started without Leafwise have no stamp, and only their gang can tell what `auto` is."""
        if view.placed and view.wishes.stated_class == "auto":
            gang = view.gang(view.needed)
            for seat, pods in zip(view.needed, gang.ranks(), strict=True):
                if seat.pod and not seat.pod.gated:
                    self._context.ledger.classify(seat.pod, gang.class_of(pods))

    def _demand(self, view: GangView) -> None:
        """All its ranks together, or while some of them run, those that wait to join them."""
        bound = view.state is GangState.BOUND
        joining = bound and bool(view.placed)
        returning = joining and all(seat.recorded for seat in view.waiting)
        if view.placement and view.now < view.placement.retry_at:
            spec, at = view.placement.spec, view.placement.retry_at
            self.wait = PendingReason(spec.reason, f"{spec.message} Next try: {timestamp(at)}.")
            self._wake(at)
        elif not (view.waiting and (view.complete or returning)):
            self._await_pods(view)
        elif joining or not (bound or view.placed):  # Otherwise its Placement is about to change state.
            seats = view.waiting if joining else view.needed
            gang = view.gang(seats, joining=joining)
            self.wait = self._context.refuses(self.member.namespace, gang.traffic_class)
            if self.wait is None:
                self.gang, self.seats = gang, seats

    def _await_pods(self, view: GangView) -> None:
        """An incomplete gang holds no room, so two can never hold half each."""
        overdue = view.now - max(pod.created for pod in view.gated) - _SETTLE_SECONDS
        self.reader.poll(view.now, min(max(overdue, 1), _LONGEST_POLL_SECONDS))
        if overdue >= 0:
            self.wait = other_gates(view.gated) or _why_not_whole(view)

    def _reserve(self, view: GangView) -> list[Allocation]:
        """A rank without a pod keeps its node for a while. One whose pod comes later keeps it for as long as
        the pods before it are starting."""
        starting = any(not pod.ready for pod in view.placed)
        self._missing_since = {
            seat.rank: view.now if seat.later and starting else self._missing_since.get(seat.rank, view.now)
            for seat in view.needed
            if seat.recorded and not (seat.filled and view.placed)
        }
        wanted = view.owner.wants_pods if view.owner else bool(view.active)
        too_long_ago = view.now - self._context.settings.gang_deadline
        held = {rank for rank, since in self._missing_since.items() if wanted and since > too_long_ago}
        if held:
            self.reader.poll(view.now)
        if view.state is GangState.RELEASING:
            held |= {seat.rank for seat in view.waiting}
        seats = [seat for seat in view.needed if seat.rank in held]
        return view.gang(seats).allocations([seat.recorded for seat in seats]) if seats else []


def _why_not_whole(view: GangView) -> PendingReason:
    ref = view.member.ref
    if view.complete:
        ranks = counted(len(view.seats), "rank")
        return PendingReason("GangFull", f"{ref} has {ranks}, and none is left for this pod.")
    present = sum(seat.pod is not None for seat in view.needed)
    text = f"Only {present} of the {len(view.needed)} pods of {ref} exist. It gets no room until all do."
    return PendingReason("GangIncomplete", text)
