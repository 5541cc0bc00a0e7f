"""Why the Jobs, groups or subgroups of a gang do not each find a domain: too few, too small or taken."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

from leafwise.placement.demands import Gang
from leafwise.placement.fit.constraints import OwnDomain
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.snapshot.allocations import EMPTY_CLUSTER, Kinds
from leafwise.placement.snapshot.cells import by_label
from leafwise.placement.snapshot.peers import selected
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import exclusive_search, filter_for


class DomainShortage(NamedTuple):
    """The domains of one key, as the subgroups that are furthest from having theirs see them."""

    rule: OwnDomain
    subgroups: int
    pods: int
    """Of one subgroup."""
    with_room: int
    taken: int
    rivals: list[str]
    too_small: int
    most_room: int
    """In one of those that are too small."""
    unlabelled: int
    """The nodes that would take a pod, and are in no domain."""
    within: list[OwnDomain]
    """What all the subgroups must share."""


def domain_shortage(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> DomainShortage:
    search = exclusive_search(snapshot, gang, node_filter)
    kinds = search.alike(search.subgroups)
    found = {kind[0]: search.options(snapshot, kind[0], None) for kind in kinds}
    options = {first: {name for name, each in its.items() if each.fill()} for first, its in found.items()}

    def competing(kind_of: int) -> int:
        """Those that fit nowhere else need the same domains."""
        first = kinds[kind_of][0]
        return sum(
            len(kind)
            for kind in kinds
            if kind[0].rule.key == first.rule.key and options[kind[0]] <= options[first]
        )

    worst = min(range(len(kinds)), key=lambda number: len(options[kinds[number][0]]) - competing(number))
    subgroup = kinds[worst][0]
    rule, pod_sets = subgroup.rule, [gang.pod_sets[index] for index in subgroup.pod_sets]
    own = filter_for(max(pod_sets, key=lambda pods: pods.size), node_filter).unconstrained()
    suitable = own._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None).offers(snapshot)
    domains = by_label(snapshot.cells, suitable, rule.key)
    others = domains.keys() - options[subgroup]
    rivals = rivals_by_domain(snapshot, rule, reduce(or_, node_filter.mask))
    room = Counter[str]()
    for name, offers in by_label(snapshot.cells, own.offers(snapshot), rule.key).items():
        room[name] = sum(offer.total for offer in offers)
    size = sum(pods.size for pods in pod_sets)
    small = [room[name] for name in others - rivals.keys() if room[name] < size]
    labelled = sum(len(offer.slots) for offers in domains.values() for offer in offers)
    return DomainShortage(
        rule,
        competing(worst),
        size,
        len(options[subgroup]),
        len(others & rivals.keys()),
        sorted({ref for name in others & rivals.keys() for ref in rivals[name]}),
        len(small),
        max(small, default=0),
        sum(len(offer.slots) for offer in suitable) - labelled,
        search.outer,
    )


def rivals_by_domain(snapshot: Snapshot, rule: OwnDomain, kinds: Kinds) -> dict[str, set[str]]:
    """The workloads whose allocations of these kinds keep the subgroup out of each domain."""
    rivals = defaultdict(set)
    for node, allocation in selected(snapshot.cells.values(), rule.rivals.selector, snapshot.namespaces):
        if allocation.kind & kinds and rule.key in node.labels:
            rivals[node.labels[rule.key]].add(allocation.ref)
    return rivals


def rivals_near(snapshot: Snapshot, gang: Gang, nodes: Iterable[str], kinds: Kinds) -> set[str]:
    """The workloads that have allocations of these kinds in the domains that the gang needs to itself."""
    domains = defaultdict(set)
    for pods, state in zip(gang.ranks(), map(snapshot.state, nodes), strict=False):
        if state:
            for rule in pods.exclusive:
                domains[rule].add(state.node.labels.get(rule.key))
    return {
        ref
        for rule, names in domains.items()
        for name, refs in rivals_by_domain(snapshot, rule, kinds).items()
        if name in names
        for ref in refs
    }
