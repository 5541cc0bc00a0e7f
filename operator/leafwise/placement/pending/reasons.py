"""Pending reasons: a CamelCase reason, and a message that counts nodes by cause and names the blockers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from heapq import nsmallest
from itertools import groupby
from operator import neg
from typing import NamedTuple

from leafwise.api.names import NVLINK_LABEL
from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.api.training import Level
from leafwise.placement.demands import Demand, Gang, Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.fit.requirements import PodRequirements, refusal
from leafwise.placement.pending.constraints import named_constraints, within_constraints
from leafwise.placement.pending.exclusive import domain_shortage, rivals_near
from leafwise.placement.pending.missing_kind import what_to_add
from leafwise.placement.pending.shortfall import (
    LEVELS,
    in_words,
    nodes_for_gang,
    nodes_for_replicas,
    oversize,
)
from leafwise.placement.result import Cause, MoreNodes, PendingReason, Shortage, Tally
from leafwise.placement.snapshot.allocations import (
    AS_IT_IS,
    EMPTY_CLUSTER,
    HELD,
    NOMINATED,
    OPPOSITE,
    PRESENT,
    RESERVED,
    SERVING,
    TERMINATING,
)
from leafwise.placement.snapshot.cells import Cell, Probe, probe
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import filter_for, fits, layout_of, most_that_fit

_MOST_MESSAGE_BYTES = 900
_MOST_CAUSES = 6
_MOST_NAMED = 3
_NOT_FOR_WANT_OF_NODES = (Reason.NODES_HELD, Reason.LEAF_GROUP_LIMIT, Reason.LEAVES_CLOSED)
_SET_ASIDE = {
    RESERVED: "reserved for inference",
    NOMINATED: "kept for work that is about to start",
    HELD: "held for the first in line",
}


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def rails_in_words(rails: Sequence[int]) -> str:
    return f"rail{'s' * (len(rails) > 1)} {listed(map(str, rails), 8)}"


def clipped(text: str, ending: str = "") -> str:
    """`text` and `ending`, cut to the message size limit. The ending is kept, up to half of that limit."""
    ending = _cut(ending, _MOST_MESSAGE_BYTES // 2)
    return _cut(text, _MOST_MESSAGE_BYTES - len(ending.encode())) + ending


def _cut(text: str, most: int) -> str:
    data = text.encode()
    return text if len(data) <= most else data[: most - 3].decode(errors="ignore") + "..."


def why_gang_waits(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> PendingReason:
    """The pending reason of a gang that does not fit, with the nodes that would start it."""
    reason = _reason(node_filter, lambda changed: fits(snapshot, gang, changed))
    if gang.is_constrained:
        return _why_constrained_gang_waits(snapshot, gang, node_filter, reason)
    # With several pod sets, no one kind of node is sure to help.
    nodes = nodes_for_gang(snapshot, node_filter, layout_of(gang)) if len(gang.pod_sets) == 1 else None
    remedy = _remedy(reason, nodes, "it")
    if reason is Reason.NEVER_FITS:
        node_filter = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
        at_least = nodes and nodes_for_gang(snapshot, node_filter, layout_of(gang))
        if nodes and at_least and in_words(at_least) != in_words(nodes):
            remedy = f" {in_words(at_least)} would let it fit the empty cluster."
            remedy += f" {in_words(nodes)} would start it now."
        remedy = _too_large(snapshot, (pods.requirements for pods in gang.pod_sets)) or remedy
    needs_nvlink = Level.NVLINK_DOMAIN in (gang.required, gang.segment_level)
    if needs_nvlink and not any(key.nvlink for key in snapshot.cells):
        remedy = f" No node has the label {NVLINK_LABEL}, which names its NVLink domain."
    short = [pods for pods in gang.pod_sets if filter_for(pods, node_filter).capacity(snapshot) < pods.size]
    pods = short[0] if short else gang.main
    if reason is Reason.NEVER_FITS and not filter_for(pods, node_filter).capacity(snapshot):
        remedy += f" {what_to_add(snapshot, pods.requirements, pods.size)}".rstrip()
    capacity = filter_for(pods, node_filter).capacity(snapshot)
    which = f" of its {gang.size}" if pods.size != gang.size else ""
    when = "even on an empty cluster" if reason is Reason.NEVER_FITS else "now"
    need, usable = f"Needs room for {pods.size}{which} pod{'s' * (gang.size > 1)}", capacity
    need += _on_rails(pods.requirements)
    if rule := _topology_rule(gang):
        usable = min(most_that_fit(snapshot, gang, node_filter), capacity)
        need += f" {rule}"
        text = f"{need}; there is room for {usable} like that {when}, and for {capacity} anywhere."
        reason = Reason.TOPOLOGY_NOT_MET if reason is Reason.INSUFFICIENT_CAPACITY and not short else reason
    elif short:
        text = f"{need}; there is room for {capacity} {when}."
    else:
        need, usable = f"{need} together, on one fabric", 0
        text = f"{need}; there is no such room {when}."
    tally = _tally(snapshot, filter_for(pods, node_filter))
    shortage = Shortage(
        need, usable, text + remedy, tally, None if reason in _NOT_FOR_WANT_OF_NODES else nodes
    )
    return PendingReason(reason, clipped(f"{text} {tally.text}", remedy), shortage=shortage)


def why_replicas_wait(
    snapshot: Snapshot, service: Service, node_filter: NodeFilter, count: int
) -> PendingReason:
    """The pending reason of a service with `count` replicas that do not fit."""
    if node_filter.requirements.constraints:
        return _why_constrained_replicas_wait(snapshot, service, node_filter, count)
    reason = _reason(node_filter, lambda changed: changed.capacity(snapshot) > 0)
    nodes = nodes_for_replicas(snapshot, node_filter, count)
    remedy = _remedy(reason, nodes, "them" if count > 1 else "it")
    if reason is Reason.NEVER_FITS:
        node_filter = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
        remedy = _too_large(snapshot, [node_filter.requirements]) or remedy
        remedy += f" {what_to_add(snapshot, node_filter.requirements, count)}".rstrip()
    text = f"No room for {counted(count, 'replica')} of {_replicas_in_all(service)}"
    text += f"{_on_rails(node_filter.requirements)}."
    tally = _tally(snapshot, node_filter)
    shortage = Shortage(text, 0, text + remedy, tally, None if reason in _NOT_FOR_WANT_OF_NODES else nodes)
    return PendingReason(reason, clipped(f"{text} {tally.text}", remedy), shortage=shortage)


def _on_rails(requirements: PodRequirements) -> str:
    """Under `align-devices`, free devices on other rails are of no use to a pod."""
    claims = requirements.claims
    return f" with their NICs on {rails_in_words(claims.rails)}" if claims and claims.rails else ""


def _replicas_in_all(service: Service) -> int:
    """The number that it wants is known only for a service that reserves."""
    return (
        max(service.replicas, service.waiting) if service.replicas else len(service.running) + service.waiting
    )


def _why_constrained_gang_waits(
    snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, reason: Reason
) -> PendingReason:
    loose = node_filter.unconstrained()
    pod_sets = tuple(
        pods._replace(requirements=filter_for(pods, loose).unconstrained().requirements)
        for pods in gang.pod_sets
    )
    alike = groupby(pod_sets, lambda pods: pods._replace(size=0))
    free = replace(gang, pod_sets=tuple(each._replace(size=sum(p.size for p in run)) for each, run in alike))
    if not fits(snapshot, free, loose):
        pending = why_gang_waits(snapshot, free, loose)
        if reason is not Reason.NEVER_FITS or pending.reason is Reason.NEVER_FITS:
            return _with_domains(snapshot, gang, node_filter, pending) if gang.is_exclusive else pending
        node_filter = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
    rule = _topology_rule(gang)
    need = f"Needs room for {counted(gang.size, 'pod')}{rule and ' '}{rule}"
    constrained = [pods for pods in gang.pod_sets if pods.requirements.constraints]
    text = _slice_in_words(snapshot, gang, node_filter)
    if text:
        return _constrained(reason, Shortage(need, 0, f"{need}. {text}", _tally(snapshot, loose)), Counter())
    if gang.is_exclusive:
        if reason is Reason.NEVER_FITS:
            node_filter = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
        text = f"{need}. {_domains_in_words(snapshot, gang, node_filter)}"
        return _constrained(reason, Shortage(need, 0, text, _tally(snapshot, loose)), Counter())
    for pods in constrained[:_MOST_NAMED]:
        own = filter_for(pods, node_filter)
        progress = within_constraints(snapshot, own, pods.size)
        if progress.ruled_out:
            which = listed(sorted(progress.ruled_out))
            text = f"{need}; only {progress.pods} of {pods.size} can keep to {which}."
            return _constrained(
                reason,
                Shortage(need, progress.pods, text, _tally(snapshot, own.unconstrained())),
                progress.ruled_out,
            )
    names = dict.fromkeys(name for pods in constrained for name in named_constraints(pods.requirements))
    text = f"{need}; no such room was found that keeps to {listed(names)}."
    return _constrained(reason, Shortage(need, 0, text, _tally(snapshot, loose)), Counter())


def _slice_in_words(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> str:
    """A sentence, if the gang would fit but for the groups that must follow it."""
    constraints = node_filter.requirements.constraints
    if not (constraints and constraints.slice):
        return ""
    pod_sets = tuple(pods._replace(requirements=_alone(pods.requirements)) for pods in gang.pod_sets)
    alone = node_filter._replace(requirements=_alone(node_filter.requirements))
    if not fits(snapshot, replace(gang, pod_sets=pod_sets), alone):
        return ""
    pods, key = counted(sum(count for count, _ in constraints.slice), "pod"), constraints.affinity[-1].key
    return f"Its slice of {pods} must share one domain of {key}, and none that it may use has that much room."


def _alone(requirements: PodRequirements) -> PodRequirements:
    constraints = requirements.constraints
    return requirements._replace(constraints=constraints and constraints._replace(slice=()))


def _with_domains(
    snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, pending: PendingReason
) -> PendingReason:
    """More nodes would help only in the right domains, so the reason says what those need."""
    if pending.reason is Reason.NEVER_FITS:
        node_filter = node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
    return hinted(pending, _domains_in_words(snapshot, gang, node_filter))


def _domains_in_words(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> str:
    short = domain_shortage(snapshot, gang, node_filter)
    rule, when = short.rule, "on an empty cluster" if node_filter.mask == EMPTY_CLUSTER else "now"
    text = f"Its exclusive topology needs {counted(short.subgroups, 'domain')} of {rule.key}"
    text += f" with room for a {rule.noun} of {counted(short.pods, 'pod')}"
    text += "".join(f", within one of {each.key}" for each in short.within)
    parts = [f"{short.with_room} with that room {when}"]
    if short.taken:
        parts.append(f"{short.taken} taken ({listed(short.rivals)})")
    if short.too_small:
        room = f"room for at most {short.most_room}" if short.most_room else "no room"
        parts.append(f"{short.too_small} with {room}")
    if short.unlabelled:
        parts.append(f"{counted(short.unlabelled, 'node')} without that label")
    text += f"; found {', '.join(parts)}."
    others = dict.fromkeys(name for pods in gang.pod_sets for name in named_constraints(pods.requirements))
    if others:
        text += f" It must also keep to {listed(others)}."
    elif short.with_room >= short.subgroups:
        text += " No choice of them was found that suits the whole gang."
    return text


def _why_constrained_replicas_wait(
    snapshot: Snapshot, service: Service, node_filter: NodeFilter, count: int
) -> PendingReason:
    loose = node_filter.unconstrained()
    ruled_out = within_constraints(snapshot, node_filter, 1).ruled_out
    if not ruled_out:
        return why_replicas_wait(snapshot, service, loose, count)
    reason = _reason(node_filter, lambda changed: within_constraints(snapshot, changed, 1).pods > 0)
    need = f"No room for {counted(count, 'replica')} of {_replicas_in_all(service)}."
    text = f"{need} The nodes that have room are ruled out by {listed(sorted(ruled_out))}."
    return _constrained(reason, Shortage(need, 0, text, _tally(snapshot, loose)), ruled_out)


def _constrained(reason: Reason, shortage: Shortage, ruled_out: Counter[str]) -> PendingReason:
    """The pending reason of pods that would fit but for their constraints.

    A reason that names a way out, such as IsolationConflict, is kept. It promises no number of nodes, since
    only those in the right domains would help.
    """
    if reason in (Reason.INSUFFICIENT_CAPACITY, Reason.NEVER_FITS):
        reason = Reason.POD_CONSTRAINTS_NOT_MET
    tally = shortage.tally
    if ruled_out:
        cause = Cause(ruled_out.total(), "ruled out by pod constraints")
        causes = sorted((*tally.causes[: _MOST_CAUSES - 1], cause), key=lambda each: -each.nodes)
        start = f"{tally.text.removesuffix('.')};" if tally.causes else f"Of {counted(tally.nodes, 'node')}:"
        tally = tally._replace(causes=tuple(causes), text=f"{start} {cause.nodes} {cause.text}.")
    shortage = shortage._replace(summary=clipped(shortage.summary), tally=tally)
    return PendingReason(reason, clipped(f"{shortage.summary} {tally.text}"), shortage=shortage)


def hinted(pending: PendingReason, hint: str) -> PendingReason:
    """The pending reason with `hint` appended to its message."""
    shortage = pending.shortage and pending.shortage._replace(
        summary=f"{pending.shortage.summary} {hint}", hint=pending.shortage.hint + hint
    )
    return replace(pending, message=clipped(pending.message, f" {hint}"), shortage=shortage)


def why_not_yet(snapshot: Snapshot, demand: Demand, nodes: Iterable[str], what: str) -> PendingReason:
    """The pending reason of a nominated workload, which waits for terminating pods on its nodes or leaves."""
    terminating, leaves, nodes = set(), 0, list(nodes)
    if isinstance(demand, Gang) and demand.is_exclusive:
        terminating = rivals_near(snapshot, demand, nodes, TERMINATING)
    for state in filter(None, map(snapshot.state, set(nodes))):
        terminating |= {allocation.ref for allocation in state.allocations if allocation.kind & TERMINATING}
        leaves |= snapshot.wiring.site(state.node.name).reach(demand.use).footprint
    if other := OPPOSITE.get(demand.traffic_class):
        terminating |= {ref for reach, ref in snapshot.users(other, TERMINATING) if reach.footprint & leaves}
    names = listed(sorted(terminating or {demand.ref}))
    return PendingReason(
        Reason.PODS_TERMINATING,
        clipped(f"Room for {what} is kept until the terminating pods of {names} are gone."),
    )


def _remedy(reason: Reason, nodes: MoreNodes | None, whom: str) -> str:
    return f" {in_words(nodes)} would start {whom}." if nodes and reason not in _NOT_FOR_WANT_OF_NODES else ""


def _too_large(snapshot: Snapshot, asked: Iterable[PodRequirements]) -> str:
    for requirements in asked:
        text = oversize(snapshot, requirements)
        if text:
            return f" {text}"
    return ""


def _topology_rule(gang: Gang) -> str:
    rules = [f"in one {LEVELS[gang.required]}"] if gang.required else []
    if gang.segment_size > 1:
        rules.append(f"with each {gang.segment_size} in one {LEVELS[gang.segment_level]}")
    elif any(pods.segment > 1 for pods in gang.pod_sets):
        rules.append(f"with the hosts of each replica in one {LEVELS[Level.LEAF]}")
    return " ".join(rules)


def _reason(node_filter: NodeFilter, would_fit: Callable[[NodeFilter], bool]) -> Reason:
    """The reason that names the smallest change that would let the pods fit."""
    unrestricted = node_filter._replace(closed=0, only_groups=None)
    if not would_fit(unrestricted._replace(mask=EMPTY_CLUSTER)):
        return Reason.NEVER_FITS
    changes = {
        Reason.NODES_HELD: node_filter.once_gone(HELD),
        Reason.ROOM_RESERVED: node_filter._replace(mask=AS_IT_IS),
        Reason.LEAF_GROUP_LIMIT: node_filter._replace(only_groups=None),
        Reason.LEAVES_CLOSED: unrestricted,
        Reason.ISOLATION_CONFLICT: node_filter._replace(
            mask=AS_IT_IS, shareable=ALL_LEAVES, only_groups=None
        ),
    }
    # No choice of isolation opens a closed leaf, so where both are in the way, that is the one to name.
    both = (Reason.LEAVES_CLOSED, unrestricted._replace(mask=AS_IT_IS, shareable=ALL_LEAVES))
    found = (
        reason
        for reason, changed in (*changes.items(), both)
        if changed != node_filter and would_fit(changed)
    )
    return next(found, Reason.INSUFFICIENT_CAPACITY)


class _CellTally(NamedTuple):
    refused: Counter[str]
    full: Counter[str]
    in_the_way: dict[str, Counter[str]]


def _tally(snapshot: Snapshot, node_filter: NodeFilter) -> Tally:
    return snapshot.remember((_count_nodes, node_filter), lambda: _count_nodes(snapshot, node_filter))


def _count_nodes(snapshot: Snapshot, node_filter: NodeFilter) -> Tally:
    nodes = Counter[str]()
    in_the_way: dict[str, Counter[str]] = defaultdict(Counter)
    question = probe(node_filter.requirements, node_filter.use, node_filter.mask)
    for cell in snapshot.cells.values():
        tally = cell.remember(("tally", question), lambda: _cell_tally(cell, question))  # noqa: B023
        nodes.update(tally.refused)
        able = len(cell.nodes) - tally.refused.total()
        if able and (barred := _barred(snapshot, cell, node_filter)):
            nodes[barred[0]] += able
            in_the_way[barred[0]].update(barred[1])
        else:
            nodes.update(tally.full)
            for cause, refs in tally.in_the_way.items():
                in_the_way[cause].update(refs)
    total = sum(len(cell.nodes) for cell in snapshot.cells.values())
    if not nodes:
        return Tally(total, (), f"The cluster has {counted(total, 'node')}.")
    causes, parts = [], []
    gaps = {reach.gap for _, reach in snapshot.reaches(node_filter.use)}
    for cause in _most_first(nodes, _MOST_CAUSES):
        count = nodes[cause]
        named = _most_first(in_the_way[cause], _MOST_NAMED)
        unnamed = len(in_the_way[cause]) - len(named)
        causes.append(Cause(count, cause, named, unnamed, cause in gaps))
        names = ", ".join(named) + (f" and {unnamed} more" if unnamed else "")
        parts.append(f"{count} {cause} ({names})" if named else f"{count} {cause}")
    text = f"Of {counted(total, 'node')}: {'; '.join(parts)}."
    return Tally(total, tuple(causes), text, frozenset().union(*in_the_way.values()))


def _most_first(counts: Counter[str], most: int) -> tuple[str, ...]:
    return tuple(name for _, name in nsmallest(most, zip(map(neg, counts.values()), counts, strict=True)))


def _barred(snapshot: Snapshot, cell: Cell, node_filter: NodeFilter) -> tuple[str, set[str]] | None:
    """Why cabling, isolation or the policy rules out a whole cell, with the names in the way, or None."""
    reach = cell.reach(node_filter.use)
    if node_filter.wired and reach.gap:
        return reach.gap, set()
    if cell.key.gpu_sharing and node_filter.avoids_shared_gpus(snapshot):
        return f"with {cell.key.gpu_sharing} GPUs", set()
    if closed := reach.footprint & node_filter.closed:
        return "on closed leaves", {leaf.name for leaf in snapshot.wiring.leaves(closed)}
    if fenced := reach.footprint & node_filter.fence(snapshot):
        other = OPPOSITE[node_filter.traffic_class]
        if other is TrafficClass.LATENCY:
            wordings = {
                PRESENT: "on leaves that serve inference",
                SERVING: "on leaves reserved for inference",
            }
        else:
            wordings = {
                PRESENT: "on leaves with bulk training",
                NOMINATED | HELD: "on leaves kept for bulk training",
            }
        for kinds, cause in wordings.items():
            if refs := {ref for theirs, ref in snapshot.users(other, kinds) if theirs.footprint & fenced}:
                return cause, refs
    if node_filter.only_groups is not None and reach.group not in node_filter.only_groups:
        return "in leaf groups beyond the policy's latency.maxLeafGroups", set()
    return None


def _cell_tally(cell: Cell, question: Probe) -> _CellTally:
    tally = _CellTally(Counter(), Counter(), defaultdict(Counter))
    for state in cell.nodes.values():
        if refused := refusal(state.node, question.requirements):
            tally.refused[refused] += 1
            continue
        shortages = (state.shortage(question.requirements, kinds) for kinds in question.mask)
        if shortage := next(filter(None, shortages), None):
            cause, allocations = shortage
            if set_aside := [allocation for allocation in allocations if allocation.kind in _SET_ASIDE]:
                cause, allocations = _SET_ASIDE[set_aside[0].kind], set_aside
            tally.full[cause] += 1
            tally.in_the_way[cause].update({allocation.ref for allocation in allocations})
    return tally
