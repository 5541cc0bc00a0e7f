"""The bookkeeping that the controller of every family of workloads needs."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar

from leafwise.controllers.context import Context
from leafwise.controllers.status.waits import Waits
from leafwise.controllers.work_queue import WorkQueue

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Family(Generic[K, T]):
    """`T` is what is known of one workload, and `K` its key in the queues."""

    def __init__(self, context: Context, key_of: Callable[[T], K], work_of: Callable[[K], str]) -> None:
        self._context = context
        self._key_of = key_of
        self._work_of = work_of
        self._tracked: dict[str, T] = {}
        """By work."""
        self._queue = WorkQueue[K]()
        self._untold = WorkQueue[K]()
        """Those whose status or conditions may be out of date."""
        self._waits = Waits()

    @property
    def next_due(self) -> float:
        return min(self._queue.next_due, self._untold.next_due)

    def _write_each(self, keys: Iterable[K], write: Callable[[T], object]) -> list[K]:
        """Their writes overlap. Returns those for which this pass had no time left."""
        context, left = self._context, []

        def attempt(key: K) -> None:
            ref = self._work_of(key)
            if (tracked := self._tracked.get(ref)) is None:
                return
            if not context.has_time:
                left.append(key)
                return
            with self._queue.retrying(key, ref, context.clock()):
                write(tracked)

        context.client.turns.each(keys, attempt)
        return left

    def revisit(self, refs: Collection[str] | None = None) -> None:
        for ref in self._tracked if refs is None else self._tracked.keys() & refs:
            self._queue.add(self._key_of(self._tracked[ref]))
