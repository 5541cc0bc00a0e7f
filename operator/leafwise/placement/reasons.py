"""Why work waits: a CamelCase reason, and a count of nodes for each cause with the names in the way."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from leafwise.api.names import NVLINK_LABEL
from leafwise.api.network import TrafficClass
from leafwise.api.training import Level
from leafwise.placement.access import ALL_LEAVES, Access
from leafwise.placement.cells import Cell, Probe, probe
from leafwise.placement.claims import (
    AS_IT_IS,
    EMPTY_CLUSTER,
    HELD,
    KEPT,
    LEAVING,
    OPPOSITE,
    PRESENT,
    RESERVED,
    SERVING,
)
from leafwise.placement.demands import Cause, Demand, Gang, Service, Shortage, Tally, Wait
from leafwise.placement.fit import Shape, refusal
from leafwise.placement.gangs import access_for, fits, layout_of, most_that_fit
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.shortfall import LEVELS, nodes_for_gang, nodes_for_replicas, oversize

_MOST_MESSAGE_BYTES = 900
_MOST_CAUSES = 6
_MOST_NAMED = 3
_TALLY = re.compile(r" Of (\d+) nodes?: (.*?)\.(?= [A-Z\d]|$)")
_CAUSE = re.compile(r"(\d+) (.*?)(?: \((.*?)(?: and (\d+) more)?\))?")
_NOT_FOR_WANT_OF_NODES = ("NodesHeld", "LeafGroupLimit", "LeavesClosed")
_PROMISED = {
    RESERVED: "reserved for inference",
    KEPT: "kept for work that is about to start",
    HELD: "held for the first in line",
}


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def clipped(text: str, ending: str = "") -> str:
    """The ending is kept, where it leaves half of the message to the text."""
    ending = _cut(ending, _MOST_MESSAGE_BYTES // 2)
    return _cut(text, _MOST_MESSAGE_BYTES - len(ending.encode())) + ending


def _cut(text: str, most: int) -> str:
    data = text.encode()
    return text if len(data) <= most else data[: most - 3].decode(errors="ignore") + "..."


def why_gang_waits(occupancy: Occupancy, gang: Gang, access: Access) -> Wait:
    reason = _reason(access, lambda changed: fits(occupancy, gang, changed))
    # Unlike pods have no one kind of node that is sure to do.
    nodes = nodes_for_gang(occupancy, access, layout_of(gang)) if len(gang.pod_sets) == 1 else ""
    remedy = _remedy(reason, nodes, "it")
    if reason == "NeverFits":
        access = access._replace(view=EMPTY_CLUSTER, closed=0, only_groups=None)
        if nodes and (at_least := nodes_for_gang(occupancy, access, layout_of(gang))) not in ("", nodes):
            remedy = f" {at_least} would let it fit the empty cluster. {nodes} would start it now."
        remedy = _too_large(occupancy, (pods.shape for pods in gang.pod_sets)) or remedy
    needs_nvlink = Level.NVLINK_DOMAIN in (gang.required, gang.segment_level)
    if needs_nvlink and not any(key.nvlink for key in occupancy.cells):
        remedy = f" No node has the label {NVLINK_LABEL}, which names its NVLink domain."
    short = [pods for pods in gang.pod_sets if access_for(pods, access).room(occupancy) < pods.size]
    pods = short[0] if short else gang.main
    room = access_for(pods, access).room(occupancy)
    which = f" of its {gang.size}" if pods.size != gang.size else ""
    when = "even on an empty cluster" if reason == "NeverFits" else "now"
    need, usable = f"Needs room for {pods.size}{which} pod{'s' * (gang.size > 1)}", room
    if rule := _topology_rule(gang):
        usable = min(most_that_fit(occupancy, gang, access), room)
        need += f" {rule}"
        text = f"{need}; there is room for {usable} like that {when}, and for {room} anywhere."
        reason = "TopologyNotMet" if reason == "InsufficientCapacity" and not short else reason
    elif short:
        text = f"{need}; there is room for {room} {when}."
    else:
        need, usable = f"{need} together, on one fabric", 0
        text = f"{need}; there is no such room {when}."
    tally = _tally(occupancy, access_for(pods, access))
    shortage = Shortage(need, usable, text + remedy, tally)
    return Wait(reason, clipped(f"{text} {tally.text}", remedy), shortage=shortage)


def why_replicas_wait(occupancy: Occupancy, service: Service, access: Access, count: int) -> Wait:
    reason = _reason(access, lambda changed: changed.room(occupancy) > 0)
    remedy = _remedy(reason, nodes_for_replicas(occupancy, access, count), "them" if count > 1 else "it")
    if reason == "NeverFits":
        access = access._replace(view=EMPTY_CLUSTER, closed=0, only_groups=None)
        remedy = _too_large(occupancy, [access.shape]) or remedy
    text = f"No room for {counted(count, 'replica')} of {max(service.replicas, count)}."
    tally = _tally(occupancy, access)
    shortage = Shortage(text, 0, text + remedy, tally)
    return Wait(reason, clipped(f"{text} {tally.text}", remedy), shortage=shortage)


def hinted(wait: Wait, hint: str) -> Wait:
    """With one more sentence at its end."""
    shortage = wait.shortage and wait.shortage._replace(
        summary=f"{wait.shortage.summary} {hint}", hint=wait.shortage.hint + hint
    )
    return replace(wait, message=clipped(wait.message, f" {hint}"), shortage=shortage)


def read_shortage(message: str) -> Shortage | None:
    """The tally back from a message, for a reader who has nothing but an object's status."""
    found = _TALLY.search(message)
    parts = [_CAUSE.fullmatch(part) for part in found[2].split("; ")] if found else []
    if not found or not all(parts):
        return None
    causes = tuple(
        Cause(int(part[1]), part[2], tuple(part[3].split(", ")) if part[3] else (), int(part[4] or 0))
        for part in filter(None, parts)
    )
    return Shortage("", 0, message.replace(found[0], ""), Tally(int(found[1]), causes, found[0].strip()))


