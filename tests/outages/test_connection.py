"""The operator reaches the API server wherever kubectl would, and does not hammer one that is in trouble."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import yaml

from tests.outages.tenants import assert_others_are_placed
from tests.support.jobs import wire


def edit_cluster(kubeconfig, settings):
    config = yaml.safe_load(kubeconfig.read_text())
    config["clusters"][0]["cluster"].update(settings)
    kubeconfig.write_text(yaml.safe_dump(config))


@pytest.fixture
def dead_proxy():
    """The URL of a port that is ours, and refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def tunnel(control_plane):
    """The API server's URL at a loopback address that its certificate does not name."""
    api_server = urlsplit(control_plane.server)

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((api_server.hostname, api_server.port)) as upstream:
                threading.Thread(target=copy, args=(upstream, self.request), daemon=True).start()
                copy(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.2", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.2:{server.server_address[1]}"
        server.shutdown()


def test_no_proxy_exempts_the_api_server(
    cluster, stopped_operator, operator_kubeconfig, dead_proxy, monkeypatch
):
    edit_cluster(operator_kubeconfig, {"server": cluster.plane.server})
    for name, value in (("https_proxy", dead_proxy), ("no_proxy", "127.0.0.1")):
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    stopped_operator.start()
    wire(cluster, 1)
    assert_others_are_placed(cluster)


def test_tls_server_name_says_which_certificate_to_expect(
    cluster, stopped_operator, operator_kubeconfig, tunnel
):
    edit_cluster(operator_kubeconfig, {"server": tunnel, "tls-server-name": "kubernetes.default.svc"})
    stopped_operator.start()
    wire(cluster, 1)
    assert_others_are_placed(cluster)


def test_a_watch_that_keeps_ending_in_an_error_backs_off(cluster, operator, proxy):
    most_tries, seconds = 10, 3
    failing = proxy.fail_watches("nodes", 410)
    proxy.break_watches(expired=False)
    cluster.wait_for(lambda: len(failing.seen) > most_tries or time.monotonic() > failing.seen[0] + seconds)
    tries = sum(moment <= failing.seen[0] + seconds for moment in failing.seen)
    assert tries <= most_tries, f"{tries} watches in {failing.seen[-1] - failing.seen[0]:.1f} s"

    proxy.clear()
    wire(cluster, 1)
    assert_others_are_placed(cluster)
