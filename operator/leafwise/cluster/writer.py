"""Writes that the loop does not wait for.

Each lane has its own threads, so one more replica never queues behind a 2,000-worker gang, nor a gang behind
5,000 node labels.
"""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import TypeVar

from leafwise.cluster.client import NO_ANSWER, ApiError
from leafwise.cluster.watch import Post

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Lane(Enum):
    REPLICAS = auto()
    GANGS = auto()
    STATUS = auto()
    CHORES = auto()
    EVENTS = auto()


_THREADS = {Lane.REPLICAS: 4, Lane.GANGS: 8, Lane.STATUS: 3, Lane.CHORES: 4, Lane.EVENTS: 1}


class Writer:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._lanes = {lane: ThreadPoolExecutor(count, lane.name.lower()) for lane, count in _THREADS.items()}
        self._under_way: set[Hashable] = set()

    def busy(self, key: Hashable) -> bool:
        return key in self._under_way

    def submit(
        self,
        lane: Lane,
        key: Hashable,
        write: Callable[[], T],
        done: Callable[[T], object] = lambda result: None,
        failed: Callable[[ApiError], object] = lambda error: None,
    ) -> None:
        """Does nothing while a write with this key is under way. The callbacks run on the loop's thread."""
        if key in self._under_way:
            return
        self._under_way.add(key)

        def finish(callback: Callable[[], object]) -> None:
            self._under_way.discard(key)
            callback()

        def run() -> None:
            try:
                result = write()
            except Exception as caught:
                error = caught if isinstance(caught, ApiError) else ApiError(NO_ANSWER, repr(caught))
                if not error.overtaken:
                    logger.warning("A write failed: %s", error, exc_info=error is not caught)
                self._post(lambda: finish(lambda: failed(error)))
            else:
                self._post(lambda: finish(lambda: done(result)))

        self._lanes[lane].submit(run)

    def stop(self) -> None:
        """Drops what is queued, and waits for what has been sent."""
        for wait in (False, True):
            for lane in self._lanes.values():
                lane.shutdown(wait=wait, cancel_futures=True)
