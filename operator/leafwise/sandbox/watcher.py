"""A list-and-watch thread on raw JSON."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import orjson
import urllib3

from leafwise.sandbox.client import ALL_NAMESPACES, ApiError, Client, Json


class Watcher:
    """Calls ``on_event(type, object)`` for what exists, before it returns, then for every change in order."""

    def __init__(
        self,
        client: Client,
        kind: str,
        on_event: Callable[[str, Json], None],
        *,
        fields: str = "",
        namespace: str = ALL_NAMESPACES,
    ) -> None:
        self._client, self._on_event = client, on_event
        self._path = client.path(kind, namespace=namespace)
        self._query = {"fieldSelector": fields}
        self._known: dict[str, Json] = {}
        self._stopped = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._version: str | None = self._list()
        self._thread = threading.Thread(target=self._run, name=f"watch-{kind}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        while self._thread.is_alive():
            if response := self._response:
                with suppress(ValueError, RuntimeError, OSError):  # It has just ended by itself.
                    response.shutdown()
            self._thread.join(0.05)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._watch(self._version or self._list())
            except (urllib3.exceptions.HTTPError, ApiError, OSError, orjson.JSONDecodeError):
                self._stopped.wait(0.2)

    def _list(self) -> str:
        listing = self._client.request("GET", self._path, query=self._query)
        present = {obj["metadata"]["uid"]: obj for obj in listing["items"]}
        for uid in self._known.keys() - present.keys():
            self._deliver("DELETED", self._known[uid])
        # In the order of their last changes, so that a pod is seen to end before another takes its node.
        for obj in sorted(present.values(), key=lambda obj: int(obj["metadata"]["resourceVersion"])):
            self._deliver("MODIFIED" if obj["metadata"]["uid"] in self._known else "ADDED", obj)
        version: str = listing["metadata"]["resourceVersion"]
        return version

    def _watch(self, version: str) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "50"}
        self._response = self._client.open(
            "GET", self._path, query={**self._query, **query, "resourceVersion": version}
        )
        try:
            for event in _events(self._response):
                if event["type"] == "ERROR":
                    self._version = None
                    return
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._deliver(event["type"], event["object"])
        finally:
            response, self._response = self._response, None
            response.close()

    def _deliver(self, change: str, obj: Json) -> None:
        if change == "DELETED":
            self._known.pop(obj["metadata"]["uid"], None)
        else:
            self._known[obj["metadata"]["uid"]] = obj
        self._on_event(change, obj)


def _events(response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
    unfinished = b""
    for chunk in response.stream(1 << 16):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from map(orjson.loads, lines)
