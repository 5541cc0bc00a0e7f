"""Lays a collective's transfers onto ports and uplinks.

Nodes that are cabled alike take the same way, so their transfers are summed before any path is walked.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from leafwise.traffic.collectives import Transfers
from leafwise.traffic.links import Cabling, Links

Rails = tuple[int, ...]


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


def route_all_to_all(
    links: Links, cablings: Mapping[str, Cabling], ranks: Mapping[str, int], size: float
) -> Routed:
    """Every rank sends an equal part of its buffer to every rank, so both directions are alike."""
    part = size / sum(ranks.values())
    kinds: dict[tuple[Cabling, int], list[str]] = defaultdict(list)
    for node, count in ranks.items():
        kinds[cablings[node], count].append(node)
    out = _Direction()
    for (source, senders), nodes in kinds.items():
        sent: dict[Rails, float] = defaultdict(float)
        for (target, receivers), others in kinds.items():
            crossing, peers = links.crossing(source, target), len(others) - (others is nodes)
            each = senders * receivers * peers * part
            sent[crossing.rails_out] += each
            out.cross(crossing.up, each * len(nodes) / len(crossing.rails_out), peers * len(nodes))
        out.ports.update({node: list(sent.items()) for node in nodes})
    return _busier(cablings, out, out)


def route_in_network(links: Links, cablings: Mapping[str, Cabling], size: float) -> Routed:
    """Each switch sums what comes from below, so one copy of a rail's share goes up and one comes down."""
    kinds = set(cablings.values())
    shared = tuple(rail for rail, leaves in enumerate(zip(*kinds, strict=True)) if all(leaves))
    out = _Direction()
    out.ports.update({node: [(shared, size)] for node in cablings})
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
