"""The dashboard's HTTP server: static files and three JSON endpoints.

It has no login, so it refuses requests made for other hosts.
"""

import ipaddress
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

import orjson

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.cluster.server import ApiServer
from leafwise.views.dashboard.live import Live
from leafwise.views.errors import ViewError

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_JSON = "application/json"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address: str, port: int, hosts: Collection[str], live: Live, notice: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.live, self.notice = live, notice
        self.hosts = {"localhost", address.lower(), *(host.lower() for host in hosts)}
        static = files(__package__) / "static"
        self.pages = {
            f"/{each.name}": (each.read_bytes(), kind)
            for each in static.iterdir()
            if (kind := _TYPES.get(each.name.rpartition(".")[2]))
        }
        self.pages["/"] = self.pages["/index.html"]
        super().__init__((address, port), _Handler)

    def is_named(self, header: str) -> bool:
        """Whether the Host header is an allowed name or an IP address.

        Another site can point a name of its own at this machine (DNS rebinding), but never an address.
        """
        try:
            host = urlsplit(f"//{header}").hostname or ""
            return host in self.hosts or bool(ipaddress.ip_address(host))
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        (path, _, query), live = self.path.partition("?"), self.server.live
        if not self.server.is_named(self.headers.get("Host", "")):
            self._refuse(HTTPStatus.FORBIDDEN, "Unknown host name: use localhost, or --allow-host NAME.")
        elif page := self.server.pages.get(path):
            self._send(*page)
        elif path == "/api/pulse":
            self._send(orjson.dumps(live.pulse() | {"notice": self.server.notice}), _JSON)
        elif path == "/api/overview":
            self._send(live.document, _JSON)
        elif path == "/api/explain":
            self._explain(parse_qs(query).get("workload", [""])[0])
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _explain(self, workload: str) -> None:
        try:
            found = self.server.live.explain(workload)
        except TimeoutError:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "The placement code is busy.")
            return
        if found:
            self._send(orjson.dumps(found), _JSON)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such workload.")

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        self._send(f"{text}\n".encode(), "text/plain", status)

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        with suppress(ConnectionError):  # The page was closed.
            self.send_response(status)
            own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
            for name, value in (_HEADERS | own).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing: each open page polls once a second, which would bury the warnings."""


@contextmanager
def serving(
    api_server: ApiServer,
    address: str,
    port: int,
    hosts: Collection[str] = (),
    accelerators: Collection[str] = DEFAULT_ACCELERATORS,
    notice: str = "",
) -> Iterator[str]:
    """Runs the dashboard and yields its URL. Raises ApiError or ViewError.

    Port 0 is any that is free. `notice` is a line for the top of the page.
    """
    live = Live(api_server, accelerators)
    try:
        server = _Server(address, port, hosts, live, notice)
    except OSError as error:
        cause = error.strerror or error
        raise ViewError(
            f"cannot listen on {address}:{port} ({cause}): choose another --port or --address"
        ) from None
    with server:
        live.start()
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            yield f"http://{f'[{address}]' if ':' in address else address}:{server.server_port}/"
        finally:
            server.shutdown()
            live.stop()
