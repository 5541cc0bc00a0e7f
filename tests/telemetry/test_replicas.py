"""What an operator shows when it is asked for nothing, and when it only stands by."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leafwise.sandbox.operator_process import OperatorProcess
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.cluster import Cluster
from tests.support.jobs import running, training_job, wire
from tests.telemetry.servers import Handler, free_port, reply, serving
from tests.telemetry.test_operator import scrape

_TCP_LISTEN, _UDP_UNCONNECTED = "0A", "07"
_LOOP_GAUGES = ("free_accelerators", "shared_leaves", "port_info", "prometheus_up", "waiting_workloads")


def open_ports(pid: int) -> set[int]:
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(str(descriptor.readlink()))
    ports = set()
    for table in Path(f"/proc/{pid}/net").glob("[tu][cd]p*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] in (_TCP_LISTEN, _UDP_UNCONNECTED) and f"socket:[{row[9]}]" in held:
                ports.add(int(row[1].rpartition(":")[2], 16))
    return ports


@contextmanager
def lease_held_elsewhere(cluster: Cluster) -> Iterator[None]:
    ended = threading.Event()

    def hold(holder: str, beat: int) -> None:
        metadata = {"name": RELEASE, "namespace": NAMESPACE, "annotations": {"beat": str(beat)}}
        spec = {"holderIdentity": holder}
        cluster.apply(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        )

    def renew() -> None:
        beat = 0
        while not ended.wait(1):
            hold("another", beat := beat + 1)

    hold("another", 0)
    thread = threading.Thread(target=renew)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        hold("", 0)


def test_no_flags_open_no_port(cluster: Cluster, operator: OperatorProcess) -> None:
    wire(cluster, 1)
    cluster.apply(training_job("job", 1))
    running(cluster, "job", 1)
    assert open_ports(operator.pid) == set()


def test_a_replica_that_stands_by_has_no_gauges_and_writes_nothing(
    cluster: Cluster, stopped_operator: OperatorProcess
) -> None:
    queries = []

    def prometheus(handler: Handler) -> None:
        queries.append(handler.path)
        reply(handler, "rubbish")

    def gauges() -> set[str]:
        return {name for name in scrape(port) if name.startswith(_LOOP_GAUGES)}

    wire(cluster, 2)
    cluster.apply(training_job("job", 1))
    port = free_port()
    flags = (f"--lease={NAMESPACE}/{RELEASE}", "--listen-address=127.0.0.1", f"--metrics-port={port}")
    try:
        with serving(prometheus) as address:
            with lease_held_elsewhere(cluster):
                stopped_operator.start(*flags, f"--prometheus-url=http://{address}", wait=False)
                cluster.wait_for(lambda: "Standing by" in stopped_operator.log())
                assert open_ports(stopped_operator.pid) == {port}
                # With free_accelerators it would silence LeafwiseNotDeciding while nobody leads.
                assert gauges() == set()
                assert not queries
                for kind, name in (("Fabric", "compute"), ("TrainingJob", "job")):
                    assert not cluster.get(kind, name).get("status")
                assert "leafwise.dev/leaf" not in cluster.get("Node", "a1")["metadata"]["labels"]
                assert not cluster.list("Placement") + cluster.list("Job") + cluster.list("Pod")

            running(cluster, "job", 1)
            cluster.wait_for(lambda: {"free_accelerators", "prometheus_up"} <= gauges())
    finally:
        stopped_operator.kill()
        cluster.delete_all("Lease", namespace=NAMESPACE)
