"""Readings laid over the wiring: which measured port is on which rail and leaf."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from leafwise.api.fabric import Transport
from leafwise.api.network import Role
from leafwise.discovery.infiniband import switch_names
from leafwise.fabric.graph import Attachment, FabricGraph
from leafwise.placement.snapshot.wiring import Leaf, NetworkUse
from leafwise.telemetry.inventory import Inventory
from leafwise.telemetry.readings import Device, Readings, SwitchPort, Values

BYTES_PER_GBIT = 1e9 / 8
RDMA = (Transport.INFINIBAND, Transport.ROCE)


class Port(NamedTuple):
    node: str
    name: str
    graph: FabricGraph
    rail: int | None
    """None where the Fabric does not name its devices as the exporter does. Such a port may be unused."""
    leaf: str
    values: Values

    @property
    def line_rate(self) -> float:
        """In bytes a second; 0 when nobody says."""
        return self.values.get("port_rate") or (self.graph.link_gbps or 0) * BYTES_PER_GBIT

    def carries(self, use: NetworkUse) -> bool:
        role = self.graph.role
        on_rail = role is not Role.COMPUTE or not use.rails or self.rail is None or self.rail in use.rails
        return on_rail and role in (use.roles or Role)


class Survey:
    def __init__(self, inventory: Inventory, readings: Readings) -> None:
        self.inventory = inventory
        self.readings = readings
        self.ports = {node: tuple(self._ports_of(node)) for node in readings.nodes}
        self._leaves: dict[tuple[str, str], Leaf | None] = {}

    def leaves_of(self, node: str, use: NetworkUse) -> list[Leaf]:
        wiring = self.inventory.wiring
        return wiring.leaves(wiring.site(node).reach(use).footprint)

    @cached_property
    def nodes_under(self) -> dict[Leaf, set[str]]:
        nodes = defaultdict(set)
        for node in self.inventory.nodes:
            for graph, attachment in self.inventory.wiring.site(node).ports.values():
                for leaf in filter(None, attachment.leaves):
                    nodes[Leaf(graph.name, leaf)].add(node)
        return dict(nodes)

    @cached_property
    def uplinks(self) -> dict[Leaf, dict[SwitchPort, Values]]:
        """The ports of each leaf that lead to other switches."""
        uplinks: dict[Leaf, dict[SwitchPort, Values]] = defaultdict(dict)
        for port, values in self.readings.switch_ports.items():
            if port.to_switch and (leaf := self.leaf_named(port.switch, port.guid)):
                uplinks[leaf][port] = values
        return dict(uplinks)

    def leaf_named(self, description: str, guid: str = "") -> Leaf | None:
        """A switch under any of the names that discovery may have given it."""
        if (description, guid) not in self._leaves:
            node_id = "S-" + guid.removeprefix("0x")
            name = switch_names({node_id: description})[node_id]
            self._leaves[description, guid] = next(
                (
                    Leaf(graph.name, each)
                    for each in (f"{name}-{node_id}", node_id, name, description)
                    for graph in self.inventory.graphs
                    if each in graph.leaves
                ),
                None,
            )
        return self._leaves[description, guid]

    def _ports_of(self, node: str) -> Iterator[Port]:
        measured = self.readings.of(node).ports
        if not measured:
            return
        # Nodes that share a Site have the same leaves, but not always the same devices.
        fabrics = [
            (graph, attachment)
            for graph, _ in self.inventory.wiring.site(node).ports.values()
            if (attachment := graph.find(node))
        ]
        named = {device for _, attachment in fabrics for device in attachment.devices}
        for graph, attachment in fabrics:
            found = list(_named_ports(node, graph, attachment, measured))
            yield from found
            if not found and graph.role is Role.COMPUTE and graph.transport is not Transport.ETHERNET:
                leaves = set(filter(None, attachment.leaves))
                leaf = leaves.pop() if len(leaves) == 1 else ""
                for device, values in sorted(measured.items()):
                    if device.rdma and device.name not in named and not values.get("port_down"):
                        yield Port(node, device.name, graph, None, leaf, values)


def _named_ports(
    node: str, graph: FabricGraph, attachment: Attachment, measured: dict[Device, Values]
) -> Iterator[Port]:
    for rail, (name, leaf) in enumerate(zip(attachment.devices, attachment.leaves, strict=True)):
        values = measured.get(Device(name.removesuffix(":1"), rdma=True))
        # The kernel's counters for a network device do not see RDMA.
        if values is None and graph.transport not in RDMA:
            values = measured.get(Device(name, rdma=False))
        if leaf and values is not None:
            yield Port(node, name, graph, rail, leaf, values)
