"""The reader of ``iblinkinfo``: plain, where a peer goes by its LID, and ``--line``, where by its GUID."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from leafwise.discovery import infiniband
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import InputFile
from leafwise.discovery.subnet import Port, Record, Subnet, check_whole, headless_port, partial_line

SIGNATURE = re.compile(r"\] {0,8}==\(|^[ \t]{0,40}Switch:? 0x[0-9a-f]{16} ", re.IGNORECASE | re.MULTILINE)

_HEADER = re.compile(r"(?:Switch:?\s+0x([0-9a-f]{16})|(CA|Router):)\s?(.*):$", re.IGNORECASE)
_NUMBERS = r"([0-9]{1,6})\s+([0-9]{1,6})\[[ 0-9]*\]"
_NEAR = re.compile(rf'(?:0x([0-9a-f]{{16}})\s+)?(?:"(.*)"\s+)?{_NUMBERS}\s*$', re.IGNORECASE)
_FAR = re.compile(rf'\s*(?:0x([0-9a-f]{{16}})\s+)?{_NUMBERS}\s+"(.*)"\s*\(.*\)$', re.IGNORECASE)
_NO_PEER = re.compile(r'\s*\[ *\]\s+""\s*\(.*\)$')
_RATE = re.compile(r"\s*([0-9]{1,2})X\s+([0-9]{1,3}(?:\.[0-9]+)?) Gbps", re.IGNORECASE)
_PORT_START = re.compile(r"0x[0-9a-f]{16}|[0-9]+\s+[0-9]+\[", re.IGNORECASE)


class LinkLine(NamedTuple):
    """One line. The far end is empty for a port with no cable."""

    guid: str
    description: str
    lid: int
    port: int
    rate: str = ""
    peer_guid: str = ""
    peer_lid: int = 0
    peer_port: int = 0
    peer_description: str = ""


def parse_line(line: str) -> LinkLine | None:
    near_text, _, rest = line.strip().partition("==(")
    state, _, far_text = rest.partition(")==>")
    near, far = _NEAR.match(near_text), _FAR.match(far_text)
    if not near or not (far or _NO_PEER.match(far_text)):
        return None
    here = ((near[1] or "").lower(), (near[2] or "").strip(), int(near[3]), int(near[4]))
    if not far:
        return LinkLine(*here)
    return LinkLine(*here, _rate(state), (far[1] or "").lower(), int(far[2]), int(far[3]), far[4].strip())


def _rate(state: str) -> str:
    """It prints a lane's signalling rate, which is up to 7% above the nominal one."""
    if match := _RATE.match(state):
        for name, gbps in infiniband.LANE_GBPS.items():
            if gbps <= float(match[2]) <= 1.07 * gbps:
                return f"{match[1]}x{name}"
    return ""


def parse(source: InputFile) -> Subnet:
    lines = list(_links(source))
    # With --line nothing says what is a switch, but each port of an adapter has a GUID of its own.
    ports = Counter(link.guid for _, _, link in lines)
    records: dict[str, Record] = {}
    ids: dict[object, str] = {}
    cabled = []
    for number, kind, link in lines:
        if link.peer_port:
            kind = kind or ("switch" if ports[link.guid] > 1 else "ca")
            node_id = ids[link.guid] = f"{'S' if kind == 'switch' else 'H'}-{link.guid}"
            if ids.setdefault((link.lid, link.description), node_id) != node_id and not link.peer_guid:
                raise DiscoveryError(
                    f"{source.name}: line {number} repeats LID {link.lid}, so its cables cannot be told "
                    "apart. Give one file for each subnet, or use `iblinkinfo --line`"
                )
            cabled.append((number, link, node_id))
            records.setdefault(node_id, Record(kind, link.description, number, {}))

    switches_only = all(record.kind == "switch" for record in records.values())
    for number, link, node_id in cabled:
        peer = ids.get(link.peer_guid or (link.peer_lid, link.peer_description))
        if peer is None:
            peer = f"{link.peer_description[:64]!r} at LID {link.peer_lid}"
            if switches_only and _is_adapter(link):
                peer = f"H-{node_id}-{link.port}"
                back = Port(node_id, link.port, link.rate, number)
                records[peer] = Record("ca", link.peer_description, number, {link.peer_port: back})
        records[node_id].ports[link.port] = Port(peer, link.peer_port, link.rate, number)
    check_whole(source.name, records)
    # A whole dump ends with the adapter that it was made from. With two switches a cut would have shown.
    switches = sum(record.kind == "switch" for record in records.values())
    ends_early = switches == 1 and records[cabled[-1][2]].kind == "switch"
    doubt = f"{source.name} does not end with an adapter, so it may be truncated without showing it"
    return Subnet(records, (doubt,) if switches_only or ends_early else ())


def _is_adapter(link: LinkLine) -> bool:
    return link.peer_port <= 2 and not link.peer_description.upper().startswith("MF0;")


def _links(source: InputFile) -> Iterator[tuple[int, str, LinkLine]]:
    """Each with its line number, and the kind that the heading above it gives."""
    heading = None
    for number, line in source.lines():
        if link := parse_line(line):
            if link.peer_guid or link.description:
                yield number, "", link
            elif heading is None:
                raise headless_port(source.name, number)
            else:
                kind = {"ca": "ca", "router": "rt", "": "switch"}[(heading[2] or "").lower()]
                guid = (heading[1] or link.guid).lower()
                yield number, kind, link._replace(guid=guid, description=heading[3].strip())
        elif header := _HEADER.match(line):
            heading = header
        elif _PORT_START.match(line):
            raise partial_line(source.name, number)
