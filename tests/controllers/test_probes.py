"""/healthz fails when a restart would help, and only then. A replica is ready once it serves the webhook."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
import urllib3

from leafwise.sandbox import operator_process
from leafwise.sandbox.control_plane import free_ports
from leafwise.sandbox.operator_process import OperatorProcess
from tests.integrations.builders import GATE
from tests.integrations.webhook import NAME, WebhookRelease
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.jobs import reaches, training_job, wire

LEASE = f"--lease={NAMESPACE}/{RELEASE}"
PATIENCE = 2
SABOTAGED = (sys.executable, "-P", str(Path(__file__).with_name("sabotaged.py")))


class Replica(OperatorProcess):
    def __init__(self, cluster, kubeconfig):
        super().__init__(cluster.plane, kubeconfig)
        self._cluster = cluster
        (self.port,) = free_ports(1)

    def health(self):
        """kopf repeats a good answer for ten seconds, so a test asks once it has something to learn."""
        return urllib3.request("GET", f"http://127.0.0.1:{self.port}/healthz", retries=False).status

    def logs(self, text):
        self._cluster.wait_for(lambda: text in self.log(), f"the operator to log {text!r}")


@pytest.fixture
def start(cluster, operator_kubeconfig):
    cluster.delete_all("Lease", namespace=NAMESPACE)
    replicas = []

    def start(*flags, kubeconfig=operator_kubeconfig, wait=True):
        replicas.append(replica := Replica(cluster, kubeconfig))
        probe = ("--listen-address=127.0.0.1", f"--health-port={replica.port}")
        replica.start(*probe, f"--unhealthy-after={PATIENCE}", *flags, wait=wait)
        return replica

    yield start
    for replica in replicas:
        replica.kill()
        print(replica.log())


@pytest.mark.parametrize(
    ("fault", "finding"),
    [("kill-the-loop", "the loop is dead"), ("kill-the-watch", "the watch of nodes is dead")],
)
def test_a_dead_thread_fails_the_probe(cluster, start, monkeypatch, fault, finding):
    monkeypatch.setattr(operator_process, "LEAFWISE", SABOTAGED)
    replica = start()
    cluster.add_nodes([fault])
    replica.logs(f"Unhealthy: {finding}")
    assert replica.health() == 500


def test_only_the_leader_says_that_it_decides(cluster, start):
    leader, standby = start(LEASE), start(LEASE, wait=False)
    standby.logs("Standing by")
    answers = [urllib3.request("GET", f"http://127.0.0.1:{each.port}/healthz") for each in (leader, standby)]
    assert [each.json() for each in answers] == [{"deciding": True}, {"deciding": False}]


def test_a_hung_leader_fails_the_probe_and_the_other_replica_takes_over(cluster, start, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(operator_process, "LEAFWISE", SABOTAGED)
        leader = start(LEASE)
    standby = start(LEASE, "--unhealthy-after=60", wait=False)
    cluster.add_nodes(["hang-the-loop"])
    leader.logs("Unhealthy: the loop is hung")
    assert leader.health() == 500
    wire(cluster, 2)
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    assert standby.health() == 200


@pytest.fixture
def deaf_account(cluster, operator_kubeconfig):
    """The chart's role, without the right to watch quotas and TrainingJobs."""
    rules = [
        rule | {"resources": [resource], "verbs": sorted(set(rule["verbs"]) - lost)}
        for rule in cluster.get("ClusterRole", RELEASE)["rules"]
        for resource in rule["resources"]
        for lost in [{"watch"} if resource in ("resourcequotas", "trainingjobs") else set()]
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    cluster.create(role | {"metadata": {"name": "deaf"}})
    account = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "clusterrolebinding", "deaf", "--clusterrole=deaf", account)
    token = cluster.plane.service_account_token(cluster.namespace, "default")
    yield cluster.plane.write_kubeconfig("deaf", token)
    cluster.kubectl("delete", "clusterrole,clusterrolebinding", "deaf")


def test_a_watch_that_gets_nothing_fails_the_probe_until_it_is_mended(cluster, start, deaf_account):
    cluster.create(training_job("train", 2))
    replica = start(kubeconfig=deaf_account)
    replica.logs("the watch of resourcequotas is dead")
    replica.logs("trainingjobs?watch=true")
    wire(cluster, 1)
    replica.logs("the watch of trainingjobs is dead")
    assert replica.health() == 500

    cluster.patch("ClusterRole", "deaf", {"rules": cluster.get("ClusterRole", RELEASE)["rules"]})
    replica.logs("Healthy again")
    assert replica.health() == 200


def test_the_probe_holds_while_the_api_server_is_down(cluster, start):
    wire(cluster, 2)
    replica = start("--log-format=json")
    os.kill(cluster.plane.pid("kube-apiserver"), signal.SIGKILL)
    try:
        time.sleep(2 * PATIENCE)  # The outage itself.
        assert "Watching pods" in replica.log()
        assert replica.health() == 200
        assert "Unhealthy" not in replica.log()
    finally:
        cluster.plane.crash("kube-apiserver")
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    assert all(line.startswith("{") for line in replica.log().splitlines())


def test_a_ready_replica_serves_the_webhook_whether_it_leads_or_not(cluster, start, tmp_path):
    release = WebhookRelease(cluster, tmp_path)
    try:
        release.install()
        pod = cluster.get("Deployment", NAME, namespace=release.namespace)["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        probed = ("127.0.0.1", ports[container["readinessProbe"]["tcpSocket"]["port"]])
        service = cluster.get("Service", f"{NAME}-webhook", namespace=release.namespace)
        assert not service["spec"].get("publishNotReadyAddresses")
        cluster.wait_for(lambda: release.gates("bulk") is None, "the webhook to be called")

        def ready():
            with socket.socket() as connection:
                return connection.connect_ex(probed) == 0

        # One address stands for the Service, so the two replicas have it in turn.
        leader = start(LEASE, *release.flags, wait=False)
        cluster.wait_for(ready)
        assert release.gates("bulk") == [GATE]
        leader.logs("Deciding")
        assert leader.stop() == 0 and not ready()

        start(LEASE)
        standby = start(LEASE, *release.flags, wait=False)
        cluster.wait_for(ready)
        assert release.gates("bulk") == [GATE]
        standby.logs("Standing by")
        assert release.gates("bulk") == [GATE]
        assert "Deciding" not in standby.log()
    finally:
        release.uninstall()
