"""Clusters with too many spines for every subset to be tried."""

from random import Random

import pytest

from leafwise.placement.topology.cover import fewest, fewest_parents


def least_parents(parents, bins, needed):
    """By dynamic programming over how many parents and bins are used."""
    most = {(0, 0): 0}
    for sizes in parents:
        largest_first = sorted(sizes, reverse=True)
        for (used, taken), total in list(most.items()):
            for more in range(1, min(len(sizes), bins - taken) + 1):
                key = (used + 1, taken + more)
                most[key] = max(most.get(key, 0), total + sum(largest_first[:more]))
    return min(used for (used, _), total in most.items() if total >= needed)


@pytest.mark.parametrize("most_free", [4, 20])
def test_the_fewest_spines_of_many(most_free):
    for seed in range(35):
        random = Random(seed)
        parents = [[random.randint(1, most_free) for _ in range(random.randint(1, 10))] for _ in range(25)]
        sizes = [size for each in parents for size in each]
        needed = random.randint(1, sum(sizes) // 2)
        bins = fewest(sizes, needed)
        for subset in fewest_parents(parents, bins, needed):
            assert sum(sorted(size for index in subset for size in parents[index])[-bins:]) >= needed
            assert len(subset) == least_parents(parents, bins, needed), seed
