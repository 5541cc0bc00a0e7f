"""Places a gang whose Jobs, groups or subgroups each need a topology domain to themselves.

It finds the domains that would hold each subgroup, and then matches subgroups to domains. With one key and
alike pods that is exact. Alike subgroups are compared as if each domain were one slot, so they take the
fewest leaf groups and spines, in ring order, as the pods of any gang do.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, zip_longest
from typing import NamedTuple, Protocol

from leafwise.placement.demands import Gang
from leafwise.placement.fit.constraints import OwnDomain
from leafwise.placement.fit.domains import Domains, broken_constraint
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import Requirement
from leafwise.placement.snapshot.allocations import OWN, Allocation
from leafwise.placement.snapshot.cells import Offer, by_label, with_slots
from leafwise.placement.snapshot.peers import identity_of, selected
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import Layout, Load, split
from leafwise.placement.topology.matching import match

Filter = Callable[[Offer], bool]
Placed = dict[int, list[str]]
"""The nodes of some pod sets, by their index in the gang."""


class PlaceSet(Protocol):
    """Chooses compact nodes for alike pods out of some offers, within the filter's constraints."""

    def __call__(
        self,
        snapshot: Snapshot,
        node_filter: NodeFilter,
        offers: Sequence[Offer],
        layout: Layout,
        prefer: Sequence[Filter],
        load: Load,
    ) -> list[str] | None: ...


class Subgroup(NamedTuple):
    """The pod sets that share one domain, by their index in the gang."""

    rule: OwnDomain
    pod_sets: tuple[int, ...]


class Region(NamedTuple):
    """A part of the cluster that could hold the whole gang."""

    domains: frozenset[str]
    """Of its layout. Auxiliary pods may be outside them."""
    labels: tuple[tuple[str, str], ...] = ()
    """Those that all its nodes must have."""


class Option(NamedTuple):
    """Where one subgroup would be in one domain."""

    looseness: tuple[bool, int, int]
    capacity: int
    domain: str
    offer: Offer
    """That of its first worker, or one like it."""
    fill: Callable[[], Placed | None]
    """Its nodes. In a domain within one leaf group they are chosen only on demand, and may not be found."""


