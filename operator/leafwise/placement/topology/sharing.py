"""Leaves that carry both Bulk and Latency traffic: choosing as few as possible, and reporting their users."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane, Separation
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.snapshot.allocations import OPPOSITE, PRESENT
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint
from leafwise.placement.subsets import cheapest_subset
from leafwise.placement.topology.gangs import fits


class Shared(NamedTuple):
    """A workload's shared leaves, and the workloads of the opposite class on them."""

    leaves: Footprint
    others: frozenset[str]


def shared_leaves(snapshot: Snapshot) -> Footprint:
    return snapshot.fence(TrafficClass.BULK, PRESENT) & snapshot.fence(TrafficClass.LATENCY, PRESENT)


def who_shares(snapshot: Snapshot) -> dict[str, Shared]:
    """Every workload that is on a shared leaf, whichever of them caused the sharing."""
    shared = shared_leaves(snapshot)
    if not shared:
        return {}
    on: dict[TrafficClass, dict[str, Footprint]] = {each: defaultdict(int) for each in OPPOSITE}
    for traffic_class, leaves_of in on.items():
        for reach, ref in snapshot.users(traffic_class, PRESENT):
            if reach.footprint & shared:
                leaves_of[ref] |= reach.footprint & shared
    return {
        ref: Shared(leaves, frozenset(name for name, theirs in on[OPPOSITE[each]].items() if theirs & leaves))
        for each, leaves_of in on.items()
        for ref, leaves in leaves_of.items()
    }


def who_is_kept_apart(snapshot: Snapshot) -> dict[str, Separation]:
    """The workloads that have the other class beside them in a leaf group, and what lies between the two."""
    if not snapshot.fence(TrafficClass.LATENCY, PRESENT):
        return {}
    switches, apart = snapshot.wiring.in_any_lane, {}
    users = {
        each: [user for user in snapshot.users(each, PRESENT) if user[0].lane is not Lane.UNPROTECTED]
        for each in OPPOSITE
    }
    for traffic_class, other in OPPOSITE.items():
        theirs = {reach for reach, _ in users[other]}
        leaves = switches(reduce(or_, [reach.footprint for reach in theirs], 0))
        groups = {reach.group for reach in theirs}
        split = {reach.group for reach in theirs if reach.narrowed}
        for reach, ref in users[traffic_class]:
            if reach.lane and switches(reach.footprint) & leaves:
                apart[ref] = Separation.LANE
            elif reach.group in (groups if reach.narrowed else split):
                apart.setdefault(ref, Separation.RAIL)
    training = switches(snapshot.fence(TrafficClass.BULK, PRESENT))
    for reach, ref in snapshot.users(TrafficClass.LATENCY, PRESENT):
        if reach.lane is Lane.UNPROTECTED and switches(reach.footprint) & training:
            apart[ref] = Separation.NONE
    return apart


def least_sharing(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> NodeFilter | None:
    """A node filter that fits the gang with the fewest newly shared leaves, or None.

    Nodes of unknown cabling are the last resort.
    """
    anywhere = node_filter._replace(shareable=ALL_LEAVES)
    if not fits(snapshot, gang, anywhere):
        unwired = anywhere._replace(wired=False)
        return unwired if not gang.required and fits(snapshot, gang, unwired) else None
    already = shared_leaves(snapshot)
    fence, in_use = (
        node_filter.fence(snapshot) & ~already,
        snapshot.fence(OPPOSITE[node_filter.traffic_class], PRESENT),
    )

    def sharing(chosen: Iterable[Footprint]) -> NodeFilter:
        return node_filter._replace(shareable=reduce(or_, chosen, already))

    def cost(chosen: Sequence[Footprint]) -> tuple[int, int]:
        leaves = reduce(or_, chosen)
        switches = snapshot.wiring.in_any_lane
        return (switches(leaves & in_use).bit_count(), switches(leaves).bit_count())

    if fits(snapshot, gang, sharing(())):
        return sharing(())
    capacity_behind = Counter[Footprint]()
    for offer in anywhere.offers(snapshot):
        if offer.reach.footprint & fence:
            capacity_behind[offer.reach.footprint & fence] += offer.total
    largest_first = [leaves for leaves, _ in capacity_behind.most_common()]
    chosen = cheapest_subset([largest_first], lambda each: fits(snapshot, gang, sharing(each)), cost)
    return sharing(chosen) if chosen else anywhere
