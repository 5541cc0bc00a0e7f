"""The cables that are probably wrong. There is no plan, so each host is held against its neighbours."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from leafwise.api.fabric import MAX_MESSAGE_LENGTH, Finding
from leafwise.fabric.capacity import short_of_uplinks, usual
from leafwise.fabric.graph import Attachment, FabricGraph
from leafwise.fabric.kinds import host_kinds, rails_of_most
from leafwise.fabric.names import natural_key, without_domain

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def audit(graph: FabricGraph, weak_links: Iterable[Finding] = ()) -> list[Finding]:
    """``weak_links`` are those that only the cables show. One that is about a port replaces its SlowLink."""
    hosts = [graph.attachments[name] for name in sorted(graph.attachments, key=natural_key)]
    kinds = host_kinds(hosts)
    weak = list(weak_links)
    told = {(each.host.lower(), each.port) for each in weak if each.host}
    slow = (
        each for each in _slow(graph, hosts, kinds.of) if ((each.host or "").lower(), each.port) not in told
    )
    return [
        *_miscabled(graph, hosts, kinds.regular),
        *_out_of_sequence(hosts),
        *slow,
        *weak,
        *short_of_uplinks(graph, kinds.regular),
        *_ambiguous(graph),
    ]


def sample(findings: Sequence[Finding], most: int) -> list[Finding]:
    """Shares the room among the types, so that a thousand missing ports cannot hide one swap."""
    seen: Counter[str] = Counter()
    turns = []
    for index, finding in enumerate(findings):
        turns.append((seen[finding.type], index))
        seen[finding.type] += 1
    return [findings[index] for index in sorted(index for _, index in sorted(turns)[:most])]


def port_finding(kind: str, host: str, port: str, text: str, leaf: str = "", expected: str = "") -> Finding:
    message = f"{host} {port} {text}"[:MAX_MESSAGE_LENGTH]
    return Finding(
        type=kind, host=host, port=port, leaf=leaf or None, expected_leaf=expected or None, message=message
    )


def _port(graph: FabricGraph, host: Attachment, rail: int) -> str:
    return host.devices[rail] or (graph.rails[rail] if not host.leaves[rail] else "") or f"rail {rail}"


def _miscabled(graph: FabricGraph, hosts: Sequence[Attachment], regular: set[str]) -> Iterator[Finding]:
    everywhere = rails_of_most(hosts)
    members: dict[str, list[Attachment]] = defaultdict(list)
    for each in hosts:
        members[each.group].append(each)
    owners = {leaf: group for group, leaves in sorted(graph.group_leaves.items()) for leaf in leaves}
    for group, own in members.items():
        peers = [each for each in own if each.host in regular]
        plan, in_group = _plan(graph.group_leaves[group], peers), rails_of_most(peers)
        for each, rail in itertools.product(own, range(len(plan))):
            leaf, wanted = each.leaves[rail], plan[rail]
            if leaf and leaf == wanted:
                continue
            belongs = (
                f"its neighbours have that port on {wanted}" if wanted else "its neighbours lack that port"
            )
            if not leaf:
                if each.host not in regular or not _is_missed(rail, plan, in_group, everywhere):
                    continue
                down = f"nor is any of leaf group {group} on rail {rail}, so that leaf may be down"
                kind, text = "MissingPort", f"is not cabled; {belongs if wanted else down}"
            elif leaf not in graph.group_leaves[group] and leaf in owners:
                kind, text = "WrongGroup", f"is on {leaf}, of leaf group {owners[leaf]}; {belongs}"
            elif each.host in regular and wanted:
                kind, text = "SwappedRails" if leaf in plan else "WrongLeaf", f"is on {leaf}; {belongs}"
            else:
                continue
            yield port_finding(kind, each.host, _port(graph, each, rail), text, leaf, wanted)


def _plan(founder: Sequence[str], peers: Sequence[Attachment]) -> list[str]:
    """The leaf that most hosts have on each rail. On a tie, the one that the group was founded on."""
    votes = [
        Counter(filter(None, (leaf, *(each.leaves[rail] for each in peers))))
        for rail, leaf in enumerate(founder)
    ]
    return [rail.most_common(1)[0][0] if rail else "" for rail in votes]


def _is_missed(rail: int, plan: Sequence[str], in_group: set[int], everywhere: set[int]) -> bool:
    """A whole group that lacks half of the rails was built so. One that lacks a few has a leaf down."""
    lacking = len(everywhere - in_group)
    if rail in in_group or (rail in everywhere and plan[rail]):
        return True
    return rail in everywhere and (lacking == 1 or 2 * lacking < len(everywhere))


def _out_of_sequence(hosts: Sequence[Attachment]) -> list[Finding]:
    """A node with all its cables in another group agrees with that group. Only its number gives it away."""
    numbered = {}
    for each in hosts:
        if parts := _NUMBERED.fullmatch(without_domain(each.host.lower())):
            numbered[parts[1], parts[3], int(parts[2])] = each
    sizes = Counter(each.group for each in hosts)
    findings = []
    for (prefix, suffix, number), each in numbered.items():
        before, after = numbered.get((prefix, suffix, number - 1)), numbered.get((prefix, suffix, number + 1))
        if not (before and after and before.leaves == after.leaves and before.group != each.group):
            continue
        if sizes[each.group] > 2 and sizes[before.group] > 2 and all(before.leaves) and all(each.leaves):
            leaf, wanted = each.leaves[0], before.leaves[0]
            text = (
                f"is on {leaf}, with the whole host in leaf group {each.group}; "
                f"{before.host} and {after.host} have that port on {wanted}"
            )
            findings.append(
                port_finding("WrongGroup", each.host, each.devices[0] or "rail 0", text, leaf, wanted)
            )
    # Where it is common, the numbers do not follow the racks.
    return findings if len(findings) <= max(2, len(hosts) / 50) else []


def _slow(graph: FabricGraph, hosts: Sequence[Attachment], kinds: Mapping[str, str]) -> Iterator[Finding]:
    peers: dict[tuple[str, str, int], list[tuple[Attachment, int]]] = defaultdict(list)
    uneven = {each.group for each in hosts if each.gbps}
    for each in (each for each in hosts if each.group in uneven):
        for rail, leaf in enumerate(each.leaves):
            if leaf and (gbps := each.gbps[rail] if each.gbps else graph.link_gbps):
                peers[each.group, kinds[each.host], rail].append((each, gbps))
    for (_, _, rail), ports in peers.items():
        wanted = usual(gbps for _, gbps in ports)
        for each, gbps in ports:
            if gbps < wanted:
                text = f"on {each.leaves[rail]} runs at {gbps} Gb/s; its neighbours run at {wanted:.0f}"
                yield port_finding("SlowLink", each.host, _port(graph, each, rail), text, each.leaves[rail])


def _ambiguous(graph: FabricGraph) -> Iterator[Finding]:
    for node in sorted(graph.refused):
        text = f"Node {node} is left out, as another Node fits the same host: give the host its domain"
        yield Finding(type="AmbiguousHost", host=node, message=text)
