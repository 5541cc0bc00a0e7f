"""Chooses the most compact nodes for identical pods, out of the capacity on offer.

Best is the fewest leaf groups, then the fewest spines, then the fewest NVLink domains, then the choice that
leaves the largest groups and spines whole, then the least loaded uplinks. Ranks run in the order spine, leaf
group, NVLink domain, node, so that a ring crosses each leaf's uplinks once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

from leafwise.api.training import Level
from leafwise.placement.snapshot.cells import Offer, node_of_slot
from leafwise.placement.topology.cover import fewest, fewest_parents, tightest

Load = Mapping[str, float]
NO_LOAD: Load = MappingProxyType({})

_total: Callable[[Offer], int] = attrgetter("total")
_cell_size: Callable[[Offer], int] = attrgetter("cell_size")
_nvlink: Callable[[Offer], str] = attrgetter("key.nvlink")
_group_name: Callable[[Offer], str] = attrgetter("reach.group")


class Layout(NamedTuple):
    """A number of pods and the topology rules for placing them."""

    size: int
    required: Level | None = None
    segment_size: int = 1
    """Each run of this many ranks stays in one bin. The last run may be shorter."""
    segment_level: Level = Level.LEAF
    even: bool = False
    """Whether the NVLink domains that it needs should get equal parts. It never decides whether pods fit."""

    @property
    def segments(self) -> int:
        return -(-self.size // self.segment_size)

    @property
    def short_segment(self) -> int:
        return self.size % self.segment_size

    def domain(self, offer: Offer) -> str | None:
        """The offer's topology domain, which the whole gang must stay within. None if it has none.

        Without a required level it is the fabric, since two fabrics of one role are not cabled to each other.
        """
        match self.required:
            case Level.LEAF:
                return offer.reach.group
            case Level.SPINE:
                return offer.reach.spine
            case Level.NVLINK_DOMAIN:
                return (offer.key.nvlink and f"{offer.reach.fabric}/{offer.key.nvlink}") or None
        return offer.reach.fabric

    def bin(self, offer: Offer) -> str | None:
        """The part of a leaf group that one segment must stay within: an NVLink domain, or "" for all."""
        return offer.key.nvlink or None if self.segment_level is Level.NVLINK_DOMAIN else ""


@dataclass(slots=True)
class _Bin:
    offers: list[Offer]
    pods: int
    segments: int
    takes_short_segment: bool = False


@dataclass(slots=True)
class _Group:
    name: str
    spine: str
    bins: list[_Bin]
    segments: int
    load: float


class Cost(NamedTuple):
    """The score of a choice of leaf groups, compared field by field. The lowest is best."""

    groups: int
    spines: int
    nvlink_domains: int
    """How many the gang spans. Counted only where one leaf group holds the whole gang."""
    group_sizes: list[int]
    uplink_load: float
    capacity_under_spines: int
    names: list[str]


class Choice(NamedTuple):
    """A choice of leaf groups within one domain."""

    cost: Cost
    domain: str
    shares: list[tuple[_Group, int]]

    @property
    def spread(self) -> tuple[int, int]:
        return self.cost.groups, self.cost.spines


def split(offers: Iterable[Offer], key: Callable[[Offer], str | None]) -> dict[str, list[Offer]]:
    """Groups the offers by `key`, dropping those for which it is None."""
    parts = defaultdict(list)
    for offer in offers:
        if (name := key(offer)) is not None:
            parts[name].append(offer)
    return parts


def choices(offers: Iterable[Offer], layout: Layout, load: Load = NO_LOAD) -> list[Choice]:
    """The best choice in each domain that has one, best first."""
    found = []
    for domain, members in split(offers, layout.domain).items():
        if sum(map(_total, members)) >= layout.size:
            groups = _groups(members, layout, load)
            choose = _choose_with_short_segment if layout.short_segment else _choose
            if options := list(choose(domain, groups, layout)):
                found.append(min(options, key=_cost))
    return sorted(found, key=_cost)


def _cost(choice: Choice) -> Cost:
    return choice.cost


def largest(offers: Iterable[Offer], layout: Layout) -> int:
    """The most pods that could be laid out like this, in whole segments."""
    domains = split(offers, layout.domain).values()
    if layout.segment_size == 1 and layout.segment_level is Level.LEAF:
        return max((sum(map(_total, members)) for members in domains), default=0)
    segments = (sum(group.segments for group in _groups(members, layout)) for members in domains)
    return max(segments, default=0) * layout.segment_size


def _groups(offers: list[Offer], layout: Layout, load: Load = NO_LOAD) -> list[_Group]:
    groups = []
    one_bin, segment_size = layout.segment_level is Level.LEAF, layout.segment_size
    for name, members in split(offers, _group_name).items():
        bins, segments = [], 0
        for part in (members,) if one_bin else split(members, layout.bin).values():
            pods = sum(map(_total, part))
            bins.append(_Bin(part, pods, pods // segment_size))
            segments += pods // segment_size
        groups.append(_Group(name, members[0].reach.spine, bins, segments, load.get(name, 0)))
    return groups


def _choose_with_short_segment(domain: str, groups: list[_Group], layout: Layout) -> Iterator[Choice]:
    """Like `_choose`, for a gang whose last segment is short.

    The capacity left over in one bin can hold that segment. Under each spine, it helps the most in the
    largest group that has enough.
    """
    grown = {group.name: each for group in groups if (each := _with_odd_pods(group, layout))}
    alone = [each for group in groups if (each := grown.get(group.name, group)).segments >= layout.segments]
    if alone:
        yield from _choose(domain, alone, layout)
        return
    whole_only = layout._replace(size=layout.size - layout.short_segment)
    bound = min(_choose(domain, groups, whole_only), key=_cost, default=None)
    if bound is None:
        return
    # No choice beats that for the whole segments alone, and one of its groups nearly always has odd pods.
    trials = [grown[name] for name in bound.cost.names if name in grown][:1]
    trials += {each.spine: each for each in sorted(grown.values(), key=lambda each: each.segments)}.values()
    for trial in trials or groups[:1]:
        options = list(_choose(domain, [trial if g.name == trial.name else g for g in groups], layout))
        yield from options
        if options and options[0].spread == bound.spread:
            return


def _with_odd_pods(group: _Group, layout: Layout) -> _Group | None:
    """The group with one more segment, if a bin's leftover capacity holds the short one. Otherwise None."""
    odd = [each for each in group.bins if each.pods % layout.segment_size >= layout.short_segment]
    if not odd:
        return None
    chosen = max(odd, key=lambda each: each.segments)
    grown = _Bin(chosen.offers, chosen.pods, chosen.segments + 1, takes_short_segment=True)
    bins = [grown if each is chosen else each for each in group.bins]
    return replace(group, bins=bins, segments=group.segments + 1)


