"""Keeps the pods that share a ResourceClaim on one node, until the claim's allocation does so itself."""

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

from leafwise.placement.snapshot.allocations import OWN, AllocationMask
from leafwise.placement.snapshot.cells import Offer, with_slots
from leafwise.placement.snapshot.snapshot import Snapshot


def on_one_node(
    snapshot: Snapshot, offers: Sequence[Offer], shared: Collection[str], mask: AllocationMask
) -> list[Offer]:
    """The offer of the node that one of the pods has already, or else of the node that holds most of them."""
    kinds = reduce(or_, mask, OWN)
    settled = {
        allocation.node
        for cell in snapshot.cells.values()
        for state in cell.nodes.values()
        for allocation in state.allocations
        if allocation.kind & kinds
        and allocation.requirements.claims
        and any(name in shared for name in allocation.requirements.claims.shared)
    }
    usable = [(offer, slot) for offer in offers for slot in offer.slots if settled <= {slot[1]}]
    if not usable:
        return []
    offer, slot = max(usable, key=lambda each: each[1][0])
    return [with_slots(offer, [slot])]
