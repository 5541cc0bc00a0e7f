"""The cluster at one moment, as an immutable value.

A trial change makes a new Snapshot that shares every untouched cell with the old one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import compress, groupby
from operator import or_
from typing import Any, NamedTuple, TypeVar

from leafwise.api.network import TrafficClass
from leafwise.placement.fit.constraints import Namespaces
from leafwise.placement.fit.gpus import GpuKind
from leafwise.placement.snapshot.allocations import STAYING, Allocation, Kinds
from leafwise.placement.snapshot.cells import Cell, CellKey, Change, NodeState
from leafwise.placement.snapshot.peers import TermIndex
from leafwise.placement.snapshot.reaches import Reaches
from leafwise.placement.snapshot.runs import Run, Runs
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse, Reach, Wiring

T = TypeVar("T")


class Fence(dict[tuple[Reach, str], int]):
    """The leaves that one traffic class occupies, which isolation closes to the opposite class.

    It counts the allocations that each workload has on each set of leaves. Snapshots share it until it
    changes.
    """

    leaves: Footprint | None = None
    """None until it is asked for, and after a removal."""

    def find_leaves(self) -> Footprint:
        self.leaves = reduce(or_, [reach.footprint for reach, _ in self], 0)
        return self.leaves


Fences = dict[tuple[TrafficClass, Kinds], Fence]


def count_fence(fences: Fences, shared: Fences, reach: Reach, allocation: Allocation, step: int) -> None:
    """Adds `step` to an allocation's count in its Fence. A Fence that is also in `shared` is copied first."""
    if allocation.traffic_class is TrafficClass.LIGHT:
        return
    which = (allocation.traffic_class, allocation.kind)
    counts = fences.get(which)
    if counts is None or counts is shared.get(which):
        leaves = counts.leaves if counts else 0
        counts = fences[which] = Fence(counts or ())
        counts.leaves = leaves
    key = (reach, allocation.ref)
    if count := counts.get(key, 0) + step:
        counts[key] = count
        if counts.leaves is not None:
            counts.leaves |= reach.footprint
    else:
        del counts[key]
        counts.leaves = None


class Variety(NamedTuple):
    """How the nodes differ. Where they do not, the planner skips the work of choosing between them."""

    gpu_kinds: Mapping[GpuKind, frozenset[str]]
    """In order, each with its nodes."""
    has_shared_gpus: bool
    has_soft_taints: bool


