"""Where a pod's constraints let it run, given the pods in each topology domain.

The rules are those of kube-scheduler's PodTopologySpread and InterPodAffinity filters for the pod as it was
submitted. Pinning hides the other domains from the first of them, so only this module keeps a spread.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from leafwise.api.names import HOSTNAME_LABEL
from leafwise.placement.fit.constraints import (
    OwnDomain,
    PodConstraints,
    PodIdentity,
    PodSelector,
    PodTerm,
    Spread,
    accepted,
)
from leafwise.placement.fit.requirements import Node, PodRequirements, matches_term, tolerates
from leafwise.placement.snapshot.allocations import OWN, STAYING, TERMINATING, Allocation, AllocationMask
from leafwise.placement.snapshot.cells import Cell, Offer
from leafwise.placement.snapshot.peers import Peer, holding, identity_of, remembered, selected
from leafwise.placement.snapshot.snapshot import Snapshot

_UNLIMITED = 1 << 20


class Refusal(NamedTuple):
    """The constraint that rules a node out."""

    constraint: str
    """Worded to follow "ruled out by"."""
    key: str = HOSTNAME_LABEL
    """Every node with the same value for this label is ruled out too."""


_TOO_LARGE = Refusal("its spread constraints or pod affinity, which are past Leafwise's limits on input")


class _Skew:
    """The pods that one spread constraint counts in each domain."""

    def __init__(self, spread: Spread, domains: set[str], nodes: Iterable[Node], *, counts_own: bool) -> None:
        self.spread = spread
        self.own = int(counts_own)
        self.counts = dict.fromkeys(domains, 0)
        self.on_node = Counter[str]()
        for node in nodes:
            self.counts[node.labels[spread.key]] += 1
            self.on_node[node.name] += 1
        self._levels = Counter(self.counts.values())
        self._has_enough_domains = len(domains) >= spread.min_domains
        self.least = min(self._levels, default=0) if self._has_enough_domains else 0
        name = f"its topology spread constraint on {spread.key}"
        self.unlabelled = Refusal(f"{name}, a label that they lack", spread.key)
        too_few = f", and only {len(domains)} of minDomains {spread.min_domains}"
        self.skewed = Refusal(
            f"{name} (maxSkew {spread.max_skew}{'' if self._has_enough_domains else too_few})", spread.key
        )
        self.crowded = Refusal(
            f"{name}, whose minDomains allows {spread.max_skew} to a node without nodeAffinityPolicy: Ignore"
        )

    def left_in_domain(self, node: Node) -> int:
        """By how many pods the node's domain is under the greatest count that is allowed now."""
        return self.least + self.spread.max_skew - self.counts.get(node.labels[self.spread.key], 0)

    def left_on_node(self, node: Node) -> int:
        """The same for the node, as kube-scheduler will see it once the pod is pinned.

        It then finds one domain of one node. That is fewer than minDomains, so it measures from zero.
        """
        if self.spread.min_domains > 1 and self.spread.honours_affinity:
            return self.spread.max_skew - self.on_node[node.name]
        return _UNLIMITED

    def add(self, node: Node) -> None:
        value = node.labels[self.spread.key]
        if not self.own or value not in self.counts:
            return
        self.on_node[node.name] += 1
        self._levels[self.counts[value]] -= 1
        self.counts[value] += 1
        self._levels[self.counts[value]] += 1
        if self._has_enough_domains and not self._levels[self.least]:
            self.least += 1


class _Attraction:
    """The domains to which some affinity terms draw a pod."""

    def __init__(self, terms: tuple[PodTerm, ...], name: str, attracts_itself: bool) -> None:
        self.keys = [each.key for each in terms]
        self.attracts_itself = attracts_itself
        self._name = name
        self._domains: set[tuple[str, str]] = set()

    @property
    def is_first(self) -> bool:
        """Whether the pod would be the first of a group with affinity to itself, and so may go anywhere."""
        return self.attracts_itself and not self._domains

    def add(self, node: Node) -> None:
        self._domains.update((key, node.labels[key]) for key in self.keys if key in node.labels)

    def refusal(self, node: Node) -> Refusal | None:
        for key in self.keys:
            if not (key in node.labels and (self.is_first or (key, node.labels[key]) in self._domains)):
                return Refusal(f"its {self._name} on {key}", key)
        return None


