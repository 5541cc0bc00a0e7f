"""The reader of CSV: a row for each cable, or a row for each host with the switch of each tier."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafwise.api.fabric import MAX_NAME_LENGTH
from leafwise.discovery import delimited
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.discovery.delimited import Header, plain
from leafwise.discovery.paths import SwitchPath, completed, is_placeholder, name_switches, uplinks
from leafwise.discovery.roles import DeviceRole, name_pattern, role_by_name, role_by_port
from leafwise.discovery.sources import InputFile
from leafwise.fabric.hostlist import HOST_NAME
from leafwise.fabric.names import natural_key, without_domain

_HOST = ("host", "hostname", "node", "nodename", "server", "servername", "ip")
_DEVICE = (
    "device",
    "hostdevice",
    "hostport",
    "localport",
    "nic",
    "hca",
    "interface",
    "ifname",
    "rail",
    "port",
)
_TIERS = (
    ("leaf", "leafswitch", "switch", "switchname", "tor", "asw"),
    ("spine", "spineswitch", "aggregation", "psw"),
    ("core", "coreswitch", "superspine", "dsw"),
)


class Columns(NamedTuple):
    """The headings that the user named. The others are found by their usual names."""

    host: str | None = None
    device: str | None = None
    switches: tuple[str, ...] = ()
    """The leaf first, then each tier above."""


class _Layout(NamedTuple):
    header: Header
    host: int
    device: int | None
    switches: tuple[int, ...]


class _Row(NamedTuple):
    host: str
    device: str
    path: SwitchPath
    place: str


def recognises(source: InputFile, columns: Columns) -> bool:
    return _find_layout(source, columns) is not None


def missing_heading(header: Header) -> str | None:
    """What a row of headings lacks, if it has one of the two that a table needs."""
    has_host, has_leaf = (header.column(names) is not None for names in (_HOST, _TIERS[0]))
    if has_host == has_leaf:
        return None
    if has_host:
        return "the leaf: head it `switch` or `leaf`, or name it with --switch-column"
    return "the host: head it `host` or `node`, or name it with --host-column"


def read(sources: Sequence[InputFile], columns: Columns) -> CableSurvey:
    ports: dict[object, _Row] = {}
    uncabled = []
    spellings: dict[str, str] = {}
    for row in _with_domains(_host_first([row for source in sources for row in _rows(source, columns)])):
        if not row.path:
            uncabled.append(row.place)
            continue
        # Typed in two ways, one leaf would become two that seem not to share anything.
        row = row._replace(path=tuple(spellings.setdefault(name.casefold(), name) for name in row.path))
        first = ports.setdefault((row.host.lower(), row.device.lower() or row.path), row)
        if first.path != row.path:
            raise DiscoveryError(
                f"{row.place}: {row.host} {row.device} is on {'/'.join(row.path)}, "
                f"but on {'/'.join(first.path)} at {first.place}"
            )

    paths = completed({row.path for row in ports.values()})
    names = name_switches(paths.values())
    # A list of all cables has the uplinks too. Hosts and switches that are only numbered may just be alike.
    switches = {path[0].casefold(): names[path] for path in paths.values() if len(path) == 1}
    cables: list[HostCable] = []
    trunks: list[Cable] = []
    for row in ports.values():
        leaf = names[paths[row.path]]
        if not row.host.isdigit() and (switch := switches.get(row.host.casefold(), leaf)) != leaf:
            trunks.append(SwitchCable(switch, leaf))
        else:
            cables.append(HostCable(row.host, row.device, leaf))
    # With no device column, the order of a host's rows must not decide its rails.
    cables.sort(key=lambda cable: natural_key(cable.switch))
    warning = f"left out {len(uncabled)} row(s) with no switch, such as {uncabled[0]}" if uncabled else ""
    return CableSurvey(cables=(*cables, *trunks, *uplinks(names)), warnings=(warning,) if warning else ())


def _with_domains(rows: Sequence[_Row]) -> Iterator[_Row]:
    """A host that has its domain in some rows has it in all."""
    whole: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if (short := without_domain(row.host)) != row.host:
            whole[short.lower()].setdefault(row.host.lower(), row.host)
    for row in rows:
        host, *others = whole[row.host.lower()].values() or [row.host]
        if others and row.path:
            raise DiscoveryError(
                f"{row.place}: {row.host} could be {host} or {others[0]}: give it its domain"
            )
        yield row._replace(host=host)


def _host_first(rows: Sequence[_Row]) -> list[_Row]:
    """Turns round the rows that have a switch under the hosts, and a host under the switches.

    Such a row looks like an uplink, which would make the host a spine. It is told from one by the other rows,
    which have the same two kinds of name the right way round.
    """
    cabled = [row for row in rows if len(row.path) == 1]
    from_switches = {row for row in cabled if _starts_at_a_switch(row)}
    if not from_switches:
        return list(rows)
    usual = {
        (name_pattern(row.host), name_pattern(row.path[0])) for row in cabled if row not in from_switches
    }
    turned = {}
    for row in (row for row in cabled if row in from_switches):
        switch, host = row.host, row.path[0]
        kinds = name_pattern(host), name_pattern(switch)
        if kinds not in usual or kinds[0] == kinds[1] or role_by_name(host) is DeviceRole.SWITCH:
            continue
        if row.device or not HOST_NAME.fullmatch(host):
            raise DiscoveryError(
                f"{row.place} has the host {host} under the switches: swap its ends, or head the columns "
                "Device A, Port A, Device B and Port B"
            )
        turned[row] = row._replace(host=host, path=(switch,))
    return [turned.get(row, row) for row in rows]


def _starts_at_a_switch(row: _Row) -> bool:
    return (role_by_name(row.host) or role_by_port(row.device)) is DeviceRole.SWITCH


def _find_layout(source: InputFile, columns: Columns) -> _Layout | None:
    for header in delimited.possible_headers(source):
        host = header.column([columns.host] if columns.host else _HOST)
        tiers = [header.column(names) for names in [[name] for name in columns.switches] or _TIERS]
        device = header.column([columns.device] if columns.device else _DEVICE)
        unfound = (columns.switches and None in tiers) or (columns.device and device is None)
        if host is None or tiers[0] is None or unfound:
            continue
        # After the switch's column, a plain "port" is the switch's.
        if not columns.device and device is not None and header.names[device] == "port" and device > tiers[0]:
            device = None
        switches = tuple(tier for tier in tiers if tier is not None)
        return _Layout(header, host, None if device in (host, *switches) else device, switches)
    return None


def _rows(source: InputFile, columns: Columns) -> Iterator[_Row]:
    layout = _find_layout(source, columns)
    assert layout is not None
    _check_one_leaf_column(source, layout, named=bool(columns.switches))
    needed = max(layout.host, layout.device or 0, *layout.switches) + 1
    for place, cells in delimited.rows(source, layout.header):
        if len(cells) == 1 and not HOST_NAME.fullmatch(cells[0]):
            continue  # A note or a shell prompt.
        if delimited.is_totals(cells, layout.host):
            yield _Row("", "", (), place)
            continue
        delimited.check_width(place, cells, layout.header, needed)
        host, device = cells[layout.host], "" if layout.device is None else cells[layout.device]
        named = [cells[tier] for tier in layout.switches]
        path = () if is_placeholder(named[0]) else tuple(n for n in named if not is_placeholder(n))
        if max(map(len, (host, device, *path))) > MAX_NAME_LENGTH:
            raise DiscoveryError(f"{place} has a name of over {MAX_NAME_LENGTH} characters")
        if path and not HOST_NAME.fullmatch(host):
            heading = layout.header.cells[layout.host]
            raise DiscoveryError(f"{place}: {host!r} under {heading!r} is not a host name")
        # With its host's name in it, a port would be named differently on every host.
        yield _Row(host, device.removeprefix(f"{host} "), path, place)


def _check_one_leaf_column(source: InputFile, layout: _Layout, *, named: bool) -> None:
    """To pass over a dual-homed host's other leaf would hide what it shares."""
    header = layout.header
    again = re.compile(re.escape(header.names[layout.switches[0]]) + ("" if named else "([0-9]|b)?"))
    for index, heading in enumerate(header.cells):
        if index not in layout.switches and again.fullmatch(plain(heading)):
            raise DiscoveryError(
                f"{source.name}: line {header.line} has a second column of leaves, {heading!r}: "
                "give each cable a row of its own"
            )
