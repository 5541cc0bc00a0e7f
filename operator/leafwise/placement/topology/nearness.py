"""Topological distance between workloads that share a `colocate` key."""

from collections.abc import Iterable
from typing import NamedTuple

from leafwise.placement.snapshot.wiring import NetworkUse, Reach, Wiring


class Near(NamedTuple):
    """The leaf groups and spines that a workload should be placed close to."""

    groups: frozenset[str] = frozenset()
    spines: frozenset[str] = frozenset()

    @classmethod
    def of(cls, wiring: Wiring, nodes: Iterable[str], use: NetworkUse) -> "Near":
        known = [reach for node in nodes if (reach := wiring.site(node).reach(use)).group]
        return cls(frozenset(each.group for each in known), frozenset(each.spine for each in known))

    def distance(self, reach: Reach) -> int:
        """0 in one of the groups, 1 under one of the spines, 2 elsewhere."""
        return (reach.group not in self.groups) + (reach.spine not in self.spines)


NOWHERE = Near()
