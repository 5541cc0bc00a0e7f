"""Which running gangs to evict: whole ones, within their disruption budgets, and none in vain."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from leafwise.placement.demands import Running
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.subsets import cheapest_subset

Cost = Callable[[Sequence[Running]], tuple[float, ...]]


def fewest_and_youngest(victims: Sequence[Running]) -> tuple[float, ...]:
    return (len(victims), sum(each.accelerators for each in victims), -sum(each.started for each in victims))


def lowest_and_smallest(victims: Sequence[Running]) -> tuple[float, ...]:
    count, accelerators, age = fewest_and_youngest(victims)
    return (max(each.gang.priority for each in victims), accelerators, count, age)


def without_gangs(snapshot: Snapshot, gangs: Sequence[Running]) -> Snapshot:
    return (
        snapshot.changed(removed=[allocation for each in gangs for allocation in each.allocations])
        if gangs
        else snapshot
    )


def within_budgets(victims: Sequence[Running], allowed: Mapping[str, int]) -> bool:
    spent = Counter[str]()
    for victim in victims:
        spent.update(dict(victim.budgets))
    return all(pods <= allowed.get(budget, 0) for budget, pods in spent.items())


def choose_victims(
    snapshot: Snapshot,
    candidates: Sequence[Running],
    enough: Callable[[Snapshot], bool],
    cost: Cost,
    allowed: Mapping[str, int],
) -> list[Running] | None:
    # Most of a long line asks about the same candidates, and for most of it even all of them are too few.
    everyone = ("without", *(each.gang.ref for each in candidates))
    if not enough(snapshot.remember(everyone, lambda: without_gangs(snapshot, candidates))):
        return None
    cheap_first = sorted(candidates, key=lambda each: (cost([each]), each.gang.ref))
    large_first = sorted(cheap_first, key=lambda each: -each.accelerators)
    return cheapest_subset(
        (cheap_first, large_first, _group_by_group(snapshot, cheap_first, cost)),
        lambda victims: enough(without_gangs(snapshot, victims)),
        cost,
        lambda victims: within_budgets(victims, allowed),
    )


def _group_by_group(snapshot: Snapshot, candidates: Sequence[Running], cost: Cost) -> list[Running]:
    """Isolation and topology need whole leaf groups cleared, so this order takes the cheapest group first."""
    on_group = defaultdict(list)
    for each in candidates:
        for group in sorted(
            {
                snapshot.wiring.site(allocation.node).reach(allocation.use).group
                for allocation in each.allocations
            }
        ):
            on_group[group].append(each)
    return list({each.gang.ref: each for row in sorted(on_group.values(), key=cost) for each in row}.values())
