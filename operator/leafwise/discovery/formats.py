"""Picks the reader by what a file holds, never by its name, and says what an unknown file lacks."""

import re
from collections.abc import Sequence
from enum import StrEnum

from leafwise.discovery import (
    cable_list,
    delimited,
    dot,
    iblinkinfo,
    ibnetdiscover,
    lldp,
    lldpctl,
    slurm_conf,
    slurm_yaml,
    subnet,
    table,
)
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.sources import InputFile
from leafwise.discovery.table import Columns

FABRIC_MANIFEST = re.compile(r"""\bkind["']? {0,8}: {0,8}["']?Fabric\b""")


class _Format(StrEnum):
    INFINIBAND = "an InfiniBand dump"
    LLDP = "an LLDP capture"
    SLURM = "a Slurm topology.conf"
    SLURM_YAML = "a Slurm topology.yaml"
    DOT = "a topology.dot"
    TABLE = "a table"
    CABLE_LIST = "a list of cables"


_SUBNET_PARSERS = {
    ibnetdiscover.SIGNATURE: ibnetdiscover.parse,
    ibnetdiscover.PORTS_SIGNATURE: ibnetdiscover.parse_ports,
    iblinkinfo.SIGNATURE: iblinkinfo.parse,
}
_SIGNATURES = dict.fromkeys(_SUBNET_PARSERS, _Format.INFINIBAND) | {
    lldpctl.SIGNATURE: _Format.LLDP,
    slurm_conf.SIGNATURE: _Format.SLURM,
    slurm_yaml.SIGNATURE: _Format.SLURM_YAML,
    dot.SIGNATURE: _Format.DOT,
}
_NEAR_MISSES = {
    FABRIC_MANIFEST: "is a Fabric already: apply it with kubectl",
    re.compile(r"LLDP neighbors:|<lldp\b"): "is LLDP in a format that is not read: use `lldpctl -f json`",
}
_MANIFEST = re.compile(r"""\b(apiVersion|wiring)["']? {0,8}:""", re.IGNORECASE)
_KIND = re.compile(r"""\b(kind)["']? {0,8}: {0,8}["']?([\w-]{1,64})""", re.IGNORECASE)
_ANY_COLUMNS = Columns()


def read_cables(
    sources: Sequence[InputFile],
    columns: Columns = _ANY_COLUMNS,
    *,
    topology: str | None = None,
    hosts: Sequence[str] = (),
) -> CableSurvey:
    """``topology`` names one of a Slurm topology.yaml, and ``hosts`` match the hosts of a list of cables."""
    (kind, first), *others = {_format(source, columns): source for source in sources}.items()
    if others:
        raise DiscoveryError(
            f"{first.name} is {kind} and {others[0][1].name} is {others[0][0]}: one Fabric takes one kind. "
            "To compare them, give one with --plan"
        )
    if topology and kind is not _Format.SLURM_YAML:
        raise DiscoveryError(f"--topology is for a Slurm topology.yaml, and {first.name} is {kind}")
    if hosts and kind not in (_Format.DOT, _Format.CABLE_LIST):
        raise DiscoveryError(f"--hosts is for a list of cables or a topology.dot, and {first.name} is {kind}")
    match kind:
        case _Format.INFINIBAND:
            return subnet.survey([_parse_subnet(source) for source in sources])
        case _Format.LLDP:
            return lldp.read(sources)
        case _Format.SLURM:
            return slurm_conf.read(sources)
        case _Format.SLURM_YAML:
            return slurm_yaml.read(sources, topology)
        case _Format.DOT:
            return dot.read(sources, hosts)
        case _Format.TABLE:
            return table.read(sources, columns)
        case _Format.CABLE_LIST:
            return cable_list.read(sources, columns, hosts)


def _parse_subnet(source: InputFile) -> subnet.Subnet:
    return next(parse for sign, parse in _SUBNET_PARSERS.items() if sign.search(source.text))(source)


def _format(source: InputFile, columns: Columns) -> _Format:
    if any(columns):
        if cable_list.recognises(source, columns):
            return _Format.CABLE_LIST
        if table.recognises(source, columns):
            return _Format.TABLE
        raise DiscoveryError(f"{source.name} {_without_named_columns(source, columns)}")
    for signature, kind in _SIGNATURES.items():
        if signature.search(source.text):
            return kind
    for signature, advice in _NEAR_MISSES.items():
        if signature.search(source.text):
            raise DiscoveryError(f"{source.name} {advice}")
    if table.recognises(source, columns):
        return _Format.TABLE
    if cable_list.recognises(source, columns):
        return _Format.CABLE_LIST
    raise DiscoveryError(f"{source.name} {_what_is_missing(source)}")


def _beginning(source: InputFile) -> str:
    return repr(source.text.lstrip()[:80].partition("\n")[0])


def _without_named_columns(source: InputFile, columns: Columns) -> str:
    wanted = [
        name for name in (columns.host or "host", columns.device, *(columns.switches or ["switch"])) if name
    ]
    headers = delimited.possible_headers(source)
    missing = min(([name for name in wanted if each.column([name]) is None] for each in headers), key=len)
    return (
        f"has no row with the headings {', '.join(wanted)}: it lacks {', '.join(missing)}; "
        f"it begins {_beginning(source)}"
    )


def _what_is_missing(source: InputFile) -> str:
    if _MANIFEST.search(source.text):
        kind = _KIND.search(source.text)
        found = f"`{kind[1]}: {kind[2]}`" if kind else "no `kind`"
        return f"is a manifest with {found}: a Fabric has `kind: Fabric`, in exactly that case"
    for header in delimited.possible_headers(source):
        is_a_row = len(header.cells) > 1 and header.delimiter != " "
        missing = is_a_row and (cable_list.missing_heading(header) or table.missing_heading(header))
        if missing:
            headings = ", ".join(header.cells)[:200]
            return f"has the headings {headings} on line {header.line}, but none for {missing}"
    return (
        "is not the output of ibnetdiscover, iblinkinfo, lldpctl or scontrol, a Slurm topology file, a "
        "topology.dot, or a table with headings for a host and a switch (name them with --host-column and "
        f"--switch-column); it begins {_beginning(source)}"
    )
