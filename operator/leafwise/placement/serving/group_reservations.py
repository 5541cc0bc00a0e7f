"""Starts the groups of a service whose replicas are gangs, and reserves capacity for more, in whole groups.

It takes the same turns as a service of single pods, and makes the same kinds of allocation. So a reservation
is laid out afresh in every cycle, and is borrowed and respected like any other.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.hints import with_hints
from leafwise.placement.pending.reasons import why_gang_waits
from leafwise.placement.preemption.preempt import Room, preempt
from leafwise.placement.queue.admission import Admission
from leafwise.placement.queue.start_estimate import soonest_for_gang
from leafwise.placement.serving.borrowed import idle_capacity
from leafwise.placement.serving.group_layout import MOST_SPARE_GROUPS, place_group, spare_group
from leafwise.placement.snapshot.allocations import (
    FOR_RESERVATIONS,
    IGNORING_HOLDS,
    NOMINATED,
    RESERVED,
    TERMINATING,
    AllocationMask,
    Kinds,
)
from leafwise.placement.teams.reclaim import reclaim_for_gang, replicas_within_guarantee
from leafwise.placement.topology.gangs import Nodes


def with_members(service: Service, gangs: Sequence[Gang], returning: Collection[Gang]) -> Service:
    """The service with those of its groups that are before the planner. One that is `returning` to its nodes
    counts as running, and the others wait."""
    if not isinstance(service, GangService):
        return service
    back = {gang.ref: gang.nominated for gang in returning if gang.ref in service.members}
    groups = tuple(sorted((back | dict(service.groups)).items()))
    waiting = [gang for gang in gangs if gang.ref in service.members and gang.ref not in back]
    waiting.sort(key=lambda gang: (-gang.priority, service.members.index(gang.ref)))
    new = sum(gang.ref not in dict(groups) for gang in waiting)
    return replace(service.with_groups(groups), waiting=new, gangs=tuple(waiting))


class GroupGrowth:
    """The progress of one such service in a cycle: its groups started, nominated and reserved for."""

    def __init__(self, cycle: CycleState, service: GangService) -> None:
        self.cycle = cycle
        self.service = service
        self._running = dict(service.groups)
        self._nodes_of = dict(service.groups)
        """Of the groups that run, and of those that this cycle has served."""
        self._groups = list(self._running.values())
        """The nodes of each group, and of the capacity set aside for more so far."""
        self._unserved = list(service.gangs)
        self._awaited = 0
        """How many of `_groups` are still occupied by non-preemptible jobs."""

    @property
    def nodes(self) -> list[str]:
        return [node for group in self._groups for node in group]

    @property
    def has_its_reservation(self) -> bool:
        return len(self._groups) - self._awaited >= self.service.reserved

    def start_beside_partners(self, goal: int) -> None:
        """Starts one group in each of its leaf groups, before a partner can fill any of them."""
        if self.service.colocate and self.service.min_groups > 1:
            self.start_waiting(min(goal, self.service.min_groups))

    def start_waiting(self, goal: int) -> None:
        admission = Admission(self.cycle)
        for gang in list(self._unserved):
            if not self._is_due(gang, goal):
                continue
            if admission.is_blocked(gang):
                self._unserved.remove(gang)
                continue
            nodes = self._find(gang, self._filter(gang, IGNORING_HOLDS))
            if nodes:
                admission.start(gang, nodes)
                self._served(gang, nodes)

    def provide_for_waiting(self, goal: int) -> None:
        """Finds capacity for groups that could not start: by eviction, by sharing leaves, or by waiting.

        One beyond the reservation that gets none is left to the queue, like any other gang.
        """
        cycle, admission = self.cycle, Admission(self.cycle)
        for gang in list(self._unserved):
            if not self._is_due(gang, goal) or admission.is_blocked(gang):
                continue
            room, node_filter = self._clear(gang) or self._reclaim(gang), self._filter(gang, IGNORING_HOLDS)
            if room:
                (admission.start if room.is_ready else admission.nominate)(gang, room.nodes)
                self._served(gang, room.nodes)
            elif admission.start_or_nominate(gang, node_filter):
                self._served(gang, cycle.result.starts.get(gang.ref) or cycle.result.nominations[gang.ref])
            elif gang.ref not in self._running and len(self._groups) < self.service.reserved:
                pending = why_gang_waits(cycle.snapshot, gang, node_filter)
                cycle.result.pending[gang.ref] = with_hints(cycle, gang, node_filter, pending)
                self._unserved.remove(gang)
                self._await_jobs(gang, NOMINATED)

    def reserve(self, goal: int, headroom: int = 0) -> None:
        """Reserves capacity up to `goal` groups. Preemptible jobs are kept out of `headroom` of them."""
        if self._unserved and goal > self.service.reserved:
            return
        before = len(self._groups)
        goal = min(goal, len(self._nodes_of) + MOST_SPARE_GROUPS)
        while len(self._groups) < min(goal, before + headroom):
            gang = self._next_spare()
            room = self._clear(gang)
            if not self._take(gang, room and room.nodes, NOMINATED):
                break
        idle = idle_capacity(self.cycle, self.service) if len(self._groups) < goal else None
        while len(self._groups) < goal:
            gang = self._next_spare()
            if not self._take(gang, self._find(gang, self._filter(gang, FOR_RESERVATIONS), idle), RESERVED):
                break
        capacity = self.cycle.result.reserved_capacity
        capacity[self.service.ref] = capacity.get(self.service.ref, 0) + len(self._groups) - before
        while len(self._groups) < goal:
            if not self._await_jobs(self._next_spare(), RESERVED):
                break

    def _next_spare(self) -> Gang:
        return spare_group(replace(self.service.gang, may_preempt=False), len(self._groups))

    def _is_due(self, gang: Gang, goal: int) -> bool:
        """Pods that replace some of a running group's need no capacity of the goal's."""
        return gang.ref in self._running or len(self._groups) < goal

    def _served(self, gang: Gang, nodes: Nodes) -> None:
        self._unserved.remove(gang)
        if gang.ref not in self._running:
            self._nodes_of[gang.ref] = nodes
            self._groups.append(nodes)

    def _filter(self, gang: Gang, mask: AllocationMask) -> NodeFilter:
        return Admission(self.cycle).node_filter(gang)._replace(mask=mask)

    def _find(
        self, gang: Gang, node_filter: NodeFilter, idle: Mapping[str, float] | None = None
    ) -> Nodes | None:
        cycle, service, beside = self.cycle, self.service, self._groups
        near, first = cycle.near(service), service.members[: service.min_groups]
        if gang.ref in self._running:
            service, near = replace(service, min_groups=1), cycle.near(gang)
        elif gang.ref in first and service.min_groups > 1:
            # A scale-down leaves the first groups, so those must be apart, in whatever order their pods come.
            beside = [self._nodes_of[ref] for ref in first if ref in self._nodes_of]
        load = cycle.inputs.uplink_load
        return place_group(cycle.snapshot, service, gang, node_filter, beside, near, load, idle)

    def _clear(self, gang: Gang) -> Room | None:
        """Nodes that are free or about to be, or else those that evictions free."""
        soon = self._filter(gang, IGNORING_HOLDS).once_gone(TERMINATING)
        nodes = self._find(gang, soon)
        return Room(nodes, is_ready=False) if nodes else preempt(self.cycle, gang, soon, [], self._find)

    def _reclaim(self, gang: Gang) -> Room | None:
        if replicas_within_guarantee(self.cycle, gang) < 1:
            return None
        soon = self._filter(gang, IGNORING_HOLDS).once_gone(TERMINATING)
        nodes = reclaim_for_gang(self.cycle, gang, soon, self._find)
        return Room(nodes, is_ready=False) if nodes else None

    def _await_jobs(self, gang: Gang, kind: Kinds) -> bool:
        """Sets aside the capacity that running jobs free soonest, to keep new workloads off its leaves."""
        outlook = soonest_for_gang(self.cycle.snapshot, gang, self._filter(gang, FOR_RESERVATIONS))
        self._awaited += outlook is not None
        return self._take(gang, outlook and outlook.nodes, kind)

    def _take(self, gang: Gang, nodes: Nodes | None, kind: Kinds) -> bool:
        if not nodes:
            return False
        self._groups.append(nodes)
        self.cycle.allocate(partial(gang.allocations, nodes, kind))
        needed_at = self.service.needs_at(len(self._groups)) if kind == RESERVED else 0
        if needed_at:
            self.cycle.needed_later += tuple((needed_at, each) for each in gang.allocations(nodes, kind))
        return True
