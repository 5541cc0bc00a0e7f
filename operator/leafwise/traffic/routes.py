"""Lays a collective's transfers onto ports and uplinks.

Nodes that are cabled alike take the same way, so their transfers are summed before any path is walked.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from leafwise.traffic.collectives import Transfers
from leafwise.traffic.links import Cabling, Links, Rails, cabled_rails, rail_pairs
from leafwise.traffic.nvlink import Islands


class Routed(NamedTuple):
    """Each figure is that of the busier direction."""

    nic_bytes: Mapping[str, tuple[float, ...]]
    uplink_bytes: Mapping[str, float]
    uplink_flows: Mapping[str, int]


class _Direction:
    """What leaves the nodes, or what arrives at them."""

    def __init__(self) -> None:
        self.ports: dict[str, list[tuple[Rails, float]]] = defaultdict(list)
        self.bytes: dict[str, float] = defaultdict(float)
        self.flows: dict[str, int] = defaultdict(int)

    def cross(self, uplinks: tuple[tuple[str, int], ...], bytes_per_rail: float, flows_per_rail: int) -> None:
        for name, rails in uplinks:
            self.bytes[name] += rails * bytes_per_rail
            self.flows[name] += rails * flows_per_rail


def route_transfers(links: Links, cablings: Mapping[str, Cabling], transfers: Transfers) -> Routed:
    out, into = _Direction(), _Direction()
    alike: dict[tuple[Cabling, Cabling], list[tuple[str, str, float]]] = defaultdict(list)
    for (source, target), size in transfers.items():
        alike[cablings[source], cablings[target]].append((source, target, size))
    for ends, members in alike.items():
        crossing, total = links.crossing(*ends), 0.0
        for source, target, size in members:
            out.ports[source].append((crossing.rails_out, size))
            into.ports[target].append((crossing.rails_in, size))
            total += size
        out.cross(crossing.up, total / len(crossing.rails_out), len(members))
        into.cross(crossing.down, total / len(crossing.rails_out), len(members))
    return _busier(cablings, out, into)


class _Crowd:
    """Nodes that have the same rails cabled."""

    def __init__(self, links: Links, cablings: Mapping[str, Cabling], ranks: Mapping[str, int]) -> None:
        self.nodes = ranks
        self.ranks = sum(ranks.values())
        self.ranks_under: dict[int, Counter[str]] = defaultdict(Counter)
        """By rail and switch."""
        self.nodes_under: dict[int, Counter[str]] = defaultdict(Counter)
        for (cabling, each), nodes in Counter((cablings[node], ranks[node]) for node in ranks).items():
            for rail in cabled_rails(cabling):
                for switch in links.above(cabling[rail]):
                    self.ranks_under[rail][switch] += nodes * each
                    self.nodes_under[rail][switch] += nodes


def route_all_to_all(
    links: Links, cablings: Mapping[str, Cabling], ranks: Mapping[str, int], size: float, islands: Islands
) -> Routed:
    """Every rank sends an equal part of its buffer to every rank, so both directions are alike.

    An uplink carries a part for each rank below it and each that is not, so no pair of nodes is looked at.
    What the nodes of an island send each other is then taken off again.
    """
    part, out = size / sum(ranks.values()), _Direction()
    crowds = _crowds(links, cablings, ranks)
    _cross_between(crowds, out, part, 1)
    near: dict[str, Mapping[Rails, _Crowd]] = {}
    for island in islands.values():
        if len(island) > 1:
            own = _crowds(links, cablings, {node: ranks[node] for node in island})
            _cross_between(own, out, part, -1)
            near |= dict.fromkeys(island, own)
    for switch in [switch for switch, flows in out.flows.items() if not flows]:
        del out.bytes[switch], out.flows[switch]
    for (our_rails, ours), (their_rails, theirs) in product(crowds.items(), repeat=2):
        rails_out = tuple(rail for rail, _ in rail_pairs(our_rails, their_rails))
        for node, count in ours.nodes.items():
            linked = near[node].get(their_rails) if node in near else None
            without_nic = linked.ranks if linked else count * (theirs is ours)
            out.ports[node].append((rails_out, count * (theirs.ranks - without_nic) * part))
    return _busier(cablings, out, out)


def _crowds(links: Links, cablings: Mapping[str, Cabling], ranks: Mapping[str, int]) -> dict[Rails, _Crowd]:
    by_rails: dict[Rails, dict[str, int]] = defaultdict(dict)
    for node, count in ranks.items():
        by_rails[cabled_rails(cablings[node])][node] = count
    return {rails: _Crowd(links, cablings, members) for rails, members in by_rails.items()}


def _cross_between(crowds: Mapping[Rails, _Crowd], out: _Direction, part: float, sign: int) -> None:
    """Adds to the uplinks what all these ranks send each other, or with a `sign` of -1 takes it off."""
    for (our_rails, ours), (their_rails, theirs) in product(crowds.items(), repeat=2):
        pairs = rail_pairs(our_rails, their_rails)
        for rail_out, rail_in in pairs:
            for switch, below in ours.ranks_under[rail_out].items():
                if beyond := theirs.ranks - theirs.ranks_under[rail_in][switch]:
                    out.bytes[switch] += sign * below * beyond * part / len(pairs)
                    peers = len(theirs.nodes) - theirs.nodes_under[rail_in][switch]
                    out.flows[switch] += sign * ours.nodes_under[rail_out][switch] * peers


def route_in_network(links: Links, cablings: Mapping[str, Cabling], size: float, islands: Islands) -> Routed:
    """Each switch sums what comes from below, so one copy of a rail's share goes up and one comes down."""
    kinds = set(cablings.values())
    shared = tuple(rail for rail, leaves in enumerate(zip(*kinds, strict=True)) if all(leaves))
    out = _Direction()
    out.ports.update({node: [(shared, size / len(each))] for each in islands.values() for node in each})
    for rail in shared:
        leaves = dict.fromkeys(cabling[rail] for cabling in cablings.values())
        under = Counter(name for leaf in leaves for name in links.above(leaf))
        crossed = tuple((name, 1) for name, count in under.items() if count < len(leaves))
        out.cross(crossed, size / len(shared), 1)
    return _busier(cablings, out, out)


def _busier(cablings: Mapping[str, Cabling], out: _Direction, into: _Direction) -> Routed:
    known: dict[object, tuple[float, ...]] = {}
    nic_bytes = {}
    for node, cabling in cablings.items():
        key = (tuple(out.ports[node]), tuple(into.ports[node]))
        if key not in known:
            known[key] = tuple(map(max, *(_by_rail(parts, len(cabling)) for parts in key)))
        nic_bytes[node] = known[key]
    uplink_bytes, uplink_flows = dict(out.bytes), dict(out.flows)
    for name, size in into.bytes.items():
        if size > uplink_bytes.get(name, -1):
            uplink_bytes[name], uplink_flows[name] = size, into.flows[name]
    return Routed(nic_bytes, uplink_bytes, uplink_flows)


def _by_rail(parts: tuple[tuple[Rails, float], ...], rail_count: int) -> list[float]:
    totals = [0.0] * rail_count
    for rails, size in parts:
        for rail in rails:
            totals[rail] += size / len(rails)
    return totals
