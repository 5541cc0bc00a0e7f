"""Keeps an overview of the cluster current. Like the operator's loop, one thread owns all the caches."""

import hashlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future

import orjson

from leafwise.api.base import Json
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.cluster.server import ApiServer
from leafwise.cluster.watch import Watch
from leafwise.controllers.offline import Reader
from leafwise.placement.pending.reasons import listed
from leafwise.records.resources import NAMESPACES
from leafwise.views.explanation import explanation
from leafwise.views.overview import overview
from leafwise.views.report import Report

logger = logging.getLogger(__name__)

_WATCH_LOGGER = logging.getLogger(Watch.__module__)
_TICK_SECONDS = 0.5
# Holds begin and back-offs end with no event.
_REDRAW_SECONDS = 15
_PROBE_SECONDS = 2
_LONGEST_ANSWER_SECONDS = 60


def _is_no_retry(record: logging.LogRecord) -> bool:
    """A log filter that drops each watch's warning about a failed retry. The probe warns once for all."""
    return record.levelno != logging.WARNING


class Live:
    """Watches the cluster, rebuilds the overview as it changes, and answers requests for explanations."""

    def __init__(self, server: ApiServer, accelerators: Collection[str]) -> None:
        """Lists the cluster and builds the first overview. Raises ApiError."""
        self._server = server.read_only()
        self._reader = Reader(self._server, accelerators)
        self._reader.list_all()
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._questions: queue.SimpleQueue[tuple[str, Future[Json | None]]] = queue.SimpleQueue()
        self._stopped = threading.Event()
        stores = self._reader.cache.stores
        self._watches = [server.watch(store, self._events.put) for store in stores]
        self._trouble = ""
        self._redraw()
        self._heard = self._caught_up = time.monotonic()

    def start(self) -> None:
        _WATCH_LOGGER.addFilter(_is_no_retry)
        for watch in self._watches:
            watch.start()
        for target in (self._follow, self._probe):
            threading.Thread(target=target, name="dashboard", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for watch in self._watches:
            watch.stop()
        _WATCH_LOGGER.removeFilter(_is_no_retry)

    def pulse(self) -> Json:
        """The overview's revision, age and any connection trouble, which the page polls every second.

        The age is computed here, since the browser's clock may differ.
        """
        age = time.monotonic() - min(self._heard, self._caught_up)
        return {"revision": self._revision, "ageSeconds": round(age, 1), "trouble": self._trouble}

    def explain(self, workload: str) -> Json | None:
        """A workload's explanation from the thread that owns the caches, or None. Raises TimeoutError."""
        answer = Future[Json | None]()
        self._questions.put((workload, answer))
        return answer.result(_LONGEST_ANSWER_SECONDS)

    def _redraw(self) -> None:
        self._report = Report(self._reader.refresh())
        self._explained: dict[str, Json] = {}
        self.document = orjson.dumps(overview(self._report))
        self._revision = hashlib.sha256(self.document).hexdigest()[:16]
        self._drawn_at = time.monotonic()

    def _follow(self) -> None:
        while not self._stopped.is_set():
            started = time.monotonic()
            try:
                events = self._events.qsize()
                for _ in range(events):
                    self._events.get()()
                if events or started > self._drawn_at + _REDRAW_SECONDS:
                    self._redraw()
                self._caught_up = time.monotonic()
            except Exception as error:
                if not (isinstance(error, ApiError) and error.status == NO_ANSWER):
                    logger.exception("The overview could not be brought up to date")
            # On a large and busy cluster, redrawing takes a third of the time at most.
            self._answer_for(max(_TICK_SECONDS, min(2 * (time.monotonic() - started), 5)))

    def _answer_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            try:
                name, answer = self._questions.get(timeout=left)
            except queue.Empty:
                return
            try:
                if name not in self._explained and (workload := self._report.workloads.get(name)):
                    self._explained[name] = explanation(self._report, workload)
                answer.set_result(self._explained.get(name))
            except Exception as error:
                answer.set_exception(error)

    def _probe(self) -> None:
        lost = ""
        while not self._stopped.wait(_PROBE_SECONDS):
            self._trouble = self._find_trouble()
            if not self._trouble:
                self._heard = time.monotonic()
            failing = [watch.store.resource.plural for watch in self._watches if watch.failing]
            was_lost, lost = lost, self._trouble or (f"cannot watch {listed(failing)}" if failing else "")
            if lost and not was_lost and not self._stopped.is_set():
                logger.warning("Lost the cluster: %s. Trying again until it is back.", lost)
            elif was_lost and not lost:
                logger.warning("The cluster is back.")

    def _find_trouble(self) -> str:
        """What is wrong with the connection, or "". It probes, as a quiet watch looks like a dead one."""
        try:
            self._server.probe(NAMESPACES)
        except ApiError as error:
            return str(error).partition(": ")[0]
        deaf = [watch.store.resource.plural for watch in self._watches if not watch.healthy]
        return f"the watch of {', '.join(deaf)} has stopped" if deaf else ""