def why_not_yet(occupancy: Occupancy, demand: Demand, nodes: Iterable[str], what: str) -> Wait:
    """For work whose nodes are chosen, and which only waits for terminating pods on them or their leaves."""
    leaving, leaves = set(), 0
    for state in filter(None, map(occupancy.state, set(nodes))):
        leaving |= {claim.work for claim in state.claims if claim.tenure & LEAVING}
        leaves |= occupancy.wiring.site(state.node.name).reach(demand.use).footprint
    if other := OPPOSITE.get(demand.traffic_class):
        leaving |= {work for reach, work in occupancy.users(other, LEAVING) if reach.footprint & leaves}
    names = listed(sorted(leaving or {demand.work}))
    return Wait(
        "PodsTerminating", clipped(f"Room for {what} is kept until the terminating pods of {names} are gone.")
    )


def _remedy(reason: str, nodes: str, whom: str) -> str:
    return f" {nodes} would start {whom}." if nodes and reason not in _NOT_FOR_WANT_OF_NODES else ""


def _too_large(occupancy: Occupancy, shapes: Iterable[Shape]) -> str:
    return next((f" {text}" for shape in shapes if (text := oversize(occupancy, shape))), "")


def _topology_rule(gang: Gang) -> str:
    rules = [f"in one {LEVELS[gang.required]}"] if gang.required else []
    if gang.segment_size > 1:
        rules.append(f"with each {gang.segment_size} in one {LEVELS[gang.segment_level]}")
    return " ".join(rules)


def _reason(access: Access, would_fit: Callable[[Access], bool]) -> str:
    """The reason is the smallest thing that would have to be different."""
    unrestricted = access._replace(closed=0, only_groups=None)
    if not would_fit(unrestricted._replace(view=EMPTY_CLUSTER)):
        return "NeverFits"
    changes = {
        "NodesHeld": access.once_gone(HELD),
        "RoomReserved": access._replace(view=AS_IT_IS),
        "LeafGroupLimit": access._replace(only_groups=None),
        "LeavesClosed": unrestricted,
        "IsolationConflict": access._replace(view=AS_IT_IS, shareable=ALL_LEAVES, only_groups=None),
    }
    # No choice of isolation opens a closed leaf, so where both are in the way, that is the one to name.
    both = ("LeavesClosed", unrestricted._replace(view=AS_IT_IS, shareable=ALL_LEAVES))
    found = (
        reason for reason, changed in (*changes.items(), both) if changed != access and would_fit(changed)
    )
    return next(found, "InsufficientCapacity")


