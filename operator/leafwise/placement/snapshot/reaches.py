"""What one NetworkUse touches from each cell. It stays the same while allocations come and go."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from leafwise.placement.snapshot.wiring import Footprint, Reach

_MOST_REMEMBERED = 64


class Reaches:
    def __init__(self, of_cells: Sequence[Reach]) -> None:
        self.of_cells = of_cells
        self._open: dict[object, list[bool]] = {}

    @cached_property
    def shared(self) -> Footprint:
        """The leaves that are touched from more than one leaf group."""
        by_group = defaultdict[str, Footprint](int)
        for reach in self.of_cells:
            by_group[reach.group] |= reach.footprint
        once = twice = 0
        for leaves in by_group.values():
            twice |= once & leaves
            once |= leaves
        return twice

    def are_open(self, barred: Footprint, wired: bool, groups: frozenset[str] | None) -> list[bool]:
        """For each cell, whether it touches no barred leaf, has known cabling if that is wanted, and is in
        one of the groups, if there are any."""
        known = self._open.get((barred, wired, groups))
        if known is None:
            if len(self._open) >= _MOST_REMEMBERED:
                self._open.clear()
            known = self._open[barred, wired, groups] = [
                not reach.footprint & barred
                and not (wired and reach.gap)
                and (groups is None or reach.group in groups)
                for reach in self.of_cells
            ]
        return known
