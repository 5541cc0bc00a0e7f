"""The operator's loop, on the one thread that decides.

Watches, look-ups and finished writes only post functions to its inbox. It runs them, and then makes a pass:
observe what has changed, plan, step, report. A pass never waits for the API server.
"""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from leafwise.cluster.errors import ApiError
from leafwise.cluster.server import ApiServer
from leafwise.controllers.cache import Cache
from leafwise.controllers.executor import Executor
from leafwise.controllers.fabric.controller import Fabrics
from leafwise.controllers.open_pins import OpenPins
from leafwise.controllers.reconciler import Reconciler
from leafwise.controllers.resolver import Resolver
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.events import Events
from leafwise.controllers.status.isolation import Isolation
from leafwise.controllers.status.kueue_checks import KueueChecks
from leafwise.controllers.status.policy import PolicyStatus
from leafwise.controllers.status.workloads import WorkloadStatuses
from leafwise.controllers.status.writer import StatusWriter
from leafwise.workload.settings import Settings

logger = logging.getLogger(__name__)

_LONGEST_SLEEP_SECONDS = 30
_SHORTEST_REST_SECONDS = 0.1
_LONGEST_REST_SECONDS = 0.2
_SHARE_OF_A_CORE = 0.2
_BURST_SECONDS = 0.1


class Reporter(Protocol):
    """Anything that has its say at the end of each pass."""

    @property
    def next_due(self) -> float:
        """When it next needs a pass even if nothing happens."""

    def report(self) -> None: ...


class Loop:
    def __init__(self, server: ApiServer, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.cache = cache = Cache(settings, clock)
        self.scheduler = Scheduler(
            cache, Resolver(partial(server.look_up, settings=settings), self.post, clock)
        )
        self._executor = Executor(server, self.post, clock)
        events = Events(self._executor, clock)
        writer = StatusWriter(cache, self._executor, events)
        isolation = Isolation(cache.state)
        self.reconciler = Reconciler(self.scheduler, self._executor, events)
        self.pins = OpenPins(cache, self.scheduler.observer)
        self.statuses = WorkloadStatuses(self.scheduler, isolation, writer, events)
        self.fabrics = Fabrics(cache, self.scheduler.wiring, self._executor, writer)
        policy = PolicyStatus(self.scheduler, isolation, writer)
        self.reporters: list[Reporter] = [
            self.statuses,
            self.fabrics,
            policy,
            KueueChecks(self.scheduler, writer),
        ]
        self.leads: Callable[[], bool] = lambda: True
        self.on_decided: Callable[[float], object] = lambda seconds: None
        self.busy_since = math.inf
        """Monotonic. Infinite while it waits for its inbox."""
        self.informed = threading.Event()
        """Set once the cache has the policy and the wiring."""
        self._rested_until = 0.0
        self._stopped = threading.Event()

    def post(self, function: Callable[[], object]) -> None:
        """The only method that other threads may call, besides `wake` and `stop`."""
        self._inbox.put(function)

    def wake(self) -> None:
        self.post(lambda: None)

    def stop(self) -> None:
        self._stopped.set()
        self.wake()

    def run(self) -> None:
        cache, led = self.cache, None
        while not cache.synced and not self._stopped.is_set():
            self._read_inbox(_LONGEST_SLEEP_SECONDS)
        while not self._stopped.is_set():
            started, leads = time.thread_time(), False
            try:
                leads = self.leads()
                if leads != led:
                    role = "Deciding" if leads else "Standing by"
                    logger.info(
                        "%s, with %d nodes and %d pods in view", role, len(cache.nodes), len(cache.pods)
                    )
                    led = leads
                    self.scheduler.observer.changes.revisit()
                if leads:
                    self._make_pass()
                else:
                    self._follow_wiring()
            except ApiError as error:
                logger.warning("Taking over failed: %s", error)
            except Exception:
                logger.exception("A pass failed")
                self.scheduler.observer.changes.revisit()
                self._stopped.wait(1)
            self._rest(time.thread_time() - started)
            self._read_inbox(self._next_due() - cache.clock() if leads else 1)
        self._executor.stop()

    def _follow_wiring(self) -> None:
        """A standby does this too, because its webhook must know what the Fabrics call their ports."""
        self.scheduler.wiring.catch_up()
        self.cache.catch_up()
        self.informed.set()

    def _make_pass(self) -> None:
        self._executor.catch_up()
        self._follow_wiring()
        observed = self.scheduler.observe()
        self.pins.catch_up(observed)
        started = time.monotonic()
        replanned = self.scheduler.decide()
        if replanned:
            self.on_decided(time.monotonic() - started)
        self.statuses.take_note(observed, replanned=replanned)
        if not self.cache.settings.observe_only:
            self.reconciler.reconcile(observed, replanned=replanned)
        for reporter in self.reporters:
            reporter.report()

    def _rest(self, worked: float) -> None:
        """Lets a storm of events gather into few passes. Those that start one job need no pause.

        Short rests would gather nothing: the loop would spend its whole share on passes of one event each.
        """
        now = time.monotonic()
        owed = max(self._rested_until, now - _BURST_SECONDS / _SHARE_OF_A_CORE) + worked / _SHARE_OF_A_CORE
        if owed > now:
            owed = max(owed, now + _SHORTEST_REST_SECONDS)
        self._rested_until = min(owed, now + _LONGEST_REST_SECONDS)
        self._stopped.wait(max(self._rested_until - now, 0))

    def _next_due(self) -> float:
        reporting = (each.next_due for each in self.reporters)
        return min(self.scheduler.next_due, self._executor.next_due, self.pins.next_due, *reporting)

    def _read_inbox(self, timeout: float) -> None:
        self.busy_since = math.inf
        try:
            functions = [self._inbox.get(timeout=min(max(timeout, 0), _LONGEST_SLEEP_SECONDS))]
        except queue.Empty:
            return
        finally:
            self.busy_since = time.monotonic()
        functions += (self._inbox.get() for _ in range(self._inbox.qsize()))
        for function in functions:
            try:
                function()
            except Exception:
                logger.exception("An event could not be taken in")
