"""Renders an overview as the text that `leafwise map` prints.

More than a dozen leaf groups are laid out in two columns, so that 25 still fit on one screen.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from leafwise.api.base import Json
from leafwise.fabric.hostlist import compress
from leafwise.placement.fit.gpus import GpuKind, shown
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.views.narrowing import groups_of
from leafwise.views.text import shortened, wrapped

_SYMBOLS = {
    "serving": "S",
    "training": "T",
    "light": "l",
    "reserved": "r",
    "held": "h",
    "free": ".",
    "unavailable": "x",
}
_MARKS = {"shared": "!", "degraded": "~", "closed": "#"}
_SPLITS = {"Rail": "/", "Lane": "="}
_MOST_GROUPS_IN_ONE_COLUMN = 12
_BAR = 15


def map_lines(found: Json) -> Iterator[str]:
    if focus := found.get("narrowedTo"):
        yield from _narrowed(found, focus)
        return
    if not (found["fabrics"] or found["problems"]):
        yield "The cluster has no Fabric. To make one:"
        yield "  leafwise discover FILE | kubectl apply -f -"
    for index, fabric in enumerate(found["fabrics"]):
        yield from [""] * bool(index)
        yield from _fabric(fabric)
    for problem in found["problems"]:
        yield from wrapped(f"Fabric {problem['fabric']} is not ready: {problem['message']}", rest="  ")
    for problem in found["policyProblems"]:
        yield from wrapped(f"The PlacementPolicy is not {problem['type']}: {problem['message']}", rest="  ")
    if unwired := [node["name"] for node in found["unwiredNodes"]]:
        yield from wrapped(f"On no Fabric: {counted(len(unwired), 'GPU node')} ({listed(unwired)}).")
    yield from wrapped(f"GPUs: {_uses(found['gpus']) or 'none'}.")
    if found["gpuTypes"]:
        types = (f"{each['gpus']} {_kind(each['type'], each['sharing'])}" for each in found["gpuTypes"])
        yield from wrapped(f"By type: {listed(types, 8)}.", rest="  ")
    if gang := found["largestGang"]:
        or_more = f", {gang['ifPreemptible']} if preemptible" * (gang["ifPreemptible"] > gang["workers"])
        if gang["withEveryRail"] < gang["workers"]:
            or_more += f", {gang['withEveryRail']} with every rail"
        yield from wrapped(
            f"Largest gang now: {counted(gang['workers'], 'worker')} of {gang['gpusPerWorker']} GPUs"
            f" ({gang['underOneSpine']} under one spine, {gang['inOneLeafGroup']} in one group{or_more}).",
            rest="  ",
        )
    if waiting := [workload for workload in found["workloads"] if workload["wait"]]:
        waiting.sort(key=lambda workload: workload["wait"]["position"] or float("inf"))
        names = listed(workload["name"].partition(" ")[2] for workload in waiting)
        yield from wrapped(f"Waiting: {names}. See `leafwise explain`.", rest="  ")


def _kind(gpu_type: str | None, sharing: str | None) -> str:
    return str(GpuKind(gpu_type or "", sharing or ""))


def _uses(gpus: Json) -> str:
    return ", ".join(f"{count} {use}" for use, count in gpus.items() if count)


def _fabric(fabric: Json) -> Iterator[str]:
    groups = list(groups_of(fabric))
    nodes = sum(len(group["nodes"]) for group in groups)
    sizes = f"{counted(nodes, 'node')}, {counted(len(groups), 'leaf group')}, "
    sizes += f"{counted(len(fabric['spines']), 'spine')}, {counted(len(fabric['rails']), 'rail')}"
    yield from wrapped(f"Fabric {fabric['name']} ({fabric['role']}): {sizes}", rest="  ")
    flagged = {flag: {leaf["name"] for leaf in fabric["leaves"] if leaf[flag]} for flag in _MARKS}
    marks = {
        group["name"]: "".join(mark for flag, mark in _MARKS.items() if flagged[flag] & set(group["leaves"]))
        for group in groups
    }
    for group in groups:
        marks[group["name"]] += "".join(_SPLITS[means] for means in group["splitBy"])
    fenced = {group["name"]: _free_beside_inference(group) for group in groups if fabric["role"] == "Compute"}
    marks |= {name: marks[name] + "*" for name, gpus in fenced.items() if gpus}
    if groups:
        table = _two_columns if len(groups) > _MOST_GROUPS_IN_ONE_COLUMN else _one_column
        yield from table(fabric["spines"], marks)
    for flag, leaves in flagged.items():
        if leaves:
            text = f"{counted(len(leaves), f'{flag} leaf', f'{flag} leaves')}: {listed(sorted(leaves), 4)}"
            yield from wrapped(text, f"{_MARKS[flag]} ")
    for means, mark in _SPLITS.items():
        split = [group for group in groups if means in group["splitBy"]]
        if split:
            yield from wrapped(f"{counted(len(split), 'group')} {_split(means, split)}", f"{mark} ")
    if gpus := shown(sum(fenced.values())):
        yield f"* {counted(gpus, 'free GPU')} on leaves kept for inference, left out of the largest gang"


def _split(means: str, groups: list[Json]) -> str:
    if means == "Lane":
        return "split by lane: both classes use the leaves, and the switches must serve inference first"
    rails = sorted({rail for group in groups for rail in group["latencyRails"]})
    return f"split by rail: inference keeps to {rails_in_words(rails)}, and bulk gangs to the others"


def _free_beside_inference(group: Json) -> float:
    return sum(node["gpus"].get("free", 0) for node in group["nodes"] if node.get("onInferenceLeaves"))


def _columns(gpus: Json) -> tuple[str, ...]:
    """A fraction keeps as many decimals as four characters allow."""
    counts = gpus["serving"], gpus["training"], gpus["light"], gpus["reserved"] + gpus["held"], gpus["free"]
    return tuple(str(shown(round(count, max(3 - len(str(int(count))), 0))) or "-") for count in counts)


def _one_column(spines: list[Json], marks: dict[str, str]) -> Iterator[str]:
    yield f"{'SPINE, leaf group':<22}NODES SERVING TRAINING LIGHT RESERVED FREE"
    for spine in spines:
        yield shortened(spine["name"], 80)
        for group in spine["groups"]:
            counts = (len(group["nodes"]), *_columns(group["gpus"]))
            figures = "".join(f"{n:>{w}}" for n, w in zip(counts, (5, 8, 9, 6, 9, 5), strict=True))
            yield f"  {_label(group['name'], marks, 20)}{figures} {_bar(group['gpus'], _BAR)}"


def _two_columns(spines: list[Json], marks: dict[str, str]) -> Iterator[str]:
    rows = []
    for spine in spines:
        rows.append(shortened(spine["name"], 39))
        for group in spine["groups"]:
            figures = "".join(f"{count:>5}" for count in _columns(group["gpus"]))
            rows.append(f" {_label(group['name'], marks, 13)}{figures}")
    half = -(-len(rows) // 2)
    half -= not rows[half - 1].startswith(" ")  # A spine is not left alone at the foot of a column.
    header = f"{'SPINE, group':<14} SERV  TRN LGHT RSVD FREE"
    for left, right in zip_longest([header, *rows[:half]], [header, *rows[half:]], fillvalue=""):
        yield f"{left:<39}  {right}"


def _label(name: str, marks: dict[str, str], width: int) -> str:
    mark = f" {marks[name]}".rstrip()
    return f"{shortened(name, width - len(mark)) + mark:<{width}}"


def _bar(gpus: Json, width: int) -> str:
    """A bar chart of GPUs by use, in which every use that is present gets at least one character."""
    present = {use: gpus[use] for use in _SYMBOLS if gpus.get(use)}
    widths = dict.fromkeys(present, 1)
    for _ in range(min(width, round(sum(present.values()))) - len(present)):
        widths[max(present, key=lambda use: present[use] / widths[use])] += 1
    return "".join(_SYMBOLS[use] * count for use, count in widths.items())


def _narrowed(found: Json, focus: Json) -> Iterator[str]:
    workload = next((each for each in found["workloads"] if each["name"] == focus["name"]), None)
    title = (
        f"{workload['name']} is {workload['state']}"
        if workload
        else f"{focus['kind'].capitalize()} {focus['name']}"
    )
    if not found["fabrics"] and not found["unwiredNodes"]:
        yield from wrapped(f"{title}, and has no node on a Fabric. `leafwise explain` says more.")
        return
    yield from wrapped(f"{title}. GPUs on its nodes: {_uses(found['gpus']) or 'none'}.")
    for fabric in found["fabrics"]:
        for spine in fabric["spines"]:
            for group in spine["groups"]:
                yield ""
                yield from wrapped(f"Leaf group {group['name']} of {fabric['name']}, under {spine['name']}")
                yield from _leaves(fabric, group, focus)
                yield from _nodes(group["nodes"], group["leaves"])
    if found["unwiredNodes"]:
        yield from ("", "On no Fabric")
        yield from _nodes(found["unwiredNodes"], [])
    yield ""
    yield ", ".join(f"{symbol} {use}" for use, symbol in _SYMBOLS.items())


def _leaves(fabric: Json, group: Json, focus: Json) -> Iterator[str]:
    own = {*group["leaves"], *(leaf for node in group["nodes"] for leaf in node.get("leaves", ()))}
    leaves = [leaf for leaf in fabric["leaves"] if leaf["name"] in own]
    yield from wrapped(" ".join(leaf or "(none)" for leaf in group["leaves"]), "  Leaf by rail: ")
    for means in group["splitBy"]:
        yield from wrapped(f"It is {_split(means, [group])}.", "  ")
    for flag in _MARKS:
        if names := [leaf["name"] for leaf in leaves if leaf[flag]]:
            yield from wrapped(" ".join(names), f"  {flag.capitalize()}: ")
    for leaf in leaves:
        if (focus["kind"], focus["name"]) == ("leaf", leaf["name"]):
            yield from wrapped(", ".join(leaf["workloads"]) or "nothing", "  On this leaf: ")


def _nodes(nodes: list[Json], usual: list[str]) -> Iterator[str]:
    """The lines that list nodes. Nodes that would read the same share a line."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in nodes:
        notes = [", ".join(node["workloads"]), node["trouble"]]
        if node["gpuType"] or node["gpuSharing"]:
            notes.append(_kind(node["gpuType"], node["gpuSharing"]))
        notes += [f"reserved for {', '.join(node['reservedFor'])}"] * bool(node["reservedFor"])
        notes += (
            f"rail {rail} on {leaf or 'no leaf'}"
            for rail, (leaf, wanted) in enumerate(zip(node.get("leaves", usual), usual, strict=True))
            if leaf != wanted
        )
        alike[_bar(node["gpus"], 8), "; ".join(filter(None, notes))].append(node["name"])
    for (bar, notes_text), names in alike.items():
        yield from wrapped(f"{compress(names)}  {notes_text}", f"  {bar:<8}  ")
