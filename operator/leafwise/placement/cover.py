"""Choosing bins, such as leaf groups or nodes, that hold a number of pods together."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate, chain, combinations
from math import comb

# Above this many subsets of spines, a greedy search stands in for the exact one.
_MOST_SUBSETS = 200


def fewest(sizes: Sequence[int], needed: int) -> int | None:
    """The least number of bins that hold `needed`."""
    totals = accumulate(sorted(sizes, reverse=True))
    return next((count for count, total in enumerate(totals, 1) if total >= needed), None)


def tightest(sizes: Sequence[int], needed: int) -> dict[int, int]:
    """How much to put in which bin, by index: the fewest bins, and of those the choice that leaves the
    largest ones alone. What is left over stays together in one bin. Ties go to the lower index."""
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
        return sum(nlargest(bins, chain.from_iterable(parents[index] for index in subset)))

    everyone = range(len(parents))
    totals = [best((index,)) for index in everyone]
    for count in range(fewest(totals, needed) or 1, len(parents) + 1):
        if count > 1 and comb(len(parents), count) > _MOST_SUBSETS:
            break
        if found := [subset for subset in combinations(everyone, count) if best(subset) >= needed]:
            return found
    return [_without_needless_parents(parents, bins, needed)]


def _without_needless_parents(parents: Sequence[Sequence[int]], bins: int, needed: int) -> tuple[int, ...]:
    left = sorted(((size, index) for index, sizes in enumerate(parents) for size in sizes), reverse=True)
    threshold = left[bins - 1][0]
    worth = [(sum(size for size in sizes if size >= threshold), sum(sizes)) for sizes in parents]
    for index in sorted(range(len(parents)), key=worth.__getitem__):
        rest = [each for each in left if each[1] != index]
        if sum([size for size, _ in rest[:bins]]) >= needed:
            left = rest
    return tuple(sorted({index for _, index in left}))
