"""Lets the blocking requests of many workloads overlap, while their code still runs one at a time.

A task has the turn, and gives it up only while it waits for the API server. So a controller is written as
plain steps with no locks, and a burst of jobs is not held to one round trip after another.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_MOST_AT_ONCE = 16


class Turns:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._holder: int | None = None
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE - 1, "turn")
        self._tasks: deque[Callable[[], object]] = deque()
        self._helpers: list[Future[None]] = []

    def each(self, items: Iterable[T], task: Callable[[T], object]) -> None:
        """Tasks begin in order, and it returns when all have ended. Those that never wait need no thread."""
        self._tasks.extend(partial(task, item) for item in items)
        try:
            self._work()
        finally:
            self._tasks.clear()
            helpers, self._helpers = self._helpers, []
            errors = [error for helper in helpers if (error := helper.exception())]
        if errors:
            raise errors[0]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Other tasks may run meanwhile. Outside a task it does nothing."""
        if self._holder != threading.get_ident():
            yield
            return
        if self._tasks and len(self._helpers) < _MOST_AT_ONCE - 1:
            self._helpers.append(self._threads.submit(self._work))
        self._give_up()
        try:
            yield
        finally:
            self._take()

    def _work(self) -> None:
        self._take()
        try:
            while self._tasks:
                self._tasks.popleft()()
        finally:
            self._give_up()

    def _take(self) -> None:
        self._turn.acquire()
        self._holder = threading.get_ident()

    def _give_up(self) -> None:
        self._holder = None
        self._turn.release()
