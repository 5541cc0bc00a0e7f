"""Victim selection: whole gangs only, within their disruption budgets, and no more than are needed."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from leafwise.placement.demands import Running
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Wiring
from leafwise.placement.subsets import cheapest_subset

Cost = Callable[[Sequence[Running]], tuple[float, ...]]


def fewest_and_youngest(victims: Sequence[Running]) -> tuple[float, ...]:
    """An eviction cost that prefers fewer gangs, then fewer accelerators, then later starts."""
    accelerators = sum(each.accelerators for each in victims)
    return (len(victims), float(accelerators), -sum(each.started for each in victims))


def lowest_and_smallest(wiring: Wiring) -> Cost:
    """An eviction cost that prefers lower priority, then fewer accelerators and fewer gangs.

    Among sets that are alike in those it prefers fewer leaf groups, so that the preemptor is compact, and
    then later starts.
    """
    groups: dict[str, set[str]] = {}

    def cost(victims: Sequence[Running]) -> tuple[float, ...]:
        for each in victims:
            if each.gang.ref not in groups:
                groups[each.gang.ref] = _groups_of(wiring, each)
        spread = len({group for each in victims for group in groups[each.gang.ref]})
        count, accelerators, age = fewest_and_youngest(victims)
        return (max(each.gang.priority for each in victims), accelerators, count, spread, age)

    return cost


def _groups_of(wiring: Wiring, victim: Running) -> set[str]:
    return {wiring.site(each.node).reach(COMPUTE_ONLY).group for each in victim.allocations}


def without_gangs(snapshot: Snapshot, gangs: Sequence[Running]) -> Snapshot:
    if not gangs:
        return snapshot
    return snapshot.with_runs(
        removed=[run for each in gangs for run in snapshot.runs.of_gang(each.allocations)]
    )


def within_budgets(victims: Sequence[Running], allowed: Mapping[str, int]) -> bool:
    """Whether the PodDisruptionBudgets allow all of these gangs to be evicted together."""
    spent: dict[str, int] = {}
    for victim in victims:
        for budget, pods in victim.budgets:
            spent[budget] = spent.get(budget, 0) + pods
    return all(pods <= allowed.get(budget, 0) for budget, pods in spent.items())


def choose_victims(
    snapshot: Snapshot,
    candidates: Sequence[Running],
    enough: Callable[[Snapshot], bool],
    cost: Cost,
    allowed: Mapping[str, int],
) -> list[Running] | None:
    """The cheapest set of candidates found whose eviction makes the snapshot `enough`, or None."""
    # Cached, since most gangs in a long queue have the same candidates, and evicting them all is too little.
    everyone = ("without", *(each.gang.ref for each in candidates))
    if not enough(snapshot.remember(everyone, lambda: without_gangs(snapshot, candidates))):
        return None
    # The search comes back to the same sets in other orders.
    tried = {frozenset(map(id, candidates)): True}

    def suffice(victims: Sequence[Running]) -> bool:
        which = frozenset(map(id, victims))
        if which not in tried:
            tried[which] = enough(without_gangs(snapshot, victims))
        return tried[which]

    cheap_first = sorted(candidates, key=lambda each: (cost([each]), each.gang.ref))
    large_first = sorted(cheap_first, key=lambda each: -each.accelerators)
    return cheapest_subset(
        (cheap_first, large_first, _group_by_group(snapshot, cheap_first, cost)),
        suffice,
        cost,
        lambda victims: within_budgets(victims, allowed),
    )


def _group_by_group(snapshot: Snapshot, candidates: Sequence[Running], cost: Cost) -> list[Running]:
    """The candidates by leaf group, cheapest first, as isolation and topology need whole groups freed."""
    on_group = defaultdict(list)
    for each in candidates:
        for group in sorted(_groups_of(snapshot.wiring, each)):
            on_group[group].append(each)
    return list({each.gang.ref: each for row in sorted(on_group.values(), key=cost) for each in row}.values())
