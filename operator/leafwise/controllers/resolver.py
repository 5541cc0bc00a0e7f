"""Runs look-ups in the background, and keeps their answers. Asking never blocks, so neither does the loop."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.cluster.watch import Post
from leafwise.controllers.fair_pool import FairPool
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.result import PendingReason
from leafwise.records.resources import Resource
from leafwise.workload.lookups import Answer, DryRun, Found, Query, QueuesJobs, ReadObject

logger = logging.getLogger(__name__)

T = TypeVar("T")

_AFTER_A_FAILURE_SECONDS = (0.25, 5)
# The cause of a refusal can go away with no edit of the job, as a missing PriorityClass can.
_AFTER_A_REFUSAL_SECONDS = (1, 30)
# An owner that is still making its pods is read no more often.
REREAD_SECONDS = 0.5


@dataclass(eq=False)
class _Entry:
    key: Hashable
    query: Query[Any]
    askers: set[WorkloadRef] = field(default_factory=set)
    wanted: Hashable = None
    """The version that was last asked for."""
    max_age: float = math.inf
    urgent: bool = False
    value: Any = None
    known: bool = False
    version: Hashable = None
    failure: PendingReason | None = None
    pending_since: float = math.inf
    sent_at: float = -math.inf
    under_way: bool = False
    pause: float = 0
    retry_at: float = math.inf

    @property
    def current(self) -> bool:
        return self.known and self.version == self.wanted


class Resolver:
    def __init__(
        self,
        look_up: Callable[[Query[Any]], object],
        post: Post,
        clock: Callable[[], float],
        reread_seconds: float = REREAD_SECONDS,
        make_pool: Callable[[str, int, int], FairPool] = FairPool,
    ) -> None:
        """`look_up` blocks, and is called on other threads."""
        self._look_up = look_up
        self._post = post
        self._clock = clock
        self._reread_seconds = reread_seconds
        # Dry runs wait for other people's webhooks, so they have threads of their own.
        self._dry_runs, self._reads = make_pool("dry-run", 8, 32), make_pool("read", 8, 16)
        self._entries: dict[Hashable, _Entry] = {}
        self._asked: dict[WorkloadRef, set[_Entry]] = defaultdict(set)
        self._due = WorkQueue[Hashable]()
        self._shared_answers = deque[Callable[[], object]]()
        self.under_way = 0
        self.on_answer: Callable[[WorkloadRef], object] = lambda ref: None

    @property
    def next_due(self) -> float:
        return self._due.next_due

    def session(self, ref: WorkloadRef) -> "Session":
        """The look-ups of one observation of one workload."""
        return Session(self, ref)

    def forget(self, ref: WorkloadRef) -> None:
        self.keep(ref, set())

    def hurry(self, ref: WorkloadRef) -> None:
        """Moves a workload's look-ups to the front, because it could start but for them."""
        for entry in self._asked.get(ref, ()):
            if entry.under_way:
                self._pool(entry).hurry(entry.query.namespace, entry)

    def retry_refused(self, namespace: str | None) -> None:
        """Repeats the dry runs that were refused in this namespace, or in all."""
        for entry in self._entries.values():
            if isinstance(entry.value, PendingReason) and namespace in (None, entry.query.namespace):
                entry.retry_at = entry.sent_at + self._reread_seconds
                self._schedule(entry)

    def accept(self, ref: WorkloadRef, resource: Resource, raw: Json) -> None:
        """Takes in the answer to a write, so that the next observation sees it."""
        for entry in self._asked.get(ref, ()):
            if isinstance(entry.value, Found) and entry.value.resource == resource:
                written = Found.read(resource, raw)
                if written.object.uid == entry.value.object.uid:
                    entry.value = _newer(entry.value, written)

    def take_shared_answers(self) -> bool:
        """Takes in the shared answers that have come, without waiting for the next pass. False if none has.

        Thousands of jobs can wait for one dry run, and each that is observed without it is observed twice.
        """
        has_any = bool(self._shared_answers)
        while self._shared_answers:
            self._shared_answers.popleft()()
        return has_any

    def catch_up(self) -> None:
        for key in self._due.take(self._clock()):
            if key in self._entries:
                self._schedule(self._entries[key])

    def ask(
        self, ref: WorkloadRef, query: Query[Any], version: Hashable, max_age: float, urgent: bool
    ) -> _Entry:
        """An answer that has a version is one workload's own, unless its query says otherwise."""
        key = query if version is None or query.is_shared else (ref, query)
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = _Entry(key, query)
        entry.askers.add(ref)
        entry.wanted, entry.max_age, entry.urgent = version, max_age, urgent
        entry.pending_since = math.inf if entry.current else min(entry.pending_since, self._clock())
        self._schedule(entry)
        return entry

    def join(self, ref: WorkloadRef, other: WorkloadRef) -> Collection[_Entry] | None:
        """Has a workload ask for all that another does, unless an answer is that one's own."""
        entries = self._asked.get(other, ())
        if any(entry.key is not entry.query for entry in entries):
            return None
        for entry in entries:
            entry.askers.add(ref)
        return entries

    def keep(self, ref: WorkloadRef, entries: set[_Entry]) -> None:
        """Forgets the answers that this workload was the last to ask for."""
        for entry in self._asked.pop(ref, set()) - entries:
            entry.askers.discard(ref)
            if not entry.askers:
                del self._entries[entry.key]
        if entries:
            self._asked[ref] = entries

    def _schedule(self, entry: _Entry) -> None:
        if entry.under_way:
            return
        if entry.failure:
            due = entry.retry_at
        elif entry.current:
            due = min(entry.retry_at, entry.sent_at + entry.max_age)
        else:
            gathers = isinstance(entry.query, ReadObject) and not entry.urgent
            due = entry.sent_at + (self._reread_seconds if gathers else 0)
        if due > self._clock():
            self._due.add(entry.key, due)
            return
        entry.under_way, entry.sent_at = True, self._clock()
        self.under_way += 1
        self._pool(entry).submit(entry.query.namespace, entry, partial(self._run, entry, entry.wanted))

    def _pool(self, entry: _Entry) -> FairPool:
        return self._dry_runs if isinstance(entry.query, DryRun | QueuesJobs) else self._reads

    def _run(self, entry: _Entry, version: Hashable) -> None:
        """It runs on a thread of a pool."""
        try:
            value = self._look_up(entry.query) if entry.askers else None
        except ApiError as error:
            self._post(partial(self._failed, entry, error))
        except Exception as error:
            logger.exception("A look-up in namespace %s could not be made", entry.query.namespace)
            self._post(partial(self._failed, entry, ApiError(NO_ANSWER, repr(error))))
        else:
            answered = partial(self._answered, entry, version, value)
            if entry.query.is_shared:
                self._shared_answers.append(answered)
            self._post(self.take_shared_answers if entry.query.is_shared else answered)

    def _answered(self, entry: _Entry, version: Hashable, value: object) -> None:
        if isinstance(value, Found) and isinstance(entry.value, Found):
            value = _newer(entry.value, value)
        is_news = (entry.known, entry.version, entry.value, entry.failure) != (True, version, value, None)
        entry.known, entry.version, entry.value, entry.failure = True, version, value, None
        if isinstance(value, PendingReason):
            self._back_off(entry, _AFTER_A_REFUSAL_SECONDS)
        else:
            entry.pause, entry.retry_at = 0, math.inf
        # A workload that polls its owner chooses the next interval each time.
        self._finish(entry, is_news or (version is not None and entry.max_age < math.inf))

    def _failed(self, entry: _Entry, error: ApiError) -> None:
        if "webhook" in str(error):
            failure = PendingReason(Reason.POD_REFUSED, f"The API server refuses its pods: {error}")
        else:
            failure = PendingReason(
                Reason.CHECKING, f"The API server cannot answer a question about it: {error}"
            )
        is_news = entry.failure is None
        if is_news and entry.askers:
            logger.warning("%s: %s", min(entry.askers), error)
        entry.failure = entry.failure or failure
        self._back_off(entry, _AFTER_A_FAILURE_SECONDS)
        self._finish(entry, is_news)

    def _back_off(self, entry: _Entry, limits: tuple[float, float]) -> None:
        entry.pause = min(max(entry.pause * 2, limits[0]), limits[1])
        entry.retry_at = self._clock() + entry.pause

    def _finish(self, entry: _Entry, is_news: bool) -> None:
        entry.under_way = False
        self.under_way -= 1
        if entry.askers:
            self._schedule(entry)
        for ref in entry.askers if is_news else ():
            self.on_answer(ref)


class Session:
    """The Lookups of one observation. Once it is closed, what it did not ask for is forgotten."""

    def __init__(self, resolver: Resolver, ref: WorkloadRef) -> None:
        self._resolver = resolver
        self._ref = ref
        self._entries: set[_Entry] = set()

    def ask(
        self, query: Query[T], version: Hashable = None, max_age: float = math.inf, *, urgent: bool = False
    ) -> Answer[T]:
        entry = self._resolver.ask(self._ref, query, version, max_age, urgent)
        self._entries.add(entry)
        return Answer(
            value=entry.value,
            known=entry.known,
            version=entry.version,
            current=entry.current,
            pending_since=entry.pending_since,
            failure=entry.failure,
        )

    def ask_like(self, other: WorkloadRef) -> bool:
        """Asks whatever another workload last did. False if the answers would not be the same."""
        entries = self._resolver.join(self._ref, other)
        self._entries.update(entries or ())
        return entries is not None

    def close(self) -> None:
        self._resolver.keep(self._ref, self._entries)


def _newer(old: Found, new: Found) -> Found:
    """A read that began before one of our writes can end after it."""
    is_late = old.object.uid == new.object.uid and old.object.generation > new.object.generation
    return old if is_late else new
