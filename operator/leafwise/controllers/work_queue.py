"""The objects that need another look, now or at some time."""

import logging
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

RETRY_AFTER_A_BUG_SECONDS = 30


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._due: dict[K, float] = {}
        self.next_due = math.inf

    def add(self, key: K, at: float = 0) -> None:
        if at < self._due.get(key, math.inf):
            self._due[key] = at
            self.next_due = min(self.next_due, at)

    def take(self, now: float) -> list[K]:
        """Taking a key drops its later times too, so whoever handles it asks for them again."""
        if now < self.next_due:
            return []
        keys = [key for key, at in self._due.items() if at <= now]
        for key in keys:
            del self._due[key]
        self.next_due = min(self._due.values(), default=math.inf)
        return keys

    @contextmanager
    def retrying(self, key: K, what: str, now: float) -> Iterator[None]:
        """Whatever goes wrong with one object, the others go on."""
        try:
            yield
        except Exception:
            logger.exception("%s could not be handled", what)
            self.add(key, now + RETRY_AFTER_A_BUG_SECONDS)
