"""Keeps the first group of a slice out of the domains that would not hold the groups that must follow it."""

from collections.abc import Callable, Sequence

from leafwise.placement.fit.constraints import PodConstraints
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.allocations import OWN, Allocation, AllocationMask
from leafwise.placement.snapshot.cells import NodeState, Offer, by_label, with_slots
from leafwise.placement.snapshot.peers import selected
from leafwise.placement.snapshot.snapshot import Snapshot

OffersFor = Callable[[Snapshot, PodRequirements], Sequence[Offer]]


def with_room_for_slice(
    snapshot: Snapshot,
    offers: Sequence[Offer],
    constraints: PodConstraints,
    mask: AllocationMask,
    offers_for: OffersFor,
) -> list[Offer]:
    """The offers in the domains that hold the whole slice. What is set aside for it there counts as free."""
    term = constraints.affinity[-1]
    own = [each for _, each in selected(snapshot.cells.values(), term.selector, snapshot.namespaces)]
    free = snapshot.changed(removed=own) if own else snapshot
    largest_first = sorted(constraints.slice, key=lambda pods: -pods[1].accelerators)
    room = [by_label(free.cells, offers_for(free, asked), term.key) for _, asked in largest_first]

    def holds(domain: str) -> bool:
        states: dict[str, NodeState] = {}
        for (missing, asked), its in zip(largest_first, room, strict=True):
            for offer in its.get(domain, ()):
                for _, name in offer.slots if missing else ():
                    state = states.get(name) or free.cells[offer.key].nodes[name]
                    pods = min(state.slots(asked, mask), missing)
                    taken = (Allocation(name, asked, "", OWN),) * pods
                    states[name], missing = NodeState(state.node, state.allocations + taken), missing - pods
            if missing:
                return False
        return True

    roomy = set(filter(holds, by_label(snapshot.cells, offers, term.key)))
    kept = []
    for offer in offers:
        nodes = snapshot.cells[offer.key].nodes
        slots = [slot for slot in offer.slots if nodes[slot[1]].node.labels.get(term.key) in roomy]
        kept += [with_slots(offer, slots)] if slots else []
    return kept
