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
from leafwise.api.partition import Lanes
from leafwise.fabric.graph import FabricGraph

# A site can rename either sort. So a name is judged by whether it is plainly of another sort.
_RDMA_DEVICE = re.compile(r"[a-z][a-zA-Z0-9_]*(:[0-9]+)?")
_INTERFACE = re.compile(r"[a-z][-a-zA-Z0-9_.]{0,14}")
_KNOWN_RDMA_DEVICE = re.compile(
    r"(mlx[0-9]_|mthca|hfi1_|qib|bnxt_re|ionic_|irdma|erdma_|efa_|rdmap|rxe|siw|roce[_Ppos]|(ib|iw)[Ppos][0-9]).*"
)
_KNOWN_INTERFACE = re.compile(
    r"(eth|em|ib|bond|team|net|hsn|rdma)[0-9]+([._].*)?|eth_.*|en([Ppos][0-9]|x[0-9a-f]).*|p[0-9]+p[0-9].*"
)
_LABEL_IN_A_PLAN = re.compile(r"(hca|nic|rail|port|p)_?[0-9]+(:[0-9]+)?")


class DeviceKind(Enum):
    RDMA = "RDMA device"
    INTERFACE = "network interface"


class Devices(NamedTuple):
    """What the Compute fabrics of a cluster call their ports, and what those are."""

    rails: int = 0
    kinds: frozenset[DeviceKind] = frozenset()
    namings: frozenset[tuple[str, ...]] = frozenset()
    """Each way in which some node names its rails."""
    problem: str = ""
    """Why pods cannot be kept to some of the rails, as a clause with its fix."""
    transports: frozenset[Transport] = frozenset()
    """Of those that state one."""


def lane_problem(lanes: Lanes, transport: Transport) -> tuple[str, str] | None:
    """Why switches of this transport cannot tell the lanes apart: a CamelCase reason, and a clause that
    follows "Fabric NAME" and ends with the fix."""
    if transport is Transport.ETHERNET:
        text = "is plain Ethernet, and only RDMA libraries mark their packets: lanes need InfiniBand or RoCE"
        return "NoRdma", text
    is_roce = transport is Transport.ROCE
    latency, bulk = (each.dscp if is_roce else each.service_level for each in (lanes.latency, lanes.bulk))
    goes_by = f"is {transport}, whose switches go by {'trafficClass' if is_roce else 'serviceLevel'}"
    if latency is None:
        return "MarkMissing", f"{goes_by}, which partition.lanes lacks: give latency and bulk one each"
    if latency == bulk:
        where = " in the upper six bits" * is_roce
        return (
            "MarksAlike",
            f"{goes_by}, which is the same for both of partition.lanes: make them differ{where}",
        )
    return None


def device_kind(graph: FabricGraph) -> DeviceKind | None:
    """What this fabric's ports are named as. None unless every cabled port has a name that can be used.

    `HCA-1`, from an InfiniBand node description, is no such name: only the host knows which device it means.
    """
    names = graph.device_names
    if _wanted_kind(graph) is DeviceKind.INTERFACE:
        return DeviceKind.INTERFACE if all(map(_is_interface, names)) else None
    # With no transport, only the names show that there is RDMA at all.
    is_rdma = graph.transport is not None or all(map(_KNOWN_RDMA_DEVICE.match, names))
    return DeviceKind.RDMA if is_rdma and all(map(_is_rdma_device, names)) else None


def _wanted_kind(graph: FabricGraph) -> DeviceKind:
    if graph.transport is None:
        has_interfaces = any(map(_KNOWN_INTERFACE.fullmatch, graph.device_names))
    else:
        has_interfaces = graph.transport is Transport.ETHERNET
    return DeviceKind.INTERFACE if has_interfaces else DeviceKind.RDMA


def _is_interface(name: str) -> bool:
    return bool(_INTERFACE.fullmatch(name)) and not _KNOWN_RDMA_DEVICE.match(name)


def _is_rdma_device(name: str) -> bool:
    is_other = _KNOWN_INTERFACE.fullmatch(name.partition(":")[0]) or _LABEL_IN_A_PLAN.fullmatch(name)
    return bool(_RDMA_DEVICE.fullmatch(name)) and not is_other


def compute_devices(graphs: Iterable[FabricGraph]) -> Devices:
    compute = [graph for graph in graphs if graph.role is Role.COMPUTE]
    kinds = [device_kind(graph) for graph in compute]
    return Devices(
        rails=max((len(graph.rails) for graph in compute), default=0),
        kinds=frozenset(filter(None, kinds)),
        namings=frozenset(each.devices for graph in compute for each in graph.attachments.values()),
        problem=_unnamed(compute[kinds.index(None)]) if None in kinds else "",
        transports=frozenset(graph.transport for graph in compute if graph.transport),
    )


def _unnamed(graph: FabricGraph) -> str:
    """A Fabric that is discovered needs spec.wiring, because discovery keeps the names that it finds whatever
    spec.rails says."""
    names = graph.device_names
    if graph.transport is Transport.ETHERNET and all(map(_KNOWN_RDMA_DEVICE.match, names)):
        return f"Fabric {graph.name} names RDMA devices, but its transport is Ethernet: set it to RoCE"
    if graph.transport is None and all(map(_is_rdma_device, names)):
        return (
            f"Fabric {graph.name} does not say whether {min(names)} is an RDMA device: set its spec.transport"
        )
    kind = _wanted_kind(graph)
    example = "mlx5_0" if kind is DeviceKind.RDMA else "eth1"
    is_usable = _is_rdma_device if kind is DeviceKind.RDMA else _is_interface
    if graph.is_discovered:
        fix = "write out its spec.wiring, and list them in its spec.rails"
    elif all(is_usable(name) or name in graph.rails for name in names):
        fix = "list them in its spec.rails"
    else:
        fix = "list them in the rails of each entry that has its own"
    return f"Fabric {graph.name} does not name the {kind.value} on each rail: {fix}, such as {example}"
