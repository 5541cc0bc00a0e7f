"""All-or-nothing placement: a node for every pod of a gang."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, zip_longest
from math import gcd

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.fit.domains import broken_constraint
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.soft_rules import has_soft_rules
from leafwise.placement.snapshot.allocations import OWN, Allocation
from leafwise.placement.snapshot.cells import Offer
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import EVERY_FABRIC
from leafwise.placement.topology.compact import (
    NO_LOAD,
    Choice,
    Layout,
    Load,
    choices,
    largest,
    nodes_in_rank_order,
    split,
)
from leafwise.placement.topology.constrained import place_constrained
from leafwise.placement.topology.even_split import split_evenly
from leafwise.placement.topology.exclusive import ExclusiveSearch
from leafwise.placement.topology.refinement import Refinement

Nodes = tuple[str, ...]
Filter = Callable[[Offer], bool]

_MOST_REGIONS_TRIED = 8
_MOST_CONSTRAINED_SETS_TRIED = 64


def layout_of(gang: Gang) -> Layout:
    if len(gang.pod_sets) == 1 and not gang.pod_sets[0].auxiliary:
        size, segment = gang.pod_sets[0].size, max(gang.segment_size, gang.pod_sets[0].segment)
    else:
        size = sum(pods.size for pods in gang.pod_sets if not pods.auxiliary) or gang.size
        segments = {pods.segment for pods in gang.pod_sets if not pods.auxiliary}
        segment = max(gang.segment_size, gcd(*segments))
    return Layout(size, gang.required, min(segment, size), gang.segment_level, gang.splits_evenly)


def place_gang(
    snapshot: Snapshot,
    gang: Gang,
    node_filter: NodeFilter,
    prefer: Sequence[Filter] = (),
    load: Load = NO_LOAD,
) -> Nodes | None:
    """The node of each rank, or None if the gang does not fit.

    `node_filter` is that of the gang's main pods. `prefer` settles ties between equally compact choices,
    and the pods' own preferences settle those that are left.
    """
    nodes = _most_compact(snapshot, gang, node_filter, prefer, load)
    is_plain = len(snapshot.variety.gpu_kinds) < 2 and not any(
        has_soft_rules(snapshot, pods.requirements) for pods in gang.pod_sets
    )
    if nodes is None or is_plain:
        return nodes
    place = partial(_most_compact, snapshot, gang, prefer=prefer, load=load)
    return Refinement(snapshot, gang, prefer, place, filter_for).of(nodes, node_filter)


def _most_compact(
    snapshot: Snapshot,
    gang: Gang,
    node_filter: NodeFilter,
    prefer: Sequence[Filter] = (),
    load: Load = NO_LOAD,
) -> Nodes | None:
    if gang.is_exclusive:
        search = exclusive_search(snapshot, gang, node_filter, prefer, load)
        found = search.place()
        if found or search.is_exact:
            return found
    if len(gang.pod_sets) > 1:
        return _place_unlike(snapshot, gang, node_filter, prefer, load)
    if node_filter.capacity(snapshot) < gang.size:
        return None
    nodes = _place_set(snapshot, node_filter, node_filter.offers(snapshot), layout_of(gang), prefer, load)
    return tuple(nodes) if nodes else None


def exclusive_search(
    snapshot: Snapshot,
    gang: Gang,
    node_filter: NodeFilter,
    prefer: Sequence[Filter] = (),
    load: Load = NO_LOAD,
) -> ExclusiveSearch:
    filters = [filter_for(pods, node_filter) for pods in gang.pod_sets]
    return ExclusiveSearch(snapshot, gang, layout_of(gang), filters, _place_set, prefer, load)


def fits(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> bool:
    """Whether `place_gang` would succeed. It is quick when many gangs differ only in size."""
    if len(gang.pod_sets) == 1 and node_filter.capacity(snapshot) < gang.size:
        return False
    layout = layout_of(gang)._replace(even=False)
    if len(gang.pod_sets) == 1 and not node_filter.requirements.constraints:
        if node_filter.wired and layout == Layout(gang.size) and len(snapshot.wiring.graphs) == 1:
            return True
        if most_that_fit(snapshot, gang, node_filter) >= gang.size:
            return True
        if node_filter.wired and not layout.short_segment:
            return False
    question = (gang.pod_sets, layout, node_filter)
    return snapshot.remember(question, lambda: _most_compact(snapshot, gang, node_filter) is not None)


def most_that_fit(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> int:
    """How many of its main pods the gang could have now, in whole segments."""
    layout = layout_of(gang)._replace(size=0)
    return snapshot.remember((layout, node_filter), lambda: largest(node_filter.offers(snapshot), layout))


def _place_set(
    snapshot: Snapshot,
    node_filter: NodeFilter,
    offers: Sequence[Offer],
    layout: Layout,
    prefer: Sequence[Filter],
    load: Load = NO_LOAD,
) -> list[str] | None:
    if node_filter.requirements.constraints is None:
        return _place_alike(offers, layout, prefer, load)
    return place_constrained(
        snapshot, node_filter, offers, layout, lambda some: _place_alike(some, layout, prefer, load)
    )


def _place_alike(
    offers: Sequence[Offer], layout: Layout, prefer: Sequence[Filter], load: Load = NO_LOAD
) -> list[str] | None:
    tiers = chain((list(filter(wanted, offers)) for wanted in prefer), [offers])
    if layout.size == 1:
        return _place_one(tiers, layout)
    best: Choice | None = None
    for tier in tiers:
        # Nodes of unknown cabling are no compact choice, however many of them there are.
        found = sorted(choices(tier, layout, load), key=lambda choice: not choice.domain)
        if found and (best is None or _looseness(found[0]) < _looseness(best)):
            best = split_evenly(tier, found[0], layout, load)
        if best and _looseness(best) == (False, 1, 1):
            break
    if best:
        return nodes_in_rank_order(best, layout)
    return _scatter(offers, layout)


def _looseness(choice: Choice) -> tuple[bool, int, int]:
    return (not choice.domain, *choice.spread)


def _place_one(tiers: Iterable[Sequence[Offer]], layout: Layout) -> list[str] | None:
    for tier in tiers:
        able = [offer for offer in tier if layout.domain(offer) is not None and layout.bin(offer) is not None]
        if able:
            return [min(able, key=lambda offer: (offer.slots[0][0], offer.total)).slots[0][1]]
    return None


def _scatter(offers: Sequence[Offer], layout: Layout) -> list[str] | None:
    """Places pods on nodes of unknown cabling together with those of one fabric, if the gang may use both."""
    fabrics = split(offers, lambda offer: offer.reach.fabric)
    unknown = fabrics.pop("", None)
    if not unknown or layout.required:
        return None
    for fabric, known in fabrics.items():
        as_known = [offer._replace(reach=offer.reach._replace(fabric=fabric)) for offer in unknown]
        if found := choices([*known, *as_known], layout):
            return nodes_in_rank_order(found[0], layout)
    return None


def _place_unlike(
    snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, prefer: Sequence[Filter], load: Load
) -> Nodes | None:
    """Places a gang with several pod sets.

    That packing problem has no quick exact answer, so a few promising orders are tried.
    """
    node_filters = [filter_for(pods, node_filter) for pods in gang.pod_sets]
    # One pod set may have affinity to another, and so have no capacity until that one is placed.
    loose = [each.unconstrained() for each in node_filters] if gang.is_constrained else node_filters
    if any(each.capacity(snapshot) < pods.size for each, pods in zip(loose, gang.pod_sets, strict=True)):
        return None
    indexes = range(len(node_filters))
    scarcest_first = sorted(indexes, key=lambda index: loose[index].capacity(snapshot))
    largest_first = sorted(indexes, key=lambda index: -gang.pod_sets[index].requirements.accelerators)
    if gang.is_constrained:
        orders = (scarcest_first, largest_first, largest_first[::-1], indexes)
        return _place_unlike_constrained(snapshot, gang, node_filter, orders, prefer, load)
    for region in _regions(node_filter.offers(snapshot), layout_of(gang), prefer, load):
        for order in dict.fromkeys(map(tuple, (scarcest_first, largest_first, indexes))):
            if nodes := _place_in_order(
                snapshot, gang, [(index, node_filters[index]) for index in order], region
            ):
                return nodes
    return None


def _place_unlike_constrained(
    snapshot: Snapshot,
    gang: Gang,
    node_filter: NodeFilter,
    orders: Iterable[Iterable[int]],
    prefer: Sequence[Filter],
    load: Load,
) -> Nodes | None:
    """The same with constraints, which a later pod set can break for an earlier one.

    Workers may have affinity to a launcher, so it is also tried among them. The number of tries shrinks as
    the number of pod sets grows.
    """
    offers = node_filter.offers(snapshot) or node_filter.unconstrained().offers(snapshot)
    regions = list(_regions(offers, layout_of(gang), prefer, load))
    has_auxiliary = any(pods.auxiliary for pods in gang.pod_sets)
    distinct_orders = dict.fromkeys(map(tuple, orders))
    tries = [
        (region, order, confined)
        for region in regions
        for confined in dict.fromkeys((False, has_auxiliary))
        for order in distinct_orders
    ]
    most = max(_MOST_CONSTRAINED_SETS_TRIED // len(gang.pod_sets), 1)
    # The last regions are the widest, and so the likeliest to hold it.
    for region, order, confined in tries[: most // 2] + tries[most // 2 :][-(most - most // 2) :]:
        ordered = [(index, filter_for(gang.pod_sets[index], node_filter)) for index in order]
        nodes = _place_in_order(snapshot, gang, ordered, region, confined=confined)
        if nodes and not broken_constraint(snapshot, gang.allocations(nodes), node_filter.mask):
            return nodes
    return None


def filter_for(pods: PodSet, main: NodeFilter) -> NodeFilter:
    """The node filter of one pod set, derived from that of the gang's main pods."""
    if pods.auxiliary:
        return main._replace(
            requirements=pods.requirements, traffic_class=TrafficClass.LIGHT, use=EVERY_FABRIC, wired=False
        )
    return main._replace(requirements=pods.requirements)


