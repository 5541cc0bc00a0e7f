"""The most compact nodes for alike pods, out of the room that they are offered.

Best is the fewest leaf groups, then the fewest spines, then the choice that leaves the largest groups and
spines whole. Ranks run in the order spine, leaf group, NVLink domain, node, so that a ring crosses each
leaf's uplinks once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api.training import Level
from leafwise.placement.cells import Offer
from leafwise.placement.cover import fewest, fewest_parents, tightest


class Layout(NamedTuple):
    size: int
    required: Level | None = None
    segment_size: int = 1
    """Each run of this many ranks stays in one bin. The last run may be shorter."""
    segment_level: Level = Level.LEAF

    @property
    def segments(self) -> int:
        return -(-self.size // self.segment_size)

    @property
    def short_segment(self) -> int:
        return self.size % self.segment_size

    def domain(self, offer: Offer) -> str | None:
        """What the whole gang must stay within. Two fabrics of one role are not cabled to each other."""
        match self.required:
            case Level.LEAF:
                return offer.reach.group
            case Level.SPINE:
                return offer.reach.spine
            case Level.NVLINK_DOMAIN:
                return (offer.cell.key.nvlink and f"{offer.reach.fabric}/{offer.cell.key.nvlink}") or None
        return offer.reach.fabric

    def bin(self, offer: Offer) -> str | None:
        """What, inside a leaf group, one segment must stay within."""
        return offer.cell.key.nvlink or None if self.segment_level is Level.NVLINK_DOMAIN else ""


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


class Choice(NamedTuple):
    """A choice of leaf groups within one domain. The lowest cost is best."""

    cost: tuple[int, int, list[int], int, list[str]]
    domain: str
    shares: list[tuple[_Group, int]]

    @property
    def spread(self) -> tuple[int, int]:
        """Leaf groups and spines."""
        return self.cost[:2]


def split(offers: Iterable[Offer], key: Callable[[Offer], str | None]) -> dict[str, list[Offer]]:
    parts = defaultdict(list)
    for offer in offers:
        if (name := key(offer)) is not None:
            parts[name].append(offer)
    return parts


def choices(offers: Iterable[Offer], layout: Layout) -> list[Choice]:
    """The best choice in each domain that has one, best first."""
    found = (
        _choose_groups(domain, _groups(members, layout), layout.segments)
        for domain, members in split(offers, layout.domain).items()
        if sum([offer.total for offer in members]) >= layout.size
    )
    return sorted(filter(None, found), key=lambda choice: choice.cost)


def largest(offers: Iterable[Offer], layout: Layout) -> int:
    """The most pods that could be laid out like this, in whole segments."""
    domains = split(offers, layout.domain).values()
    whole = layout._replace(size=layout.segment_size)
    segments = (sum(group.segments for group in _groups(members, whole)) for members in domains)
    return max(segments, default=0) * layout.segment_size


def _groups(offers: list[Offer], layout: Layout) -> list[_Group]:
    groups = []
    for name, members in split(offers, lambda offer: offer.reach.group).items():
        bins, segments = [], 0
        for part in (members,) if layout.segment_level is Level.LEAF else split(members, layout.bin).values():
            pods = sum([offer.total for offer in part])
            bins.append(_Bin(part, pods, pods // layout.segment_size))
            segments += bins[-1].segments
        groups.append(_Group(name, members[0].reach.spine, bins, segments))
    if layout.short_segment:
        _make_room_for_short_segment(groups, layout)
    return [group for group in groups if group.segments]


def _make_room_for_short_segment(groups: list[_Group], layout: Layout) -> None:
    """One bin's odd pods count as a segment. In the largest such group they help the most."""
    able = [
        (group, each)
        for group in groups
        for each in group.bins
        if each.pods % layout.segment_size >= layout.short_segment
    ]
    if able:
        enough = [pair for pair in able if pair[0].segments + 1 >= layout.segments]
        pick = min if enough else max
        group, chosen = pick(enough or able, key=lambda pair: pair[0].segments)
        group.segments += 1
        chosen.segments += 1
        chosen.takes_short_segment = True


def _choose_groups(domain: str, groups: list[_Group], needed: int) -> Choice | None:
    count = fewest([group.segments for group in groups], needed)
    if count is None:
        return None
    by_spine = defaultdict(list)
    for group in groups:
        by_spine[group.spine].append(group)
    spines = list(by_spine.values())
    sizes = [[group.segments for group in spine] for spine in spines]

    def choose(subset: Sequence[int]) -> Choice:
        pool = [group for index in subset for group in spines[index]]
        room = [group.segments for group in pool]
        shares = [(pool[index], share) for index, share in sorted(tightest(room, needed).items())]
        taken = sorted((group.segments for group, _ in shares), reverse=True)
        used_spines = len({group.spine for group, _ in shares})
        names = [group.name for group, _ in shares]
        return Choice((len(shares), used_spines, taken, sum(room), names), domain, shares)

    return min(map(choose, fewest_parents(sizes, count, needed)), key=lambda choice: choice.cost)


def nodes_in_rank_order(choice: Choice, layout: Layout) -> list[str]:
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
    domains = [members for _, members in sorted(split(offers, lambda offer: offer.cell.key.nvlink).items())]
    shares = tightest([sum(offer.total for offer in members) for members in domains], pods)
    return [node for index, share in sorted(shares.items()) for node in _fill_nodes(domains[index], share)]


def _fill_nodes(offers: list[Offer], pods: int) -> list[str]:
    # A miscabled node is alone in its cell and touches other groups' leaves, so large cells go first.
    slots: list[tuple[int, str]] = []
    for offer in sorted(offers, key=lambda offer: -len(offer.cell.nodes)):
        slots += offer.slots
        if sum([room for room, _ in slots]) >= pods:
            break
    shares = tightest([room for room, _ in slots], pods)
    return sorted(slots[index][1] for index, share in shares.items() for _ in range(share))
