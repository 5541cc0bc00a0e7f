"""The cluster at one moment, as an immutable value.

Asking "what if?" makes a new Occupancy that shares every untouched cell with the old one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

from leafwise.api.network import TrafficClass
from leafwise.placement.cells import Cell, CellKey, NodeState
from leafwise.placement.claims import Claim, Tenures
from leafwise.placement.wiring import Footprint, NetworkUse, Reach, Wiring

T = TypeVar("T")

# For each class and tenure: how many claims each piece of work has on each set of leaves.
Fences = dict[tuple[TrafficClass, Tenures], dict[tuple[Reach, str], int]]


def count_fence(fences: Fences, wiring: Wiring, claim: Claim, step: int) -> None:
    if claim.traffic_class is TrafficClass.LIGHT:
        return
    counts = fences.setdefault((claim.traffic_class, claim.tenure), {})
    key = (wiring.site(claim.node).reach(claim.use), claim.work)
    counts[key] = counts.get(key, 0) + step
    if not counts[key]:
        del counts[key]


def copy_fences(fences: Fences) -> Fences:
    return {key: counts.copy() for key, counts in fences.items()}


class Occupancy:
    __slots__ = ("_answers", "_cell_of", "_fences", "cells", "wiring")

    def __init__(
        self, wiring: Wiring, cells: dict[CellKey, Cell], cell_of: Mapping[str, CellKey], fences: Fences
    ) -> None:
        self.wiring = wiring
        self.cells = cells
        self._cell_of = cell_of
        self._fences = fences
        self._answers: dict[object, Any] = {}

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        if question not in self._answers:
            self._answers[question] = answer()
        known: T = self._answers[question]
        return known

    def cell(self, node: str) -> Cell | None:
        key = self._cell_of.get(node)
        return self.cells[key] if key else None

    def state(self, node: str) -> NodeState | None:
        cell = self.cell(node)
        return cell.nodes[node] if cell else None

    def reaches(self, use: NetworkUse) -> Sequence[tuple[Cell, Reach]]:
        return self.remember(use, lambda: [(cell, cell.reach(use)) for cell in self.cells.values()])

    def users(self, traffic_class: TrafficClass, tenures: Tenures) -> Iterator[tuple[Reach, str]]:
        """Each place where work of this class is, with the work's name."""
        for (each_class, tenure), counts in self._fences.items():
            if each_class is traffic_class and tenure & tenures:
                yield from counts

    def fence(self, traffic_class: TrafficClass, tenures: Tenures) -> Footprint:
        """The leaves that work of this class is on."""

        def union() -> Footprint:
            leaves = 0
            for reach, _ in self.users(traffic_class, tenures):
                leaves |= reach.footprint
            return leaves

        return self.remember((traffic_class, tenures), union)

    def groups(self, traffic_class: TrafficClass, tenures: Tenures) -> frozenset[str]:
        """The leaf groups that work of this class is on."""
        return frozenset(reach.group for reach, _ in self.users(traffic_class, tenures) if reach.group)

    def has(self, tenures: Tenures) -> bool:
        """Whether any such claim takes room or, even from a node that is gone, fences leaves."""

        def look() -> bool:
            fenced = any(tenure & tenures and counts for (_, tenure), counts in self._fences.items())
            return fenced or any(cell.tenures & tenures for cell in self.cells.values())

        return self.remember(tenures, look)

    def changed(self, added: Iterable[Claim] = (), removed: Iterable[Claim] = ()) -> "Occupancy":
        """A claim on a node that is gone still fences that node's leaves: its pod may still be sending."""
        fences = copy_fences(self._fences)
        by_cell: dict[CellKey, tuple[list[Claim], list[Claim]]] = defaultdict(lambda: ([], []))
        for side, step, claims in ((0, 1, added), (1, -1, removed)):
            for claim, repeats in groupby(claims):
                alike = list(repeats)
                count_fence(fences, self.wiring, claim, step * len(alike))
                if key := self._cell_of.get(claim.node):
                    by_cell[key][side].extend(alike)
        cells = self.cells | {key: self.cells[key].changed(*sides) for key, sides in by_cell.items()}
        return Occupancy(self.wiring, cells, self._cell_of, fences)