def _regions(
    offers: Sequence[Offer], layout: Layout, prefer: Sequence[Filter], load: Load
) -> Iterator[Filter]:
    """The parts of the cluster to try, in order.

    First come the leaf groups that would do if all pods were like the main ones, then each whole domain.
    """

    def within(key: Callable[[Offer], str | None], names: set[str]) -> Filter:
        return lambda offer: key(offer) in names

    def best(tier: Sequence[Offer], count: int) -> list[Choice]:
        return [split_evenly(tier, choice, layout, load) for choice in choices(tier, layout, load)[:count]]

    preferred = [choice for wanted in prefer for choice in best(list(filter(wanted, offers)), 1)]
    for choice in sorted(preferred + best(offers, _MOST_REGIONS_TRIED), key=_looseness):
        groups = within(lambda offer: offer.reach.group, {group.name for group, _ in choice.shares})
        yield _both(groups, within(layout.domain, {choice.domain}))
    for domain in split(offers, layout.domain):
        yield within(layout.domain, {domain})


def _both(first: Filter, second: Filter) -> Filter:
    return lambda offer: first(offer) and second(offer)


def _place_in_order(
    snapshot: Snapshot,
    gang: Gang,
    ordered: list[tuple[int, NodeFilter]],
    region: Filter,
    *,
    confined: bool = False,
) -> Nodes | None:
    """Places the pod sets one after the other. Auxiliary ones may leave the region, unless `confined`."""
    first_rank = [0, *accumulate(pods.size for pods in gang.pod_sets)]
    placed: dict[int, list[str]] = {}
    groups: set[str] = set()
    for index, node_filter in ordered:
        pods = gang.pod_sets[index]
        offers = [
            offer
            for offer in node_filter.offers(snapshot)
            if (pods.auxiliary and not confined) or region(offer)
        ]
        segment = 1 if pods.auxiliary else min(max(gang.segment_size, pods.segment), pods.size)
        as_workers = Layout(pods.size, None, segment, gang.segment_level, gang.splits_evenly)
        layout = Layout(pods.size) if pods.auxiliary else as_workers
        prefer: list[Filter] = [lambda offer: not offer.key.accelerated] if pods.auxiliary else []
        nodes = _place_set(
            snapshot, node_filter, offers, layout, [*prefer, lambda offer: offer.reach.group in groups]
        )
        if nodes is None:
            return None
        placed[index] = nodes
        groups.update(snapshot.wiring.site(node).reach(gang.use).group for node in nodes)
        identities = gang.identities[first_rank[index] : first_rank[index + 1]] if gang.is_constrained else ()
        snapshot = snapshot.changed(
            Allocation(node, pods.requirements, gang.ref, OWN, pod=pod)
            for node, pod in zip_longest(nodes, identities)
        )
    return tuple(node for index in sorted(placed) for node in placed[index])
