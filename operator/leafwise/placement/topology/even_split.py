"""Splits an all-to-all gang evenly over the NVLink domains that it needs.

A rank sends through its NIC to every rank outside its domain, so the gang is as slow as its smallest part:
of 24 nodes split 18 and 6, the six send three quarters of their buffers, and split evenly all send half.
Evenness never costs a leaf group, a spine or a domain.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from leafwise.placement.snapshot.cells import Offer, with_slots
from leafwise.placement.topology.compact import (
    Choice,
    Layout,
    Load,
    choices,
    largest,
    nodes_in_rank_order,
    split,
)


def split_evenly(offers: Sequence[Offer], choice: Choice, layout: Layout, load: Load) -> Choice:
    """A choice as compact as this one, whose smallest part is as large as the offers allow."""
    if not layout.even:
        return choice
    linked = [offer for offer in offers if offer.key.nvlink and layout.domain(offer) == choice.domain]
    if not linked:
        return choice
    domain_of = {node: offer.key.nvlink for offer in linked for _, node in offer.slots}

    def parts(candidate: Choice) -> Counter[str]:
        return Counter(domain_of.get(node, "") for node in nodes_in_rank_order(candidate, layout))

    before = parts(choice)
    if len(before) < 2 or "" in before:
        return choice
    domains = split(linked, _nvlink)
    capacity = {name: largest(members, layout) for name, members in domains.items()}
    ideal = layout.segments // len(before) * layout.segment_size
    # The most compact choice fills the tightest domains, so those that are too small are taken off offer.
    for least in sorted({min(pods, ideal) for pods in capacity.values()}, reverse=True):
        roomy = [offer for offer in linked if capacity[offer.key.nvlink] >= least]
        for candidate in choices(roomy, layout, load)[:1]:
            used = parts(candidate)
            if candidate.spread > choice.spread or len(used) > len(before):
                continue
            groups = {group.name for group, _ in candidate.shares}
            chosen = {name: [each for each in domains[name] if each.reach.group in groups] for name in used}
            for even in choices(_trimmed(chosen, layout), layout, load)[:1]:
                if min(parts(even).values()) >= min(before.values()):
                    return even
    return choice


def _nvlink(offer: Offer) -> str:
    return offer.key.nvlink


def _trimmed(domains: Mapping[str, Sequence[Offer]], layout: Layout) -> list[Offer]:
    """The offers of each domain, cut down to its even share. Empty if whole segments do not fit."""
    room = {name: largest(offers, layout) // layout.segment_size for name, offers in domains.items()}
    shares, left = {}, layout.segments
    for index, name in enumerate(sorted(room, key=lambda name: (room[name], name))):
        segments = min(room[name], left // (len(room) - index))
        shares[name], left = segments * layout.segment_size, left - segments
    if left:
        return []
    shares[max(shares, key=lambda name: (shares[name], name))] -= sum(shares.values()) - layout.size
    trimmed = []
    for name, offers in domains.items():
        part = layout._replace(size=shares[name])
        found = choices(offers, part) if part.size else []
        pods = Counter(nodes_in_rank_order(found[0], part) if found else ())
        for offer in offers:
            slots = sorted((pods[node], node) for _, node in offer.slots if node in pods)
            trimmed += [with_slots(offer, slots)] if slots else []
    return trimmed
