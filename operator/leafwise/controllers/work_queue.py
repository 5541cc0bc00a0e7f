"""The objects that need another look, now or at some time."""

import logging
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from leafwise.cluster.client import ApiError

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_RETRY_SECONDS = 1
_RETRY_AFTER_A_BUG_SECONDS = 30


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._due: dict[K, float] = {}

    def add(self, key: K, at: float = 0) -> None:
        if at < self._due.get(key, math.inf):
            self._due[key] = at

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def take(self, now: float) -> list[K]:
        """Taking a key drops its later times too, so whoever handles it asks for them again."""
        keys = [key for key, at in self._due.items() if at <= now]
        for key in keys:
            del self._due[key]
        return keys

    @contextmanager
    def retrying(self, key: K, what: str, now: float) -> Iterator[None]:
        """Whatever goes wrong with one object, the others go on."""
        try:
            yield
        except ApiError as error:
            logger.log(logging.DEBUG if error.overtaken else logging.WARNING, "%s: %s", what, error)
            self.add(key, now + _RETRY_SECONDS)
        except Exception:
            logger.exception("%s could not be handled", what)
            self.add(key, now + _RETRY_AFTER_A_BUG_SECONDS)
