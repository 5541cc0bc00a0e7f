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
from leafwise.cluster.client import Client
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.records.objects import Record, identity
from leafwise.records.store import R, Store
from leafwise.workload.expected import BAD_INPUT

logger = logging.getLogger(__name__)

Post = Callable[[Callable[[], object]], None]
"""Runs a function on the loop's thread."""

_WATCH_SECONDS = (120, 180)
_SILENT_FOR_TOO_LONG = 600
_LONGEST_PAUSE_SECONDS = 5
# How long a watch, or the absence of a kind, must last to count as settled.
_STEADY_SECONDS = 10


def list_records(
    client: Client, store: Store[R], namespace: str = "", labels: str = ""
) -> tuple[list[R], int]:
    records: list[R] = []
    version = 0
    for page in client.pages(store.resource, namespace, labels or store.labels):
        records += filter(None, (_read(store, raw) for raw in page["items"]))
        version = int(page["metadata"]["resourceVersion"])
    return records, version


def _read(store: Store[R], raw: Json) -> R | None:
    try:
        return store.read(raw)
    except BAD_INPUT as error:
        name = "/".join(filter(None, (raw["metadata"].get("namespace"), raw["metadata"]["name"])))
        logger.error("Skipping %s %s, which cannot be read: %r", store.resource.kind, name, error)
        return None


class Watch(Generic[R]):
    def __init__(self, client: Client, store: Store[R], post: Post) -> None:
        self.store = store
        self._client = client
        self._post = post
        self._version: str | None = None
        self._was_cut_off = False
        self._absent_since = math.inf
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
            started = time.monotonic()
            try:
                if self._version is None or (self._was_cut_off and self._has_gone_back()):
                    self._list()
                self._was_cut_off = False
                self._follow()
                self._heard = time.monotonic()
                pause = 0.05
            except ApiError as error:
                if self._stopped.is_set():
                    return
                self._take_failure(error)
                pause = 0 if time.monotonic() - started > _STEADY_SECONDS else pause
                pause = min(pause * 2 + 0.2, _LONGEST_PAUSE_SECONDS)

    def _take_failure(self, error: ApiError) -> None:
        plural, now = self.store.resource.plural, time.monotonic()
        is_withheld = self.store.optional and error.status == HTTPStatus.FORBIDDEN
        if error.status == HTTPStatus.NOT_FOUND or is_withheld:
            # Its CRD has been deleted, or our role leaves it out. A restart of ours would not bring it back.
            if self._absent_since == math.inf:
                level = logging.INFO if self.store.optional and not is_withheld else logging.WARNING
                logger.log(level, "Going on without %s until they can be listed: %s", plural, error)
            self._version, self._heard, self._absent_since = None, now, min(self._absent_since, now)
            # An API server that is starting can say the same for a moment, so what is known is kept a while.
            is_gone = self.store.is_served and now - self._absent_since >= _STEADY_SECONDS
            if is_gone or not self.store.synced:
                self._post(self.store.begin_list)
                self._post(partial(self.store.replace, [], 0))
            return
        if error.status == HTTPStatus.GONE:
            self._version = None
        logger.warning("Watching %s: %s?watch=true: %s", plural, self.store.resource.path(), error)
        self._was_cut_off, self._failed_at = True, time.monotonic()

    def _has_gone_back(self) -> bool:
        """Whether etcd was restored from a backup. A watch from a version in the future hears nothing."""
        page = self._client.request("GET", self.store.resource.path(), query={"limit": "1"})
        return int(page["metadata"]["resourceVersion"]) < int(self._version or 0)

    def _list(self) -> None:
        self._post(self.store.begin_list)
        records, version = list_records(self._client, self.store)
        self._post(partial(self.store.replace, records, version))
        self._version, self._absent_since = str(version), math.inf

    def _follow(self) -> None:
        """The server ends a watch that falls behind, with no error. The next resumes where it stopped."""
        assert self._version is not None
        seconds = random.randint(*_WATCH_SECONDS)
        for event in self._client.watch(self.store.resource, self._version, self.store.labels, seconds):
            if self._stopped.is_set():
                return
            change, raw = event["type"], event["object"]
            if change == "ERROR":
                self._version = None
                raise ApiError(NO_ANSWER, f"the watch ended with an error: {raw.get('message')}")
            self._heard, self._version = time.monotonic(), raw["metadata"]["resourceVersion"]
            if change == "DELETED":
                self._post(partial(self.store.remove, Record(**identity(raw))))
            elif change != "BOOKMARK":
                record = _read(self.store, raw)
                if record:
                    self._post(partial(self.store.put, record))