class Domains:
    """The state of one pod's constraints in a snapshot. `add` counts one more such pod.

    With `apart_from_own`, the gang's pods that have these same constraints are not counted yet.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        requirements: PodRequirements,
        mask: AllocationMask,
        *,
        apart_from_own: bool = False,
    ) -> None:
        assert requirements.constraints is not None
        self.snapshot = snapshot
        self._constraints: PodConstraints = requirements.constraints
        self._tolerating = requirements
        self._kinds = reduce(or_, mask) | OWN
        self._apart_from_own = apart_from_own
        constraints = self._constraints
        self._skews = [self._skew(each) for each in constraints.spreads]
        self._closed: dict[str, dict[str, Refusal]] = defaultdict(dict)
        self._repels_itself = [
            each.key for each in constraints.anti_affinity if self._selects_own(each.selector)
        ]
        self._close_domains()
        self._attractions = [
            self._attraction(constraints.affinity, "pod affinity"),
            *(self._attraction((each.members,), "exclusive topology") for each in constraints.exclusive),
        ]
        keys = {each.key for each in constraints.spreads}.union(*(each.keys for each in self._attractions))
        self._keys = keys.union(self._closed)
        self.wide_keys = sorted(keys.union(self._closed, self._repels_itself) - {HOSTNAME_LABEL})
        """The topology keys whose domains can have several nodes."""

    def node(self, name: str) -> Node:
        state = self.snapshot.state(name)
        assert state is not None
        return state.node

    @property
    def first_keys(self) -> list[str]:
        """If the pod would be the first of a group with affinity to itself, the keys that it would settle."""
        return [key for each in self._attractions if each.is_first for key in each.keys]

    @property
    def first_affinity_keys(self) -> list[str]:
        """The same, without those of exclusive topology."""
        return self._attractions[0].keys if self._attractions[0].is_first else []

    @property
    def round(self) -> int:
        """It rises whenever a node that was refused for its own pods may be allowed again."""
        return sum([each.least for each in self._skews if each.spread.key == HOSTNAME_LABEL])

    def refusal(self, node: Node) -> Refusal | None:
        """Why the next pod may not go on this node, or None."""
        return self.lasting_refusal(node) or self.skew_refusal(node)

    def lasting_refusal(self, node: Node) -> Refusal | None:
        """Like `refusal`, but only for a cause that more such pods on other nodes cannot lift."""
        labels = node.labels
        if self._constraints.too_large:
            return _TOO_LARGE
        for skew in self._skews:
            if skew.spread.key not in labels:
                return skew.unlabelled
            if skew.left_on_node(node) < skew.own:
                return skew.crowded
        for key, closed in self._closed.items():
            if key in labels and labels[key] in closed:
                return closed[labels[key]]
        for attraction in self._attractions:
            refusal = attraction.refusal(node)
            if refusal:
                return refusal
        return None

    def skew_refusal(self, node: Node, *, is_counted: bool = False) -> Refusal | None:
        """The spread that the pod would break on this node. `is_counted` if it has been added already."""
        for skew in self._skews:
            if skew.left_in_domain(node) < (0 if is_counted else skew.own):
                return skew.skewed
        return None

    def add(self, node: Node) -> None:
        for skew in self._skews:
            skew.add(node)
        for key in self._repels_itself:
            self._close(node, key, "its pod")
        for attraction in self._attractions:
            if attraction.attracts_itself:
                attraction.add(node)

    def narrowed(self, offers: Iterable[Offer], *, this_round: bool = False) -> list[Offer]:
        """The offers without the slots that such pods can never use. Not all the rest can be used together.

        `this_round` also leaves out those that a spread over nodes allows only once other nodes have more.
        """
        narrowed: list[Offer] = []
        takes_whole_nodes = not (self._skews or self._repels_itself)
        for offer in offers:
            cell = self.snapshot.cells[offer.key]
            nodes = cell.nodes
            if takes_whole_nodes and offer.slots and all(len(cell.values_of(key)) == 1 for key in self._keys):
                narrowed += [] if self.lasting_refusal(nodes[offer.slots[0][1]].node) else [offer]
                continue
            slots = [(self._most_on(nodes[name].node, pods, this_round), name) for pods, name in offer.slots]
            slots = sorted([slot for slot in slots if slot[0] > 0])
            if slots:
                narrowed.append(offer._replace(slots=tuple(slots), total=sum([pods for pods, _ in slots])))
        return narrowed

    def _most_on(self, node: Node, pods: int, this_round: bool) -> int:
        if self.lasting_refusal(node):
            return 0
        for skew in self._skews:
            if skew.own:
                pods = min(pods, skew.left_on_node(node))
                if this_round and skew.spread.key == HOSTNAME_LABEL:
                    pods = min(pods, skew.left_in_domain(node))
        for key in self._repels_itself:
            if key in node.labels:
                return min(pods, 1)
        return pods

    def _selects_own(self, selector: PodSelector) -> bool:
        return selector.selects(self._constraints.own, self.snapshot.namespaces)

    def _is_sibling(self, allocation: Allocation) -> bool:
        return allocation.requirements.constraints == self._constraints

    def _is_left_out(self, allocation: Allocation) -> bool:
        return self._apart_from_own and allocation.kind == OWN and self._is_sibling(allocation)

    def _selected(self, selector: PodSelector) -> Iterator[Peer]:
        peers = selected(self.snapshot.cells.values(), selector, self.snapshot.namespaces)
        return (peer for peer in peers if not self._is_left_out(peer[1]))

    def _will_be_there(self, allocation: Allocation) -> bool:
        """Whether the pod can count on this one as a neighbour.

        A pod that starts now counts only on pods that have their nodes. Capacity that is set aside for later
        also counts on what is set aside for its siblings.
        """
        if allocation.kind & (STAYING | OWN):
            return not allocation.is_deleted
        is_for_later = not self._kinds & TERMINATING
        return is_for_later and bool(allocation.kind & self._kinds) and self._is_sibling(allocation)

    def _skew(self, spread: Spread) -> _Skew:
        constraints, tolerating = self._constraints, self._tolerating
        keys = frozenset(each.key for each in constraints.spreads)
        selector = constraints.node_selector if spread.honours_affinity else ()
        terms = constraints.node_affinity if spread.honours_affinity else None

        def is_eligible(node: Node) -> bool:
            return (
                node.labels.keys() >= keys
                and accepted(selector, node.labels)
                and (terms is None or any(matches_term(term, node) for term in terms))
                and (not spread.honours_taints or all(tolerates(tolerating, each) for each in node.taints))
            )

        def domains_of(cell: Cell) -> tuple[str, ...]:
            nodes = (state.node for state in cell.nodes.values())
            return tuple({node.labels[spread.key] for node in nodes if is_eligible(node)})

        question = (spread.key, keys, selector, terms, spread.honours_taints and tolerating.tolerations)
        domains: set[str] = set()
        for cell in self.snapshot.cells.values():
            domains.update(remembered(cell, question, domains_of))
        nodes = (
            node
            for node, allocation in self._selected(spread.selector)
            if allocation.kind & self._kinds and self._will_be_there(allocation) and is_eligible(node)
        )
        return _Skew(spread, domains, nodes, counts_own=self._selects_own(spread.selector))

    def _close_domains(self) -> None:
        """Anti-affinity holds both ways, and against a terminating pod until it is gone."""
        for term in self._constraints.anti_affinity:
            for node, allocation in self._selected(term.selector):
                if allocation.kind & self._kinds:
                    self._close(node, term.key, "its pod")
        for term, (node, allocation) in holding(self.snapshot.cells.values(), self._constraints.repelled_by):
            if allocation.kind & self._kinds and not self._is_left_out(allocation):
                self._close(node, term.key, "another pod's")

    def _close(self, node: Node, key: str, whose: str) -> None:
        if key in node.labels and node.labels[key] not in self._closed[key]:
            self._closed[key][node.labels[key]] = Refusal(f"{whose} anti-affinity on {key}", key)

    def _attraction(self, terms: tuple[PodTerm, ...], name: str) -> _Attraction:
        """Finds the domains that have a pod which every one of these terms selects.

        A terminating pod may be gone before the newcomer is bound, so it attracts only one that would then be
        the first of its group.
        """
        known = self.snapshot.namespaces
        attracts_itself = all(self._selects_own(each.selector) for each in terms)
        staying, terminating = (_Attraction(terms, name, attracts_itself) for _ in range(2))
        for node, allocation in self._selected(terms[0].selector) if terms else ():
            pod = identity_of(allocation)
            if pod and all(each.selector.selects(pod, known) for each in terms[1:]):
                if self._will_be_there(allocation):
                    staying.add(node)
                elif allocation.kind & self._kinds & (TERMINATING | STAYING):
                    terminating.add(node)
        return terminating if staying.is_first else staying


class Candidates:
    """Slots in order of preference, from which pods take the first that their constraints allow.

    Nodes in the same domains are kept in one list, so that a domain that is refused costs one check.
    """

    def __init__(self, domains: Domains, slots: Sequence[tuple[int, str]]) -> None:
        self._domains = domains
        self.left = {name: pods for pods, name in slots}
        alike = defaultdict(list)
        for position, (_, name) in enumerate(slots):
            node = domains.node(name)
            alike[tuple(map(node.labels.get, domains.wide_keys))].append((position, node))
        self._lists = list(alike.values())
        self._skipped = [0] * len(self._lists)
        self._round = domains.round

    def peek(self) -> Node | None:
        """The node that the next pod would take."""
        if self._round != self._domains.round:
            self._round, self._skipped = self._domains.round, [0] * len(self._lists)
        heads = [head for head in map(self._head, range(len(self._lists))) if head]
        return min(heads)[1] if heads else None

    def take(self) -> str | None:
        node = self.peek()
        if node is None:
            return None
        self.left[node.name] -= 1
        self._domains.add(node)
        return node.name

    def _head(self, index: int) -> tuple[int, Node] | None:
        nodes = self._lists[index]
        while self._skipped[index] < len(nodes):
            position, node = nodes[self._skipped[index]]
            if self.left[node.name]:
                refusal = self._domains.refusal(node)
                if refusal is None:
                    return position, node
                if refusal.key != HOSTNAME_LABEL:
                    return None
            self._skipped[index] += 1
        return None


def broken_constraint(snapshot: Snapshot, allocations: Sequence[Allocation], mask: AllocationMask) -> str:
    """Which of these pods' constraints would not hold with all of them in place, or "".

    kube-scheduler binds them in any order, so each must be able to come last. The snapshot must not contain
    them yet.
    """
    if not any(each.requirements.constraints for each in allocations):
        return ""
    own = [each._replace(kind=OWN) for each in allocations if snapshot.cell(each.node)]
    alike = defaultdict(list)
    for allocation in own:
        if allocation.requirements.constraints:
            alike[allocation.requirements.constraints].append(allocation)
    # Exclusive topology among the gang's own pods is checked by domain, which is far quicker for many Jobs.
    is_only_exclusive = all(each.exclusive and each.asks_only_for_domains for each in alike)
    if len(own) > min(map(len, alike.values()), default=len(own)) and not is_only_exclusive:
        snapshot = snapshot.changed(own)
    for members in alike.values():
        domains = Domains(snapshot, members[0].requirements, mask, apart_from_own=True)
        broken = refusal_of_all(domains, [each.node for each in members])
        if broken:
            return broken
    return _broken_exclusivity(snapshot, own)


def _broken_exclusivity(snapshot: Snapshot, allocations: Sequence[Allocation]) -> str:
    """Says which of these pods is apart from its subgroup, or in a domain with a rival among them, or ""."""
    states = [(snapshot.state(each.node), each) for each in allocations]
    peers = [(state.node, each) for state, each in states if state]
    rules: dict[OwnDomain, list[Node]] = defaultdict(list)
    for node, allocation in peers:
        for rule in (
            allocation.requirements.constraints.exclusive if allocation.requirements.constraints else ()
        ):
            rules[rule].append(node)
    pods: dict[tuple[str, str | None], list[PodIdentity | None]] = defaultdict(list)
    for key in {rule.key for rule in rules}:
        for node, allocation in peers:
            pods[key, node.labels.get(key)].append(identity_of(allocation))
    for rule, nodes in rules.items():
        domains = {node.labels.get(rule.key) for node in nodes}
        beside = filter(None, pods[rule.key, nodes[0].labels.get(rule.key)])
        if len(domains) > 1 or any(rule.rivals.selector.selects(pod, snapshot.namespaces) for pod in beside):
            return f"node {nodes[0].name} is ruled out by its exclusive topology on {rule.key}"
    return ""


def refusal_of_all(domains: Domains, names: Sequence[str]) -> str:
    """Adds a pod on each of these nodes, and says which constraint that breaks, or ""."""
    nodes = [domains.node(name) for name in names]
    for node in nodes:
        refusal = domains.lasting_refusal(node)
        if refusal:
            return f"node {node.name} is ruled out by {refusal.constraint}"
        domains.add(node)
    for node in nodes:
        refusal = domains.skew_refusal(node, is_counted=True)
        if refusal:
            return f"node {node.name} is ruled out by {refusal.constraint}"
    return ""
