"""Allocations cut into runs, the unit in which a snapshot changes.

Successive cycles reserve the same nodes, and a search for victims takes the same gangs away again and again.
So their runs are kept, and a cell recognises one by identity, without hashing its allocations.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cells import CellKey
from leafwise.placement.snapshot.wiring import Reach, Wiring

_MOST_ALLOCATIONS_KEPT = 50_000

_node = itemgetter(0)
_all_that_fences = itemgetter(slice(2, 6))


class _Kept(tuple[Allocation, ...]):
    """Allocations that are compared by identity."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class Run(NamedTuple):
    """Allocations of one workload that are in one cell, and fence its leaves alike."""

    allocations: tuple[Allocation, ...]
    cell: CellKey | None
    """None on a deleted node."""
    reach: Reach


class Runs:
    """Cuts allocations into runs, for one wiring and one division of the nodes into cells."""

    def __init__(self, wiring: Wiring, cell_of: Mapping[str, CellKey]) -> None:
        self._wiring, self._cell_of = wiring, cell_of
        self._of_gangs: dict[int, tuple[object, list[Run]]] = {}
        self._of_replicas: dict[Allocation, dict[tuple[str, ...], Run]] = {}
        self._kept = 0

    def of(self, allocations: Iterable[Allocation]) -> Iterator[Run]:
        for _, alike in groupby(allocations, _all_that_fences):
            listed = list(alike)
            rest = iter(listed)
            for nodes in self._by_cell(list(map(_node, listed))):
                yield self._run(tuple(islice(rest, len(nodes))))

    def of_gang(self, allocations: tuple[Allocation, ...]) -> list[Run]:
        """Like `of`, and quick when asked about the same object again."""
        known = self._of_gangs.get(id(allocations))
        if known is None:
            runs = [self._keep(each.allocations) for each in self.of(allocations)]
            # The entry keeps the tuple alive, so that no other can get its id.
            known = self._of_gangs[id(allocations)] = (allocations, runs)
        return known[1]

    def of_replicas(self, like: Allocation, nodes: Sequence[str]) -> list[Run]:
        """The runs of such an allocation on each of these nodes."""
        known, runs = self._of_replicas.setdefault(like._replace(node=""), {}), []
        for some in self._by_cell(nodes):
            if some not in known:
                known[some] = self._keep([Allocation(node, *like[1:]) for node in some])
            runs.append(known[some])
        return runs

    def _by_cell(self, nodes: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Deleted nodes are in no cell, so each comes alone."""
        for cell, some in groupby(nodes, self._cell_of.get):
            if cell:
                yield tuple(some)
            else:
                yield from zip(some)

    def _run(self, allocations: tuple[Allocation, ...]) -> Run:
        node, use = allocations[0].node, allocations[0].use
        return Run(allocations, self._cell_of.get(node), self._wiring.site(node).reach(use))

    def _keep(self, allocations: Sequence[Allocation]) -> Run:
        if self._kept > _MOST_ALLOCATIONS_KEPT:
            self._of_gangs, self._of_replicas, self._kept = {}, {}, 0
        self._kept += len(allocations)
        return self._run(_Kept(allocations))
