"""Improves a gang's most compact placement: first to one kind of GPU, and then to the nodes that it prefers.

It places the gang again with its pods confined to fewer nodes, and compares the results. So it works alike
for every sort of gang, and can break none of its rules. One kind of GPU may cost compactness. A preference
may cost nothing.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.fit.soft_rules import has_soft_rules, penalties, total_penalty
from leafwise.placement.snapshot.cells import Offer, probe
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.cover import fewest
from leafwise.placement.topology.gpu_kinds import adds_a_kind, on_a_kind_for_each_sort, on_each_kind

_MOST_SORTS_IMPROVED = 4


class _Quality(NamedTuple):
    """What a preference must not make worse. Lower is better."""

    uncabled_nodes: int
    shared_leaves: int
    groups: int
    spines: int
    nvlink_domains: int
    nodes: int
    tier: int
    """The first of the planner's own preferences that all the nodes meet."""

    @property
    def isolation(self) -> tuple[int, int]:
        return self.uncabled_nodes, self.shared_leaves


class _Option(NamedTuple):
    quality: _Quality
    penalty: int
    nodes: tuple[str, ...]
    node_filter: NodeFilter


class _Slot(NamedTuple):
    penalty: int
    pods: int
    node: str


@dataclass
class Refinement:
    snapshot: Snapshot
    gang: Gang
    prefer: Sequence[Callable[[Offer], bool]]
    place: Callable[[NodeFilter], tuple[str, ...] | None]
    """Gives the most compact nodes that a filter of the gang's main pods allows."""
    filter_for: Callable[[PodSet, NodeFilter], NodeFilter]

    def of(self, nodes: tuple[str, ...], node_filter: NodeFilter) -> tuple[str, ...]:
        """The best nodes, given those that `place` gave for this filter."""
        snapshot, gang = self.snapshot, self.gang
        is_mixed = adds_a_kind(snapshot, gang, nodes)
        if not (is_mixed or any(has_soft_rules(snapshot, sort) for sort in gang.sorts)):
            return nodes
        first = self._rated(nodes, node_filter)
        if not (is_mixed or first.penalty):
            return nodes
        if len(snapshot.variety.gpu_kinds) < 2 or not (
            gang.main.requirements.accelerators and (gang.size > 1 or gang.joins)
        ):
            return self._preferred(first).nodes
        kinds = list(on_each_kind(snapshot, gang, node_filter))
        options = self._best_options(kinds) if is_mixed else self._rivals(kinds, first)
        if is_mixed:
            options = options or self._options(on_a_kind_for_each_sort(snapshot, gang, node_filter))
            as_isolated = (each for each in options if each.quality.isolation <= first.quality.isolation)
            first = min(as_isolated, key=lambda each: each.quality, default=first)
            options = options if first in options else [first]
        equals = (each for each in options if _is_as_good(each, first))
        return min([first, *map(self._preferred, equals)], key=lambda each: each.penalty).nodes

    def _options(self, node_filters: Iterable[NodeFilter]) -> list[_Option]:
        placed = ((self.place(each), each) for each in node_filters)
        return [self._rated(nodes, node_filter) for nodes, node_filter in placed if nodes]

    def _rivals(self, node_filters: Iterable[NodeFilter], option: _Option) -> list[_Option]:
        """Like `_options`, without those that are sure to need more leaf groups than this one."""
        return self._options(
            each for each in node_filters if self._fewest_groups(each) <= option.quality.groups
        )

    def _best_options(self, node_filters: Sequence[NodeFilter]) -> list[_Option]:
        """Like `_options`, without those that are sure to be worse than another."""
        found: dict[int, _Option] = {}
        most = math.inf
        for groups, index in sorted((self._fewest_groups(each), n) for n, each in enumerate(node_filters)):
            for option in self._options([node_filters[index]]) if groups <= most else ():
                found[index] = option
                most = most if any(option.quality.isolation) else min(most, option.quality.groups)
        return [found[index] for index in sorted(found)]

    def _fewest_groups(self, node_filter: NodeFilter) -> int:
        """A lower bound on the leaf groups of a placement, which is much quicker to find than one."""
        if len(self.gang.pod_sets) > 1 or self.gang.is_constrained:
            return 0
        room = defaultdict[str, int](int)
        for offer in node_filter.offers(self.snapshot):
            room[offer.reach.group] += offer.total
        return fewest(list(room.values()), self.gang.size) or 0

    def _rated(self, nodes: tuple[str, ...], node_filter: NodeFilter) -> _Option:
        snapshot, rest = self.snapshot, iter(nodes)
        placed = [(pods, list(islice(rest, pods.size))) for pods in self.gang.pod_sets]
        workers = set[str]().union(*[its for pods, its in placed if not pods.auxiliary]) or set(nodes)
        question = probe(node_filter.unconstrained().requirements, node_filter.use, node_filter.mask)
        offers = [cell.offer(question) for cell in snapshot.cells_of(workers)]
        leaves = 0
        for offer in offers:
            leaves |= offer.reach.footprint
        tiers = (index for index, wanted in enumerate(self.prefer) if all(map(wanted, offers)))
        uncabled = [snapshot.cells[offer.key].nodes for offer in offers if offer.reach.gap]
        quality = _Quality(
            sum(len(workers.intersection(each)) for each in uncabled),
            (leaves & node_filter._replace(shareable=0).fence(snapshot)).bit_count(),
            len({offer.reach.group for offer in offers}),
            len({offer.reach.spine for offer in offers}),
            len({offer.key.nvlink for offer in offers}),
            len(workers),
            next(tiers, len(self.prefer)),
        )
        penalty = sum(total_penalty(snapshot, its, pods.requirements) for pods, its in placed)
        return _Option(quality, penalty, nodes, node_filter)

    def _preferred(self, option: _Option) -> _Option:
        """Improves one sort of pod at a time, the most numerous first."""
        sorts = self.gang.sorts
        for sort in sorted(sorts, key=lambda each: -sorts[each])[:_MOST_SORTS_IMPROVED]:
            if option.penalty:
                option = self._preferred_for(sort, option)
        return option

    def _preferred_for(self, sort: PodRequirements, start: _Option) -> _Option:
        """Tries the best nodes alone. Failing that, it looks for the best leaf groups that will do, and then
        for the best nodes in those."""
        size, by_group = self.gang.sorts[sort], self._slots_by_group(sort, start.node_filter)
        levels = {slot.penalty for slots in by_group.values() for slot in slots}
        if len(levels) < 2:
            return start
        found = [start]

        def will_do(slots: Iterable[_Slot]) -> bool:
            confined = dict(start.node_filter.confined) | {sort: frozenset([slot.node for slot in slots])}
            options = self._rivals([start.node_filter._replace(confined=tuple(confined.items()))], start)
            as_good = [each for each in options if _is_as_good(each, start)]
            found.extend(as_good)
            return bool(as_good)

        least = min(levels)
        if not will_do(slot for slots in by_group.values() for slot in slots if slot.penalty == least):
            means = {group: _mean_penalty(slots, size) for group, slots in by_group.items()}

            def up_to(mean: float) -> list[_Slot]:
                return [slot for group, slots in by_group.items() if means[group] <= mean for slot in slots]

            # Bisection ends with the fewest that will do as the last of `found`.
            bisect_left(sorted(set(means.values()))[:-1], True, key=lambda mean: will_do(up_to(mean)))
            taken = set(found[-1].nodes)
            homes = (slots for slots in by_group.values() if any(slot.node in taken for slot in slots))
            near = [slot for slots in homes for slot in slots]
            near.sort(key=lambda slot: (slot.penalty, slot.node not in taken, -slot.pods, slot.node))
            bisect_left(range(1, len(near) + 1), True, key=lambda count: will_do(near[:count]))
        return min(found, key=lambda each: each.penalty)

    def _slots_by_group(self, sort: PodRequirements, main: NodeFilter) -> dict[str, list[_Slot]]:
        pods = next(
            each for each in self.gang.pod_sets if each.requirements._replace(constraints=None) == sort
        )
        by_group = defaultdict[str, list[_Slot]](list)
        for offer in self.filter_for(pods, main).unconstrained().offers(self.snapshot):
            penalty = penalties(self.snapshot.cells[offer.key], sort)
            by_group[offer.reach.group] += [_Slot(penalty[node], fit, node) for fit, node in offer.slots]
        return by_group


def _is_as_good(option: _Option, other: _Option) -> bool:
    return all(own <= others for own, others in zip(option.quality, other.quality, strict=True))


def _mean_penalty(slots: Iterable[_Slot], size: int) -> float:
    """Of the best places for up to this many pods."""
    total, left = 0, size
    for penalty, pods, _ in sorted(slots):
        if pods >= left:
            return (total + penalty * left) / size
        total, left = total + penalty * pods, left - pods
    return total / (size - left)