class Snapshot:
    """An immutable copy of the nodes, by cell, and of the leaves that each traffic class occupies."""

    __slots__ = (
        "_cell_of",
        "_fences",
        "_reaches",
        "answers",
        "anti_affinity",
        "cells",
        "namespaces",
        "runs",
        "variety",
        "wiring",
    )

    def __init__(
        self,
        wiring: Wiring,
        cells: dict[CellKey, Cell],
        cell_of: Mapping[str, CellKey],
        fences: Fences,
        reaches: dict[NetworkUse, Reaches],
        namespaces: Namespaces,
        anti_affinity: TermIndex,
        variety: Variety,
        runs: Runs,
    ) -> None:
        """`reaches` and `runs` are caches that all snapshots with the same cell keys share.

        `anti_affinity` has the terms of the cluster's pods. A trial change leaves it as it is.
        """
        self.variety = variety
        self.runs = runs
        self.namespaces = namespaces
        self.anti_affinity = anti_affinity
        self._reaches = reaches
        self.wiring = wiring
        self.cells = cells
        self._cell_of = cell_of
        self._fences = fences
        self.answers: dict[object, Any] = {}

    def remember(self, question: object, answer: Callable[[], T]) -> T:
        """The cached result for `question`, computed by `answer` if there is none."""
        known: T | None = self.answers.get(question)
        if known is None:
            known = self.answers[question] = answer()
        return known

    def cell(self, node: str) -> Cell | None:
        key = self._cell_of.get(node)
        return self.cells[key] if key else None

    def cells_of(self, nodes: Iterable[str]) -> list[Cell]:
        """The cells that have any of these nodes, in no order."""
        return [self.cells[key] for key in set(map(self._cell_of.get, nodes)) if key]

    def by_cell(self, nodes: Iterable[str]) -> Iterator[tuple[Cell, Iterator[str]]]:
        """Each stretch of these nodes that is in one cell. Deleted nodes are left out."""
        return ((self.cells[key], its) for key, its in groupby(nodes, self._cell_of.get) if key)

    def state(self, node: str) -> NodeState | None:
        cell = self.cell(node)
        return cell.nodes[node] if cell else None

    def gpu_kinds(self, nodes: Iterable[str]) -> set[GpuKind]:
        """Of those of these nodes that exist and have GPUs."""
        named = set(nodes)
        return {kind for kind, its in self.variety.gpu_kinds.items() if not its.isdisjoint(named)}

    def holding(self, allocations: Iterable[Allocation]) -> list[Allocation]:
        """Those of these allocations that it has on its nodes."""
        wanted = Counter(allocations)
        states = filter(None, map(self.state, {each.node for each in wanted}))
        return list((wanted & Counter(each for state in states for each in state.allocations)).elements())

    def reaches(self, use: NetworkUse) -> Iterable[tuple[Cell, Reach]]:
        return zip(self.cells.values(), self._reach_index(use).of_cells, strict=True)

    def open_cells(
        self, use: NetworkUse, barred: Footprint, wired: bool, groups: frozenset[str] | None
    ) -> Iterator[Cell]:
        """See `Reaches.are_open`."""
        return compress(self.cells.values(), self._reach_index(use).are_open(barred, wired, groups))

    def leaves_of_several_groups(self, use: NetworkUse) -> Footprint:
        """The leaves that this use touches from more than one leaf group."""
        return self._reach_index(use).shared

    def _reach_index(self, use: NetworkUse) -> Reaches:
        known = self._reaches.get(use)
        if known is None:
            known = self._reaches[use] = Reaches([cell.reach(use) for cell in self.cells.values()])
        return known

    def users(self, traffic_class: TrafficClass, kinds: Kinds) -> Iterator[tuple[Reach, str]]:
        """Each (reach, workload) pair that has allocations of this class and these kinds."""
        for (each_class, kind), counts in self._fences.items():
            if each_class is traffic_class and kind & kinds:
                yield from counts

    def fence(self, traffic_class: TrafficClass, kinds: Kinds) -> Footprint:
        """The leaves that have allocations of this class and these kinds."""
        leaves = 0
        for (each_class, kind), counts in self._fences.items():
            if kind & kinds and each_class is traffic_class and counts:
                leaves |= counts.leaves or counts.find_leaves()
        return leaves

    def groups(self, traffic_class: TrafficClass, kinds: Kinds) -> frozenset[str]:
        """The leaf groups that have allocations of this class and these kinds."""
        return frozenset(reach.group for reach, _ in self.users(traffic_class, kinds) if reach.group)

    def has(self, kinds: Kinds) -> bool:
        """Whether an allocation of these kinds takes capacity or, even on a deleted node, fences leaves."""

        def present() -> Kinds:
            fencing = [kind for (_, kind), counts in self._fences.items() if counts]
            return reduce(or_, [cell.kinds for cell in self.cells.values()] + fencing, 0)

        return bool(self.remember("kinds", present) & kinds)

    def without(self, refs: frozenset[str], rule: object, goes: Callable[[Allocation], bool]) -> "Snapshot":
        """A new snapshot without the running pods of these workloads, and those that `goes` picks.

        Unlike `changed`, it takes time only for the cells that have not been asked before. `rule` is what
        they remember `goes` by.
        """
        fences, cells = self._fences.copy(), self.cells.copy()
        for (traffic_class, kind), counts in self._fences.items():
            if kind & STAYING and refs:
                fences[traffic_class, kind] = Fence(
                    {key: n for key, n in counts.items() if key[1] not in refs}
                )
        for key, cell in self.cells.items():
            emptied, fencing = cell.without(refs, rule, goes)
            if emptied:
                cells[key] = emptied
            for allocation in fencing:
                count_fence(fences, self._fences, key.site.reach(allocation.use), allocation, -1)
        return self._with(cells, fences)

    def changed(self, added: Iterable[Allocation] = (), removed: Iterable[Allocation] = ()) -> "Snapshot":
        """A new snapshot with these allocations added and removed.

        An allocation on a deleted node still fences that node's leaves, since its pod may still be sending.
        """
        return self.with_runs(self.runs.of(added) if added else (), self.runs.of(removed) if removed else ())

    def with_runs(self, added: Iterable[Run] = (), removed: Iterable[Run] = ()) -> "Snapshot":
        """Like `changed`, for allocations that `runs` has cut up."""
        fences, cells = self._fences.copy(), self.cells.copy()
        changes: dict[CellKey, Change] = {}
        for step, runs in ((1, added), (-1, removed)):
            for allocations, key, reach in runs:
                count_fence(fences, self._fences, reach, allocations[0], step * len(allocations))
                if key:
                    changes[key] = (*changes.get(key, ()), (step, allocations))
        for key, change in changes.items():
            cells[key] = cells[key].changed(change)
        return self._with(cells, fences)

    def _with(self, cells: dict[CellKey, Cell], fences: Fences) -> "Snapshot":
        return Snapshot(
            self.wiring,
            cells,
            self._cell_of,
            fences,
            self._reaches,
            self.namespaces,
            self.anti_affinity,
            self.variety,
            self.runs,
        )
