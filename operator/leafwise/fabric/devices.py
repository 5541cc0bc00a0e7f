"""The names by which a container's libraries select the ports of the Compute fabric.

RDMA libraries take a device such as mlx5_0, and socket libraries an interface such as eth1. A name of the
wrong sort would select nothing, so a Fabric whose names do not suit its transport counts as naming none.
"""

import re
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from leafwise.api.fabric import Transport
from leafwise.api.network import Role
from leafwise.fabric.graph import FabricGraph

_RDMA_DEVICE = re.compile(r"[a-z][a-z0-9_]*(:[0-9]+)?")
_INTERFACE = re.compile(r"[a-z][-a-zA-Z0-9_.]{0,14}")
_KERNEL_INTERFACE = re.compile(r"(eth|ib|bond|net)[0-9]+|en[opsxP][0-9].*")


class DeviceKind(Enum):
    RDMA = "RDMA device"
    INTERFACE = "network interface"


class Devices(NamedTuple):
    """What the Compute fabrics of a cluster call their ports."""

    rails: int = 0
    kinds: frozenset[DeviceKind] = frozenset()
    namings: frozenset[tuple[str, ...]] = frozenset()
    """Each way in which some node names its rails."""
    problem: str = ""
    """Why pods cannot be kept to some of the rails, as a clause with its fix."""


def device_kind(graph: FabricGraph) -> DeviceKind | None:
    """What this fabric's ports are named as. None unless every cabled port has a name that can be used."""
    names = graph.device_names
    interfaces = [name for name in names if _KERNEL_INTERFACE.fullmatch(name)]
    if graph.transport is Transport.ETHERNET or (graph.transport is None and interfaces):
        return DeviceKind.INTERFACE if all(map(_INTERFACE.fullmatch, names)) else None
    return DeviceKind.RDMA if not interfaces and all(map(_RDMA_DEVICE.fullmatch, names)) else None


def compute_devices(graphs: Iterable[FabricGraph]) -> Devices:
    compute = [graph for graph in graphs if graph.role is Role.COMPUTE]
    kinds = [device_kind(graph) for graph in compute]
    return Devices(
        rails=max((len(graph.rails) for graph in compute), default=0),
        kinds=frozenset(filter(None, kinds)),
        namings=frozenset(each.devices for graph in compute for each in graph.attachments.values()),
        problem=_unnamed(compute[kinds.index(None)]) if None in kinds else "",
    )


def _unnamed(graph: FabricGraph) -> str:
    is_ethernet = graph.transport is Transport.ETHERNET
    kind, example = (DeviceKind.INTERFACE, "eth1") if is_ethernet else (DeviceKind.RDMA, "mlx5_0")
    return (
        f"Fabric {graph.name} does not name the {kind.value} on each rail: "
        f"list them in its spec.rails, such as {example}"
    )
