"""Steers a rollout, so that the new replicas end on as few leaf groups as the service needs.

Placed one at a time, each new replica would join the outdated ones or take whatever is free at that moment,
and the service would be left across both. So all of them are laid out as if the outdated ones were gone, and
a replica whose place is still occupied waits for it, unless the rollout or the service needs it now.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.inputs import Rollout
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.result import PendingReason
from leafwise.placement.serving.replicas import place_replicas, room_by_group
from leafwise.placement.snapshot.allocations import IGNORING_HOLDS, NOMINATED, SERVING, TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot

_MOST_GROUPS_TRIED = 8


def steer_rollout(cycle: CycleState, service: Service) -> Service:
    """The service as it is to be planned: drawn to its final groups, without the replicas that should wait.

    It records why those wait, and keeps the nodes of the terminating replicas for them.
    """
    rollout = cycle.inputs.rollouts.get(service.ref)
    if rollout is None or not service.waiting or cycle.lacks_fabric(service):
        return service
    layouts = _Layouts(cycle, service, rollout)
    found = sorted(layouts.candidates(), key=layouts.cost)
    urgent = min(rollout.urgent, service.waiting)
    best = next((each for each in found if layouts.free_in(each) >= min(urgent, 1)), None)
    if best is None:
        return replace(service, near=service.near or tuple(layouts.updated))
    starting = max(min(layouts.free_in(best), service.waiting), urgent)
    steered = replace(service, near=tuple(best), waiting=starting)
    held = service.waiting - starting
    if not held:
        return steered
    if cycle.explain:
        groups = listed(sorted(group.partition("/")[2] for group in layouts.groups(best)))
        text = f"The rollout frees room for {counted(held, 'replica')} in {groups} as outdated ones go."
        text += " Starting elsewhere would leave the service on more leaf groups."
        cycle.result.pending[service.ref] = PendingReason(Reason.AWAITING_ROLLOUT, text)
    kept = layouts.being_vacated(best)[:held]
    cycle.allocate(partial(service.allocations, kept, NOMINATED))
    return replace(steered, running=(*service.running, *kept))


class _Layouts:
    """The ways in which a rollout could end. Each is the node of every replica."""

    def __init__(self, cycle: CycleState, service: Service, rollout: Rollout) -> None:
        self._cycle = cycle
        self._service = service
        self._now = cycle.snapshot
        self._outdated = self._now.holding(rollout.outdated)
        self._after = self._now.changed(removed=self._outdated)
        self._filter = cycle.node_filter(service, service.requirements, IGNORING_HOLDS)
        old = Counter(each.node for each in rollout.outdated if each.kind != TERMINATING)
        self.updated = list((Counter(service.running) - old).elements())
        self._size = max(rollout.replicas, len(self.updated) + service.waiting)
        self._free = room_by_group(self._now, self._filter)
        self._own = self.groups([*service.running, *(each.node for each in self._outdated)])
        self._serving = self._now.groups(service.traffic_class, SERVING) | self._own
        self._others = self._after.groups(service.traffic_class, SERVING)

    def groups(self, nodes: Sequence[str]) -> frozenset[str]:
        return frozenset(self._now.wiring.count_by_group(nodes, self._service.use))

    def free_in(self, layout: Sequence[str]) -> int:
        """How many replicas could start in its groups now."""
        return sum(self._free[group] for group in self.groups(layout))

    def candidates(self) -> Iterator[list[str]]:
        """The usual layout, and those that first fill the service's own groups, or one promising group."""
        service, room = self._service, room_by_group(self._after, self._filter)
        firsts = [frozenset[str](), self._own]
        if service.min_groups == 1 and not service.colocate:
            missing = self._size - len(self.updated)
            order = sorted(
                room,
                key=lambda group: (group not in self._own, max(missing - room[group], 0), room[group], group),
            )
            firsts += (self.groups(self.updated) | {group} for group in order[:_MOST_GROUPS_TRIED])
        for first in dict.fromkeys(firsts):
            layout = self._fill(first)
            if len(layout) == self._size:
                yield layout

    def cost(self, layout: Sequence[str]) -> tuple[int, ...]:
        """Lowest first: no more groups than before, then the fewest, then the fewest opened on the way."""
        groups = self.groups(layout)
        fenced = len(groups | self._others)
        return (
            max(self._service.min_groups - len(groups), 0),
            fenced > len(self._serving),
            len(groups) > len(self._own),
            fenced,
            len(groups),
            len(groups - self._serving),
        )

    def being_vacated(self, layout: Sequence[str]) -> list[str]:
        """The places in its groups that the service's terminating replicas are about to free."""
        leaving = [each for each in self._outdated if each.kind == TERMINATING]
        there = self._filter._replace(only_groups=self.groups(layout))
        gained = _room_by_node(self._now.changed(removed=leaving), there) - _room_by_node(self._now, there)
        return sorted(gained.elements())

    def _fill(self, first: frozenset[str]) -> list[str]:
        cycle, service = self._cycle, self._service
        nodes, snapshot, allowed = list(self.updated), self._after, self._filter.only_groups
        for groups in (first if allowed is None else first & allowed, allowed):
            found = place_replicas(
                snapshot,
                self._filter._replace(only_groups=groups),
                self._size - len(nodes),
                beside=nodes,
                min_groups=service.min_groups,
                max_serving_groups=cycle.max_serving_groups(service),
                near=cycle.near(service),
            )
            nodes += found
            snapshot = snapshot.changed(service.allocations(found))
        return nodes


def _room_by_node(snapshot: Snapshot, node_filter: NodeFilter) -> Counter[str]:
    return Counter({node: pods for offer in node_filter.offers(snapshot) for pods, node in offer.slots})
