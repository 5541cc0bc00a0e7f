"""Where and when waiting work could start soonest, as running jobs end.

A job without a runtime limit ends at infinity. Among such jobs, less in the way counts as sooner. Since the
chosen nodes take no new work, the best choice only gets better, and so the wait comes to an end.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.access import Access
from leafwise.placement.cells import NodeState, Offer, probe
from leafwise.placement.claims import FIRM, PASSING
from leafwise.placement.compact import split
from leafwise.placement.demands import Gang
from leafwise.placement.gangs import Nodes, layout_of, place_gang
from leafwise.placement.occupancy import Occupancy


class Slot(NamedTuple):
    free_at: float
    """0 when it is free now."""
    in_the_way: int
    node: str


class Outlook(NamedTuple):
    nodes: Nodes
    """Not in rank order."""
    start: float


def _slots(occupancy: Occupancy, offer: Offer, eventual: Access) -> list[Slot]:
    def of_node(state: NodeState) -> list[Slot]:
        view = tuple(tenures | PASSING for tenures in eventual.view)
        name, claims = state.node.name, list(state.claims)
        slots = [Slot(0, 0, name)] * state.slots(eventual.shape, view)
        in_the_way = 0
        for claim in sorted((c for c in claims if c.tenure & PASSING), key=lambda claim: claim.ends_at):
            claims.remove(claim)
            in_the_way += 1 + claim.shape.accelerators
            room = NodeState(state.node, tuple(claims)).slots(eventual.shape, view)
            slots += [Slot(claim.ends_at, in_the_way, name)] * (room - len(slots))
        return state.note(question, slots)

    cell = occupancy.cells[offer.key]
    question = ("slots", probe(eventual.shape, eventual.use, eventual.view))
    states = (cell.nodes[node] for _, node in offer.slots)
    return cell.remember(
        question,
        lambda: sorted([slot for state in states for slot in state.answers.get(question) or of_node(state)]),
    )


def soonest_for_gang(occupancy: Occupancy, gang: Gang, access: Access) -> Outlook | None:
    """None when it would not fit even after every job has ended."""
    eventual = access.once_gone(PASSING)
    layout = layout_of(gang)
    best: tuple[float, int, list[Slot]] | None = None
    domains = split(eventual.offers(occupancy), layout.domain) if len(gang.pod_sets) == 1 else {}
    for offers in domains.values():
        if layout.segment_size == 1:
            usable = [offer for offer in offers if layout.bin(offer) is not None]
            chosen = sorted(chain(*[_slots(occupancy, offer, eventual) for offer in usable]))[: gang.size]
        else:
            bins = split(
                offers, lambda o: None if layout.bin(o) is None else f"{o.reach.group} {layout.bin(o)}"
            )
            segments: list[list[Slot]] = []
            for members in bins.values():
                slots = sorted(slot for offer in members for slot in _slots(occupancy, offer, eventual))
                segments += map(list, zip(*[iter(slots)] * layout.segment_size, strict=False))
            segments.sort(key=lambda segment: segment[-1])
            chosen = [slot for segment in segments for slot in segment][: gang.size]
        if len(chosen) == gang.size:
            option = (max(chosen).free_at, sum(slot.in_the_way for slot in chosen), chosen)
            best = option if best is None else min(best, option)
    if best:
        return Outlook(tuple(slot.node for slot in best[2]), best[0])
    nodes = place_gang(occupancy, gang, eventual)
    return Outlook(nodes, _all_gone_at(occupancy, nodes)) if nodes else None


def _all_gone_at(occupancy: Occupancy, nodes: Nodes) -> float:
    states = filter(None, map(occupancy.state, set(nodes)))
    return max((c.ends_at for state in states for c in state.claims if c.tenure & PASSING), default=0)


def delay_for_replicas(
    occupancy: Occupancy, eventual: Access, ends: Mapping[str, float]
) -> dict[str, tuple[float, int]]:
    """For each leaf group: when it can take a replica, and how much is in the way. `ends` is by work."""
    bulk = defaultdict(set)
    for reach, work in occupancy.users(TrafficClass.BULK, FIRM):
        bulk[reach.footprint].add(work)
    delay: dict[str, tuple[float, int]] = {}
    for offer in eventual.offers(occupancy):
        works = {work for leaves, each in bulk.items() if leaves & offer.reach.footprint for work in each}
        slots = _slots(occupancy, offer, eventual)
        free_at = max([slots[0].free_at, *(ends.get(work, math.inf) for work in works)])
        this = (free_at, len(works) * len(slots) + sum(bool(slot.in_the_way) for slot in slots))
        delay[offer.reach.group] = min(this, delay.get(offer.reach.group, this))
    return delay
