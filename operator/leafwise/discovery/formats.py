"""Picks the reader by what a file holds, never by its name."""

import re
from collections.abc import Sequence

from leafwise.discovery import iblinkinfo, ibnetdiscover, lldp, lldpctl, slurm_conf, slurm_yaml, subnet, table
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.sources import InputFile
from leafwise.discovery.table import Columns

FABRIC_MANIFEST = re.compile(r"""\bkind["']?: {0,8}["']?Fabric\b""")

_INFINIBAND = "an InfiniBand dump"
_SUBNET_PARSERS = {
    ibnetdiscover.SIGNATURE: ibnetdiscover.parse,
    ibnetdiscover.PORTS_SIGNATURE: ibnetdiscover.parse_ports,
    iblinkinfo.SIGNATURE: iblinkinfo.parse,
}
_LLDP, _SLURM, _TABLE = "an LLDP capture", "a Slurm topology.conf", "a table"
_SLURM_YAML = "a Slurm topology.yaml"
_NEAR_MISSES = {
    FABRIC_MANIFEST: "is a Fabric already: apply it with kubectl",
    re.compile(r"LLDP neighbors:|<lldp\b"): "is LLDP in a format that is not read: use `lldpctl -f json`",
}
_ANY_COLUMNS = Columns()


def read_cables(
    sources: Sequence[InputFile], columns: Columns = _ANY_COLUMNS, *, topology: str | None = None
) -> CableSurvey:
    (kind, first), *others = {_kind(source, columns): source for source in sources}.items()
    if others:
        raise DiscoveryError(
            f"{first.name} is {kind} and {others[0][1].name} is {others[0][0]}: one Fabric takes one kind"
        )
    if kind == _INFINIBAND:
        return subnet.survey([_parse_subnet(source) for source in sources])
    if kind == _TABLE:
        return table.read(sources, columns)
    if kind == _SLURM_YAML:
        return slurm_yaml.read(sources, topology)
    return lldp.read(sources) if kind == _LLDP else slurm_conf.read(sources)


def _parse_subnet(source: InputFile) -> subnet.Subnet:
    return next(parse for sign, parse in _SUBNET_PARSERS.items() if sign.search(source.text))(source)


def _kind(source: InputFile, columns: Columns) -> str:
    first_line = source.text.strip().partition("\n")[0][:80]
    if any(columns):
        if table.recognises(source, columns):
            return _TABLE
        wanted = (columns.host or "host", columns.device, *(columns.switches or ["switch"]))
        raise DiscoveryError(
            f"{source.name} has no row with the headings {', '.join(filter(None, wanted))}; "
            f"it begins {first_line!r}"
        )
    signatures = dict.fromkeys(_SUBNET_PARSERS, _INFINIBAND) | {
        lldpctl.SIGNATURE: _LLDP,
        slurm_conf.SIGNATURE: _SLURM,
        slurm_yaml.SIGNATURE: _SLURM_YAML,
    }
    for signature, kind in signatures.items():
        if signature.search(source.text):
            return kind
    for signature, advice in _NEAR_MISSES.items():
        if signature.search(source.text):
            raise DiscoveryError(f"{source.name} {advice}")
    if table.recognises(source, columns):
        return _TABLE
    raise DiscoveryError(
        f"{source.name} is not the output of ibnetdiscover, iblinkinfo or lldpctl, a Slurm topology.conf, or "
        f"a table with known headings (name others with --host-column and --switch-column); "
        f"it begins {first_line!r}"
    )