class _CellTally(NamedTuple):
    refused: Counter[str]
    full: Counter[str]
    in_the_way: dict[str, Counter[str]]


def _tally(occupancy: Occupancy, access: Access) -> Tally:
    return occupancy.remember((_count_nodes, access), lambda: _count_nodes(occupancy, access))


def _count_nodes(occupancy: Occupancy, access: Access) -> Tally:
    nodes = Counter[str]()
    in_the_way: dict[str, Counter[str]] = defaultdict(Counter)
    question = probe(access.shape, access.use, access.view)
    for cell in occupancy.cells.values():
        tally = cell.remember(("tally", question), lambda: _cell_tally(cell, question))  # noqa: B023
        nodes.update(tally.refused)
        able = len(cell.nodes) - tally.refused.total()
        if able and (barred := _barred(occupancy, cell, access)):
            nodes[barred[0]] += able
            in_the_way[barred[0]].update(barred[1])
        else:
            nodes.update(tally.full)
            for cause, works in tally.in_the_way.items():
                in_the_way[cause].update(works)
    total = sum(len(cell.nodes) for cell in occupancy.cells.values())
    if not nodes:
        return Tally(total, (), f"The cluster has {counted(total, 'node')}.")
    causes, parts = [], []
    for cause, count in _most_first(nodes)[:_MOST_CAUSES]:
        names = [name for name, _ in _most_first(in_the_way[cause])]
        causes.append(Cause(count, cause, tuple(names[:_MOST_NAMED]), len(names[_MOST_NAMED:])))
        parts.append(f"{count} {cause} ({listed(names, _MOST_NAMED)})" if names else f"{count} {cause}")
    text = f"Of {counted(total, 'node')}: {'; '.join(parts)}."
    return Tally(total, tuple(causes), text, frozenset().union(*in_the_way.values()))


def _most_first(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


def _barred(occupancy: Occupancy, cell: Cell, access: Access) -> tuple[str, set[str]] | None:
    reach = cell.reach(access.use)
    if access.wired and reach.gap:
        return reach.gap, set()
    if closed := reach.footprint & access.closed:
        return "on closed leaves", {leaf.name for leaf in occupancy.wiring.leaves(closed)}
    if fenced := reach.footprint & access.fence(occupancy):
        other = OPPOSITE[access.traffic_class]
        if other is TrafficClass.LATENCY:
            wordings = {
                PRESENT: "on leaves that serve inference",
                SERVING: "on leaves reserved for inference",
            }
        else:
            wordings = {
                PRESENT: "on leaves with bulk training",
                KEPT | HELD: "on leaves kept for bulk training",
            }
        for tenures, cause in wordings.items():
            if works := {
                work for theirs, work in occupancy.users(other, tenures) if theirs.footprint & fenced
            }:
                return cause, works
    if access.only_groups is not None and reach.group not in access.only_groups:
        return "in leaf groups beyond the policy's latency.maxLeafGroups", set()
    return None


def _cell_tally(cell: Cell, question: Probe) -> _CellTally:
    tally = _CellTally(Counter(), Counter(), defaultdict(Counter))
    for state in cell.nodes.values():
        if refused := refusal(state.node, question.shape):
            tally.refused[refused] += 1
            continue
        shortages = (state.shortage(question.shape, tenures) for tenures in question.view)
        if shortage := next(filter(None, shortages), None):
            cause, claims = shortage
            if promised := [claim for claim in claims if claim.tenure in _PROMISED]:
                cause, claims = _PROMISED[promised[0].tenure], promised
            tally.full[cause] += 1
            tally.in_the_way[cause].update({claim.work for claim in claims})
    return tally