def _choose(domain: str, groups: list[_Group], layout: Layout) -> Iterator[Choice]:
    """Choices with the fewest groups and then the fewest spines."""
    needed = layout.segments
    count = fewest([group.segments for group in groups], needed)
    if count is None:
        return
    by_spine = defaultdict(list)
    for group in groups:
        if group.segments:
            by_spine[group.spine].append(group)
    spines = list(by_spine.values())
    sizes = [[group.segments for group in spine] for spine in spines]
    if count == 1:
        *_, capacity_under, _, best = min(
            (_nvlink_domains(group, layout), group.segments, group.load, capacity_under, group.name, group)
            for spine, capacity_under in zip(spines, map(sum, sizes), strict=True)
            for group in spine
            if group.segments >= needed
        )
        cost = Cost(
            1, 1, _nvlink_domains(best, layout), [best.segments], best.load, capacity_under, [best.name]
        )
        yield Choice(cost, domain, [(best, needed)])
        return
    for subset in fewest_parents(sizes, count, needed):
        pool = sorted([group for index in subset for group in spines[index]], key=lambda group: group.load)
        capacity = [group.segments for group in pool]
        shares = [(pool[index], share) for index, share in sorted(tightest(capacity, needed).items())]
        taken = sorted((group.segments for group, _ in shares), reverse=True)
        used_spines = len({group.spine for group, _ in shares})
        names = [group.name for group, _ in shares]
        load = sum([group.load for group, _ in shares])
        yield Choice(Cost(count, used_spines, 0, taken, load, sum(capacity), names), domain, shares)


def _nvlink_domains(group: _Group, layout: Layout) -> int:
    """How many NVLink domains the gang would span. Nodes in none count as one, so as not to penalise them."""
    if len(group.bins) > 1:
        return fewest([each.segments for each in group.bins], layout.segments) or 1
    offers = group.bins[0].offers
    if _is_one_nvlink_domain(offers):
        return 1
    capacities = [sum(map(_total, members)) for members in split(offers, _nvlink).values()]
    return fewest(capacities, layout.size) or 1


def _is_one_nvlink_domain(offers: list[Offer]) -> bool:
    return len(offers) == 1 or len(set(map(_nvlink, offers))) == 1


def nodes_in_rank_order(choice: Choice, layout: Layout) -> list[str]:
    """The node of each rank, for a choice of leaf groups."""
    filled = [
        (group, group.bins[index], segments)
        for group, share in sorted(choice.shares, key=lambda pair: (pair[0].spine, pair[0].name))
        for index, segments in sorted(tightest([each.segments for each in group.bins], share).items())
    ]
    # The short segment has the last ranks, so the bin that needs it goes last, with its group and spine.
    for last_group, last_bin, _ in [row for row in filled if row[1].takes_short_segment]:
        filled.sort(
            key=lambda row: (row[0].spine == last_group.spine, row[0] is last_group, row[1] is last_bin)
        )
    nodes: list[str] = []
    for _, each, segments in filled:
        nodes += _fill_bin(each.offers, min(segments * layout.segment_size, layout.size - len(nodes)))
    return nodes


def _fill_bin(offers: list[Offer], pods: int) -> list[str]:
    if _is_one_nvlink_domain(offers):
        return _fill_nodes(offers, pods)
    domains = [members for _, members in sorted(split(offers, _nvlink).items())]
    shares = tightest([sum(map(_total, members)) for members in domains], pods)
    return [node for index, share in sorted(shares.items()) for node in _fill_nodes(domains[index], share)]


def _fill_nodes(offers: list[Offer], pods: int) -> list[str]:
    # A miscabled node is alone in its cell and touches other groups' leaves, so large cells go first.
    slots: list[tuple[int, str]] = []
    total = 0
    for offer in sorted(offers, key=_cell_size, reverse=True):
        slots += offer.slots
        total += offer.total
        if total >= pods:
            break
    if total == pods == len(slots):
        return sorted(map(node_of_slot, slots))
    if total == pods:
        return sorted([node for capacity, node in slots for _ in range(capacity)])
    shares = tightest([capacity for capacity, _ in slots], pods)
    return sorted(slots[index][1] for index, share in shares.items() for _ in range(share))
