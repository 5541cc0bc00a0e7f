"""From Slurm's switches and blocks to cables, whichever of its formats defined them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from leafwise.api.fabric import MAX_MESSAGE_LENGTH, MAX_NAME_LENGTH, Finding
from leafwise.discovery.cables import CableSurvey, DiscoveryError, HostCable, Uplink
from leafwise.fabric import hostlist
from leafwise.fabric.errors import FabricError
from leafwise.fabric.names import natural_key

MAX_NAMES = 1_000_000
"""In all hostlists together. A node is named once for each of its leaves."""

Members = dict[str, list[str]]
"""The nodes, or the child switches, of each switch or block."""


class Unit(NamedTuple):
    """A switch of the tree plugin, or a block of the block plugin."""

    place: str
    name: str
    nodes: str = ""
    children: str = ""
    is_block: bool = False
    level: int | None = None
    """Only ``scontrol`` gives it. A leaf has 0."""


def survey(units: Iterable[Unit], sizes: list[int]) -> CableSurvey:
    """``sizes`` are the block plugin's, in rising order."""
    defined, nodes, children = _expanded(units)
    for parent, own in children.items():
        missing = [child for child in own if child not in defined]
        if missing:
            raise DiscoveryError(
                f"{defined[parent].place}: switch {missing[0]} is never defined; "
                "the file is truncated or incomplete"
            )
    children |= _children_by_level(defined, nodes, children)
    leaves_of, findings = _without_duplicates(_leaves_of_nodes(defined, nodes, children))
    cables = [HostCable(node, "", leaf) for node, leaves in leaves_of.items() for leaf in leaves]
    # The ports have no names, so their order decides the rails.
    order = {leaf: natural_key(leaf) for leaf in nodes}
    cables.sort(key=lambda cable: order[cable.switch])
    uplinks = [Uplink(child, parent) for parent, own in children.items() for child in own]
    blocks = [name for name, unit in defined.items() if unit.is_block]
    return CableSurvey(cables=(*cables, *uplinks, *_aggregated(blocks, sizes)), findings=tuple(findings))


def _expanded(units: Iterable[Unit]) -> tuple[dict[str, Unit], Members, Members]:
    defined: dict[str, Unit] = {}
    nodes: Members = {}
    children: Members = {}
    named = 0
    for unit in units:
        if unit.name in defined:
            raise DiscoveryError(
                f"{unit.place}: {unit.name[:64]} is defined already, at {defined[unit.name].place}"
            )
        if not unit.name or not (unit.nodes or unit.children or unit.is_block or unit.level == 0):
            raise DiscoveryError(
                f"{unit.place} is truncated or wrong: it needs a name, and its nodes or its child switches"
            )
        if len(unit.name) > MAX_NAME_LENGTH:
            raise DiscoveryError(f"{unit.place} has a name of over {MAX_NAME_LENGTH} characters")
        defined[unit.name] = unit
        for members, names in ((nodes, unit.nodes), (children, unit.children)):
            if names:
                members[unit.name] = _expand(unit.place, names)
                named += len(members[unit.name])
        if named > MAX_NAMES:
            raise DiscoveryError(f"{unit.place}: the hostlists pass the limit of {MAX_NAMES:,} names in all")
    return defined, nodes, children


def _children_by_level(defined: Mapping[str, Unit], nodes: Members, children: Members) -> Members:
    """Where an upper switch lists only nodes, its children are the switches one level down that have them."""
    starting_with: dict[tuple[int | None, str], list[str]] = defaultdict(list)
    for name, own in nodes.items():
        starting_with[defined[name].level, own[0]].append(name)
    found = {}
    for name, own in nodes.items():
        level = defined[name].level
        if level and name not in children:
            found[name] = [child for node in own for child in starting_with.get((level - 1, node), ())]
    return found


def _leaves_of_nodes(defined: Mapping[str, Unit], nodes: Members, children: Members) -> Members:
    """An upper switch may repeat the nodes below it, which are not cabled to it."""
    leaves_of: Members = defaultdict(list)
    for name in sorted(nodes, key=lambda name: (name in children, defined[name].level or 0)):
        for node in nodes[name]:
            if name not in children or node not in leaves_of:
                leaves_of[node].append(name)
    return leaves_of


def _without_duplicates(leaves_of: Members) -> tuple[Members, list[Finding]]:
    """A node with more leaves than most, and no rail of its own, was listed twice by mistake.

    Taken at its word, it would give every node of the fabric one more rail. It is cabled like the first of
    its neighbours instead.
    """
    cablings = Counter(tuple(leaves) for leaves in leaves_of.values())
    widths = Counter(len(leaves) for leaves in leaves_of.values())
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    usual_on: dict[str, tuple[str, ...]] = {}
    for cabling, _ in cablings.most_common():
        if len(cabling) <= usual_width:
            for leaf in cabling:
                usual_on.setdefault(leaf, cabling)
    wider = sum(count for width, count in widths.items() if width > usual_width)
    kept = dict(leaves_of)
    findings = []
    for node, leaves in leaves_of.items():
        has_own_rail = wider > 1 and any(leaf not in usual_on for leaf in leaves)
        if len(leaves) <= usual_width or has_own_rail:
            continue
        fitting = [
            usual_on[leaf] for leaf in leaves if leaf in usual_on and set(usual_on[leaf]) < set(leaves)
        ]
        if fitting:
            fullest = max(fitting, key=len)
            kept[node] = list(fullest)
            message = (
                f"{node} is under {len(leaves)} leaves ({', '.join(leaves[:8])}), where most nodes are under "
                f"{usual_width}; it is taken to be on {', '.join(kept[node])}"
            )
            findings.append(
                Finding(
                    type="DuplicateHost", host=node, leaf=kept[node][0], message=message[:MAX_MESSAGE_LENGTH]
                )
            )
    return kept, findings


def _expand(place: str, names: str) -> list[str]:
    try:
        return list(dict.fromkeys(hostlist.expand(names)))
    except FabricError as error:
        cut = " is truncated or wrong" if names.count("[") > names.count("]") else ""
        raise DiscoveryError(f"{place}{cut}: {error}") from None


def block_sizes(place: str, text: str) -> list[int]:
    sizes = [int(size) if re.fullmatch(r"\s*[0-9]{1,9}\s*", size) else 0 for size in text.split(",")]
    if not all(sizes) or len(sizes) > 32:
        raise DiscoveryError(f"{place}: BlockSizes needs up to 32 numbers above 0, not {text[:40]!r}")
    return sorted(sizes)


def _aggregated(blocks: list[str], sizes: list[int]) -> Iterator[Uplink]:
    """Each larger size joins consecutive blocks, which makes a tier."""
    below, span = blocks, 1
    for size in sizes[1:]:
        step = size // sizes[0] // span
        if step > 1:
            span *= step
            above = [f"{first}-x{span}" for first in blocks[::span]]
            yield from (Uplink(child, above[index // step]) for index, child in enumerate(below))
            below = above
