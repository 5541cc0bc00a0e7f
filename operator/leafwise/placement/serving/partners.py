"""Chooses the leaf groups of all the services with one `colocate` key at once.

Placed one after the other, the first would take the tightest room that holds it alone, and leave none there
for its partners.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import GangService, Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.serving.group_layout import MOST_SPARE_GROUPS, place_group
from leafwise.placement.serving.replicas import place_replicas, room_by_group
from leafwise.placement.snapshot.allocations import IGNORING_HOLDS, SERVING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot

_MOST_TRIALS = 16


def steer_partners(cycle: CycleState, services: Sequence[Service]) -> list[Service]:
    """The services as they are to be planned: partners are drawn to the same groups, and each spread over
    them. One that is being rolled out, or that asks for a spread of its own, only follows the others."""
    by_key = defaultdict(list)
    for each in services:
        if each.colocate and each.min_groups == 1 and each.ref not in cycle.inputs.rollouts:
            by_key[each.colocate].append(each)
    steered: dict[str, Service] = {}
    for partners in by_key.values():
        if len(partners) > 1 and any(map(_missing, partners)):
            homes = _Partners(cycle, partners).homes()
            steered |= {
                each.ref: replace(each, near=homes, min_groups=len(homes)) for each in partners if homes
            }
    return [steered.get(each.ref, each) for each in services]


def _missing(service: Service) -> int:
    return service.most - len(service.running)


class _Partners:
    def __init__(self, cycle: CycleState, partners: Sequence[Service]) -> None:
        self._cycle = cycle
        # Small replicas would break up the nodes that large ones need.
        self._partners = sorted(partners, key=lambda each: -each.accelerators)
        self._running = [node for each in partners for node in each.running]

    def homes(self) -> tuple[str, ...]:
        """One node in each of the fewest groups that can hold them all. Empty if none were found."""
        for groups in islice(self._candidates(), _MOST_TRIALS):
            nodes = self._layout(groups)
            if nodes is not None:
                site, use = self._cycle.snapshot.wiring.site, self._partners[0].use
                by_group = {site(node).reach(use).group: node for node in (*self._running, *nodes)}
                return tuple(node for group, node in sorted(by_group.items()) if group)
        return ()

    def _candidates(self) -> Iterator[frozenset[str]]:
        """The groups that they are in, then one more, the tightest first, then more, the roomiest first."""
        snapshot = self._cycle.snapshot
        own = frozenset(snapshot.wiring.count_by_group(self._running, self._partners[0].use))
        rooms = [room_by_group(snapshot, self._filter(each)) for each in self._partners]
        room = sum(rooms, Counter[str]())
        serving = snapshot.groups(TrafficClass.LATENCY, SERVING)
        others = sorted(room.keys() - own, key=lambda group: (group not in serving, room[group], group))
        roomiest = sorted(others, key=lambda group: -room[group])
        more = (own.union(roomiest[:count]) for count in range(2, len(roomiest) + 1))
        for groups in (own, *(own | {group} for group in others), *more):
            each_fits = all(
                sum(its[group] for group in groups) >= _missing(each)
                for each, its in zip(self._partners, rooms, strict=True)
            )
            if each_fits:
                yield groups

    def _layout(self, groups: frozenset[str]) -> list[str] | None:
        snapshot, nodes = self._cycle.snapshot, list[str]()
        for each in self._partners:
            found = self._place(snapshot, each, self._filter(each)._replace(only_groups=groups))
            if found is None:
                return None
            snapshot = snapshot.changed(found)
            nodes += (allocation.node for allocation in found)
        return nodes

    def _place(self, snapshot: Snapshot, service: Service, within: NodeFilter) -> list[Allocation] | None:
        """The allocations of all its missing replicas, or None if some do not fit."""
        if isinstance(service, GangService):
            return _place_groups(snapshot, service, within)
        limit = self._cycle.max_serving_groups(service)
        nodes = place_replicas(
            snapshot, within, _missing(service), beside=service.running, max_serving_groups=limit
        )
        return service.allocations(nodes) if len(nodes) >= _missing(service) else None

    def _filter(self, service: Service) -> NodeFilter:
        return self._cycle.node_filter(service, service.requirements, IGNORING_HOLDS)


def _place_groups(snapshot: Snapshot, service: GangService, within: NodeFilter) -> list[Allocation] | None:
    groups, found = [nodes for _, nodes in service.groups], []
    for _ in range(min(_missing(service), MOST_SPARE_GROUPS)):
        nodes = place_group(snapshot, service, service.gang, within, groups)
        if nodes is None:
            return None
        groups.append(nodes)
        found += service.gang.allocations(nodes)
        snapshot = snapshot.changed(service.gang.allocations(nodes))
    return found
