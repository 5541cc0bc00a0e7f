"""A cluster as the operator would see it, for commands that change nothing."""

import queue
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any

from leafwise.api.names import DEFAULT_ACCELERATORS, GATE
from leafwise.cluster.errors import ApiError, explained
from leafwise.cluster.server import ReadOnlyServer
from leafwise.controllers.cache import Cache
from leafwise.controllers.resolver import Resolver
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.isolation import Isolation
from leafwise.records.store import Store
from leafwise.workload.demand import SLOW_SECONDS
from leafwise.workload.settings import Settings

# A look-up can lead to another: an owner has templates, and they have volumes.
_MOST_ROUNDS = 6


class Reader:
    """The operator's own cache and scheduler, with no loop and no executor."""

    def __init__(self, server: ReadOnlyServer, accelerators: Collection[str] = DEFAULT_ACCELERATORS) -> None:
        settings = Settings(accelerators=accelerators)
        self._answers: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.server = server
        self.cache = Cache(settings, time.time)
        resolver = Resolver(partial(server.look_up, settings=settings), self._answers.put, time.time, 0)
        self.scheduler = Scheduler(self.cache, resolver)
        self.scheduler.degraded = None
        self.isolation = Isolation(self.cache.state)

    def list_all(self) -> None:
        """Raises ApiError, with a message that says what to do."""
        with ThreadPoolExecutor(4) as pool:
            for store, listing in zip(
                self.cache.stores, pool.map(self._list, self.cache.stores), strict=True
            ):
                store.replace(*listing)

    def refresh(self) -> "Reader":
        """Brings the workloads up to date with the cache, and waits for their look-ups unless those hang."""
        self._infer_webhook()
        self.scheduler.observe()
        for _ in range(_MOST_ROUNDS):
            if not self.scheduler.resolver.under_way:
                break
            is_complete = self._await_answers()
            self.scheduler.observe()
            if not is_complete:
                break
        self.isolation.refresh()
        return self

    def _infer_webhook(self) -> None:
        """Whether new pods get their network variables depends on the operator's flags, which cannot be read.

        But it writes its gate into an InferenceJob's Deployment only when no webhook adds it.
        """
        specs = [each.spec["template"]["spec"] for each in self.cache.deployments]
        webhook = not specs or any({"name": GATE} not in each.get("schedulingGates", ()) for each in specs)
        if webhook != self.cache.settings.webhook:
            self.cache.settings = replace(self.cache.settings, webhook=webhook)
            self.scheduler.observer.changes.revisit()

    def _await_answers(self) -> bool:
        while self.scheduler.resolver.under_way:
            try:
                self._answers.get(timeout=SLOW_SECONDS)()
            except queue.Empty:
                return False
        return True

    def _list(self, store: Store[Any]) -> tuple[list[Any], int]:
        try:
            return self.server.list_records(store)
        except ApiError as error:
            if store.optional and error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                return [], 0
            raise explained(store.resource, error) from None


def read_cluster(server: ReadOnlyServer, accelerators: Collection[str] = DEFAULT_ACCELERATORS) -> Reader:
    """Raises ApiError, with a message that says what to do."""
    reader = Reader(server, accelerators)
    reader.list_all()
    return reader.refresh()
