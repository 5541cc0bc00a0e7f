"""The reader of CSV: a row for each cable, or a row for each host with the switch of each tier."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafwise.api.fabric import MAX_NAME_LENGTH
from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, SwitchCable
from leafwise.discovery.paths import SwitchPath, completed, is_placeholder, name_switches, uplinks
from leafwise.discovery.sources import InputFile
from leafwise.fabric.hostlist import HOST_NAME
from leafwise.fabric.names import natural_key, without_domain

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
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
_TOTALS = re.compile(r"(grand |sub-?)?(totals?|sum|count):?( [0-9][0-9.,']*( [a-z]+)?)+", re.IGNORECASE)
_RULE = re.compile(r"[-:=+]*")


class Columns(NamedTuple):
    """The headings that the user named. The others are found by their usual names."""

    host: str | None = None
    device: str | None = None
    switches: tuple[str, ...] = ()
    """The leaf first, then each tier above."""


class _Layout(NamedTuple):
    delimiter: str
    heading_line: int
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


def read(sources: Sequence[InputFile], columns: Columns) -> CableSurvey:
    ports: dict[object, _Row] = {}
    uncabled = []
    spellings: dict[str, str] = {}
    for row in _with_domains([row for source in sources for row in _rows(source, columns)]):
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


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_layout(source: InputFile, columns: Columns) -> _Layout | None:
    lines = itertools.islice(io.StringIO(source.text[:1_000_000]), _MOST_TITLE_ROWS)
    # Spaces come last: a title may read like a heading, and tabs are often turned into them.
    for (number, line), delimiter in sorted(
        itertools.product(enumerate(lines, start=1), _DELIMITERS + " "), key=lambda each: each[1] == " "
    ):
        headings = [_plain(cell) for cell in _cells(line, delimiter)]
        host = _index(headings, [columns.host] if columns.host else _HOST)
        tiers = [_index(headings, names) for names in [[name] for name in columns.switches] or _TIERS]
        device = _index(headings, [columns.device] if columns.device else _DEVICE)
        unfound = (columns.switches and None in tiers) or (columns.device and device is None)
        if host is None or tiers[0] is None or unfound:
            continue
        # After the switch's column, a plain "port" is the switch's.
        if not columns.device and device is not None and headings[device] == "port" and device > tiers[0]:
            device = None
        switches = tuple(tier for tier in tiers if tier is not None)
        return _Layout(delimiter, number, host, None if device in (host, *switches) else device, switches)
    return None


def _index(headings: list[str], names: Sequence[str]) -> int | None:
    return next((headings.index(name) for name in map(_plain, names) if name in headings), None)


def _rows(source: InputFile, columns: Columns) -> Iterator[_Row]:
    layout = _find_layout(source, columns)
    assert layout is not None
    records = _records(source, layout)
    _, headings = next(records)
    _check_one_leaf_column(source, layout, headings, named=bool(columns.switches))
    needed = max(layout.host, layout.device or 0, *layout.switches) + 1
    for number, cells in records:
        place = f"{source.name}: line {number}"
        if all(map(_RULE.fullmatch, cells)) or cells == headings or cells[0].startswith("#"):
            continue
        if len(cells) == 1 and not HOST_NAME.fullmatch(cells[0]):
            continue  # A note or a shell prompt.
        if _is_totals(cells, layout.host):
            yield _Row("", "", (), place)
            continue
        misaligned = len(cells) != len(headings) if layout.delimiter == " " else any(cells[len(headings) :])
        if len(cells) < needed or misaligned:
            raise DiscoveryError(
                f"{place} is truncated or damaged: it has {len(cells)} cell(s) for {len(headings)} headings"
            )
        host, device = cells[layout.host], "" if layout.device is None else cells[layout.device]
        named = [cells[tier] for tier in layout.switches]
        path = () if is_placeholder(named[0]) else tuple(n for n in named if not is_placeholder(n))
        if max(map(len, (host, device, *path))) > MAX_NAME_LENGTH:
            raise DiscoveryError(f"{place} has a name of over {MAX_NAME_LENGTH} characters")
        if path and not HOST_NAME.fullmatch(host):
            raise DiscoveryError(f"{place}: {host!r} under {headings[layout.host]!r} is not a host name")
        yield _Row(host, device, path, place)


def _is_totals(cells: list[str], host: int) -> bool:
    """Its word comes first, or stands under the hosts."""
    orders = (cells, cells[host:] + cells[:host])
    return any(_TOTALS.fullmatch(" ".join(filter(None, each))) for each in orders)


def _check_one_leaf_column(source: InputFile, layout: _Layout, headings: list[str], *, named: bool) -> None:
    """To pass over a dual-homed host's other leaf would hide what it shares."""
    again = re.compile(re.escape(_plain(headings[layout.switches[0]])) + ("" if named else "([0-9]|b)?"))
    for index, heading in enumerate(headings):
        if index not in layout.switches and again.fullmatch(_plain(heading)):
            raise DiscoveryError(
                f"{source.name}: line {layout.heading_line} has a second column of leaves, {heading!r}: "
                "give each cable a row of its own"
            )


def _records(source: InputFile, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """From the heading on."""
    lines = itertools.islice(io.StringIO(source.text), layout.heading_line - 1, None)
    if layout.delimiter == " ":
        yield from enumerate((line.split() for line in lines), start=layout.heading_line)
        return
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield layout.heading_line - 1 + reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        number = layout.heading_line - 1 + reader.line_num
        raise DiscoveryError(f"{source.name}: line {number} is truncated or damaged: {error}") from None
