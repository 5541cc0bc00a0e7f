"""The reader of Slurm's ``topology.yaml``, which lists named topologies. A Fabric is one of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.discovery import slurm
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.documents import load_yaml
from leafwise.discovery.sources import InputFile

SIGNATURE = re.compile(
    r"""^[ \t]{0,40}[-\[][\s{]{1,40}["']?(topology|cluster_default|tree)["']?[ \t]{0,8}:""", re.MULTILINE
)

_SHELL_PROMPT = re.compile(r"^\[?[\w.-]{1,64}@[\w.-]{1,253}[ :].*", re.MULTILINE)
_TRUE = ("true", "yes", "on", "y", "1")


class _Topology(NamedTuple):
    file: str
    fields: Json

    @property
    def name(self) -> str:
        return str(self.fields["topology"])[:64]


def read(sources: Sequence[InputFile], wanted: str | None) -> CableSurvey:
    """It reads the topology named ``wanted``, else the cluster's default, else the first tree or block."""
    topologies = [topology for source in sources for topology in _topologies(source)]
    usable = [each for each in topologies if each.fields.keys() & {"tree", "block"}]
    named = [each for each in usable if wanted in (None, each.name)]
    if not named:
        which = f" named {wanted!r}" if wanted else ""
        raise DiscoveryError(
            f"{sources[0].name} has no tree or block topology{which}; it has {_names(topologies)}"
        )
    defaults = [each for each in named if str(each.fields.get("cluster_default")).lower() in _TRUE]
    chosen = (defaults or named)[0]
    survey = _survey(chosen)
    others = [each for each in named if each is not chosen]
    if not others:
        return survey
    warning = f"read topology {chosen.name} and left out {_names(others)}; choose another with --topology"
    return replace(survey, warnings=(warning,))


def _names(topologies: Sequence[_Topology]) -> str:
    return ", ".join(each.name for each in topologies[:10]) or "none"


def _topologies(source: InputFile) -> Iterator[_Topology]:
    for document in load_yaml(replace(source, text=_SHELL_PROMPT.sub("", source.text)), typed=False):
        for number, fields in enumerate(document if isinstance(document, list) else [None], start=1):
            if not isinstance(fields, dict) or "topology" not in fields:
                raise DiscoveryError(f"{source.name}: item {number} must begin `- topology: NAME`")
            yield _Topology(source.name, fields)


def _survey(topology: _Topology) -> CableSurvey:
    place = f"{topology.file}: topology {topology.name}"
    plugin, key, word = (
        ("tree", "switches", "switch") if "tree" in topology.fields else ("block", "blocks", "block")
    )
    body = topology.fields[plugin]
    if not isinstance(body, dict) or not isinstance(body.get(key), list):
        raise DiscoveryError(f"{place} is truncated or wrong: {plugin} needs a list of {key}")
    sizes = _text(place, body, "block_sizes")
    units = (_unit(f"{place}, {word} {number}", word, item) for number, item in enumerate(body[key], start=1))
    return slurm.survey(units, slurm.block_sizes(place, sizes) if sizes else [])


def _unit(place: str, word: str, item: object) -> slurm.Unit:
    if not isinstance(item, dict):
        raise DiscoveryError(f"{place} is truncated or wrong: it must begin `- {word}: NAME`")
    unknown = [key for key in item if key not in (word, "nodes", "children")]
    if unknown:
        raise DiscoveryError(f"{place} has the unknown field {unknown[0][:40]!r}")
    name, nodes, children = (_text(place, item, key) for key in (word, "nodes", "children"))
    return slurm.Unit(place, name, nodes, children, is_block=word == "block")


def _text(place: str, fields: Json, key: str) -> str:
    """A list is taken as its items with commas between them, which is how topology.conf has it."""
    value = fields.get(key, "")
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise DiscoveryError(f"{place}: {key} must be a hostlist, a name or a list of numbers")
    return ",".join(item.strip() for item in items if item not in ("null", "~"))
