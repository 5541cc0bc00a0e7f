"""The tree above the leaves, from cables that do not say which end is up.

A fat tree is a mesh, and a Fabric holds a tree: the switches that serve the same children at equal cost
become one pool. Pools are found a tier at a time and by majority, so a stray uplink does not merge two.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from leafwise.api.fabric import SwitchSpec
from leafwise.discovery.cables import SwitchCable, Uplink
from leafwise.fabric.names import natural_key

Links = Mapping[str, Mapping[str, list[float | None]]]
"""The rate of each cable between two switches, from either end."""
Pools = dict[str, set[str]]
"""The switches that each name stands for. A leaf stands for itself."""


def switch_tree(cables: Iterable[SwitchCable], host_ports: Mapping[str, int]) -> list[SwitchSpec]:
    """``host_ports`` counts the hosts' cables on each switch that has any."""
    links = _links(cables)
    tier: Pools = {leaf: {leaf} for leaf in host_ports if not _is_spine_with_hosts(leaf, links, host_ports)}
    leaves = set(tier)
    placed = set(tier)
    tree: dict[str, SwitchSpec] = {}
    while tier:
        uplinks = {name: _cables_leaving(members, links, placed) for name, members in tier.items()}
        if leaves.isdisjoint(tier):
            uplinks = _only_to_transit_switches(uplinks)
        parents, pools = _pool(uplinks)
        for name, parent in parents.items():
            rates = [
                rate
                for member in tier[name]
                for peer in uplinks[name]
                for rate in links[member].get(peer, ())
            ]
            tree[name] = SwitchSpec(name=name, parent=parent, uplink_gbps=_capacity(rates))
        for name, members in pools.items():
            placed |= members
            # A host on a spine makes that one switch a leaf too, inside its pool.
            for member in (members & host_ports.keys()) - {name}:
                tree[member] = SwitchSpec(name=member, parent=name)
        tier = pools
    for leaf in leaves - tree.keys():
        # Leaves that are cabled straight to each other have a capacity, but no parent.
        if capacity := _capacity([rate for rates in links[leaf].values() for rate in rates]):
            tree[leaf] = SwitchSpec(name=leaf, uplink_gbps=capacity)
    return sorted(tree.values(), key=lambda switch: (switch.name not in host_ports, natural_key(switch.name)))


def declared_tree(uplinks: Iterable[Uplink], leaves: Iterable[str]) -> list[SwitchSpec]:
    """Where the source says which end is up. A switch's several parents become one pool."""
    parents: dict[str, set[str]] = defaultdict(set)
    for uplink in uplinks:
        parents[uplink.switch].add(uplink.parent)
    tree: dict[str, SwitchSpec] = {}
    tier: Pools = {leaf: {leaf} for leaf in leaves}
    while tier:
        above: Pools = defaultdict(set)
        for name in sorted(tier, key=natural_key):
            pool = {parent for member in tier[name] for parent in parents[member]}
            if pool and name not in tree:
                tree[name] = SwitchSpec(name=name, parent=_pool_name(pool))
                above[_pool_name(pool)] |= pool
        tier = above
    return list(tree.values())


def _links(cables: Iterable[SwitchCable]) -> Links:
    links: dict[str, dict[str, list[float | None]]] = defaultdict(dict)
    for cable in cables:
        if cable.switch != cable.peer:
            links[cable.switch].setdefault(cable.peer, []).append(cable.gbps)
            links[cable.peer].setdefault(cable.switch, []).append(cable.gbps)
    return links


def _is_spine_with_hosts(switch: str, links: Links, host_ports: Mapping[str, int]) -> bool:
    """Subnet managers are often cabled to a spine, which then has fewer hosts than most of its leaves."""
    neighbours = [host_ports[peer] for peer in links[switch] if peer in host_ports]
    busier = sum(ports > host_ports[switch] for ports in neighbours)
    # A nearly empty leaf under such spines looks alike, but it has fewer neighbours with hosts than they do.
    return busier >= 2 and 2 * busier > len(neighbours) and not _has_better_hub(switch, links, host_ports)


def _has_better_hub(switch: str, links: Links, host_ports: Mapping[str, int]) -> bool:
    def reach(name: str) -> int:
        return sum(host_ports.get(peer, 0) for peer in links[name])

    own = reach(switch)
    return any(reach(peer) > own for peer in links[switch] if peer in host_ports)


def _cables_leaving(members: set[str], links: Links, placed: set[str]) -> Counter[str]:
    """How many cables go to each switch that is not yet in the tree."""
    counts: Counter[str] = Counter()
    for member in members:
        counts.update({peer: len(rates) for peer, rates in links[member].items() if peer not in placed})
    return counts


def _only_to_transit_switches(uplinks: Mapping[str, Counter[str]]) -> dict[str, Counter[str]]:
    """A switch that one pool alone reaches leads nowhere: it is a leaf with no hosts, not a core."""
    pools_reaching = Counter(peer for peers in uplinks.values() for peer in peers)
    return {
        name: Counter({peer: cables for peer, cables in peers.items() if pools_reaching[peer] > 1})
        for name, peers in uplinks.items()
    }


def _pool(uplinks: Mapping[str, Counter[str]]) -> tuple[dict[str, str], Pools]:
    """The parent of each child that has uplinks, and the switches in each parent."""
    children = sorted((child for child in uplinks if uplinks[child]), key=lambda c: (-len(uplinks[c]), c))
    claimed_by: dict[str, str] = {}
    cables_from: dict[str, Counter[str]] = defaultdict(Counter)
    for child in children:
        votes: Counter[str] = Counter()
        for peer, cables in sorted(uplinks[child].items()):
            votes[claimed_by.get(peer, child)] += cables
        pool = max(votes, key=lambda candidate: (votes[candidate], candidate != child))
        for peer, cables in uplinks[child].items():
            claimed_by.setdefault(peer, pool)
            cables_from[peer][pool] += cables

    # The first claim on a switch may have come by a stray cable: it belongs where most of its cables go.
    members: Pools = defaultdict(set)
    for peer, votes in cables_from.items():
        members[votes.most_common(1)[0][0]].add(peer)
    pools = {_pool_name(switches): switches for switches in members.values()}
    pool_of = {switch: name for name, switches in pools.items() for switch in switches}
    parents = {}
    for child in children:
        votes = Counter()
        for peer, cables in sorted(uplinks[child].items()):
            votes[pool_of[peer]] += cables
        parents[child] = votes.most_common(1)[0][0]
    return parents, pools


def _pool_name(switches: set[str]) -> str:
    first = min(switches, key=natural_key)
    return first if len(switches) == 1 else f"{first}-pool"


def _capacity(rates: list[float | None]) -> int | None:
    """Unknown if any cable's rate is, since a partial sum would pass for oversubscription."""
    return None if None in rates else round(sum(rate or 0 for rate in rates)) or None
