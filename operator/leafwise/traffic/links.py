"""A fabric as links: what each can carry, and which ones lie between two nodes.

An uplink is all the cables from one switch to its parent, and is named after that switch. Rates are bytes of
payload a second, in one direction.
"""

from collections import Counter
from typing import NamedTuple

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Performance, Routing
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.ecmp import usable_share
from leafwise.traffic.transports import ASSUMED, BYTES_PER_GIGABIT

Rails = tuple[int, ...]
Cabling = tuple[str, ...]
"""The leaf on each rail; "" where there is no cable, or the job does not use it."""

# Shares of capacity need some rate to be worked out with. No time is shown that rests on this one.
_UNSTATED_LINK_GBPS = 100


class Crossing(NamedTuple):
    """The way from one cabling to another."""

    rails_out: Rails
    rails_in: Rails
    up: tuple[tuple[str, int], ...]
    """Each uplink on the way out, and how many of the rails take it."""
    down: tuple[tuple[str, int], ...]


class Links:
    def __init__(
        self,
        graph: FabricGraph,
        performance: Performance,
        transport: Transport | None = None,
        oversubscription: float | None = None,
    ) -> None:
        assumed = ASSUMED[transport or graph.transport or Transport.INFINIBAND]
        measured_gbps = performance.node_gbps and performance.node_gbps / len(graph.rails)
        link_gbps = graph.link_gbps or measured_gbps or _UNSTATED_LINK_GBPS
        port_gbps = measured_gbps or min(link_gbps * assumed.efficiency, assumed.port_ceiling_gbps)
        hop = (
            assumed.hop_microseconds if performance.hop_microseconds is None else performance.hop_microseconds
        )
        self.rate_is_known = bool(graph.link_gbps or measured_gbps)
        self.port_rate = port_gbps * BYTES_PER_GIGABIT
        self.hop_seconds = hop / 1e6
        self.hashes = (performance.routing or assumed.routing) is Routing.ECMP
        self._above = {leaf: _way_up(graph, leaf) for leaf in graph.leaves}
        self._crossings: dict[tuple[Cabling, Cabling], Crossing] = {}

        ports: Counter[str] = Counter()
        for leaves, hosts in Counter(each.leaves for each in graph.attachments.values()).items():
            for leaf in filter(None, leaves):
                ports.update(dict.fromkeys(self._above[leaf], hosts))
        cable_rate = max(link_gbps * assumed.efficiency, port_gbps) * BYTES_PER_GIGABIT
        self.capacity: dict[str, float] = {}
        self._cables: dict[str, int] = {}
        for name, below in ports.items():
            stated = graph.switches[name].uplink_gbps
            cables = stated / link_gbps if stated else below
            if oversubscription:
                cables = below / oversubscription if name in graph.leaves else below
            self.capacity[name] = cables * cable_rate
            self._cables[name] = max(1, round(cables))
        self.can_limit = frozenset(
            name
            for name, below in ports.items()
            if self.hashes or self.capacity[name] < below * self.port_rate * (1 - 1e-9)
        )
        """The uplinks that the ports below them could fill."""

    def usable(self, uplink: str, flows: int) -> float:
        """Its capacity, less what this many flows lose to hash collisions."""
        capacity = self.capacity[uplink]
        return capacity * usable_share(flows, self._cables[uplink]) if self.hashes else capacity

    def above(self, leaf: str) -> tuple[str, ...]:
        """The leaf, and every switch from there to the top."""
        return self._above[leaf]

    def crossing(self, source: Cabling, target: Cabling) -> Crossing:
        crossing = self._crossings.get((source, target))
        if crossing is None:
            pairs = rail_pairs(cabled_rails(source), cabled_rails(target))
            up: Counter[str] = Counter()
            down: Counter[str] = Counter()
            for rail_out, rail_in in pairs:
                ascent, descent = self._above[source[rail_out]], self._above[target[rail_in]]
                up.update(name for name in ascent if name not in descent)
                down.update(name for name in descent if name not in ascent)
            rails_out, rails_in = zip(*pairs, strict=True)
            crossing = Crossing(rails_out, rails_in, tuple(up.items()), tuple(down.items()))
            self._crossings[source, target] = crossing
        return crossing


def cabled_rails(cabling: Cabling) -> Rails:
    return tuple(rail for rail, leaf in enumerate(cabling) if leaf)


def rail_pairs(out: Rails, into: Rails) -> list[tuple[int, int]]:
    """Traffic keeps to its rail, as NCCL does, unless the two ends have none in common."""
    return [(rail, rail) for rail in out if rail in into] or list(zip(out, into, strict=False))


def _way_up(graph: FabricGraph, leaf: str) -> tuple[str, ...]:
    way = [leaf]
    while parent := graph.switches[way[-1]].parent:
        way.append(parent)
    return tuple(way)
