"""Compact nodes for identical pods that have spread constraints or inter-pod affinity.

The most compact choice is kept if the constraints allow it. Otherwise the pods take nodes one at a time, as
kube-scheduler would admit them, in as few leaf groups as that finds. Ranks are then put in ring order.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from leafwise.placement.fit.domains import Candidates, Domains, refusal_of_all
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.snapshot.cells import Offer, with_slots
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import Layout, split

Arrange = Callable[[Sequence[Offer]], list[str] | None]
"""Chooses the most compact nodes out of some offers, in rank order, with no regard to constraints."""

_MOST_REGIONS_TRIED = 16


def place_constrained(
    snapshot: Snapshot, node_filter: NodeFilter, offers: Sequence[Offer], layout: Layout, arrange: Arrange
) -> list[str] | None:
    """The node of each rank, out of `offers`, or None if no choice was found that keeps the constraints."""

    def domains() -> Domains:
        return Domains(snapshot, node_filter.requirements, node_filter.mask)

    def looseness(nodes: list[str]) -> tuple[bool, int, int]:
        reaches = {snapshot.wiring.site(node).reach(node_filter.use) for node in nodes}
        groups, spines = {each.group for each in reaches}, {each.spine for each in reaches}
        return "" in groups, len(groups), len(spines)

    def place_in(region: Sequence[Offer]) -> list[str] | None:
        state = domains()
        this_round = state.narrowed(region, this_round=True)
        nodes = arrange(this_round)
        if nodes and not refusal_of_all(state, nodes):
            return nodes
        options = (_one_at_a_time(domains(), part, layout) for part in _with_capacity(region, layout))
        arranged = (arrange(_only(region, chosen)) for chosen in options if chosen)
        return min(filter(None, arranged), key=looseness, default=None)

    regions = _affinity_regions(domains(), offers, layout.size)
    return min(filter(None, map(place_in, regions)), key=looseness, default=None)


def _affinity_regions(domains: Domains, offers: Sequence[Offer], size: int) -> list[Sequence[Offer]]:
    """The parts of the offers to try. Pods with affinity only to each other must all be in one domain."""
    keys = domains.first_keys
    if not keys:
        return [offers]
    regions: dict[tuple[str | None, ...], list[Offer]] = {}
    for offer in offers:
        slots: dict[tuple[str | None, ...], list[tuple[int, str]]] = {}
        for slot in offer.slots:
            slots.setdefault(tuple(map(domains.node(slot[1]).labels.get, keys)), []).append(slot)
        for values, its in slots.items():
            regions.setdefault(values, []).append(with_slots(offer, its))
    return _smallest_and_largest([region for region in regions.values() if _total(region) >= size])


def _with_capacity(offers: Sequence[Offer], layout: Layout) -> list[Sequence[Offer]]:
    """The domains of the gang's own topology rule that have a slot for each pod."""
    parts = split([offer for offer in offers if layout.bin(offer) is not None], layout.domain)
    # Pods that may run on nodes of unknown cabling can have those together with any one fabric.
    unknown = parts.get("", []) if layout.required is None else []
    joined = [part + unknown for name, part in parts.items() if name and unknown]
    return _smallest_and_largest([part for part in (*parts.values(), *joined) if _total(part) >= layout.size])


def _smallest_and_largest(regions: Sequence[Sequence[Offer]]) -> list[Sequence[Offer]]:
    """A bounded number of regions, smallest first: those fit tightest, and the largest are likeliest to."""
    ordered, half = sorted(regions, key=_total), _MOST_REGIONS_TRIED // 2
    return ordered[:half] + ordered[half:][-half:]


class _Bin:
    """The slots that one segment may share: a leaf group, or an NVLink domain within it."""

    def __init__(self, domains: Domains, offers: list[Offer]) -> None:
        self.reach = offers[0].reach
        self.capacity = _total(offers)
        self.pods = 0
        slots = sorted((slot for offer in offers for slot in offer.slots), key=lambda slot: -slot[0])
        self.candidates = Candidates(domains, slots)


def _one_at_a_time(domains: Domains, offers: Sequence[Offer], layout: Layout) -> Counter[str] | None:
    """How many pods each node gets, if every pod finds one. Bins that are in use come first."""
    parts = split(offers, lambda offer: f"{offer.reach.group} {layout.bin(offer)}")
    unused = sorted((_Bin(domains, part) for part in parts.values()), key=lambda each: -each.capacity)
    used: list[_Bin] = []
    chosen, segments = Counter[str](), 0

    def in_order() -> Iterator[_Bin]:
        yield from (each for each in used if each.pods % layout.segment_size)
        if segments < layout.segments:
            needed = min(layout.segment_size, layout.size - segments * layout.segment_size)
            yield from (each for each in (*used, *unused) if each.capacity - each.pods >= needed)

    for _ in range(layout.size):
        found = next((each for each in in_order() if each.candidates.peek()), None)
        if found is None:
            return None
        if not found.pods:
            unused.remove(found)
            used.append(found)
            groups, spines = {each.reach.group for each in used}, {each.reach.spine for each in used}
            unused.sort(key=lambda each: (each.reach.group not in groups, each.reach.spine not in spines))
        segments += not found.pods % layout.segment_size
        found.pods += 1
        chosen[found.candidates.take() or ""] += 1
    return chosen


def _only(offers: Sequence[Offer], chosen: Counter[str]) -> list[Offer]:
    slots = ([(chosen[name], name) for _, name in offer.slots if name in chosen] for offer in offers)
    return [with_slots(offer, its) for offer, its in zip(offers, slots, strict=True) if its]


def _total(offers: Sequence[Offer]) -> int:
    return sum(offer.total for offer in offers)
