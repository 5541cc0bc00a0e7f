"""The one writer of the API. It sends requests in the background, at a limited rate, and backs off for each
key that fails.

Each pool has its own threads, so one more replica never queues behind a 2,000-worker gang, nor a gang behind
5,000 node labels.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.cluster.server import ApiServer
from leafwise.cluster.watch import Post
from leafwise.cluster.writes import Result
from leafwise.controllers.fair_pool import FairPool
from leafwise.controllers.work_queue import WorkQueue
from leafwise.workload.actions import Request

logger = logging.getLogger(__name__)

_REQUESTS_PER_SECOND = 1000
_FIRST_BACKOFF_SECONDS = 0.2
_AFTER_A_REFUSAL_SECONDS = 5
_FORGET_FAILURES_SECONDS = 120


class _Limits(NamedTuple):
    name: str
    threads_per_namespace: int
    threads: int
    longest_backoff: float


class Pool(Enum):
    REPLICAS = _Limits("replicas", 4, 16, 4)
    GANGS = _Limits("gangs", 8, 32, 4)
    PLACEMENTS = _Limits("placements", 8, 32, 4)
    OWNERS = _Limits("owners", 8, 32, 4)
    STATUS = _Limits("status", 3, 6, 15)
    CHORES = _Limits("chores", 4, 8, 15)
    EVENTS = _Limits("events", 1, 2, 0)


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Task:
    """One request. Its callbacks run on the loop's thread."""

    key: Hashable
    pool: Pool
    namespace: str
    request: Request
    about: str
    """Whom it concerns, for the log."""
    done: Callable[[Sequence[Result]], object] = _nothing
    failed: Callable[[ApiError], object] = _nothing
    retry: Callable[[], object] | None = None
    """Called when the back-off after a failure is over. Without it, a failure is final."""


class Executor:
    def __init__(self, server: ApiServer, post: Post, clock: Callable[[], float]) -> None:
        self._server = server
        self._post = post
        self._clock = clock
        self._pools = {pool: FairPool(*pool.value[:3]) for pool in Pool}
        self._rate = _TokenBucket(_REQUESTS_PER_SECOND)
        self._busy: dict[Hashable, Task] = {}
        """Queued, under way or backing off."""
        self._backlog = Counter[Pool]()
        self._backing_off = WorkQueue[Hashable]()
        self._failures = Counter[Hashable]()
        self._forget = WorkQueue[Hashable]()

    @property
    def next_due(self) -> float:
        return self._backing_off.next_due

    def is_busy(self, key: Hashable) -> bool:
        return key in self._busy

    def backlog(self, pool: Pool) -> int:
        return self._backlog[pool]

    def submit(self, task: Task) -> bool:
        """False, and nothing is sent, while a task with the same key is under way or backing off."""
        if task.key in self._busy:
            return False
        self._busy[task.key] = task
        self._backlog[task.pool] += 1
        self._pools[task.pool].submit(task.namespace, task.key, partial(self._send, task))
        return True

    def hurry(self, key: Hashable) -> None:
        task = self._busy.get(key)
        if task:
            self._pools[task.pool].hurry(task.namespace, key)

    def catch_up(self) -> None:
        """Ends the back-offs whose time has come."""
        now = self._clock()
        for key in self._backing_off.take(now):
            retry = self._busy.pop(key).retry
            assert retry is not None
            retry()
        for key in self._forget.take(now):
            self._failures.pop(key, None)

    def stop(self) -> None:
        """Drops what is queued, and waits for what has been sent."""
        for pool in self._pools.values():
            pool.drop_queued()
        for pool in self._pools.values():
            pool.wait_for_running()

    def _send(self, task: Task) -> None:
        """It runs on a thread of the task's pool."""
        self._rate.take()
        try:
            self._post(partial(self._succeeded, task, self._server.perform(task.request)))
        except ApiError as error:
            logger.log(logging.DEBUG if error.overtaken else logging.WARNING, "%s: %s", task.about, error)
            self._post(partial(self._failed, task, error))
        except Exception as error:
            logger.exception("%s: a request could not be made", task.about)
            self._post(partial(self._failed, task, ApiError(NO_ANSWER, repr(error))))

    def _succeeded(self, task: Task, results: Sequence[Result]) -> None:
        self._backlog[task.pool] -= 1
        del self._busy[task.key]
        self._failures.pop(task.key, None)
        task.done(results)

    def _failed(self, task: Task, error: ApiError) -> None:
        self._backlog[task.pool] -= 1
        if task.retry is None:
            del self._busy[task.key]
        else:
            pause = min(
                _FIRST_BACKOFF_SECONDS * 2 ** min(self._failures[task.key], 10),
                task.pool.value.longest_backoff,
            )
            self._failures[task.key] += 1
            self._backing_off.add(
                task.key, self._clock() + max(pause, _AFTER_A_REFUSAL_SECONDS * error.refused)
            )
            self._forget.add(task.key, self._clock() + _FORGET_FAILURES_SECONDS)
        task.failed(error)


class _TokenBucket:
    """A limit on requests a second, which allows a burst of one second's worth."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._next = 0.0
        self._lock = threading.Lock()

    def take(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now - 1) + self._interval
            pause = self._next - now
        if pause > 0:
            time.sleep(pause)
