"""A Fabric's spec, checked and indexed: each host's leaves, leaf group and spine, and the switch tree."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from leafwise.api.fabric import FabricSpec, Transport, WiringEntry
from leafwise.api.network import Role
from leafwise.api.traffic import Performance
from leafwise.fabric import hostlist
from leafwise.fabric.errors import FabricError
from leafwise.fabric.groups import Cabling, LeafGroup, leaf_groups
from leafwise.fabric.names import label_value, label_with_digest, without_domain

__all__ = ["COMMON_SPINE", "Attachment", "FabricError", "FabricGraph", "Switch", "build_graph"]

COMMON_SPINE = "common-spine"
"""The parent of every leaf that the spec gives none."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """Where one host sits on a fabric."""

    host: str
    leaves: tuple[str, ...]
    """The switch on each of the fabric's rails, as the spec spells it; "" where not cabled."""
    devices: tuple[str, ...]
    """The device on each rail; "" where the spec names none."""
    group: str
    """Its leaf group, as a label value."""
    spine: str
    """Its group's spine, as a label value."""
    gbps: tuple[int, ...] = ()
    """The rate on each rail, 0 where not known. Empty where all run at the fabric's ``link_gbps``."""


@dataclass(frozen=True, slots=True)
class Switch:
    name: str
    parent: str | None
    """None at the top of the tree."""
    uplink_gbps: int | None
    """None means not oversubscribed."""


@dataclass(frozen=True, kw_only=True)
class FabricGraph:
    name: str
    role: Role
    transport: Transport | None
    link_gbps: int | None
    rails: tuple[str, ...]
    """The usual device on each rail; "" where the spec names none."""
    attachments: Mapping[str, Attachment]
    switches: Mapping[str, Switch]
    """Every leaf and everything above one, listed in the spec or not."""
    performance: Performance | None = None
    group_leaves: Mapping[str, Cabling] = field(default_factory=dict)
    """How the nodes of each leaf group are meant to be cabled."""
    refused: frozenset[str] = frozenset()
    """Nodes that ``find`` does not know, since another Node is named like the same host."""
    is_discovered: bool = False
    """Whether its Fabric has spec.discovery, and so no spec.wiring."""

    @cached_property
    def groups(self) -> frozenset[str]:
        return frozenset(attachment.group for attachment in self.attachments.values())

    @cached_property
    def leaves(self) -> frozenset[str]:
        return frozenset(leaf for each in self.attachments.values() for leaf in each.leaves if leaf)

    @cached_property
    def device_names(self) -> frozenset[str]:
        """Of every cabled port, with "" for one that has none."""
        rows = {(each.devices, each.leaves) for each in self.attachments.values()}
        return frozenset(name for row in rows for name, leaf in zip(*row, strict=True) if leaf)

    def find(self, node_name: str) -> Attachment | None:
        """The host that a Node is. One side may lack the domain, but two domains must agree."""
        if node_name in self.refused:
            return None
        name = node_name.lower()
        short = without_domain(name)
        if found := self._by_name.get(name) or self._by_name.get(short):
            return found
        candidates = self._by_short_name.get(name, ())
        return candidates[0] if len(candidates) == 1 else None

    def among(self, nodes: Iterable[str], incumbents: Collection[str] = ()) -> "FabricGraph":
        """The same graph, on which no host is two of these Nodes.

        Of `n.east` and `n.west`, the host `n` is the one that it was before, or else neither.
        """
        rivals: dict[str, list[str]] = defaultdict(list)
        for node in nodes:
            if attachment := self.find(node):
                rivals[attachment.host].append(node)
        refused: set[str] = set()
        for host, names in rivals.items():
            if len(names) > 1:
                exact = [name for name in names if name.lower() == host.lower()]
                best = exact or [name for name in names if name in incumbents]
                refused.update(name for name in names if [name] != best)
        return replace(self, refused=frozenset(refused)) if refused else self

    @cached_property
    def _by_name(self) -> dict[str, Attachment]:
        return {host.lower(): attachment for host, attachment in self.attachments.items()}

    @cached_property
    def _by_short_name(self) -> dict[str, list[Attachment]]:
        index = defaultdict(list)
        for name, attachment in self._by_name.items():
            index[without_domain(name)].append(attachment)
        return dict(index)


def build_graph(name: str, spec: FabricSpec) -> FabricGraph:
    """Raises ``FabricError`` for wiring that cannot be true."""
    if not spec.wiring:
        raise FabricError("spec.wiring: no node is cabled")
    hosts = _hosts_of_each_entry(spec)
    rail_count = max(len(spec.rails or ()), *(len(entry.leaves) for entry in spec.wiring))
    cablings = [_padded(entry.leaves, rail_count) for entry in spec.wiring]
    hosts_by_cabling: Counter[Cabling] = Counter()
    for cabling, names in zip(cablings, hosts, strict=True):
        hosts_by_cabling[cabling] += len(names)

    switches = _switch_tree(spec)
    groups = leaf_groups(hosts_by_cabling)
    spines = _spine_labels(set(groups.values()), switches)
    attachments = {}
    for entry, cabling, names in zip(spec.wiring, cablings, hosts, strict=True):
        devices = _padded(entry.rails or spec.rails or (), rail_count)
        group, spine = label_value(groups[cabling].name), spines[groups[cabling]]
        gbps = entry.port_gbps + (0,) * (rail_count - len(entry.port_gbps)) if entry.port_gbps else ()
        attachments.update({host: Attachment(host, cabling, devices, group, spine, gbps) for host in names})
    return FabricGraph(
        name=name,
        role=spec.role,
        transport=spec.transport,
        link_gbps=spec.link_gbps,
        rails=_padded(spec.rails or (), rail_count),
        attachments=attachments,
        switches=switches,
        performance=spec.performance,
        group_leaves={label_value(group.name): group.leaves for group in groups.values()},
    )


