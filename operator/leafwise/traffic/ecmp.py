"""What hashing costs: a collective waits for its slowest flow, and that is on the busiest cable."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile

_NEGLIGIBLE = 1e-6
_MOST_COUNTED = 64


@lru_cache(maxsize=65_536)
def usable_share(flows: int, cables: int) -> float:
    """How much of a bundle of equal cables this many equal flows can fill, when each is hashed onto one."""
    return flows / cables / busiest_cable(flows, cables)


def busiest_cable(flows: int, cables: int) -> float:
    """The expected number of flows on it."""
    if cables == 1:
        return flows
    least = math.ceil(flows / cables)
    chances = _exact if flows <= _MOST_COUNTED else _estimated
    exceeds = (1 - chance for chance in chances(flows, cables, least))
    return least + sum(takewhile(lambda chance: chance > _NEGLIGIBLE, exceeds))


def _exact(flows: int, cables: int, least: int) -> Iterator[float]:
    """The chance that no cable has more than `least` flows, then one more, and so on."""
    for most in range(least, flows):
        # Miller's recurrence for the power of a series, here the exponential one cut off after `most`.
        ways = [1]
        for n in range(1, flows + 1):
            terms = (
                (j * (cables + 1) - n) * math.comb(n, j) * ways[n - j] for j in range(1, min(n, most) + 1)
            )
            ways.append(sum(terms) // n)
        yield ways[flows] / cables**flows


def _estimated(flows: int, cables: int, least: int) -> Iterator[float]:
    """The same, taking the cables' loads as independent, which many flows nearly make them."""
    mean, at_most = flows / cables, 0.0
    reach = 8 * math.sqrt(mean) + 12
    for count in range(max(0, int(mean - reach)), min(flows, int(mean + reach))):
        at_most += _binomial(count, flows, 1 / cables)
        if count >= least:
            yield at_most**cables


def _binomial(hits: int, tries: int, chance: float) -> float:
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    return math.exp(ways + hits * math.log(chance) + (tries - hits) * math.log1p(-chance))
