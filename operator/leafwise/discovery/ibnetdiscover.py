"""The reader of ``ibnetdiscover`` output.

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
from leafwise.discovery.cables import Cable, DiscoveryError, HostCable, Survey, SwitchCable
from leafwise.discovery.sources import Source
from leafwise.fabric.names import natural_key

_ID = r'"([A-Z]-[0-9A-F]{1,16})"'
_RECORD = re.compile(rf'(Switch|Ca|Rt)\s+[0-9]+\s+{_ID}(?:[^"]*"(.*)")?', re.IGNORECASE)
_PORT = re.compile(rf'\[([0-9]{{1,6}})\][^"]*{_ID}\[([0-9]{{1,6}})\]', re.IGNORECASE)
_PORT_START = re.compile(r'\[[0-9]+\](\(|\[ext|\s+")')
_RATE = re.compile(r"\b[0-9]{1,2}x\w+", re.IGNORECASE)
_SIGNATURE = re.compile(rf"# Topology file:|\b(Switch|Ca)[ \t]+[0-9]+[ \t]+{_ID}", re.IGNORECASE)


class _Port(NamedTuple):  # A tuple, as a large dump has some hundred thousand.
    peer: str
    peer_port: int
    rate: str
    line: int


@dataclass(frozen=True, slots=True)
class _Record:
    kind: str
    description: str
    line: int
    ports: dict[int, _Port]


def recognises(source: Source) -> bool:
    return _SIGNATURE.search(source.text) is not None


def read(sources: Sequence[Source]) -> Survey:
    """One dump for each subnet of a fabric. A switch or adapter that is in several counts once."""
    records: dict[str, _Record] = {}
    for source in sources:
        parsed = _parse(source)
        _check_whole(source.name, parsed)
        records |= parsed
    switches = infiniband.switch_names(
        {node_id: record.description for node_id, record in records.items() if record.kind == "switch"}
    )
    host_cables, warnings = _host_cables(records, switches)
    cables: tuple[Cable, ...] = (*host_cables, *_switch_cables(records, switches))
    return Survey(cables=cables, transport=Transport.INFINIBAND, warnings=tuple(warnings))


def _parse(source: Source) -> dict[str, _Record]:
    """Other lines are passed over: comments, GUIDs, chassis headings, a shell prompt, warnings."""
    records: dict[str, _Record] = {}
    record = None
    for number, line in enumerate(map(str.strip, source.text.split("\n")), start=1):
        if port := _PORT.match(line):
            if record is None:
                raise DiscoveryError(
                    f"{source.name} is truncated: the port on line {number} has no switch or adapter above it"
                )
            rate = _RATE.search(line, line.rfind('"'))
            record.ports[int(port[1])] = _Port(
                _node_id(port[2]), int(port[3]), rate[0] if rate else "", number
            )
        elif header := _RECORD.match(line):
            if len(header[3] or "") > MAX_NAME_LENGTH:
                raise DiscoveryError(
                    f"{source.name}: line {number} has a description of over {MAX_NAME_LENGTH} characters"
                )
            record = records[_node_id(header[2])] = _Record(header[1].lower(), header[3] or "", number, {})
        elif _PORT_START.match(line):
            raise DiscoveryError(
                f"{source.name} is truncated or damaged: line {number} is only part of a port"
            )
    return records


def _node_id(text: str) -> str:
    return text.capitalize()


def _check_whole(name: str, records: Mapping[str, _Record]) -> None:
    def truncated(cause: str) -> DiscoveryError:
        return DiscoveryError(f"{name} is truncated: {cause}. Save the whole output of ibnetdiscover again")

    if not records:
        raise truncated("it has no switch or adapter")
    for node_id, record in records.items():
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


def _switch_cables(records: Mapping[str, _Record], switches: Mapping[str, str]) -> Iterator[SwitchCable]:
    for node_id, name in switches.items():
        for port in records[node_id].ports.values():
            if port.peer in switches and node_id < port.peer:
                yield SwitchCable(name, switches[port.peer], infiniband.link_gbps(port.rate))


def _host_cables(
    records: Mapping[str, _Record], switches: Mapping[str, str]
) -> tuple[list[HostCable], list[str]]:
    by_host: dict[str, list[HostCable]] = defaultdict(list)
    unnamed = []
    # By GUID, so that the order of the sweep cannot change the order of ports that have no device name.
    for _, record in sorted(records.items()):
        if record.kind != "ca" or infiniband.is_aggregation_node(record.description):
            continue
        named = infiniband.host_and_device(record.description)
        if named is None:
            unnamed.append(record.description)
            continue
        host, adapter = named
        for number, port in sorted(record.ports.items()):
            if port.peer in switches:
                device = f"{adapter}:{number}" if adapter and number > 1 else adapter
                cable = HostCable(host, device, switches[port.peer], infiniband.link_gbps(port.rate))
                by_host[host.lower()].append(cable)

    warnings = []
    if unnamed:
        warnings.append(
            f"left out {len(unnamed)} adapter(s) with no host name, such as {unnamed[0][:64]!r}; "
            "rdma-ndd on a host names its adapters"
        )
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


def _repeats_a_device(cables: list[HostCable]) -> bool:
    devices = [cable.device for cable in cables if cable.device]
    return len(set(devices)) < len(devices)
