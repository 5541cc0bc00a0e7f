"""Stands between one operator and the real API server, and spoils what it is told to."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import urllib3


class Spoiler(NamedTuple):
    """What happens to one write."""

    status: int
    lands: bool = False
    """The write reaches the server, and only its answer is lost."""
    then: Callable[[], object] = lambda: None


@dataclass(kw_only=True)
class Trouble:
    """Makes every dry run, or else every read, slow or a failure, until a time on the monotonic clock."""

    dry_runs: bool
    about: Collection[str]
    """Only requests that have one of these words in their path or their body. With none, all."""
    delay: float
    status: int | None
    until: float

    def hits(self, method: str, path: str, body: bytes) -> bool:
        if time.monotonic() >= self.until or "/leases" in path or "watch=true" in path:
            return False
        if self.about and not any(word in path or word.encode() in body for word in self.about):
            return False
        return "dryRun=" in path if self.dry_runs else method == "GET"


class Proxy(ThreadingHTTPServer):
    def __init__(self, server: str, ca_file: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = server
        self.pool = urllib3.PoolManager(ca_certs=ca_file, maxsize=128, retries=False)
        self.spoilers: deque[Spoiler | None] = deque()
        self.troubles: list[Trouble] = []
        self.troubled_requests = 0
        self.revoked: set[str] = set()
        self.watches: dict[urllib3.BaseHTTPResponse, str] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add_trouble(self, trouble: Trouble) -> None:
        self.troubles = [*(each for each in self.troubles if each.until > time.monotonic()), trouble]

    def break_watches(self, *, expired: bool) -> None:
        for watch in list(self.watches):
            self.watches[watch] = "expired" if expired else "dropped"
            with suppress(ValueError, RuntimeError, OSError):
                watch.shutdown()

    def handle_error(self, request: object, client_address: object) -> None:
        """Operators are killed in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") in self.server.revoked:
            return self.refuse(401)
        for trouble in self.server.troubles:
            if trouble.hits(self.command, self.path, body):
                self.server.troubled_requests += 1
                time.sleep(trouble.delay)
                if trouble.status:
                    return self.refuse(trouble.status)
                break
        spoiler = None
        if self.command != "GET" and "/leases" not in self.path:
            with suppress(IndexError):
                spoiler = self.server.spoilers.popleft()
        if spoiler and not spoiler.lands:
            return self.refuse(spoiler.status)
        headers = {key: self.headers[key] for key in ("Authorization", "Content-Type") if key in self.headers}
        try:
            url = self.server.upstream + self.path
            response = self.server.pool.request(
                self.command, url, body or None, headers=headers, preload_content=False
            )
            if "watch=true" in self.path and response.status == 200:
                return self.stream(response)
            data = response.data
        except urllib3.exceptions.HTTPError:
            return self.refuse(502)
        if spoiler:
            spoiler.then()
            return self.refuse(spoiler.status)
        return self.answer(response.status, data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def refuse(self, status: int) -> None:
        self.answer(status, json.dumps({"kind": "Status", "code": status, "message": "injected"}).encode())

    def answer(self, status: int, data: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, response: urllib3.BaseHTTPResponse) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.server.watches[response] = "open"
        rest = b""
        try:
            with suppress(urllib3.exceptions.HTTPError):
                for data in response.stream():
                    # A TLS socket that has been shut down hands over its last bytes still encrypted.
                    if self.server.watches[response] != "open":
                        break
                    whole, newline, rest = (rest + data).rpartition(b"\n")
                    if newline:
                        self.chunk(whole + newline)
            if self.server.watches[response] == "expired":
                gone = {"kind": "Status", "code": 410, "reason": "Expired", "message": "injected"}
                self.chunk(json.dumps({"type": "ERROR", "object": gone}).encode() + b"\n")
            self.chunk(b"")
        finally:
            self.server.watches.pop(response, None)
            response.close()

    def chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *args: object) -> None:
        pass
