"""Putting a gang back on the nodes that it had, with replacements for those that are lost."""

from collections import Counter

from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.fit.domains import broken_constraint
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.soft_rules import penalty_on
from leafwise.placement.snapshot.allocations import OWN
from leafwise.placement.snapshot.cells import Offer
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import Layout
from leafwise.placement.topology.gangs import Nodes, filter_for, layout_of
from leafwise.placement.topology.gpu_kinds import on_one_kind, worker_kinds


def place_as_before(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
    """The gang's nominated nodes, with a substitute for each that is lost. None if that cannot be done.

    Every rank keeps its node or moves within its leaf group, so the ring stays as compact and as ordered as
    it was. A gang that had one kind of GPU keeps to it.
    """
    if len(gang.nominated) != gang.size:
        return None
    if len(snapshot.variety.gpu_kinds) > 1:
        kinds = worker_kinds(snapshot, gang, gang.nominated) | snapshot.gpu_kinds(gang.joins)
        node_filter = (
            on_one_kind(snapshot, gang, node_filter, kinds.pop()) if len(kinds) == 1 else node_filter
        )
    # Its pod sets may be hundreds. Unless a node is lost, one check of their constraints at the end will do.
    is_unchanged = gang.is_exclusive and _is_as_it_was(snapshot, gang, node_filter)
    return gang.nominated if is_unchanged else _with_substitutes(snapshot, gang, node_filter)


def _is_as_it_was(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> bool:
    """Whether a gang of alike workers can have every one of its nodes again."""
    filters = {filter_for(pods, node_filter).unconstrained() for pods in gang.pod_sets}
    if len(filters) > 1 or gang.main.auxiliary or any(pods.segment > 1 for pods in gang.pod_sets):
        return False
    room = {node: (pods, offer) for offer in filters.pop().offers(snapshot) for pods, node in offer.slots}
    return (
        all(node in room and room[node][0] >= pods for node, pods in Counter(gang.nominated).items())
        and _keeps_layout([room[node][1] for node in gang.nominated], layout_of(gang))
        and not broken_constraint(snapshot, gang.allocations(gang.nominated), node_filter.mask)
    )


def _with_substitutes(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
    layout, without_gang = layout_of(gang), snapshot
    nodes: list[str] = []
    offer_of: list[Offer] = []
    for pods in gang.pod_sets:
        own = filter_for(pods, node_filter)
        before = gang.nominated[len(nodes) : len(nodes) + pods.size]
        groups = snapshot.wiring.count_by_group(before, gang.use)
        in_reach = [offer for offer in own.offers(snapshot) if pods.auxiliary or offer.reach.group in groups]
        offers = {node: offer for offer in in_reach for _, node in offer.slots}
        capacity = Counter({node: n for offer in in_reach for n, node in offer.slots})
        after = [node if _take(capacity, node) else "" for node in before]
        substitutes: dict[str, str] = {}
        for rank, lost in enumerate(before):
            if after[rank]:
                continue
            if not capacity[substitutes.get(lost, "")]:
                group = snapshot.wiring.site(lost).reach(gang.use).group
                near = [node for node in +capacity if pods.auxiliary or offers[node].reach.group == group]
                if not near:
                    return None
                peers = _nvlink_domains(offers, after, rank, layout)
                near = _in_own_domains(snapshot, gang, pods, after, near) if pods.exclusive else near
                substitutes[lost] = min(
                    near,
                    key=lambda n: (
                        offers[n].key.nvlink not in peers,
                        n in after,
                        penalty_on(snapshot, n, pods.requirements),
                    ),
                )
            after[rank] = substitutes[lost]
            capacity[after[rank]] -= 1
        if pods.segment > 1 and not _keeps_layout(
            [offers[node] for node in after], Layout(pods.size, None, pods.segment)
        ):
            return None
        nodes += after
        offer_of += [] if pods.auxiliary else [offers[node] for node in after]
        if len(nodes) < gang.size:
            snapshot = snapshot.changed(
                gang.allocations(nodes + [""] * (gang.size - len(nodes)), OWN)[-pods.size :]
            )
    if gang.is_constrained and broken_constraint(without_gang, gang.allocations(nodes), node_filter.mask):
        return None
    return tuple(nodes) if _keeps_layout(offer_of, layout) and _neighbours_are_adjacent(nodes, gang) else None


def _in_own_domains(
    snapshot: Snapshot, gang: Gang, pods: PodSet, kept: list[str], near: list[str]
) -> list[str]:
    """Of the nodes that are `near`, those in the subgroup's domain, or else in none that the gang has."""

    def domain(node: str) -> str | None:
        state = snapshot.state(node)
        return state.node.labels.get(pods.exclusive[-1].key) if state else None

    own, used = set(map(domain, filter(None, kept))), set(map(domain, gang.nominated))
    return [node for node in near if (domain(node) in own if own else domain(node) not in used)] or near


def _take(capacity: Counter[str], node: str) -> bool:
    if capacity[node] <= 0:
        return False
    capacity[node] -= 1
    return True


def _nvlink_domains(offers: dict[str, Offer], nodes: list[str], rank: int, layout: Layout) -> set[str]:
    """The NVLink domains of the rank's segment or, without segments, of the ranks on either side."""
    first = rank - rank % layout.segment_size
    peers = (
        nodes[first : first + layout.segment_size]
        if layout.segment_size > 1
        else nodes[max(rank - 1, 0) : rank + 2]
    )
    return {offers[node].key.nvlink for node in peers if node}


def _keeps_layout(offers: list[Offer], layout: Layout) -> bool:
    """Whether the nodes still meet the gang's topology rules. The fabric may have been recabled since."""
    domains = {layout.domain(offer) for offer in offers}
    if None in domains or len(domains - {""}) > 1:
        return False
    for first in range(0, len(offers), layout.segment_size):
        bins = {
            (offer.reach.group, layout.bin(offer)) for offer in offers[first : first + layout.segment_size]
        }
        if len(bins) > 1 or bins.pop()[1] is None:
            return False
    return True


def _neighbours_are_adjacent(nodes: list[str], gang: Gang) -> bool:
    runs = sum(node != following for node, following in zip(nodes, [*nodes[1:], ""], strict=True))
    return len(gang.pod_sets) > 1 or runs == len(set(nodes))
