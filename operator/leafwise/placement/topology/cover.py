"""Choosing bins, such as leaf groups or nodes, that hold a number of pods together."""

from collections.abc import Sequence
from itertools import accumulate, chain, combinations, islice
from math import comb, inf

# Above this many subsets of spines, one of the smallest is found rather than all of them.
_MOST_SUBSETS = 200
_UNREACHED = (inf, ())


def fewest(sizes: Sequence[int], needed: int) -> int | None:
    """The least number of bins that hold `needed`."""
    totals = accumulate(sorted(sizes, reverse=True))
    return next((count for count, total in enumerate(totals, 1) if total >= needed), None)


def tightest(sizes: Sequence[int], needed: int) -> dict[int, int]:
    """Spreads `needed` over the fewest bins, and returns each bin's share by index.

    Of such choices it takes the one that leaves the largest bins alone. Spare capacity stays together in one
    bin. Ties go to the lower index.
    """
    if len(sizes) == 1 and sizes[0] >= needed:
        return {0: needed}
    count = fewest(sizes, needed)
    if count is None:
        raise ValueError(f"bins of {sum(sizes)} in all cannot hold {needed}")
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    totals = [0, *accumulate(sizes[index] for index in order)]
    chosen, missing, top = [], needed, len(order)
    for left in range(count, 0, -1):
        # Slide a window of `left` bins down the sorted list while it still holds what is missing.
        while top > left and totals[top - 1] - totals[top - 1 - left] >= missing:
            top -= 1
        top -= 1
        chosen.append(order[top])
        missing -= sizes[order[top]]
    shares = {index: sizes[index] for index in _earliest_of_equals(chosen, sizes, order)}
    shares[max(shares, key=lambda index: (sizes[index], index))] += missing
    return shares


def _earliest_of_equals(chosen: list[int], sizes: Sequence[int], order: list[int]) -> list[int]:
    wanted: dict[int, int] = {}
    for index in chosen:
        wanted[sizes[index]] = wanted.get(sizes[index], 0) + 1
    earliest = []
    for index in order:
        if wanted.get(sizes[index]):
            wanted[sizes[index]] -= 1
            earliest.append(index)
    return earliest


def fewest_parents(parents: Sequence[Sequence[int]], bins: int, needed: int) -> list[tuple[int, ...]]:
    """The smallest sets of parents under which `bins` bins hold `needed`, given each parent's bin sizes."""

    def best(subset: Sequence[int]) -> int:
        return sum(sorted(chain.from_iterable([parents[index] for index in subset]))[-bins:])

    everyone = range(len(parents))
    totals = [best((index,)) for index in everyone]
    for count in range(fewest(totals, needed) or 1, len(parents) + 1):
        if count > 1 and comb(len(parents), count) > _MOST_SUBSETS:
            greedy = _without_needless_parents(parents, bins, needed)
            return [(len(greedy) > count and _fewer_parents(parents, bins, needed, len(greedy))) or greedy]
        if found := [subset for subset in combinations(everyone, count) if best(subset) >= needed]:
            return found
    raise ValueError(f"no {bins} bins hold {needed}")


def _fewer_parents(
    parents: Sequence[Sequence[int]], bins: int, needed: int, than: int
) -> tuple[int, ...] | None:
    """A smallest set of fewer than `than` parents under which `bins` bins hold `needed`, or None.

    It is exact, by dynamic programming over how many parents and bins are taken.

    Any choice holds less than the largest bins do, by what it leaves out above the smallest of those and what
    it takes below it. That loss cannot exceed what the largest have to spare, which keeps states few.
    """
    largest = sorted(chain.from_iterable(parents))[-bins:]
    smallest, spare = largest[0], sum(largest) - needed
    options = []
    for sizes in parents:
        gains = [0, *accumulate(size - smallest for size in sorted(sizes, reverse=True))]
        most = max(gains)
        options.append([(more, most - gain) for more, gain in enumerate(gains) if most - gain <= spare])
    order = sorted(range(len(parents)), key=lambda index: -options[index][-1][0])
    states: dict[tuple[int, int], tuple[int, tuple[int, ...]]] = {(0, 0): (0, ())}
    for position, index in enumerate(order, 1):
        # The most bins that so many of the parents still to come could add.
        to_come = [0, *accumulate([*(options[later][-1][0] for later in order[position:]), *[0] * than])]
        before, states = states, {}
        (lowest, _), (highest, _) = options[index][0], options[index][-1]
        for (used, taken), (lost, subset) in before.items():
            missing = bins - taken
            # It takes none of this parent's bins, or enough that the parents still to come can add the rest.
            if not lowest and missing <= to_come[than - 1 - used]:
                loss = lost + options[index][0][1]
                if loss <= spare and loss < states.get((used, taken), _UNREACHED)[0]:
                    states[used, taken] = (loss, subset)
            if used + 1 == than or missing - to_come[than - 2 - used] > highest:
                continue
            fewest_more = max(missing - to_come[than - 2 - used], 1, lowest)
            for more, loss in options[index][fewest_more - lowest :]:
                if more > missing:
                    break
                key = (used + 1, taken + more)
                if lost + loss <= spare and lost + loss < states.get(key, _UNREACHED)[0]:
                    states[key] = (lost + loss, (*subset, index))
        if not states:
            return None
    return tuple(sorted(states[min(states)][1]))


def _without_needless_parents(parents: Sequence[Sequence[int]], bins: int, needed: int) -> tuple[int, ...]:
    left = sorted(((size, index) for index, sizes in enumerate(parents) for size in sizes), reverse=True)
    threshold = left[bins - 1][0]
    kept = set(range(len(parents)))
    worth = [(sum(size for size in sizes if size >= threshold), sum(sizes)) for sizes in parents]
    for index in sorted(range(len(parents)), key=worth.__getitem__):
        kept.remove(index)
        rest = (size for size, parent in left if parent in kept)
        if sum(islice(rest, bins)) < needed:
            kept.add(index)
    return tuple(sorted(index for index in kept if parents[index]))
