"""The readers of ``ibnetdiscover``: its records, plain or grouped by chassis, and the lines of ``-p``."""

import re

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import InputFile
from leafwise.discovery.subnet import Port, Record, Subnet, check_whole, headless_port, partial_line

_ID = r'"([A-Z]-[0-9A-F]{1,16})"'
# Some terminals' logs drop tabs, so no space is required between the fields.
_RECORD = re.compile(rf'(Switch|Ca|Rt)\s*[0-9]+\s*{_ID}(?:[^"]*"(.*)")?', re.IGNORECASE)
_PORT = re.compile(rf'\[([0-9]{{1,6}})\][^"]*{_ID}\[([0-9]{{1,6}})\]', re.IGNORECASE)
_PORT_START = re.compile(r'\[[0-9]+\](\(|\[ext|\s*")')
_RATE = re.compile(r"\b[0-9]{1,2}x\w+", re.IGNORECASE)
SIGNATURE = re.compile(rf"# Topology file:|\b(Switch|Ca)[ \t]*[0-9]+[ \t]*{_ID}", re.IGNORECASE)

_END = r"(CA|SW|RT)[ \t]+[0-9]+[ \t]+([0-9]{1,6})[ \t]+0x([0-9a-f]{16})"
_LINK = re.compile(rf"{_END}\s+(\S+)\s+(\S+)\s+-\s+{_END}\s+\(\s'(.*)'\s?\)$", re.IGNORECASE)
_IDLE_PORT = re.compile(rf"{_END}\s+\S+\s+\S+\s+'.*'$", re.IGNORECASE)
_LINK_START = re.compile(r"(CA|SW|RT)\s+[0-9]", re.IGNORECASE)
_KINDS = {"CA": ("ca", "H"), "SW": ("switch", "S"), "RT": ("rt", "R")}
PORTS_SIGNATURE = re.compile(rf"\b{_END}", re.IGNORECASE)


def parse(source: InputFile) -> Subnet:
    """Other lines are passed over: comments, GUIDs, chassis headings, a shell prompt, warnings."""
    records: dict[str, Record] = {}
    record = None
    for number, line in source.lines():
        if port := _PORT.match(line):
            if record is None:
                raise headless_port(source.name, number)
            rate = _RATE.search(line, line.rfind('"'))
            peer = port[2].capitalize()
            record.ports[int(port[1])] = Port(peer, int(port[3]), rate[0] if rate else "", number)
        elif header := _RECORD.match(line):
            record = records[header[2].capitalize()] = Record(header[1].lower(), header[3] or "", number, {})
        elif _PORT_START.match(line):
            raise partial_line(source.name, number)
    check_whole(source.name, records)
    return Subnet(records)


def parse_ports(source: InputFile) -> Subnet:
    records: dict[str, Record] = {}
    last_ports: list[tuple[str, int]] = []
    for number, line in source.lines():
        if near := PORTS_SIGNATURE.match(line):
            last_ports = [*last_ports[-1:], (near[3], int(near[2]))] if near[1].upper() == "SW" else []
        if link := _LINK.match(line):
            kind, prefix = _KINDS[link[1].upper()]
            description = link[9].partition("' - '")[0]
            record = records.setdefault(f"{prefix}-{link[3].lower()}", Record(kind, description, number, {}))
            peer = f"{_KINDS[link[6].upper()][1]}-{link[8].lower()}"
            record.ports[int(link[2])] = Port(peer, int(link[7]), link[4] + link[5], number)
        elif _LINK_START.match(line) and not _IDLE_PORT.match(line):
            raise partial_line(source.name, number)
    # A switch's ports count down to 1. A cut between its hosts and its uplinks leaves no cable half listed.
    if last_ports and last_ports[-1][1] > 1 and _is_counting_down(last_ports):
        raise DiscoveryError(f"{source.name} is truncated: it ends at port {last_ports[-1][1]} of a switch")
    check_whole(source.name, records)
    return Subnet(records)


def _is_counting_down(ports: list[tuple[str, int]]) -> bool:
    return len(ports) == 1 or ports[0] == (ports[1][0], ports[1][1] + 1)
