"""The chaos proxy, aimed: it spoils the requests that a test picks out, and passes the rest on."""

import io
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

from leafwise.sandbox import ControlPlane
from tests.chaos.proxy import Proxy


@dataclass
class Rule:
    """Which requests to spoil, and how."""

    pattern: str
    """A regular expression, searched for in `METHOD PATH?QUERY BODY`."""
    status: int | None = None
    """The answer that is given in the server's place. With none, the request goes on to the server."""
    in_stream: bool = False
    """The status comes as a watch's ERROR event, in an answer that began well."""
    after: int = 0
    """This many matching requests are let through first."""
    times: float = math.inf
    """How many matching requests it then acts on."""
    held_until: threading.Event | None = None
    seen: list[float] = field(default_factory=list)
    """When each matching request came, by the monotonic clock."""


class AimedProxy(Proxy):
    """A loopback server before the real API server. With no rules it changes nothing."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane.server, str(plane.ca_file))
        self.RequestHandlerClass = type("Handler", (_Aiming, self.RequestHandlerClass), {})
        self._plane = plane
        self._rules: list[Rule] = []
        self._lock = threading.Lock()

    def kubeconfig_like(self, direct: Path) -> Path:
        """A kubeconfig with the same rights, whose requests come here."""
        path = direct.with_name(f"proxied-{self.server_port}.kubeconfig")
        path.touch(mode=0o600)
        address = f"http://127.0.0.1:{self.server_port}"
        path.write_text(direct.read_text().replace(self._plane.server, address))
        return path

    def notice(self, pattern: str) -> Rule:
        """Matching requests are only counted."""
        return self._add(Rule(pattern))

    def fail(self, pattern: str, status: int, *, after: int = 0, times: float = math.inf) -> Rule:
        return self._add(Rule(pattern, status, after=after, times=times))

    def fail_watches(self, plural: str, status: int) -> Rule:
        """Every new watch of this resource gets an ERROR event, and ends."""
        return self._add(Rule(rf"^GET \S*/{plural}\?\S*watch=true", status, in_stream=True))

    def hold(self, pattern: str) -> Rule:
        """Matching requests wait until `clear`."""
        return self._add(Rule(pattern, held_until=threading.Event()))

    def clear(self) -> None:
        """Drops every rule, and lets held requests go on."""
        with self._lock:
            rules, self._rules = self._rules, []
        for rule in rules:
            if rule.held_until:
                rule.held_until.set()

    def __exit__(self, *_: object) -> None:
        self.clear()
        self.shutdown()
        self.server_close()

    def rules_for(self, request: str) -> list[Rule]:
        """Counts the request, and returns the rules that act on it."""
        with self._lock:
            matching = [rule for rule in self._rules if re.search(rule.pattern, request)]
            for rule in matching:
                rule.seen.append(time.monotonic())
            return [rule for rule in matching if rule.after < len(rule.seen) <= rule.after + rule.times]

    def _add(self, rule: Rule) -> Rule:
        with self._lock:
            self._rules.append(rule)
        return rule


class _Aiming:
    """Mixed into the chaos proxy's request handler."""

    def aim(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        for rule in self.server.rules_for(f"{self.command} {self.path} {body.decode()}"):
            if rule.held_until:
                rule.held_until.wait()
            if rule.in_stream:
                error = {"kind": "Status", "status": "Failure", "code": rule.status, "message": "injected"}
                return self.answer(200, json.dumps({"type": "ERROR", "object": error}).encode() + b"\n")
            if rule.status:
                return self.answer_in_plain_text(HTTPStatus(rule.status))
        connection, self.rfile = self.rfile, io.BytesIO(body)
        try:
            return self.forward()
        finally:
            self.rfile = connection

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = aim

    def answer_in_plain_text(self, status: HTTPStatus) -> None:
        """As an overloaded API server does, or a load balancer in front of one."""
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(status.phrase)))
        if status is HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(status.phrase.encode())
