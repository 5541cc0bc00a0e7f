"""Nodes with their allocations, grouped into cells of identically cabled nodes.

Node states and cells are immutable and cache their query results, so a decision recomputes only the few cells
that changed since the last one. They also cache the variants last derived from them, because successive
cycles reserve and hold the same nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from leafwise.api.network import Role, TrafficClass
from leafwise.placement.fit.device_filter import device_rivals, slots_for_devices
from leafwise.placement.fit.gpus import GpuKind
from leafwise.placement.fit.requirements import Node, PodRequirements, refusal
from leafwise.placement.snapshot.allocations import OWN, STAYING, Allocation, AllocationMask, Kinds, without
from leafwise.placement.snapshot.wiring import NetworkUse, Reach, Site

T = TypeVar("T")

Change = tuple[tuple[int, tuple[Allocation, ...]], ...]
"""Allocations to add, after a 1, or to remove, after a -1."""

_MOST_REMEMBERED = 64
_MOST_VARIANTS = 8


def _note(memory: dict[Any, Any], question: object, answer: T, most: int) -> T:
    """Stores a result in a cache, which is emptied first if it has `most` entries."""
    if len(memory) >= most:
        memory.clear()
    memory[question] = answer
    return answer


class NodeState:
    """One node and its allocations. Immutable, apart from its caches."""

    __slots__ = ("_free", "_variants", "allocations", "answers", "kinds", "node", "spare")

    def __init__(self, node: Node, allocations: tuple[Allocation, ...] = ()) -> None:
        self.node = node
        self.allocations = allocations
        self._free: dict[Kinds, Mapping[str, int]] = {}
        self._variants: dict[tuple[Allocation, ...], NodeState] = {}
        self.answers: dict[object, Any] = {}
        self.kinds = 0
        self.spare = node.accelerators
        """Accelerators that no allocation of any kind takes."""
        for allocation in allocations:
            self.kinds |= allocation.kind
            self.spare -= allocation.requirements.accelerators

    def with_allocations(self, allocations: tuple[Allocation, ...]) -> "NodeState":
        known = self._variants.get(allocations)
        return known or _note(self._variants, allocations, NodeState(self.node, allocations), _MOST_VARIANTS)

    def note(self, question: object, answer: T) -> T:
        """Caches a query result on this node, and returns it."""
        return _note(self.answers, question, answer, _MOST_REMEMBERED)

    def capacity(self, probe: "Probe") -> tuple[int, str]:
        """How many of the probe's pods the node would take, and the node's name."""
        slots = self.slots(probe.requirements, probe.mask)
        return self.note(
            probe, (slots if slots and not refusal(self.node, probe.requirements) else 0, self.node.name)
        )

    def free(self, kinds: Kinds) -> Mapping[str, int]:
        """The allocatable resources that are left after the allocations of these kinds."""
        kinds = (kinds | OWN) & self.kinds
        known = self._free.get(kinds) if kinds else self.node.allocatable
        if known is not None:
            return known
        free = self._free[kinds] = dict(self.node.allocatable)
        for allocation in self.allocations:
            if allocation.kind & kinds:
                for resource, amount in allocation.requirements.requests:
                    free[resource] = free.get(resource, 0) - amount
        return free

    def slots(self, requirements: PodRequirements, mask: AllocationMask) -> int:
        """How many such pods fit in the free resources. Selectors, taints and readiness are not checked."""
        exclusive = requirements.ports
        slots = 1 if exclusive else 1 << 20
        checked = None
        for kinds in mask:
            # On most nodes, all of a mask's sets select the same allocations.
            here = (kinds | OWN) & self.kinds
            if here == checked:
                continue
            checked = here
            free = self.free(here)
            for resource, amount in requirements.requests:
                if amount and (fit := free.get(resource, 0) // amount) < slots:
                    if fit <= 0:
                        return 0
                    slots = fit
            if exclusive and self.rivals(requirements, kinds):
                return 0
            if requirements.claims or self.node.devices:
                slots = min(slots, slots_for_devices(self.node, requirements, self.of_kinds(here)))
        return slots

    def of_kinds(self, kinds: Kinds) -> list[Allocation]:
        return [each for each in self.allocations if each.kind & (kinds | OWN)]

    def rivals(self, requirements: PodRequirements, kinds: Kinds) -> list[Allocation]:
        """The allocations that exclude such a pod whatever is free, by their host ports."""
        return [
            allocation
            for allocation in self.allocations
            if allocation.kind & (kinds | OWN)
            and any(a.collides(b) for a in allocation.requirements.ports for b in requirements.ports)
        ]

    def shortage(self, requirements: PodRequirements, kinds: Kinds) -> tuple[str, list[Allocation]] | None:
        """Why the pod does not fit, worded to follow a count of nodes, and the allocations in its way."""
        free = self.free(kinds)
        short = [name for name, amount in requirements.requests if amount and free.get(name, 0) < amount]
        if not short:
            rivals = self.rivals(requirements, kinds)
            if rivals or slots_for_devices(self.node, requirements, self.of_kinds(kinds)):
                return ("with the host port taken", rivals) if rivals else None
            return "short of DRA devices", device_rivals(self.node, requirements, self.of_kinds(kinds))
        # Accelerators are named before CPU and memory.
        resource = max(short, key=lambda name: "/" in name)
        holders = [
            allocation
            for allocation in self.allocations
            if allocation.kind & kinds and dict(allocation.requirements.requests).get(resource)
        ]
        return f"short of {resource}", holders


@dataclass(frozen=True, eq=False, slots=True)
class Probe:
    """A capacity query to a cell. It hashes by identity, so cache lookups are cheap: get one from `probe`."""

    requirements: PodRequirements
    use: NetworkUse
    mask: AllocationMask


probe = lru_cache(maxsize=4096)(Probe)


@lru_cache(maxsize=4096)
def _narrowed(question: Probe, kinds: Kinds) -> Probe:
    """The probe with its mask reduced to these kinds.

    Many masks reduce to one, and so share a cached result.
    """
    mask = without(question.mask, ~kinds)
    return question if mask == question.mask else probe(question.requirements, question.use, mask)


class Offer(NamedTuple):
    """The capacity that one cell has for pods with the same requirements.

    It has no reference to the cell that caches it. That cycle would leave every replaced cell to the garbage
    collector, whose full passes take many times as long as a decision.
    """

    key: "CellKey"
    cell_size: int
    reach: Reach
    total: int
    slots: tuple[tuple[int, str], ...]
    """(pods that fit, node) for each node with capacity, tightest first."""


pods_of_slot: Callable[[tuple[int, str]], int] = itemgetter(0)
node_of_slot: Callable[[tuple[int, str]], str] = itemgetter(1)


def with_slots(offer: Offer, slots: Sequence[tuple[int, str]]) -> Offer:
    return Offer(offer.key, offer.cell_size, offer.reach, sum(map(pods_of_slot, slots)), tuple(sorted(slots)))


def by_label(cells: Mapping["CellKey", "Cell"], offers: Sequence[Offer], key: str) -> dict[str, list[Offer]]:
    """The offers, cut up by the value of a node label. Nodes that lack it are left out."""
    parts: dict[str, list[Offer]] = {}
    for offer in offers:
        nodes, slots = cells[offer.key].nodes, dict[str, list[tuple[int, str]]]()
        values = cells[offer.key].values_of(key)
        if len(values) == 1 and values[0] is not None:
            parts.setdefault(values[0], []).append(offer)
            continue
        for slot in offer.slots:
            labels = nodes[slot[1]].node.labels
            if key in labels:
                slots.setdefault(labels[key], []).append(slot)
        for value, its in slots.items():
            parts.setdefault(value, []).append(with_slots(offer, its))
    return parts


class CellKey(NamedTuple):
    """What the nodes of a cell share: cabling, NVLink domain, and their kind of accelerator, if any."""

    site: Site
    nvlink: str
    accelerated: bool
    gpu_type: str = ""
    gpu_sharing: str = ""

    @property
    def gpu_kind(self) -> GpuKind | None:
        return GpuKind(self.gpu_type, self.gpu_sharing) if self.accelerated else None


class Cell:
    """The nodes with the same CellKey, which topology and isolation treat alike."""

    __slots__ = ("_variants", "answers", "key", "kinds", "lasting", "nodes")

    def __init__(self, key: CellKey, nodes: dict[str, NodeState], lasting: dict[object, Any]) -> None:
        """`lasting` is a cache that it shares with the cells that differ from it only in allocations."""
        self.lasting = lasting
        self.key = key
        self.nodes = nodes
        self.kinds = 0
        for state in nodes.values():
            self.kinds |= state.kinds
        self.answers: dict[object, Any] = {}
        self._variants: dict[object, Cell] = {}

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        """The cached result for `question`, computed by `answer` if there is none."""
        if question not in self.answers:
            return _note(self.answers, question, answer(), _MOST_REMEMBERED)
        known: T = self.answers[question]
        return known

    def remember_of_nodes(self, question: object, answer: Callable[[], T]) -> T:
        """Like `remember`, for a result that no allocation bears on."""
        if question not in self.lasting:
            return _note(self.lasting, question, answer(), _MOST_REMEMBERED)
        known: T = self.lasting[question]
        return known

    def offer(self, probe: Probe) -> Offer:
        offer: Offer | None = self.answers.get(probe)
        if offer is None:
            plain = _narrowed(probe, self.kinds)
            offer = self._count(probe) if plain is probe else self.offer(plain)
            _note(self.answers, probe, offer, _MOST_REMEMBERED)
        return offer

    def _count(self, probe: Probe) -> Offer:
        # A claim may do with fewer than it is counted as, or with tainted ones.
        needed = 0 if probe.requirements.claims else probe.requirements.accelerators
        unseen = ~probe.mask[0]
        # Most nodes that are in use have too few accelerators left, which is quick to see.
        slots = [
            slot
            for state in self.nodes.values()
            if (state.spare >= needed or not needed or state.kinds & unseen)
            and (slot := state.answers.get(probe) or state.capacity(probe))[0]
        ]
        slots.sort()
        total = sum(map(pods_of_slot, slots))
        return Offer(self.key, len(self.nodes), self.reach(probe.use), total, tuple(slots))

    def reach(self, use: NetworkUse) -> Reach:
        site = self.key.site
        reach = site.reach(use)
        if not use.roles and not reach.gap and self.key.accelerated and site.off_compute:
            # A GPU node that only a storage or front-end fabric knows may well be on a training leaf.
            return reach._replace(gap=f"not on a {Role.COMPUTE} fabric")
        return reach

    def changed(self, change: Change) -> "Cell":
        """A cell like this one, with these allocations added and removed."""
        known = self._variants.get(change)
        return known or _note(self._variants, change, self._apply(change), _MOST_VARIANTS)

    def values_of(self, key: str) -> tuple[str | None, ...]:
        """The values that its nodes have for a label. Often there is only one."""
        states = self.nodes.values()
        return self.remember_of_nodes(
            ("values", key), lambda: tuple({each.node.labels.get(key) for each in states})
        )

    def refs(self) -> frozenset[str]:
        """The workloads that have an allocation here, apart from pods that are evicted singly."""

        def found() -> frozenset[str]:
            allocations = (each for state in self.nodes.values() for each in state.allocations)
            return frozenset(
                each.ref for each in allocations if not (each.standing and each.standing.removal)
            )

        return self.remember("refs", found)

    def without(
        self, refs: frozenset[str], rule: object, goes: Callable[[Allocation], bool]
    ) -> tuple["Cell | None", list[Allocation]]:
        """See `Snapshot.without`. It gives the new cell, or None for no change, and the pods that `goes`
        picked among those that fence leaves."""
        here = refs & self.refs()

        def emptied() -> tuple[Cell | None, list[Allocation]]:
            states, fencing = {}, list[Allocation]()
            for name, state in self.nodes.items():
                others = [
                    each for each in state.allocations if not (each.ref in here and each.kind & STAYING)
                ]
                left = tuple(each for each in others if not goes(each))
                if len(left) < len(state.allocations):
                    states[name] = state.with_allocations(left)
                    fencing += (
                        each for each in others if each.traffic_class is not TrafficClass.LIGHT and goes(each)
                    )
            return Cell(self.key, self.nodes | states, self.lasting) if states else None, fencing

        return self.remember((rule, here), emptied)

    def _apply(self, change: Change) -> "Cell":
        nodes, held = self.nodes.copy(), dict[str, tuple[Allocation, ...]]()
        for step, allocations in change:
            for allocation in allocations:
                name = allocation.node
                before = held[name] if name in held else nodes[name].allocations
                if step > 0:
                    held[name] = (*before, allocation)
                else:
                    index = before.index(allocation)
                    held[name] = before[:index] + before[index + 1 :]
        for name, allocations in held.items():
            nodes[name] = nodes[name].with_allocations(allocations)
        return Cell(self.key, nodes, self.lasting)
