"""A list-and-watch that turns raw JSON into slim records on its own thread, and hands them to the loop."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Generic

from leafwise.api.base import Json
from leafwise.cluster.client import ApiError, Client
from leafwise.records.objects import Record, identity
from leafwise.records.store import R, Store

logger = logging.getLogger(__name__)

Post = Callable[[Callable[[], object]], None]
"""Runs a function on the loop's thread."""

_WATCH_SECONDS = (120, 180)
_RELIST_SECONDS = 120
_SILENT_FOR_TOO_LONG = 600
_LONGEST_PAUSE_SECONDS = 5


def list_records(
    client: Client, store: Store[R], namespace: str = "", labels: str = ""
) -> tuple[list[R], int]:
    records: list[R] = []
    version = 0
    for page in client.pages(store.resource, namespace, labels or store.labels):
        records += filter(None, (_read(store, raw) for raw in page["items"]))
        version = int(page["metadata"]["resourceVersion"])
    return records, version


def deliver(store: Store[R], post: Post, change: str | None, raw: Json) -> None:
    if change == "DELETED":
        post(partial(store.remove, Record(**identity(raw))))
    elif record := _read(store, raw):
        post(partial(store.put, record))


def _read(store: Store[R], raw: Json) -> R | None:
    try:
        return store.read(raw)
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        name = "/".join(filter(None, (raw["metadata"].get("namespace"), raw["metadata"]["name"])))
        logger.error("Skipping %s %s, which cannot be read: %r", store.resource.kind, name, error)
        return None


class Watch(Generic[R]):
    """With `lists_only`, events come from elsewhere. The first list then tells when the store is complete,
    and later ones catch deletions that fell into a gap between two of those other watches."""

    def __init__(self, client: Client, store: Store[R], post: Post, *, lists_only: bool = False) -> None:
        self.store = store
        self._client = client
        self._post = post
        self._lists_only = lists_only
        self._version: str | None = None
        self._heard = time.monotonic()
        self._failed_at = -math.inf
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch-{store.resource.plural}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def healthy(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._heard < _SILENT_FOR_TOO_LONG

    @property
    def failing(self) -> bool:
        """Its thread has died, or its last try has failed and the next is not long past."""
        retrying = time.monotonic() - self._failed_at < _LONGEST_PAUSE_SECONDS + 1
        return not self._thread.is_alive() or (retrying and self._failed_at > self._heard)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                if self._version is None or self._lists_only:
                    self._list()
                if not self._lists_only:
                    self._follow()
                self._heard = time.monotonic()
                pause = _RELIST_SECONDS if self._lists_only else 0.05
            except ApiError as error:
                if self._stopped.is_set():
                    return
                if error.status == HTTPStatus.GONE:
                    self._version = None
                logger.warning("Watching %s: %s", self.store.resource.plural, error)
                self._failed_at = time.monotonic()
                pause = min(pause * 2 + 0.2, _LONGEST_PAUSE_SECONDS)

    def _list(self) -> None:
        records, version = list_records(self._client, self.store)
        self._post(partial(self.store.replace, records, version))
        self._version = str(version)

    def _follow(self) -> None:
        """The server ends a watch that falls behind, with no error. The next resumes where it stopped."""
        assert self._version is not None
        seconds = random.randint(*_WATCH_SECONDS)
        for event in self._client.watch(self.store.resource, self._version, self.store.labels, seconds):
            if event["type"] == "ERROR" or self._stopped.is_set():
                self._version = None
                return
            self._heard = time.monotonic()
            self._version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                deliver(self.store, self._post, event["type"], event["object"])