def _padded(names: tuple[str, ...], length: int) -> tuple[str, ...]:
    return names + ("",) * (length - len(names))


def _hosts_of_each_entry(spec: FabricSpec) -> list[list[str]]:
    entry_of: dict[str, int] = {}
    expanded = []
    for index, entry in enumerate(spec.wiring):
        place = f"spec.wiring[{index}]"
        _check_ports(place, entry, spec)
        try:
            hosts = hostlist.expand(entry.nodes, limit=hostlist.MAX_HOSTS - len(entry_of))
        except FabricError as error:
            raise FabricError(f"{place}.nodes: {error}") from None
        for host in hosts:
            if (other := entry_of.get(host.lower())) == index:
                raise FabricError(f"{place}.nodes: node {host} is named twice")
            if other is not None:
                raise FabricError(f"node {host} is in two wiring entries, spec.wiring[{other}] and {place}")
            entry_of[host.lower()] = index
        expanded.append(hosts)
    return expanded


def _check_ports(place: str, entry: WiringEntry, spec: FabricSpec) -> None:
    """Repeats the CRD's rules, for a Fabric that is read from a file."""
    if not any(entry.leaves):
        raise FabricError(f"{place}.leaves: no port is cabled")
    if entry.port_gbps and len(entry.port_gbps) != len(entry.leaves):
        raise FabricError(f"{place}.portGbps: {len(entry.port_gbps)} given for {len(entry.leaves)} leaves")
    rails = entry.rails or spec.rails
    if rails and len(rails) != len(entry.leaves):
        raise FabricError(
            f"{place}.leaves: {len(entry.leaves)} given for {len(rails)} rails; "
            'write "" for a port that is not cabled, and repeat a top-of-rack switch'
        )


def _switch_tree(spec: FabricSpec) -> dict[str, Switch]:
    leaves = dict.fromkeys(leaf for entry in spec.wiring for leaf in entry.leaves if leaf)
    switches: dict[str, Switch] = {}
    for index, listed in enumerate(spec.switches or ()):
        if listed.name in switches:
            raise FabricError(f"spec.switches[{index}]: switch {listed.name} is listed twice")
        switches[listed.name] = Switch(listed.name, listed.parent, listed.uplink_gbps)
    for leaf in leaves:
        switch = switches.setdefault(leaf, Switch(leaf, None, None))
        if switch.parent is None and leaf != COMMON_SPINE:
            switches[leaf] = Switch(leaf, COMMON_SPINE, switch.uplink_gbps)
    for parent in [switch.parent for switch in switches.values() if switch.parent]:
        switches.setdefault(parent, Switch(parent, None, None))
    _refuse_loops(switches)
    return switches


def _refuse_loops(switches: Mapping[str, Switch]) -> None:
    reaches_top: set[str] = set()
    for start in switches:
        path: dict[str, int] = {}
        name: str | None = start
        while name is not None and name not in reaches_top:
            if name in path:
                loop = list(path)[path[name] :]
                shown = loop if len(loop) <= 8 else [*loop[:8], "..."]
                raise FabricError(f"spec.switches: the parents form a loop: {' -> '.join([*shown, name])}")
            path[name] = len(path)
            name = switches[name].parent
        reaches_top.update(path)


def _spine_labels(groups: Iterable[LeafGroup], switches: Mapping[str, Switch]) -> dict[LeafGroup, str]:
    """Groups share a spine when their leaves have the same parents, rail by rail."""
    parents = {
        group: tuple(leaf and (switches[leaf].parent or leaf) for leaf in group.leaves) for group in groups
    }
    complete_with: dict[tuple[int, str], list[Cabling]] = defaultdict(list)
    for row in filter(all, set(parents.values())):
        for port in enumerate(row):
            complete_with[port].append(row)

    def label(row: Cabling) -> str:
        # A group that lacks a whole rail, as when a leaf is down, stays under the one spine that fits it.
        known = [(rail, parent) for rail, parent in enumerate(row) if parent]
        candidates = min((complete_with[port] for port in known), key=len)
        fits = [full for full in candidates if all(full[rail] == parent for rail, parent in known)]
        names = fits[0] if len(fits) == 1 else row
        first = next(filter(None, names))
        if set(names) <= {first, ""}:
            return label_value(first)
        return label_with_digest(first, identity="\0".join(names).rstrip("\0"))

    labels = {row: label(row) for row in set(parents.values())}
    return {group: labels[row] for group, row in parents.items()}
