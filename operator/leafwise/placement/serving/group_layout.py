"""Chooses the nodes of one more group of a service whose replicas are gangs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang, GangService, PodSet
from leafwise.placement.fit.constraints import PodIdentity, PodTerm
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import Requirement
from leafwise.placement.snapshot.allocations import SERVING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import NetworkUse, Reach, Wiring
from leafwise.placement.topology.compact import NO_LOAD, Load
from leafwise.placement.topology.gangs import Filter, Nodes, fits, place_gang
from leafwise.placement.topology.nearness import NOWHERE, Near
from leafwise.placement.topology.preferences import preferences

MOST_SPARE_GROUPS = 128
"""Of one service. Each is laid out by itself in every cycle, so more would slow everyone's plan."""
_SPARE_LABEL = "(spare group)"


def place_group(
    snapshot: Snapshot,
    service: GangService,
    gang: Gang,
    node_filter: NodeFilter,
    beside: Sequence[Nodes],
    near: Near = NOWHERE,
    load: Load = NO_LOAD,
    idle: Mapping[str, float] | None = None,
) -> Nodes | None:
    """The node of each rank, or None. `beside` are the nodes of the service's other groups.

    The group is as compact as any gang. Among such places it takes one that keeps the service spread, near
    its partners, and on few leaf groups, in that order. A new leaf group is the least `idle` one.
    """
    if not fits(snapshot, gang, node_filter):
        return None
    wiring = snapshot.wiring
    own = Counter(group for nodes in beside for group in _leaf_groups(wiring, nodes, gang.use))
    rest = -(-max(service.most - len(beside), 1) // service.min_groups)
    homes = _homes(snapshot, gang, node_filter, own, service.min_groups, near, rest, idle or {})
    if not near.groups:
        near = Near.of(wiring, (node for nodes in beside for node in nodes), gang.use)
    prefer = [*map(_within, homes), *preferences(snapshot, gang, near)]
    if not homes and 0 < groups_apart(wiring, beside, gang.use) < service.min_groups:
        elsewhere = frozenset(offer.reach.group for offer in node_filter.offers(snapshot)).difference(own)
        nodes = place_gang(snapshot, gang, node_filter._replace(only_groups=elsewhere), prefer, load)
        if nodes:
            return nodes
    return place_gang(snapshot, gang, node_filter, prefer, load)


def spare_group(gang: Gang, number: int) -> Gang:
    """The service's next group, as one of several. Under exclusive topology each is a rival of the others."""
    if not gang.is_exclusive:
        return gang
    own, other = (Requirement(_SPARE_LABEL, operator, (str(number),)) for operator in ("In", "NotIn"))

    def numbered(pod: PodIdentity) -> PodIdentity:
        return PodIdentity(pod.namespace, {**pod.labels, _SPARE_LABEL: str(number)})

    def selecting(term: PodTerm, *labels: Requirement) -> PodTerm:
        return term._replace(selector=term.selector._replace(labels=labels))

    def apart(pods: PodSet) -> PodSet:
        constraints = pods.requirements.constraints
        if not (constraints and pods.exclusive):
            return pods
        spares = (selecting(each.rivals, Requirement(each.label, "Exists"), other) for each in pods.exclusive)
        rules = (
            each._replace(members=selecting(each.members, *each.members.selector.labels or (), own))
            for each in pods.exclusive
        )
        constraints = constraints._replace(
            own=numbered(constraints.own),
            anti_affinity=(*constraints.anti_affinity, *spares),
            exclusive=tuple(rules),
        )
        return pods._replace(requirements=pods.requirements._replace(constraints=constraints))

    return replace(
        gang, pod_sets=tuple(map(apart, gang.pod_sets)), identities=tuple(map(numbered, gang.identities))
    )


def groups_apart(wiring: Wiring, groups: Sequence[Nodes], use: NetworkUse) -> int:
    """How many of these groups share no leaf group with one another. Two that both span the same two leaf
    groups count once, as the loss of either stops both."""
    taken: set[str] = set()
    count = 0
    for each in sorted((_leaf_groups(wiring, nodes, use) for nodes in groups), key=len):
        if each and taken.isdisjoint(each):
            taken |= each
            count += 1
    return count


def _homes(
    snapshot: Snapshot,
    gang: Gang,
    node_filter: NodeFilter,
    own: Counter[str],
    min_groups: int,
    near: Near,
    rest: int,
    idle: Mapping[str, float],
) -> list[str]:
    """The leaf groups that can hold the gang, best first. A new one should hold `rest` of them."""
    room, reaches = Counter[str](), dict[str, Reach]()
    for offer in node_filter.offers(snapshot):
        room[offer.reach.group] += offer.total
        reaches[offer.reach.group] = offer.reach
    serving = snapshot.groups(TrafficClass.LATENCY, SERVING)
    fullest = {group for group, _ in own.most_common(min_groups)}
    workers = sum(pods.size for pods in gang.pod_sets if not pods.auxiliary) or gang.size

    def cost(group: str) -> tuple[object, ...]:
        uneven = (len(own) >= min_groups and group not in fullest, own[group]) if min_groups > 1 else ()
        size = (0, room[group]) if room[group] >= rest * workers else (1, -room[group])
        fences = (-own[group], group not in serving, idle.get(group, 0) / room[group])
        return uneven, near.distance(reaches[group]), fences, size, group

    return sorted((group for group in room if group and room[group] >= gang.main.size), key=cost)


def _within(group: str) -> Filter:
    return lambda offer: offer.reach.group == group


def _leaf_groups(wiring: Wiring, nodes: Nodes, use: NetworkUse) -> set[str]:
    return {wiring.site(node).reach(use).group for node in nodes} - {""}
