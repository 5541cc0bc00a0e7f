"""When a gang with exclusive topology could start soonest. It waits for whole domains, and not for slots."""

import math
from bisect import bisect_left
from collections import Counter

from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.snapshot.allocations import PASSING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import Nodes, fits, place_gang

# One pod in the way counts for more than any difference in the size of two domains.
_WEIGHT = 1 << 20


def soonest_domains(snapshot: Snapshot, gang: Gang, node_filter: NodeFilter) -> tuple[Nodes, float] | None:
    """Its nodes and its start, as jobs end. Of equals it takes the leaf groups with least in the way."""
    states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
    passing = [each for state in states for each in state.allocations if each.kind & PASSING]
    in_the_way = Counter[str]()
    for each in passing:
        in_the_way[snapshot.wiring.site(each.node).reach(gang.use).group] += _WEIGHT
    present = node_filter._replace(mask=tuple(kinds | PASSING for kinds in node_filter.mask))

    def at(time: float) -> tuple[Snapshot, Gang, NodeFilter]:
        if time == math.inf:
            return snapshot, gang, node_filter.once_gone(PASSING)
        return snapshot.changed(removed=[each for each in passing if each.ends_at <= time]), gang, present

    times = sorted({0, math.inf, *(each.ends_at for each in passing)})
    start = times[bisect_left(times, True, hi=len(times) - 1, key=lambda time: fits(*at(time)))]
    nodes = place_gang(*at(start), load=in_the_way)
    return (nodes, start) if nodes else None
