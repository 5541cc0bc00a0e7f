"""What hashing costs: a collective waits for its slowest flow, and that is on the busiest cable."""

import math
from functools import lru_cache

_NEGLIGIBLE = 1e-6


@lru_cache(maxsize=65_536)
def usable_share(flows: int, cables: int) -> float:
    """How much of a bundle of equal cables this many equal flows can fill, when each is hashed onto one."""
    return flows / cables / busiest_cable(flows, cables)


def busiest_cable(flows: int, cables: int) -> float:
    """The expected number of flows on it, taking the cables' binomial loads as independent."""
    if cables == 1:
        return flows
    mean = flows / cables
    least = math.ceil(mean)
    expected, at_most = float(least), 0.0
    for count in range(max(0, int(mean - 8 * math.sqrt(mean))), flows):
        at_most += _binomial(count, flows, 1 / cables)
        if count >= least:
            more = 1 - min(at_most, 1) ** cables
            expected += more
            if more < _NEGLIGIBLE or count > mean + 12 * math.sqrt(mean) + 12:
                break
    return expected


def _binomial(hits: int, tries: int, chance: float) -> float:
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    return math.exp(ways + hits * math.log(chance) + (tries - hits) * math.log1p(-chance))