class ExclusiveSearch:
    """One attempt to place one gang. `filters` has the node filter of each pod set."""

    def __init__(
        self,
        snapshot: Snapshot,
        gang: Gang,
        layout: Layout,
        filters: Sequence[NodeFilter],
        place_set: PlaceSet,
        prefer: Sequence[Filter],
        load: Load,
    ) -> None:
        self._snapshot = snapshot
        self._gang = gang
        self._layout = layout
        self._filters = filters
        self._place_set = place_set
        self._prefer = prefer
        self._load = load
        self._first_rank = [0, *accumulate(pods.size for pods in gang.pod_sets)]
        self._main = filters[gang.pod_sets.index(gang.main)]
        self.outer, self.subgroups, self._others = _structure(gang)
        self.is_exact = len({each.rule.key for each in self.subgroups}) == 1 and not self._others
        """Whether nothing but their domains ties the subgroups to each other."""
        self.is_exact &= all(map(self._has_only_domains, range(len(filters))))

    def place(self) -> tuple[str, ...] | None:
        """The node of each rank, or None."""
        found = []
        for region, capacity in self._regions():
            for others_first in (False, True) if self._others else (False,):
                nodes = self._place_in(region, others_first)
                if nodes:
                    found.append((self._cost(nodes), capacity, nodes))
                    break
        for *_, nodes in sorted(found):
            if self.is_exact or not broken_constraint(
                self._snapshot, self._gang.allocations(nodes), self._main.mask
            ):
                return nodes
        return None

    def _regions(self) -> Iterator[tuple[Region, int]]:
        """Each with its capacity for the main pods."""
        snapshot, main = self._snapshot, self._main
        keys = [each.key for each in self.outer]
        constraints = main.requirements.constraints
        if constraints and constraints.affinity:
            keys += Domains(snapshot, main.requirements, main.mask).first_affinity_keys
        offers = main.offers(snapshot) if keys else main.unconstrained().offers(snapshot)
        parts: dict[tuple[tuple[str, str], ...], Sequence[Offer]] = {(): offers}
        for key in dict.fromkeys(keys):
            parts = {
                (*labels, (key, value)): its
                for labels, part in parts.items()
                for value, its in by_label(snapshot.cells, part, key).items()
            }
        for labels, part in parts.items():
            domains = {name: _total(its) for name, its in split(part, self._layout.domain).items()}
            # Pods that may run on nodes of unknown cabling can have those together with any one fabric.
            unknown = [""] if self._layout.required is None and not main.wired else []
            for names in {frozenset([name, *unknown]) for name in domains}:
                capacity = sum(domains.get(name, 0) for name in names)
                if capacity >= self._gang.main.size:
                    yield Region(names, labels), capacity

    def _place_in(self, region: Region, others_first: bool) -> tuple[str, ...] | None:
        by_key = defaultdict(list)
        for each in self.subgroups:
            by_key[each.rule.key].append(each)
        # A key with few domains has wide ones, which a pod of any other subgroup would spoil.
        steps: list[list[Subgroup] | int] = [*sorted(by_key.values(), key=self._count_domains)]
        steps = [*self._others, *steps] if others_first else [*steps, *self._others]
        snapshot, placed, last = self._snapshot, Placed(), Placed()
        for step in steps:
            snapshot = self._with(snapshot, last)
            if isinstance(step, int):
                found = self._place_other(snapshot, step, region, placed)
            else:
                found = self._assign(snapshot, step, region, placed)
            if found is None:
                return None
            placed, last = placed | found, found
        return tuple(node for index in sorted(placed) for node in placed[index])

    def _count_domains(self, subgroups: Sequence[Subgroup]) -> int:
        offers = self._main.unconstrained().offers(self._snapshot)
        return len(by_label(self._snapshot.cells, offers, subgroups[0].rule.key))

    def _place_other(self, snapshot: Snapshot, index: int, region: Region, placed: Placed) -> Placed | None:
        """Places a pod set that has no domain of its own, beside the next ranks if it can."""
        following = [nodes[0] for other, nodes in sorted(placed.items()) if other > index]
        prefer = [*self._beside(following[:1]), *self._beside(_all(placed)), *self._prefer]
        nodes = self._place_pods(snapshot, index, self._offers(snapshot, index, region), prefer)
        return {index: nodes} if nodes else None

    def _assign(
        self, snapshot: Snapshot, subgroups: Sequence[Subgroup], region: Region, placed: Placed
    ) -> Placed | None:
        """Gives a domain to each of these subgroups, which have one key."""
        kinds = self.alike(subgroups)
        options = [self.options(snapshot, kind[0], region) for kind in kinds]
        while True:
            chosen = self._choose(kinds, options, _all(placed))
            if chosen is None:
                return None
            failed = [(number, each) for number, its in chosen.items() for each in its if not each.fill()]
            if not failed:
                break
            for number, each in failed:
                del options[number][each.domain]
        return {
            index: (option.fill() or {})[like]
            for number, kind in enumerate(kinds)
            for subgroup, option in zip(kind, chosen[number], strict=True)
            for index, like in zip(subgroup.pod_sets, kind[0].pod_sets, strict=True)
        }

    def _choose(
        self, kinds: Sequence[Sequence[Subgroup]], options: Sequence[Mapping[str, Option]], near: list[str]
    ) -> dict[int, list[Option]] | None:
        """Each kind takes its most compact options, the one with least choice first. If that leaves one
        short, any choice will do."""
        if any(len(its) < len(kind) for kind, its in zip(kinds, options, strict=True)):
            return None
        chosen: dict[int, list[Option]] = {}
        for number in sorted(range(len(kinds)), key=lambda n: len(options[n]) - len(kinds[n])):
            taken = [option for its in chosen.values() for option in its]
            beside = [*near, *(option.offer.slots[0][1] for option in taken)]
            free = options[number].keys() - {option.domain for option in taken}
            chosen[number] = self._most_compact([options[number][n] for n in free], kinds[number], beside)
        if all(len(chosen[number]) == len(kind) for number, kind in enumerate(kinds)):
            return chosen
        ranked = [[each.domain for each in sorted(its.values(), key=_fit)] for its in options]
        domains = match(ranked, [len(kind) for kind in kinds]) if len(kinds) > 1 else None
        if domains is None:
            return None
        return {n: sorted((options[n][name] for name in names), key=_ring) for n, names in enumerate(domains)}

    def alike(self, subgroups: Sequence[Subgroup]) -> list[list[Subgroup]]:
        """The subgroups in kinds that fit the same domains. One with pods in the cluster is tied to those."""
        snapshot, present = self._snapshot, set[tuple[str, str]]()
        selectors = {each.rule.members.selector._replace(labels=()): each.rule for each in subgroups}
        for anywhere, rule in selectors.items():
            labelled = anywhere._replace(labels=(Requirement(rule.label, "Exists"),))
            for _, allocation in selected(snapshot.cells.values(), labelled, snapshot.namespaces):
                pod = identity_of(allocation)
                present.add((rule.label, pod.labels[rule.label] if pod else ""))
        kinds = defaultdict(list)
        for each in subgroups:
            is_tied = (each.rule.label, each.rule.value) in present
            kinds[each if is_tied else tuple(map(self._likeness, each.pod_sets))].append(each)
        return list(kinds.values())

    def _likeness(self, index: int) -> Hashable:
        """What decides where a pod set fits, apart from the name of its subgroup."""
        pods = self._gang.pod_sets[index]
        constraints = pods.requirements.constraints
        assert constraints is not None
        rivals = {each.rivals for each in constraints.exclusive}
        return (
            pods._replace(requirements=pods.requirements._replace(constraints=None)),
            tuple(each.key for each in constraints.exclusive),
            constraints.spreads,
            constraints.affinity,
            frozenset(constraints.anti_affinity) - rivals,
            constraints.repelled_by | rivals,
        )

    def options(self, snapshot: Snapshot, subgroup: Subgroup, region: Region | None) -> dict[str, Option]:
        """By domain, where the subgroup would be in each that may have room for it."""
        pod_sets = [self._gang.pod_sets[index] for index in subgroup.pod_sets]
        offers = {
            index: by_label(snapshot.cells, self._offers(snapshot, index, region), subgroup.rule.key)
            for index in subgroup.pod_sets
        }
        largest_first = sorted(offers, key=lambda i: -self._gang.pod_sets[i].requirements.accelerators)
        lead = next((i for i, pods in zip(offers, pod_sets, strict=True) if not pods.auxiliary), None)
        lead = subgroup.pod_sets[0] if lead is None else lead
        options = {}
        for domain, its in offers[lead].items():
            here = {index: offers[index].get(domain, []) for index in offers}
            if any(_total(here[index]) < pods.size for index, pods in zip(here, pod_sets, strict=True)):
                continue
            fill = cache(partial(self._fill, snapshot, largest_first, here))
            groups = {each.reach.group for part in here.values() for each in part}
            if len(groups) == 1:
                looseness = (False, 0, 0) if self._gang.pod_sets[lead].auxiliary else ("" in groups, 1, 1)
                options[domain] = Option(looseness, _total(its), domain, its[0], fill)
                continue
            placed = fill()
            if placed:
                first = next(each for each in its if placed[lead][0] in snapshot.cells[each.key].nodes)
                options[domain] = Option(self._looseness(placed), _total(its), domain, first, fill)
        return options

    def _fill(
        self, snapshot: Snapshot, order: Sequence[int], offers: Mapping[int, Sequence[Offer]]
    ) -> Placed | None:
        """Places one subgroup's pod sets out of one domain's offers, in this order or its reverse."""
        found = self._fill_in_order(snapshot, order, offers)
        return found if found or len(order) == 1 else self._fill_in_order(snapshot, order[::-1], offers)

    def _fill_in_order(
        self, snapshot: Snapshot, order: Sequence[int], offers: Mapping[int, Sequence[Offer]]
    ) -> Placed | None:
        placed, last = Placed(), Placed()
        for index in order:
            snapshot = self._with(snapshot, last)
            left = _recounted(snapshot, offers[index], self._filters[index]) if placed else offers[index]
            nodes = self._place_pods(snapshot, index, left, [*self._beside(_all(placed)), *self._prefer])
            if not nodes:
                return None
            last = {index: nodes}
            placed |= last
        return placed

    def _place_pods(
        self, snapshot: Snapshot, index: int, offers: Sequence[Offer], prefer: Sequence[Filter]
    ) -> list[str] | None:
        gang, pods, node_filter = self._gang, self._gang.pod_sets[index], self._filters[index]
        if pods.auxiliary:
            layout, prefer = Layout(pods.size), [_has_no_accelerators, *prefer]
        else:
            layout = Layout(pods.size, None, min(gang.segment_size, pods.size), gang.segment_level)
        if self._has_only_domains(index):
            node_filter = node_filter.unconstrained()  # The offers keep to those already.
        return self._place_set(
            snapshot, node_filter, offers, layout, prefer if offers[1:] else (), self._load
        )

    def _most_compact(
        self, options: Sequence[Option], kind: Sequence[Subgroup], near: Sequence[str]
    ) -> list[Option]:
        """An option for each of these subgroups, in ring order. Fewer if there are not enough."""
        count, options = len(kind), sorted(options, key=_fit)
        if len(options) < count:
            return []
        pod_sets = [self._gang.pod_sets[index] for index in kind[0].pod_sets]
        is_auxiliary = all(pods.auxiliary for pods in pod_sets)
        loosest = options[count - 1].looseness
        if not is_auxiliary and count > 1 and options[0].looseness != loosest:
            return sorted(options[:count], key=_ring)
        equals = {each.domain: each for each in options if is_auxiliary or each.looseness == loosest}
        cells, spare = defaultdict(list), Counter[str]()
        for each in equals.values():
            cells[each.offer.key].append(each)
            spare[each.offer.reach.group] += each.capacity
        slots = [with_slots(its[0].offer, [(1, each.domain) for each in its]) for its in cells.values()]
        # Among equals the smallest domains go first, which leaves the large ones whole.
        load = {group: capacity + self._load.get(group, 0) for group, capacity in spare.items()}
        slots.sort(key=lambda offer: load[offer.reach.group])
        segment = max(self._gang.segment_size // sum(pods.size for pods in pod_sets), 1)
        layout = Layout(count, None, min(segment, count), self._gang.segment_level)
        prefer = [*self._beside(near), *self._prefer]
        if is_auxiliary:
            layout, prefer = Layout(count), [_has_no_accelerators, *prefer]
        names = self._place_set(self._snapshot, self._main.unconstrained(), slots, layout, prefer, load)
        return [equals[name] for name in names or ()]

    def _offers(self, snapshot: Snapshot, index: int, region: Region | None) -> Sequence[Offer]:
        offers = self._filters[index].offers(snapshot)
        if region is None:
            return offers
        if not self._gang.pod_sets[index].auxiliary or self._gang.main.auxiliary:
            offers = [each for each in offers if self._layout.domain(each) in region.domains]
        constraints = self._filters[index].requirements.constraints
        for key, value in (
            region.labels if constraints and (constraints.exclusive or constraints.affinity) else ()
        ):
            offers = by_label(snapshot.cells, offers, key).get(value, [])
        return offers

    def _has_only_domains(self, index: int) -> bool:
        """Whether exclusive topology is all that its pods ask of other pods."""
        constraints = self._filters[index].requirements.constraints
        return constraints is None or constraints.asks_only_for_domains

    def _with(self, snapshot: Snapshot, placed: Placed) -> Snapshot:
        gang, first = self._gang, self._first_rank
        allocations = [
            Allocation(node, gang.pod_sets[index].requirements, gang.ref, OWN, pod=pod)
            for index, nodes in placed.items()
            for node, pod in zip_longest(nodes, gang.identities[first[index] : first[index + 1]])
        ]
        return snapshot.changed(allocations) if allocations else snapshot

    def _beside(self, nodes: Sequence[str]) -> list[Filter]:
        reaches = {self._snapshot.wiring.site(node).reach(self._gang.use) for node in nodes}
        groups, spines = {each.group for each in reaches}, {each.spine for each in reaches}
        if not nodes:
            return []
        return [lambda offer: offer.reach.group in groups, lambda offer: offer.reach.spine in spines]

    def _looseness(self, placed: Placed) -> tuple[bool, int, int]:
        workers = {i: nodes for i, nodes in placed.items() if not self._gang.pod_sets[i].auxiliary}
        reaches = {self._snapshot.wiring.site(node).reach(self._gang.use) for node in _all(workers)}
        groups, spines = {each.group for each in reaches}, {each.spine for each in reaches}
        return "" in groups, len(groups), len(spines)

    def _cost(self, nodes: Sequence[str]) -> tuple[tuple[bool, int, int], int]:
        """How loose the choice is, and the first of the preferences that it meets."""
        first = self._first_rank
        placed = {index: list(nodes[first[index] : first[index + 1]]) for index in range(len(self._filters))}
        used = set(nodes)
        offers = self._main.unconstrained().offers(self._snapshot)
        offers = [each for each in offers if not used.isdisjoint(self._snapshot.cells[each.key].nodes)]
        met = (rank for rank, wanted in enumerate(self._prefer) if all(map(wanted, offers)))
        return self._looseness(placed), next(met, len(self._prefer))


def _structure(gang: Gang) -> tuple[list[OwnDomain], list[Subgroup], list[int]]:
    """The domains that hold the whole gang, the subgroups within them, and the pod sets that are in none."""
    rules = [pods.exclusive for pods in gang.pod_sets]
    is_nested = any(len(each) > 1 for each in rules)
    outer = [rule for rule in rules[0][:1] if is_nested and all(rule in each for each in rules)]
    members, others = defaultdict(list), []
    for index, each in enumerate(rules):
        if each and each[-1] not in outer:
            members[each[-1]].append(index)
        else:
            others.append(index)
    return outer, [Subgroup(rule, tuple(indexes)) for rule, indexes in members.items()], others


def _recounted(snapshot: Snapshot, offers: Sequence[Offer], node_filter: NodeFilter) -> list[Offer]:
    recounted = []
    for offer in offers:
        states = (snapshot.cells[offer.key].nodes[name] for _, name in offer.slots)
        slots = [(each.slots(node_filter.requirements, node_filter.mask), each.node.name) for each in states]
        recounted.append(with_slots(offer, [slot for slot in slots if slot[0]]))
    return [offer for offer in recounted if offer.total]


def _fit(option: Option) -> tuple[object, ...]:
    return option.looseness, option.capacity, option.domain


def _ring(option: Option) -> tuple[str, str, str]:
    return option.offer.reach.spine, option.offer.reach.group, option.domain


def _has_no_accelerators(offer: Offer) -> bool:
    return not offer.key.accelerated


def _all(placed: Placed) -> list[str]:
    return [node for nodes in placed.values() for node in nodes]


def _total(offers: Sequence[Offer]) -> int:
    return sum(offer.total for offer in offers)
