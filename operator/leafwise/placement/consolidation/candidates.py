"""The sets of movers that are worth trying for each kind of gain, the least disturbing first."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import chain, combinations

from leafwise.placement.consolidation.destinations import filter_after_moves
from leafwise.placement.consolidation.movers import (
    Mover,
    allocations_of,
    disturbance,
    leaves_of,
    shares_leaves,
)
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.subsets import cheapest_subset
from leafwise.placement.topology.gangs import fits

_MOST_FOR_EXACT = 8
_MOST_GROUPS_TRIED_FIRST = 4
_NODES_TRIED_PER_POD = 4
_MOST_TO_SPARE = 32

Movers = Sequence[Mover]


def in_the_way_of(cycle: CycleState, gang: Gang, movers: Movers) -> list[Movers]:
    """Sets without which the gang would fit, with no group or node that could be spared.

    Among a few movers these are all such sets. Among more, they come from the emptiest groups and nodes.
    """
    snapshot, node_filter = cycle.snapshot, filter_after_moves(cycle, gang)
    # A job loses work when it moves, so it does not for a gang of lower priority.
    movers = [each for each in movers if each.replica or each.demand.priority <= gang.priority]

    @cache
    def fits_without(gone: frozenset[Mover]) -> bool:
        return fits(snapshot.changed(removed=allocations_of(gone)), gang, node_filter)

    def enough(gone: Iterable[Mover]) -> bool:
        return fits_without(frozenset(gone))

    if enough(()) or not enough(movers):
        return []
    found: list[Movers] = []
    if len(movers) <= _MOST_FOR_EXACT:
        for subset in chain.from_iterable(combinations(movers, size + 1) for size in range(len(movers))):
            if not any(set(subset).issuperset(each) for each in found) and enough(subset):
                found.append(subset)
        return sorted(found, key=disturbance)

    groups = _emptiest_first(movers, lambda pod: snapshot.wiring.site(pod.node).reach(gang.use).group)
    nodes = _emptiest_first(movers, lambda pod: pod.node)
    orders = [groups[first:] + groups[:first] for first in range(min(len(groups), _MOST_GROUPS_TRIED_FIRST))]
    # With many groups to empty, it matters little which is first.
    if gang.size > max(len(cell.nodes) for cell in snapshot.cells.values()) * _MOST_GROUPS_TRIED_FIRST:
        orders = orders[:1]
    for order in (*orders, nodes[: gang.size * _NODES_TRIED_PER_POD]):
        needed = _fewest_of(order, enough)
        if needed and set(needed) not in map(set, found):
            found.append(needed)
    return sorted(found, key=disturbance)


def on_closed_leaves(cycle: CycleState, movers: Movers) -> list[Movers]:
    """The movers of each workload that are on a closed leaf."""
    if not cycle.closed:
        return []
    return _by_workload(each for each in movers if leaves_of(cycle.snapshot, each.allocations) & cycle.closed)


def on_shared_leaves(cycle: CycleState, movers: Movers) -> list[Movers]:
    """The movers of each workload that share a leaf with the other class. Either side's leaving ends that."""
    return _by_workload(each for each in movers if shares_leaves(cycle.snapshot, each.allocations))


def _fewest_of(units: Sequence[Movers], enough: Callable[[Iterable[Mover]], bool]) -> Movers:
    """It chooses whole units first, and then among the last few of their movers, which keeps the search
    short."""
    chosen = cheapest_subset(
        [units], lambda each: enough(chain(*each)), lambda each: disturbance(list(chain(*each)))
    )
    movers = list(dict.fromkeys(chain(*chosen or ())))
    taken, doubtful = movers[:-_MOST_TO_SPARE], movers[-_MOST_TO_SPARE:]
    return [*taken, *(cheapest_subset([doubtful], lambda each: enough([*taken, *each]), disturbance) or ())]


def _emptiest_first(movers: Movers, place: Callable[[Allocation], Hashable]) -> list[Movers]:
    there: dict[Hashable, list[Mover]] = defaultdict(list)
    for mover in movers:
        for each in dict.fromkeys(map(place, mover.allocations)):
            there[each].append(mover)
    return sorted(there.values(), key=disturbance)


def _by_workload(movers: Iterable[Mover]) -> list[Movers]:
    its: dict[str, list[Mover]] = defaultdict(list)
    for mover in movers:
        its[mover.demand.ref].append(mover)
    return sorted(its.values(), key=disturbance)
