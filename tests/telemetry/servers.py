"""A real Prometheus on loopback, and the servers that tests put behind and in front of it."""

import json
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from leafwise.sandbox import install, wait_for
from leafwise.sandbox.processes import ProcessGroup
from tests.telemetry.backfill import Samples, backfill

Handler = BaseHTTPRequestHandler


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
        return answer.read()


@contextmanager
def prometheus(*, history: Iterable[Samples] = (), targets: Iterable[str] = ()) -> Iterator[str]:
    """Yields its URL. `targets` are scraped twice a second."""
    with ProcessGroup() as group:
        data, config = group.folder / "data", group.folder / "config.yaml"
        scrape = {"job_name": "all", "honor_labels": True, "static_configs": [{"targets": list(targets)}]}
        config.write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [scrape]}))
        address = f"127.0.0.1:{free_port()}"
        flags = (f"--config.file={config}", f"--storage.tsdb.path={data}", f"--web.listen-address={address}")
        program = install(["prometheus"]) / "prometheus"
        process = group.start("prometheus", [program, *flags, "--web.enable-remote-write-receiver"])

        def ready() -> bytes:
            process.check_running()
            return fetch(f"http://{address}/-/ready")

        wait_for(ready, "Prometheus to be ready", not_yet=(OSError,))
        backfill(f"http://{address}", history)
        yield f"http://{address}"


@contextmanager
def serving(answer: Callable[[Handler], None], tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Yields the HOST:PORT of a server that gives every GET to `answer`."""

    class Quiet(Handler):
        def do_GET(self) -> None:
            with suppress(ConnectionError):
                answer(self)

        def log_message(self, *_: object) -> None:
            """The test's output is no place for an access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def reply(handler: Handler, body: str | bytes, status: int = 200, **headers: str) -> None:
    content = body.encode() if isinstance(body, str) else body
    handler.send_response(status)
    for name, value in {"Content-Type": "text/plain", "Content-Length": len(content), **headers}.items():
        handler.send_header(name, str(value))
    handler.end_headers()
    handler.wfile.write(content)
