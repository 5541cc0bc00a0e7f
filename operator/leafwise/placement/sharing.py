"""Leaves that carry both classes: choosing as few as possible, and reporting whoever is on one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.access import ALL_LEAVES, Access
from leafwise.placement.claims import OPPOSITE, PRESENT
from leafwise.placement.demands import Gang
from leafwise.placement.gangs import fits
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.subsets import cheapest_subset
from leafwise.placement.wiring import Footprint


class Shared(NamedTuple):
    leaves: Footprint
    others: frozenset[str]


def shared_leaves(occupancy: Occupancy) -> Footprint:
    return occupancy.fence(TrafficClass.BULK, PRESENT) & occupancy.fence(TrafficClass.LATENCY, PRESENT)


def who_shares(occupancy: Occupancy) -> dict[str, Shared]:
    """By work, for all work that is on a shared leaf, whoever caused it."""
    shared = shared_leaves(occupancy)
    if not shared:
        return {}
    on: dict[TrafficClass, dict[str, Footprint]] = {each: defaultdict(int) for each in OPPOSITE}
    for traffic_class, leaves_of in on.items():
        for reach, work in occupancy.users(traffic_class, PRESENT):
            if reach.footprint & shared:
                leaves_of[work] |= reach.footprint & shared
    return {
        work: Shared(
            leaves, frozenset(name for name, theirs in on[OPPOSITE[each]].items() if theirs & leaves)
        )
        for each, leaves_of in on.items()
        for work, leaves in leaves_of.items()
    }


def least_sharing(occupancy: Occupancy, gang: Gang, access: Access) -> Access | None:
    """An access that fits the gang with the fewest more shared leaves. Unknown cabling is the last resort."""
    anywhere = access._replace(shareable=ALL_LEAVES)
    if not fits(occupancy, gang, anywhere):
        unwired = anywhere._replace(wired=False)
        return unwired if not gang.required and fits(occupancy, gang, unwired) else None
    already = shared_leaves(occupancy)
    fence, in_use = (
        access.fence(occupancy) & ~already,
        occupancy.fence(OPPOSITE[access.traffic_class], PRESENT),
    )

    def sharing(chosen: Iterable[Footprint]) -> Access:
        return access._replace(shareable=reduce(or_, chosen, already))

    def cost(chosen: Sequence[Footprint]) -> tuple[int, int]:
        leaves = reduce(or_, chosen)
        return ((leaves & in_use).bit_count(), leaves.bit_count())

    if fits(occupancy, gang, sharing(())):
        return sharing(())
    room_behind = Counter[Footprint]()
    for offer in anywhere.offers(occupancy):
        if offer.reach.footprint & fence:
            room_behind[offer.reach.footprint & fence] += offer.total
    roomiest_first = [leaves for leaves, _ in room_behind.most_common()]
    chosen = cheapest_subset([roomiest_first], lambda each: fits(occupancy, gang, sharing(each)), cost)
    return sharing(chosen) if chosen else anywhere
