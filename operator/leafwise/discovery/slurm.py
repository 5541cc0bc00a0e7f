"""The reader of Slurm's ``topology.conf``, for the tree plugin and the block plugin."""

import re
from collections.abc import Iterator, Sequence

from leafwise.discovery.cables import Cable, CableSurvey, DiscoveryError, HostCable, Uplink
from leafwise.discovery.sources import InputFile
from leafwise.fabric import hostlist
from leafwise.fabric.errors import FabricError
from leafwise.fabric.names import natural_key

SIGNATURE = re.compile(r"^[ \t]{0,40}(Switch|Block)Name[ \t]*=", re.IGNORECASE | re.MULTILINE)
MAX_NAMES = 1_000_000
"""In all hostlists together. A node is named once for each of its leaves."""

_STATEMENT = re.compile(r"(SwitchName|BlockName|BlockSizes)\s*=|Include\s", re.IGNORECASE)
_SETTING = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|((?:,\s+(?!\w+\s*=)|[^\s"])*))')
_KEYS = {"switchname", "blockname", "nodes", "switches", "linkspeed", "blocksizes"}


def read(sources: Sequence[InputFile]) -> CableSurvey:
    places: dict[str, str] = {}
    members: dict[str, dict[str, list[str]]] = {"nodes": {}, "switches": {}}
    blocks: list[str] = []
    sizes: list[int] = []
    named = 0
    for place, settings in (statement for source in sources for statement in _statements(source)):
        if "blocksizes" in settings:
            sizes = _block_sizes(place, settings["blocksizes"])
        name = settings.get("switchname", settings.get("blockname"))
        if name is None:
            continue
        if name in places:
            raise DiscoveryError(f"{place}: {name[:64]} is defined already, at {places[name]}")
        if not name or ("switchname" in settings and not (settings.get("nodes") or settings.get("switches"))):
            raise DiscoveryError(f"{place} is truncated or wrong: it needs a name, and Nodes= or Switches=")
        places[name] = place
        blocks += [name] * ("blockname" in settings)
        for key in members:
            if settings.get(key):
                members[key][name] = _expand(place, settings[key])
                named += len(members[key][name])
        if named > MAX_NAMES:
            raise DiscoveryError(f"{place}: the hostlists pass the limit of {MAX_NAMES:,} names in all")

    nodes = members["nodes"]
    cables: list[Cable] = [
        HostCable(host, "", leaf) for leaf in sorted(nodes, key=natural_key) for host in nodes[leaf]
    ]
    for parent, children in members["switches"].items():
        if missing := [child for child in children if child not in places]:
            raise DiscoveryError(
                f"{places[parent]}: switch {missing[0]} is never defined; the file is truncated or incomplete"
            )
        cables += (Uplink(child, parent) for child in children)
    return CableSurvey(cables=(*cables, *_aggregated(blocks, sizes)))


def _statements(source: InputFile) -> Iterator[tuple[str, dict[str, str]]]:
    parts: list[str] = []
    for number, line in [*source.lines(), (0, "")]:
        line = line.partition("#")[0].rstrip()
        if not parts:
            place = f"{source.name}: line {number}"
        elif not number:
            raise DiscoveryError(f"{place} is truncated: it ends in a backslash")
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            statement, parts = "".join(parts), []
            if start := _STATEMENT.match(statement):
                if not start[1]:
                    raise DiscoveryError(
                        f"{place} includes another file: remove the line and give both files"
                    )
                yield place, _settings(place, statement)
            elif re.match(r"(Nodes|Switches)\s*=", statement, re.IGNORECASE):
                raise DiscoveryError(f"{place} belongs to no SwitchName= or BlockName=")


def _settings(place: str, statement: str) -> dict[str, str]:
    settings = {}
    end = 0
    while end < len(statement):
        setting = _SETTING.match(statement, end)
        if not setting or setting[1].lower() not in _KEYS:
            word = statement[end:].strip()[:40]
            raise DiscoveryError(f"{place} is truncated or wrong: {word!r} is no setting of topology.conf")
        settings[setting[1].lower()] = setting[2] or setting[3] or ""
        end = setting.end()
    return settings


def _expand(place: str, names: str) -> list[str]:
    try:
        return list(dict.fromkeys(hostlist.expand(names)))
    except FabricError as error:
        cut = " is truncated or wrong" if names.count("[") > names.count("]") else ""
        raise DiscoveryError(f"{place}{cut}: {error}") from None


def _block_sizes(place: str, text: str) -> list[int]:
    sizes = [int(size) if re.fullmatch(r"\s*[0-9]{1,9}\s*", size) else 0 for size in text.split(",")]
    if not all(sizes) or len(sizes) > 32:
        raise DiscoveryError(f"{place}: BlockSizes needs up to 32 numbers above 0, not {text[:40]!r}")
    return sorted(sizes)


def _aggregated(blocks: list[str], sizes: list[int]) -> Iterator[Uplink]:
    """Each larger size joins consecutive blocks, which makes a tier."""
    below, span = blocks, 1
    for size in sizes[1:]:
        if (step := size // sizes[0] // span) > 1:
            span *= step
            above = [f"{first}-x{span}" for first in blocks[::span]]
            yield from (Uplink(child, above[index // step]) for index, child in enumerate(below))
            below = above
