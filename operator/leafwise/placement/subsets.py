"""A search for the cheapest sufficient subset, used for gangs to evict and for leaves to share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, TypeVar

T = TypeVar("T")

# Up to this many candidates every subset is tried, cheapest first.
_MOST_FOR_EXACT = 8
_MOST_TRIED_ALONE = 32


def cheapest_subset(
    orders: Iterable[Sequence[T]],
    enough: Callable[[Sequence[T]], bool],
    cost: Callable[[Sequence[T]], Any],
    allowed: Callable[[Sequence[T]], bool] = lambda subset: True,
) -> list[T] | None:
    """The cheapest subset found that is `enough` and `allowed`, or None. It has no needless member.

    `orders` lists the same candidates in one or more promising orders. Adding a candidate must never make a
    sufficient subset insufficient, nor make it cheaper.
    """
    first, *others = orders
    if not first or not enough(first):
        return None
    if len(first) <= _MOST_FOR_EXACT:
        subsets = [list(each) for size in range(len(first)) for each in combinations(first, size + 1)]
        return next((each for each in sorted(subsets, key=cost) if allowed(each) and enough(each)), None)
    alone = sorted(([candidate] for candidate in first), key=cost)[:_MOST_TRIED_ALONE]
    found = [next((each for each in alone if allowed(each) and enough(each)), [])]
    for order in (first, *others):
        pool = _allowed_together(order, allowed)
        if enough(pool):
            found.append(_needed([], pool, enough))
    return min(filter(None, found), key=cost, default=None)


def _allowed_together(order: Sequence[T], allowed: Callable[[Sequence[T]], bool]) -> list[T]:
    if allowed(order):
        return list(order)
    pool: list[T] = []
    for candidate in order:
        if allowed([*pool, candidate]):
            pool.append(candidate)
    return pool


def _needed(given: list[T], pool: list[T], enough: Callable[[Sequence[T]], bool]) -> list[T]:
    """A minimal part of `pool` that makes `given` enough.

    It prefers early members, and is found by halving (QuickXplain).
    """
    if given and enough(given):
        return []
    if len(pool) == 1:
        return pool
    early, late = pool[: len(pool) // 2], pool[len(pool) // 2 :]
    from_late = _needed(given + early, late, enough)
    return _needed(given + from_late, early, enough) + from_late
