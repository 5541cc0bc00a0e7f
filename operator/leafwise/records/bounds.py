"""The limits on what enters from the API server.

It stores JSON that is nested 10,000 deep, quantities such as 1e900000 and grace periods of 30,000 years.
Python's parsers, `Decimal` and `datetime` give out far sooner, so each is cut down where it is read.
"""

import math
from typing import Any

MAX_DEPTH = 64
MAX_QUANTITY = 2**63 - 1
"""Kubernetes itself counts no higher."""
LAST_MOMENT = 253_402_300_799
"""The end of the year 9999, the last time that a timestamp can say."""

_LONGEST_SECONDS = 100 * 365 * 86400


def duration_or_forever(seconds: float) -> float:
    """A limit of more than a century is no limit."""
    return max(seconds, 0) if seconds <= _LONGEST_SECONDS else math.inf


def is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def pruned(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy with None in the place of whatever is nested deeper than the limit."""
    if isinstance(value, dict):
        return {key: pruned(each, depth - 1) for key, each in value.items()} if depth else None
    if isinstance(value, list):
        return [pruned(each, depth - 1) for each in value] if depth else None
    return value
