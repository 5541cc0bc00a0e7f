"""The webhook answers throughout an upgrade from a chart that made the certificate, and then a renewal."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from leafwise.sandbox import wait_for
from tests.e2e.kind import NAMESPACE, Kind
from tests.support.history import HELM_MADE_CERTIFICATE, checked_out

pytestmark = pytest.mark.timeout(1500)  # Run alone, it also builds the image and the cluster.

PROBE = ("run", "probe", "--image=none", "--labels=leafwise.dev/class=bulk", "--dry-run=server", "-ojson")


def is_gated(kind: Kind) -> bool:
    return json.loads(kind.kubectl(*PROBE))["spec"]["schedulingGates"] == [{"name": "leafwise.dev/placement"}]


@contextmanager
def always_gated(kind: Kind) -> Iterator[None]:
    done = threading.Event()

    def probe() -> int:
        count = 0
        while not done.is_set():
            assert is_gated(kind)
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        probing = pool.submit(probe)
        try:
            yield
        finally:
            done.set()
        print(f"{probing.result()} pods were gated, and none was refused")


def replace_replicas(kind: Kind, *helm: str) -> None:
    def replicas() -> set[str]:
        return {
            pod["metadata"]["name"] for pod in kind.pods("app.kubernetes.io/component=operator", NAMESPACE)
        }

    old = replicas()
    kind.helm(*helm, "--wait")
    wait_for(lambda: old.isdisjoint(replicas()), "the old replicas to go", timeout=120)


def test_no_pod_is_refused(kind: Kind, tmp_path: Path) -> None:
    """The earlier chart runs today's image, which serves a mounted certificate as that release did."""
    earlier = checked_out(HELM_MADE_CERTIFICATE, tmp_path, "charts") / "charts/leafwise"
    replace_replicas(kind, "uninstall", "leafwise", "--ignore-not-found")
    kind.helm("install", "leafwise", str(earlier), "--skip-crds", "--wait")
    wait_for(lambda: "schedulingGates" in kind.run("kubectl", *PROBE, check=False), "the webhook to answer")
    with always_gated(kind):
        replace_replicas(kind, "upgrade", "leafwise", "charts/leafwise")
        kind.kubectl("patch", "secret/leafwise-webhook", "-n", NAMESPACE, "-p", '{"data": {"tls.key": ""}}')
        wait_for(
            lambda: kind.operator_log().count("Serving the certificate") == 4, "both to serve the new one"
        )
        replace_replicas(kind, "upgrade", "leafwise", "charts/leafwise", "--set=logFormat=json")
    assert "Traceback" not in kind.operator_log()
