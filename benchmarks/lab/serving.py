"""An HTTP server, and a client that sends requests on a schedule whether or not answers are late."""

import http.client
import random
import socketserver
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from multiprocessing.synchronize import Event

from benchmarks.lab.hosts import take_cores

PORT = 8000
REQUESTS_PER_SECOND = 200
BODY = b"x" * 512
_CONNECTIONS = 20


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = _CONNECTIONS


def serve(address: str, listening: Event) -> None:
    take_cores(serving=True)
    with _Server((address, PORT), _Echo) as server:
        listening.set()
        server.serve_forever()


def request(address: str, seconds: float) -> list[float]:
    """The seconds that each request took. One that had to wait for the one before counts that wait too."""
    take_cores(serving=True)
    count = round(seconds * REQUESTS_PER_SECOND / _CONNECTIONS)

    def one_connection(seed: int) -> list[float]:
        connection = http.client.HTTPConnection(address, PORT, timeout=20)
        connection.connect()
        chance, start, latencies = random.Random(seed), time.monotonic(), []
        for index in range(count):
            due = start + (index + chance.random() / 2 + seed / _CONNECTIONS) * seconds / count
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
                due = time.monotonic()
            connection.request("POST", "/", BODY)
            if connection.getresponse().read() != BODY:
                raise ValueError("the server's answer is not the request")
            latencies.append(time.monotonic() - due)
        connection.close()
        return latencies

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return [
            latency for latencies in pool.map(one_connection, range(_CONNECTIONS)) for latency in latencies
        ]
