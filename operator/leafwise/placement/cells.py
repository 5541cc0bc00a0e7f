"""Nodes with their claims, in cells of nodes that are cabled alike.

Both are immutable and remember what they were asked, so a decision looks again only at the few cells that
changed since the last one. They also remember what they were last changed into, because one plan after
another reserves and holds the same nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from leafwise.api.network import Role
from leafwise.placement.claims import OWN, Claim, Tenures, View, without
from leafwise.placement.fit import Node, Shape, refusal
from leafwise.placement.wiring import NetworkUse, Reach, Site

T = TypeVar("T")

_MOST_REMEMBERED = 64
_MOST_VARIANTS = 8


def _note(memory: dict[Any, Any], question: object, answer: T, most: int) -> T:
    if len(memory) >= most:
        memory.clear()
    memory[question] = answer
    return answer


class NodeState:
    __slots__ = ("_free", "_variants", "answers", "claims", "node", "spare", "tenures")

    def __init__(self, node: Node, claims: tuple[Claim, ...] = ()) -> None:
        self.node = node
        self.claims = claims
        self._free: dict[Tenures, Mapping[str, int]] = {}
        self._variants: dict[tuple[Claim, ...], NodeState] = {}
        self.answers: dict[object, Any] = {}
        self.tenures = 0
        self.spare = node.accelerators
        """Accelerators that no claim of any tenure has."""
        for claim in claims:
            self.tenures |= claim.tenure
            self.spare -= claim.shape.accelerators

    def with_claims(self, claims: tuple[Claim, ...]) -> "NodeState":
        known = self._variants.get(claims)
        return known or _note(self._variants, claims, NodeState(self.node, claims), _MOST_VARIANTS)

    def note(self, question: object, answer: T) -> T:
        return _note(self.answers, question, answer, _MOST_REMEMBERED)

    def room(self, probe: "Probe") -> tuple[int, str]:
        """How many such pods it would take, and its name."""
        slots = self.slots(probe.shape, probe.view)
        return self.note(
            probe, (slots if slots and not refusal(self.node, probe.shape) else 0, self.node.name)
        )

    def free(self, tenures: Tenures) -> Mapping[str, int]:
        tenures = (tenures | OWN) & self.tenures
        known = self._free.get(tenures) if tenures else self.node.allocatable
        if known is not None:
            return known
        free = self._free[tenures] = dict(self.node.allocatable)
        for claim in self.claims:
            if claim.tenure & tenures:
                for resource, amount in claim.shape.requests:
                    free[resource] = free.get(resource, 0) - amount
        return free

    def slots(self, shape: Shape, view: View) -> int:
        """How many such pods there is room for. It does not ask whether the node would take them."""
        exclusive = shape.ports or shape.one_per_node
        slots = 1 if exclusive else 1 << 20
        checked = None
        for tenures in view:
            # On most nodes, all of a view's sets come to the same claims.
            here = (tenures | OWN) & self.tenures
            if here == checked:
                continue
            checked = here
            free = self.free(here)
            for resource, amount in shape.requests:
                if amount and (fit := free.get(resource, 0) // amount) < slots:
                    if fit <= 0:
                        return 0
                    slots = fit
            if exclusive and self.rivals(shape, tenures):
                return 0
        return slots

    def rivals(self, shape: Shape, tenures: Tenures) -> list[Claim]:
        """The claims that such a pod cannot stand beside, however much room there is."""
        return [
            claim
            for claim in self.claims
            if claim.tenure & (tenures | OWN)
            and (
                (shape.one_per_node and claim.shape == shape)
                or any(a.collides(b) for a in claim.shape.ports for b in shape.ports)
            )
        ]

    def shortage(self, shape: Shape, tenures: Tenures) -> tuple[str, list[Claim]] | None:
        """Why there is no room, worded to follow a count of nodes, and who has it."""
        free = self.free(tenures)
        short = [name for name, amount in shape.requests if amount and free.get(name, 0) < amount]
        if not short:
            cause = "with the host port taken" if shape.ports else "with such a pod already"
            rivals = self.rivals(shape, tenures)
            return (cause, rivals) if rivals else None
        # Accelerators are named before CPU and memory.
        resource = max(short, key=lambda name: "/" in name)
        holders = [c for c in self.claims if c.tenure & tenures and dict(c.shape.requests).get(resource)]
        return f"short of {resource}", holders


@dataclass(frozen=True, eq=False, slots=True)
class Probe:
    """One question to a cell. It hashes by identity, which is what makes the remembered answers cheap."""

    shape: Shape
    use: NetworkUse
    view: View


probe = lru_cache(maxsize=4096)(Probe)


@lru_cache(maxsize=4096)
def _narrowed(question: Probe, tenures: Tenures) -> Probe:
    """Among claims of only these tenures, many views come to the same one, and so share an answer."""
    view = without(question.view, ~tenures)
    return question if view == question.view else probe(question.shape, question.use, view)


class Offer(NamedTuple):
    """The room that one cell has for one shape of pod.

    It does not point back at the cell, which remembers it: every replaced cell would then be left to the
    garbage collector, whose full passes take many times as long as a decision.
    """

    key: "CellKey"
    cell_size: int
    reach: Reach
    total: int
    slots: tuple[tuple[int, str], ...]
    """(room, node) for each node with room, tightest first."""


class CellKey(NamedTuple):
    site: Site
    nvlink: str
    accelerated: bool


class Cell:
    __slots__ = ("_variants", "answers", "key", "nodes", "tenures")

    def __init__(self, key: CellKey, nodes: dict[str, NodeState]) -> None:
        self.key = key
        self.nodes = nodes
        self.tenures = 0
        for state in nodes.values():
            self.tenures |= state.tenures
        self.answers: dict[object, Any] = {}
        self._variants: dict[object, Cell] = {}

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        if question not in self.answers:
            return _note(self.answers, question, answer(), _MOST_REMEMBERED)
        known: T = self.answers[question]
        return known

    def offer(self, probe: Probe) -> Offer:
        offer: Offer | None = self.answers.get(probe)
        if offer is None:
            plain = _narrowed(probe, self.tenures)
            offer = self._count(probe) if plain is probe else self.offer(plain)
            _note(self.answers, probe, offer, _MOST_REMEMBERED)
        return offer

    def _count(self, probe: Probe) -> Offer:
        needed, unseen = probe.shape.accelerators, ~probe.view[0]
        # Most nodes that are in use have too few accelerators left, which is quick to see.
        slots = [
            slot
            for state in self.nodes.values()
            if (state.spare >= needed or not needed or state.tenures & unseen)
            and (slot := state.answers.get(probe) or state.room(probe))[0]
        ]
        slots.sort()
        total = sum([room for room, _ in slots])
        return Offer(self.key, len(self.nodes), self.reach(probe.use), total, tuple(slots))

    def reach(self, use: NetworkUse) -> Reach:
        site = self.key.site
        reach = site.reach(use)
        if not use.roles and not reach.gap and self.key.accelerated and site.off_compute:
            # A GPU node that only a storage or front-end fabric knows may well be on a training leaf.
            return reach._replace(gap=f"not on a {Role.COMPUTE} fabric")
        return reach

    def changed(self, added: Sequence[Claim], removed: Sequence[Claim]) -> "Cell":
        change = (tuple(added), tuple(removed))
        known = self._variants.get(change)
        return known or _note(self._variants, change, self._apply(added, removed), _MOST_VARIANTS)

    def _apply(self, added: Sequence[Claim], removed: Sequence[Claim]) -> "Cell":
        claims: dict[str, list[Claim]] = {}
        for claim in added:
            claims.setdefault(claim.node, list(self.nodes[claim.node].claims)).append(claim)
        for claim in removed:
            claims.setdefault(claim.node, list(self.nodes[claim.node].claims)).remove(claim)
        states = {name: self.nodes[name].with_claims(tuple(held)) for name, held in claims.items()}
        return Cell(self.key, self.nodes | states)
