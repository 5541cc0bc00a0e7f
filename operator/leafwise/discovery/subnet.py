"""An InfiniBand subnet, whichever tool printed it.

A dump has a record for each switch and adapter, with a line for each cabled port, so it shows every cable
from both ends. That is how a cut-off dump is told from a small one: some cable has lost its other end.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api.fabric import MAX_NAME_LENGTH, Transport
from leafwise.discovery import infiniband
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.fabric.names import natural_key

_GUID = re.compile(r"H-([0-9a-f]+)")
_MOST_ADAPTERS_LISTED = 20


class Port(NamedTuple):  # A tuple, as a large dump has some hundred thousand.
    peer: str
    peer_port: int
    rate: str
    """Such as ``4xHDR``."""
    line: int


@dataclass(frozen=True, slots=True)
class Record:
    kind: str
    """``switch``, ``ca`` or ``rt``."""
    description: str
    line: int
    ports: dict[int, Port]


class Subnet(NamedTuple):
    records: dict[str, Record]
    """By an ID such as ``S-0002c903007b78b0``."""
    warnings: tuple[str, ...] = ()


def survey(subnets: Sequence[Subnet]) -> CableSurvey:
    """A switch or adapter that is in several dumps counts once."""
    records = {node_id: record for subnet in subnets for node_id, record in subnet.records.items()}
    switches = infiniband.switch_names(
        {node_id: record.description for node_id, record in records.items() if record.kind == "switch"}
    )
    host_cables, warnings = _host_cables(records, switches)
    warnings += (warning for subnet in subnets for warning in subnet.warnings)
    cables: tuple[Cable, ...] = (*host_cables, *_switch_cables(records, switches))
    return CableSurvey(cables=cables, transport=Transport.INFINIBAND, warnings=tuple(warnings))


def partial_line(name: str, number: int) -> DiscoveryError:
    return DiscoveryError(f"{name} is truncated or damaged: line {number} is only part of a port")


def headless_port(name: str, number: int) -> DiscoveryError:
    return DiscoveryError(f"{name} is truncated: the port on line {number} has no switch or adapter above it")


def check_whole(name: str, records: Mapping[str, Record]) -> None:
    def truncated(cause: str) -> DiscoveryError:
        return DiscoveryError(f"{name} is truncated: {cause}. Save the whole output again")

    if not records:
        raise truncated("it has no switch or adapter")
    for node_id, record in records.items():
        if len(record.description) > MAX_NAME_LENGTH:
            raise DiscoveryError(
                f"{name}: line {record.line} has a description of over {MAX_NAME_LENGTH} characters"
            )
        if not record.ports:
            raise truncated(f"{node_id} on line {record.line} has no ports")
        for number, port in record.ports.items():
            if port.peer not in records:
                raise truncated(f"line {port.line} has a cable to {port.peer}, which is never described")
            back = records[port.peer].ports.get(port.peer_port)
            if back is None or (back.peer, back.peer_port) != (node_id, number):
                raise truncated(f"the cable on line {port.line} is missing from its other end, {port.peer}")
            if back.rate != port.rate and back.rate.startswith(port.rate):
                raise truncated(f"line {port.line} ends early")


def _switch_cables(records: Mapping[str, Record], switches: Mapping[str, str]) -> Iterator[SwitchCable]:
    for node_id, name in switches.items():
        for port in records[node_id].ports.values():
            if port.peer in switches and node_id < port.peer:
                yield SwitchCable(name, switches[port.peer], *_rate(port))


def _host_cables(
    records: Mapping[str, Record], switches: Mapping[str, str]
) -> tuple[list[HostCable], list[str]]:
    by_host: dict[str, list[HostCable]] = defaultdict(list)
    unnamed = []
    # By GUID, so that the order of the sweep cannot change the order of ports that have no device name.
    for node_id, record in sorted(records.items()):
        if record.kind != "ca" or infiniband.is_aggregation_node(record.description):
            continue
        named = infiniband.host_and_device(record.description)
        if named is None:
            unnamed.append(node_id)
            continue
        host, adapter = named
        for number, port in sorted(record.ports.items()):
            if port.peer in switches and _is_still_cabled(node_id, port, records):
                device = f"{adapter}:{number}" if adapter and number > 1 else adapter
                cable = HostCable(host, device, switches[port.peer], *_rate(port))
                by_host[host.lower()].append(cable)

    warnings = []
    if unnamed:
        warnings.append(_unnamed_warning(unnamed, records, switches))
    if shared := sorted(
        (host for host, cables in by_host.items() if _repeats_a_device(cables)), key=natural_key
    ):
        warnings.append(
            f"left out {len(shared)} host name(s) that several machines seem to share, as a device is "
            f"repeated: {', '.join(shared[:5])}"
        )
        for host in shared:
            del by_host[host]
    return [cable for cables in by_host.values() for cable in cables], warnings


def _unnamed_warning(
    unnamed: Sequence[str], records: Mapping[str, Record], switches: Mapping[str, str]
) -> str:
    """The GUID and the switch port are all that can lead someone to such an adapter."""
    places = []
    for node_id in unnamed[:_MOST_ADAPTERS_LISTED]:
        port = next(iter(records[node_id].ports.values()))
        guid = _GUID.fullmatch(node_id)
        adapter = f"0x{guid[1]}" if guid else "one"
        places.append(f"{adapter} on {switches.get(port.peer, port.peer)} port {port.peer_port}")
    if len(unnamed) > len(places):
        places.append(f"and {len(unnamed) - len(places)} more")
    return (
        f"left out {len(unnamed)} adapter(s) with no host name, such as "
        f"{records[unnamed[0]].description[:64]!r}: {', '.join(places)}; "
        "rdma-ndd on a host names its adapters"
    )


def _is_still_cabled(node_id: str, port: Port, records: Mapping[str, Record]) -> bool:
    """One program knows an adapter by its own GUID, another by its port's. The switch's last dump decides."""
    back = records[port.peer].ports.get(port.peer_port)
    return back is not None and back.peer == node_id


def _repeats_a_device(cables: list[HostCable]) -> bool:
    devices = [cable.device for cable in cables if cable.device]
    return len(set(devices)) < len(devices)


def _rate(port: Port) -> tuple[float | None, int | None]:
    return infiniband.link_gbps(port.rate), infiniband.lanes(port.rate)
