"""Leaf groups: which nodes share their leaves, when some cables are missing or wrong.

Connected components would let one stray cable merge two groups, and exact equality would give each faulty
node a group of its own. So the ways of cabling that best account for their leaves found the groups and claim
those leaves, and every other way joins the group that holds most of its ports. A group is named after a
switch, never after a node or a position, so its name outlasts the nodes that come and go.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from leafwise.fabric.names import natural_key

Cabling = tuple[str, ...]
"""The leaf on each rail, or "". All cablings of a fabric are equally long."""


@dataclass(frozen=True, slots=True)
class LeafGroup:
    name: str
    """The first by name of the group's own leaves: swapped rails cannot change which that is."""
    leaves: Cabling
    """How its nodes are meant to be cabled."""


def leaf_groups(hosts_by_cabling: Mapping[Cabling, int]) -> dict[Cabling, LeafGroup]:
    """The group of each cabling, whatever order they are given in."""
    founders, owner = _found_groups(hosts_by_cabling)
    # A switch that touches every host, such as a management switch, tells no group from another.
    common = set.intersection(*map(set, hosts_by_cabling)) if len(founders) > 1 else set()
    groups = []
    for index, founder in enumerate(founders):
        own = [leaf for leaf in founder if owner.get(leaf) == index]
        groups.append(LeafGroup(min(own, key=lambda leaf: (leaf in common, natural_key(leaf))), founder))
    return {cabling: groups[_vote(cabling, owner, common)] for cabling in hosts_by_cabling}


def _found_groups(hosts_by_cabling: Mapping[Cabling, int]) -> tuple[list[Cabling], dict[str, int]]:
    """Each group's proper cabling, and the index of the group that owns each leaf."""
    founders: list[Cabling] = []
    owner: dict[str, int] = {}
    for cabling, hosts in _most_typical_first(hosts_by_cabling):
        ports = [leaf for leaf in cabling if leaf]
        unclaimed = [leaf for leaf in ports if leaf not in owner]
        if not unclaimed:
            continue
        neighbours = {owner[leaf] for leaf in ports if leaf in owner}
        if len(neighbours) == 1 and _only_fills_gaps(cabling, founders[index := min(neighbours)]):
            founders[index] = tuple(old or new for old, new in zip(founders[index], cabling, strict=True))
        elif _stands_apart(ports, unclaimed, hosts):
            index = len(founders)
            founders.append(cabling)
        else:
            continue
        owner.update(dict.fromkeys(unclaimed, index))
    return founders, owner


def _most_typical_first(hosts_by_cabling: Mapping[Cabling, int]) -> list[tuple[Cabling, int]]:
    """Cablings by the share of their leaves' ports that they account for; swapped rails count as one.

    A head count alone would let a stray node found a group when its neighbours are as few as it is.
    """
    ports_on_leaf: Counter[str] = Counter()
    orders: dict[Cabling, list[Cabling]] = defaultdict(list)
    for cabling, hosts in hosts_by_cabling.items():
        orders[tuple(sorted(cabling))].append(cabling)
        for leaf in cabling:
            ports_on_leaf[leaf] += hosts
    ranked = []
    for leaves, alike in orders.items():
        hosts = sum(hosts_by_cabling[cabling] for cabling in alike)
        usual = min(alike, key=lambda c: (-hosts_by_cabling[c], [natural_key(leaf) for leaf in c]))
        share = sum(hosts * ports**2 / ports_on_leaf[leaf] for leaf, ports in Counter(leaves).items() if leaf)
        ranked.append((-share, usual, hosts))
    return [(cabling, hosts) for _, cabling, hosts in sorted(ranked)]


def _only_fills_gaps(cabling: Cabling, founder: Cabling) -> bool:
    return all(not new or not old or new == old for new, old in zip(cabling, founder, strict=True))


def _stands_apart(ports: list[str], unclaimed: list[str], hosts: int) -> bool:
    if 2 * len(unclaimed) != len(ports):
        return 2 * len(unclaimed) > len(ports)
    # Half and half: several hosts cabled alike are a design, and for one host the first rail decides.
    return hosts > 1 or ports[0] in unclaimed


def _vote(cabling: Cabling, owner: Mapping[str, int], common: set[str]) -> int:
    """The group that holds most of the ports; on a tie, that of the first rail."""
    claimed = [leaf for leaf in cabling if leaf in owner]
    telling = [leaf for leaf in claimed if leaf not in common] or claimed
    return Counter(owner[leaf] for leaf in telling).most_common(1)[0][0]
