"""The reader of tables with a device and a port for each end of a cable: NetBox's, and UFM's NDT files."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafwise.discovery import delimited, ends
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.delimited import Header
from leafwise.discovery.ends import End, LeftOut, Link
from leafwise.discovery.roles import role_by_name
from leafwise.discovery.sources import InputFile
from leafwise.discovery.table import Columns

_SIDES = (
    ("side a", "side b"),
    ("termination a", "termination b"),
    ("a", "b"),
    ("a", "z"),
    ("a side", "b side"),
    ("a side", "z side"),
    ("a end", "b end"),
    ("a end", "z end"),
    ("start", "end"),
    ("source", "destination"),
    ("source", "dest"),
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("local", "remote"),
    ("1", "2"),
)
_DEVICE = ("device", "device name", "host", "hostname", "node", "parent")
_PORT = ("port", "port name", "interface", "termination")
_NOT_DATA = re.compile(
    r"(dcim\W*)?(power|console( ?server)?) ?(port|outlet|feed)?|serial|mgmt|management", re.IGNORECASE
)
_PANEL_PORT = re.compile(r"(dcim\W*)?(front|rear)(port|\b|[0-9_])(?!end)", re.IGNORECASE)
_PANEL = re.compile(r"(?<![a-z])(patch|panel)|^pp[-_ ]?[0-9]", re.IGNORECASE)
_OUT_OF_USE = {"decommissioning", "disabled", "disconnected"}


class _Side(NamedTuple):
    """The columns of one end."""

    device: int
    port: int | None
    port_type: int | None
    role: int | None


class _Layout(NamedTuple):
    header: Header
    near: _Side
    far: _Side


def recognises(source: InputFile, columns: Columns) -> bool:
    return _find_layout(source, columns) is not None


def read(sources: Sequence[InputFile], columns: Columns, hosts: Sequence[str]) -> CableSurvey:
    left_out = LeftOut()
    links = [link for source in sources for link in _links(source, columns, left_out)]
    return ends.survey(links, left_out, hosts, host_first=bool(columns.host))


def missing_heading(header: Header) -> str | None:
    """What a row of headings lacks, if it has a part of a cable list's."""
    for sides in _SIDES:
        for side, other in (sides, sides[::-1]):
            found = _side(header, side)
            if found and found.port is not None and not _side(header, other):
                return f"the device at the other end from {header.cells[found.device]!r}"
    if header.column(["termination a"]) is not None:
        return "Device A and Device B: export all of NetBox's columns"
    return None


def _find_layout(source: InputFile, columns: Columns) -> _Layout | None:
    for header in delimited.possible_headers(source):
        # An NDT file marks its first column with "#Fields:".
        header = header._replace(names=[name.removeprefix("fields") for name in header.names])
        for first, second in _SIDES:
            near, far = _side(header, first), _side(header, second)
            if near and far:
                layout = _as_named(_Layout(header, near, far), columns)
                if layout:
                    return layout
    return None


def _side(header: Header, side: str) -> _Side | None:
    def column(words: Sequence[str]) -> int | None:
        return header.column([name for word in words for name in (side + word, word + side)])

    device, port = column(_DEVICE), column(_PORT)
    if device is None:
        # NetBox 2 heads the device "Side A", beside "Termination A".
        device = header.column([f"side{side}", side]) if port is not None else None
    elif port is None:
        port = column(["name"])
    if device is None:
        return None
    return _Side(device, port, column(["type", "termination type"]), column(["role", "device role"]))


def _as_named(layout: _Layout, columns: Columns) -> _Layout | None:
    """With the hosts' side first. None if the user named columns that are not the two ends."""
    header, near, far = layout
    if not any(columns):
        return layout
    host, switch = header.column([columns.host or ""]), header.column(columns.switches)
    if host == far.device:
        near, far = far, near
    if (host, switch) != (near.device, far.device) or len(columns.switches) > 1:
        return None
    if columns.device and header.column([columns.device]) != near.port:
        return None
    return _Layout(header, near, far)


def _links(source: InputFile, columns: Columns, left_out: LeftOut) -> Iterator[Link]:
    layout = _find_layout(source, columns)
    assert layout is not None
    header = layout.header
    needed = 1 + max(max(side.device, side.port or 0) for side in (layout.near, layout.far))
    status, cable_type = header.column(["status", "state"]), header.column(["link type", "type"])
    is_ndt = header.column(["startdevice"]) is not None
    for place, cells in delimited.rows(source, header):
        is_note = len(cells) == 1 and " " in cells[0]
        if is_note or delimited.is_totals(cells, layout.near.device):
            continue
        if _OUT_OF_USE & {_cell(cells, status).lower(), *(cell.lower() for cell in cells[-2:])}:
            left_out.add("that are out of use", place)
            continue
        delimited.check_width(place, cells, header, needed)
        types = [_cell(cells, side.port_type) for side in (layout.near, layout.far)]
        if any(map(_NOT_DATA.fullmatch, (*types, _cell(cells, cable_type)))):
            left_out.add("for management, power or a console", place)
        elif any(_is_panel(cells, side) for side in (layout.near, layout.far)):
            left_out.add("to a patch panel, which is not traced (export the interface connections)", place)
        elif is_ndt and any("," in _cell(cells, side.port) for side in (layout.near, layout.far)):
            raise DiscoveryError(f"{place} has several ports in one cell: give each link a row of its own")
        else:
            yield from _pairs(place, _ends(place, cells, layout.near), _ends(place, cells, layout.far))


def _cell(cells: list[str], index: int | None) -> str:
    return cells[index] if index is not None and index < len(cells) else ""


def _is_panel(cells: list[str], side: _Side) -> bool:
    ports = (_cell(cells, side.port_type), _cell(cells, side.port))
    return any(map(_PANEL_PORT.match, ports)) or bool(_PANEL.search(cells[side.device]))


def _ends(place: str, cells: list[str], side: _Side) -> list[End]:
    """NetBox lists the several ends of a breakout cable in one cell, with commas between them."""
    devices = [name.strip() for name in cells[side.device].split(",")]
    ports = [name.strip() for name in _cell(cells, side.port).split(",")]
    if len(devices) == 1:
        devices *= len(ports)
    if len(devices) != len(ports):
        raise DiscoveryError(f"{place} has {len(devices)} devices and {len(ports)} port(s) at one end")
    role = role_by_name(_cell(cells, side.role))
    return [End(device, port, role) for device, port in zip(devices, ports, strict=True)]


def _pairs(place: str, near: list[End], far: list[End]) -> list[Link]:
    if len(near) == 1:
        near = near * len(far)
    elif len(far) == 1:
        far = far * len(near)
    if len(near) != len(far):
        raise DiscoveryError(
            f"{place} joins {len(near)} ports to {len(far)}: give each link a row of its own"
        )
    return [Link(one, other, place) for one, other in zip(near, far, strict=True)]
