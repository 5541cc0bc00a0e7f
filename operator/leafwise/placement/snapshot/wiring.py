"""Where each node sits on the fabrics, and which leaves its traffic touches.

A footprint is an integer with one bit for each lane of each leaf, so "do these conflict?" is a single AND. A
pod that keeps to no lane takes both the bulk and the latency lane. No bulk pod takes the unprotected one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from leafwise.api.network import Network, Role, TrafficClass
from leafwise.api.partition import Lane
from leafwise.api.traffic import Performance
from leafwise.fabric.devices import Devices, compute_devices
from leafwise.fabric.graph import Attachment, FabricGraph
from leafwise.fabric.names import label_value
from leafwise.traffic.links import Links

Footprint = int

_BOTH_LANES = (Lane.BULK, Lane.LATENCY)


class Leaf(NamedTuple):
    fabric: str
    name: str


class NetworkUse(NamedTuple):
    """The fabrics and rails that a workload sends on.

    No roles means every fabric that the node is on; no rails means every rail of the Compute fabric.
    """

    roles: tuple[Role, ...] = ()
    rails: tuple[int, ...] = ()
    narrowed: bool = False
    """Whether the partition chose the rails. A node then needs a cable on only one of them."""
    lane: Lane | None = None

    @classmethod
    def of(cls, network: Network, traffic_class: TrafficClass) -> "NetworkUse":
        default = (Role.COMPUTE,) if traffic_class is TrafficClass.BULK else ()
        roles = tuple(role for role in Role if role in (network.roles or default))
        return cls(roles, tuple(sorted(network.rails or ())))

    def as_network(self) -> Network:
        return Network(roles=self.roles or None, rails=self.rails or None)

    @property
    def is_partitioned(self) -> bool:
        """Whether it leaves part of its leaf group to the other class."""
        return self.narrowed or self.lane is not None

    def sends_on(self, role: Role) -> bool:
        return role in self.roles or not self.roles

    def given_up(self, rail_count: int) -> tuple[int, ...]:
        """The rails of the Compute fabric that it keeps off."""
        return tuple(rail for rail in range(rail_count) if self.rails and rail not in self.rails)

    def narrowed_to(self, rails: tuple[int, ...]) -> "NetworkUse":
        return self._replace(rails=rails, narrowed=True)


EVERY_FABRIC = NetworkUse()
COMPUTE_ONLY = NetworkUse((Role.COMPUTE,))


class Reach(NamedTuple):
    """The leaves, leaf group and spine that a NetworkUse touches from one Site.

    Spine and group are written FABRIC/NAME.
    """

    footprint: Footprint
    fabric: str
    spine: str
    group: str
    gap: str | None
    """Why the footprint cannot be trusted, worded to follow a count of nodes."""
    spill: int = 0
    """How many cables from nodes of other groups end on these leaves. It is 0 unless a node is miscabled."""
    narrowed: bool = False
    lane: Lane | None = None


Ports = dict[Role, tuple[FabricGraph, Attachment]]


class Site:
    """The cabling of a node on every fabric. Identically cabled nodes share one, compared by identity."""

    __slots__ = ("_reaches", "_wiring", "off_compute", "order", "ports")

    def __init__(self, wiring: "Wiring", ports: Ports) -> None:
        self._wiring = wiring
        self._reaches: dict[NetworkUse, Reach] = {}
        self.ports = ports
        self.order = _cabling(ports)
        self.off_compute = Role.COMPUTE in wiring.roles and Role.COMPUTE not in ports

    def reach(self, use: NetworkUse) -> Reach:
        reach = self._reaches.get(use)
        if reach is None:
            reach = self._reaches[use] = self._compute_reach(use)
        return reach

    def _compute_reach(self, use: NetworkUse) -> Reach:
        needed = (*use.roles, Role.COMPUTE) if use.rails and not use.narrowed else use.roles
        gap = next((f"not on a {role} fabric" for role in needed if role not in self.ports), None)
        used = [self.ports[role] for role in use.roles or Role if role in self.ports]
        if not used:
            return Reach(0, "", "", "", gap or "not on any fabric")
        leaves: list[Leaf] = []
        footprint = 0
        for graph, attachment in used:
            names = attachment.leaves
            if graph.role is Role.COMPUTE and use.rails:
                names = tuple(names[rail] if rail < len(names) else "" for rail in use.rails)
                if "" in names and not (use.narrowed and any(names)):
                    gap = f"with no cable on rail {use.rails[names.index('')]}"
            on_fabric = [Leaf(graph.name, name) for name in names if name]
            leaves += on_fabric
            # Only the collective libraries mark their packets, and only the Compute fabric has lanes.
            has_lane = use.lane is Lane.UNPROTECTED or graph.role is Role.COMPUTE
            footprint |= self._wiring.footprint(
                on_fabric, (use.lane,) if use.lane and has_lane else _BOTH_LANES
            )
        graph, nearest = used[0]
        fabric = graph.name
        spill = sum(self._wiring.strays(leaf, nearest.group) for leaf in leaves if leaf.fabric == fabric)
        spine, group = f"{fabric}/{nearest.spine}", f"{fabric}/{nearest.group}"
        return Reach(footprint, fabric, spine, group, gap, spill, use.narrowed, use.lane)


def _cabling(ports: Ports) -> tuple[tuple[str, ...], ...]:
    return tuple((graph.name, each.spine, each.group, *each.leaves) for graph, each in ports.values())


class Wiring:
    """The fabrics of a cluster. Several may have one role; a node is on the first that knows it."""

    def __init__(self, graphs: Iterable[FabricGraph] = ()) -> None:
        self.graphs = tuple(graphs)
        self.roles = frozenset(graph.role for graph in self.graphs)
        self._leaves = sorted(Leaf(graph.name, name) for graph in self.graphs for name in graph.leaves)
        self._bit = {leaf: index for index, leaf in enumerate(self._leaves)}
        self._first_bit = {lane: index * len(self._leaves) for index, lane in enumerate(Lane)}
        self._sites: dict[object, Site] = {}
        self._site_of: dict[str, Site] = {}
        self._group_of: dict[NetworkUse, dict[str, str]] = defaultdict(dict)

    def site(self, node: str) -> Site:
        site = self._site_of.get(node)
        if site is None:
            ports: Ports = {}
            for role in Role:
                for graph in self.graphs:
                    if graph.role is role and role not in ports and (attachment := graph.find(node)):
                        ports[role] = (graph, attachment)
            site = self._site_of[node] = self._sites.setdefault(_cabling(ports), Site(self, ports))
        return site

    @cached_property
    def devices(self) -> Devices:
        return compute_devices(self.graphs)

    @cached_property
    def compute_links(self) -> Links:
        """The rates of the first Compute fabric, which must exist."""
        graph = next(each for each in self.graphs if each.role is Role.COMPUTE)
        return Links(graph, graph.performance or Performance())

    def compute_graph(self, node: str) -> FabricGraph | None:
        port = self.site(node).ports.get(Role.COMPUTE)
        return port[0] if port else None

    def count_by_group(self, nodes: Sequence[str], use: NetworkUse) -> Counter[str]:
        known = self._group_of[use]
        try:
            return Counter(map(known.__getitem__, nodes))
        except KeyError:
            known.update({node: self.site(node).reach(use).group for node in nodes})
            return self.count_by_group(nodes, use)

    def strays(self, leaf: Leaf, group: str) -> int:
        """How many cables on this leaf come from nodes outside the group."""
        groups = self._groups_on[leaf]
        return groups.total() - groups[group]

    @cached_property
    def _groups_on(self) -> dict[Leaf, Counter[str]]:
        groups: dict[Leaf, Counter[str]] = defaultdict(Counter)
        for graph in self.graphs:
            cablings = Counter((each.leaves, each.group) for each in graph.attachments.values())
            for (leaves, group), hosts in cablings.items():
                for name in leaves:
                    groups[Leaf(graph.name, name)][group] += hosts
        return groups

    def named(self, names: Iterable[str]) -> Footprint:
        """The leaves with these names, as a Fabric or a node label spells them, on any fabric."""
        wanted = set(names)
        if not wanted:
            return 0
        return self.footprint(leaf for leaf in self._leaves if {leaf.name, label_value(leaf.name)} & wanted)

    def footprint(self, leaves: Iterable[Leaf], lanes: Iterable[Lane] = Lane) -> Footprint:
        bits = sum(1 << self._bit[leaf] for leaf in set(leaves))
        return sum(bits << self._first_bit[lane] for lane in lanes)

    def in_any_lane(self, footprint: Footprint) -> int:
        """One bit for each leaf that the footprint touches, to count or compare the switches themselves."""
        count = len(self._leaves)
        return (footprint | footprint >> count | footprint >> 2 * count) & ((1 << count) - 1)

    def leaves(self, footprint: Footprint = -1) -> list[Leaf]:
        bits = f"{self.in_any_lane(footprint):b}"[::-1]
        return [self._leaves[found.start()] for found in re.finditer("1", bits)]

    def lacks(self, use: NetworkUse) -> str | None:
        """The Fabric or rail that the cluster lacks for this use, as part of a message, or None."""
        if not self.graphs:
            return "the cluster has no Fabric: apply the output of `leafwise discover`"
        for role in use.roles:
            if role not in self.roles:
                return f"the cluster has no Fabric with role {role}"
        if not use.rails or use.narrowed:
            return None
        rails = self.devices.rails
        if use.rails[-1] >= rails:
            return f"there is no rail {use.rails[-1]}: the Compute fabric has {rails}, counted from 0"
        return None
