"""An HTTP server, and a client that sends requests on a schedule whether or not answers are late."""

import http.client
import random
import socket
import socketserver
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from multiprocessing.synchronize import Event

from benchmarks.lab.hosts import take_cores
from benchmarks.lab.marks import mark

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


def serve(address: str, traffic_class: int, listening: Event) -> None:
    take_cores(serving=True)
    with _Server((address, PORT), _Echo) as server:
        mark(server.socket, traffic_class)  # Its connections inherit that.
        listening.set()
        server.serve_forever()


def request(address: str, seconds: float, traffic_class: int) -> list[float]:
    """The seconds that each request took. One that had to wait for the one before counts that wait too."""
    take_cores(serving=True)
    count = round(seconds * REQUESTS_PER_SECOND / _CONNECTIONS)

    def one_connection(seed: int) -> list[float]:
        connection = http.client.HTTPConnection(address, PORT)
        connection.sock = socket.socket()
        connection.sock.settimeout(20)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        mark(connection.sock, traffic_class)
        connection.sock.connect((address, PORT))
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
