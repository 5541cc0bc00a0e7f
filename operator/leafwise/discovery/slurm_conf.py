"""The reader of Slurm's ``topology.conf``, and of ``scontrol show topology``, which adds a few settings."""

import itertools
import re
from collections.abc import Iterator, Sequence

from leafwise.discovery import slurm
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.sources import InputFile

SIGNATURE = re.compile(r"^[ \t]{0,40}(Switch|Block)Name[ \t]*=", re.IGNORECASE | re.MULTILINE)

_STATEMENT = re.compile(r"(SwitchName|BlockName|BlockSizes|AggregatedBlock)\s*=|Include\s", re.IGNORECASE)
_SETTING = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|((?:,\s+(?!\w+\s*=)|[^\s"])*))')
_KEYS = {"switchname", "blockname", "nodes", "switches", "linkspeed", "blocksizes"}
_SCONTROL_KEYS = {"level", "blockindex", "blocksize", "aggregatedblock"}


def read(sources: Sequence[InputFile]) -> CableSurvey:
    units = []
    sizes: set[int] = set()
    for place, settings in (statement for source in sources for statement in _statements(source)):
        if "blocksizes" in settings:
            sizes = set(slurm.block_sizes(place, settings["blocksizes"]))
        # scontrol gives the base size with each block, and each larger one with an aggregated block.
        if settings.get("blocksize", "0") != "0":
            sizes.update(slurm.block_sizes(place, settings["blocksize"]))
        if settings.keys() & {"switchname", "blockname"}:
            units.append(_unit(place, settings))
    return slurm.survey(units, sorted(sizes))


def _unit(place: str, settings: dict[str, str]) -> slurm.Unit:
    level = settings.get("level")
    if level is not None and not re.fullmatch(r"[0-9]{1,4}", level):
        raise DiscoveryError(f"{place} is truncated or wrong: Level must be a number, not {level[:40]!r}")
    return slurm.Unit(
        place,
        name=settings.get("switchname", settings.get("blockname", "")),
        nodes=settings.get("nodes", "").removesuffix("(null)"),
        children=settings.get("switches", "").removesuffix("(null)"),
        is_block="switchname" not in settings,
        level=None if level is None else int(level),
    )


def _statements(source: InputFile) -> Iterator[tuple[str, dict[str, str]]]:
    parts: list[str] = []
    for number, line in itertools.chain(source.lines(), [(0, "")]):
        line = line.partition("#")[0].rstrip()
        if not parts:
            place = f"{source.name}: line {number}"
        elif not number:
            raise DiscoveryError(f"{place} is truncated: it ends in a backslash")
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            statement, parts = "".join(parts), []
            start = _STATEMENT.match(statement)
            if start:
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
        if not setting or setting[1].lower() not in _KEYS | _SCONTROL_KEYS:
            word = statement[end:].strip()[:40]
            raise DiscoveryError(f"{place} is truncated or wrong: {word!r} is no setting of topology.conf")
        if setting[1].lower() in settings:
            raise DiscoveryError(f"{place} has {setting[1]} twice: give each switch or block one line")
        settings[setting[1].lower()] = setting[2] or setting[3] or ""
        end = setting.end()
    return settings
