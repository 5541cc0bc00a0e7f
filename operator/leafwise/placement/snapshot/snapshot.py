"""The cluster at one moment, as an immutable value.

Asking "what if?" makes a new Occupancy that shares every untouched cell with the old one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import groupby
from operator import or_
from typing import Any, TypeVar

from leafwise.api.network import TrafficClass
from leafwise.placement.snapshot.allocations import Allocation, Kinds
from leafwise.placement.snapshot.cells import Cell, CellKey, NodeState
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse, Reach, Wiring

T = TypeVar("T")


class Fence(dict[tuple[Reach, str], int]):
    """How many claims each piece of work has on each set of leaves. Occupancies share it until it changes."""

    @cached_property
    def leaves(self) -> Footprint:
        return reduce(or_, [reach.footprint for reach, _ in self], 0)


Fences = dict[tuple[TrafficClass, Kinds], Fence]


def count_fence(fences: Fences, shared: Fences, wiring: Wiring, allocation: Allocation, step: int) -> None:
    """A Fence that is in `shared` too is copied before it is changed."""
    if allocation.traffic_class is TrafficClass.LIGHT:
        return
    which = (allocation.traffic_class, allocation.kind)
    counts = fences.get(which)
    if counts is None or counts is shared.get(which):
        counts = fences[which] = Fence(counts or ())
    key = (wiring.site(allocation.node).reach(allocation.use), allocation.ref)
    if count := counts.get(key, 0) + step:
        counts[key] = count
    else:
        del counts[key]


class Snapshot:
    __slots__ = ("_answers", "_cell_of", "_fences", "_reaches", "cells", "wiring")

    def __init__(
        self,
        wiring: Wiring,
        cells: dict[CellKey, Cell],
        cell_of: Mapping[str, CellKey],
        fences: Fences,
        reaches: dict[NetworkUse, list[Reach]],
    ) -> None:
        """`reaches` is a memory that all occupancies with the same cell keys share."""
        self._reaches = reaches
        self.wiring = wiring
        self.cells = cells
        self._cell_of = cell_of
        self._fences = fences
        self._answers: dict[object, Any] = {}

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        known: T | None = self._answers.get(question)
        if known is None:
            known = self._answers[question] = answer()
        return known

    def cell(self, node: str) -> Cell | None:
        key = self._cell_of.get(node)
        return self.cells[key] if key else None

    def state(self, node: str) -> NodeState | None:
        cell = self.cell(node)
        return cell.nodes[node] if cell else None

    def reaches(self, use: NetworkUse) -> Iterable[tuple[Cell, Reach]]:
        if use not in self._reaches:
            self._reaches[use] = [cell.reach(use) for cell in self.cells.values()]
        return zip(self.cells.values(), self._reaches[use], strict=True)

    def users(self, traffic_class: TrafficClass, kinds: Kinds) -> Iterator[tuple[Reach, str]]:
        """Each place where work of this class is, with the work's name."""
        for (each_class, kind), counts in self._fences.items():
            if each_class is traffic_class and kind & kinds:
                yield from counts

    def fence(self, traffic_class: TrafficClass, kinds: Kinds) -> Footprint:
        """The leaves that work of this class is on."""
        leaves = 0
        for (each_class, kind), counts in self._fences.items():
            if kind & kinds and each_class is traffic_class:
                leaves |= counts.leaves
        return leaves

    def groups(self, traffic_class: TrafficClass, kinds: Kinds) -> frozenset[str]:
        """The leaf groups that work of this class is on."""
        return frozenset(reach.group for reach, _ in self.users(traffic_class, kinds) if reach.group)

    def has(self, kinds: Kinds) -> bool:
        """Whether any such claim takes room or, even from a node that is gone, fences leaves."""

        def present() -> Kinds:
            fencing = [kind for (_, kind), counts in self._fences.items() if counts]
            return reduce(or_, [cell.kinds for cell in self.cells.values()] + fencing, 0)

        return bool(self.remember("tenures", present) & kinds)

    def changed(self, added: Iterable[Allocation] = (), removed: Iterable[Allocation] = ()) -> "Snapshot":
        """A claim on a node that is gone still fences that node's leaves: its pod may still be sending."""
        fences, cell_of = self._fences.copy(), self._cell_of.get
        by_cell: dict[CellKey, tuple[list[Allocation], list[Allocation]]] = defaultdict(lambda: ([], []))
        for side, step, allocations in ((0, 1, added), (1, -1, removed)):
            for (key, _), run in groupby(
                allocations, lambda allocation: (cell_of(allocation.node) or allocation.node, allocation[1:])
            ):
                alike = list(run)
                count_fence(fences, self._fences, self.wiring, alike[0], step * len(alike))
                if isinstance(key, CellKey):
                    by_cell[key][side].extend(alike)
        cells = self.cells | {key: self.cells[key].changed(*sides) for key, sides in by_cell.items()}
        return Snapshot(self.wiring, cells, self._cell_of, fences, self._reaches)
