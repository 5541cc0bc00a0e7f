"""One of the operator's replicas, behind a proxy of its own."""

from collections.abc import Sequence
from pathlib import Path

from leafwise.sandbox import wait_for
from leafwise.sandbox.operator_process import OperatorProcess
from tests.chaos.proxy import Proxy
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.cluster import Cluster

DEADLINE = 20


class Replica:
    def __init__(self, cluster: Cluster, name: str, flags: Sequence[str]) -> None:
        self.plane, self.name, self._flags = cluster.plane, name, flags
        self.proxy = Proxy(self.plane.server, str(self.plane.ca_file))
        self.token = ""
        self.process = OperatorProcess(self.plane, self.new_token())
        self.start()

    def start(self) -> None:
        own = [f"--lease={NAMESPACE}/{RELEASE}", f"--gang-deadline={DEADLINE}"]
        self.process.start(*own, *self._flags, wait=False)
        self._log_start = len(self.process.log())

    def new_token(self) -> Path:
        old, self.token = self.token, self.plane.service_account_token(NAMESPACE, RELEASE)
        staged = self.plane.write_kubeconfig(f"{self.name}-staged", self.token)
        staged.write_text(
            staged.read_text().replace(self.plane.server, f"http://127.0.0.1:{self.proxy.server_port}")
        )
        path = staged.replace(staged.with_name(f"{self.name}.kubeconfig"))
        self.proxy.revoked.add(f"Bearer {old}")
        return path

    @property
    def leads(self) -> bool:
        log = self.process.log()[self._log_start :]
        return self.process.running and log.rfind("Deciding") > log.rfind("Standing by")

    def stop(self) -> None:
        self.process.kill()
        self.proxy.shutdown()
        self.proxy.server_close()

    def check_no_traceback(self) -> None:
        log = self.process.log()
        at = log.find("Traceback")
        assert at < 0, f"Replica {self.name} logged a traceback:\n{log[max(at - 300, 0) :][:4000]}"


class Replicas(list[Replica]):
    """Two replicas that share a Lease. They share any webhook port too, so either may get a call."""

    def __init__(self, cluster: Cluster, flags: Sequence[str] = ()) -> None:
        cluster.delete_all("Lease", namespace=NAMESPACE)
        super().__init__([Replica(cluster, "one", flags), Replica(cluster, "two", flags)])

    def leading(self) -> Replica | None:
        """Also starts a replica that has exited, as its kubelet would."""
        for replica in self:
            if not replica.process.running:
                replica.check_no_traceback()
                replica.process.kill()
                replica.start()
        return next((replica for replica in self if replica.leads), None)

    def leader(self) -> Replica:
        return wait_for(self.leading, "a leader", timeout=120)
