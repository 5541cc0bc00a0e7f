"""A throw-away cluster that someone else has started, with other projects' real controllers in it.

`LEAFWISE_CONFORMANCE` names its kubeconfig. The tests add simulated nodes, run the operator beside it, and
leave the cluster's own nodes and namespaces alone.
"""

import json
import os
import secrets
from base64 import b64decode
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from leafwise.sandbox import Client, ControlPlane, Json, SandboxError
from leafwise.sandbox.kubelet import Kubelet
from leafwise.sandbox.pace import INSTANT, SLOW
from leafwise.sandbox.processes import ProcessGroup
from leafwise.sandbox.programs import install

SETTING = "LEAFWISE_CONFORMANCE"
KUBECONFIG = os.environ.get(SETTING)


class ExistingCluster(ControlPlane):
    def __init__(self, kubeconfig: Path, crds: Iterable[Json]) -> None:
        self.bin, self.kubeconfig, self._components = install(), kubeconfig, []
        with ExitStack() as cleanup:
            self.processes = cleanup.enter_context(ProcessGroup())
            self.folder = self.processes.folder
            self.ca_file = self.folder / "apiserver.crt"
            self._log_in()
            self.own_nodes = [each for each in self.client.list("Node") if not is_simulated(each)]
            if any("nvidia.com/gpu" in each["status"]["capacity"] for each in self.own_nodes):
                raise SandboxError(
                    f"{SETTING} names a cluster with real GPUs. Use one that can be thrown away."
                )
            known = self.client.resources()
            self._add_crds([crd for crd in crds if crd["spec"]["names"]["kind"] not in known])
            self.kubelet = Kubelet(self.client, ignores={each["metadata"]["name"] for each in self.own_nodes})
            cleanup.callback(self.kubelet.stop)
            self._cleanup = cleanup.pop_all()

    def set_harsh(self, harsh: bool) -> None:
        """Its rate limits are its own."""
        self.kubelet.set_pace(SLOW if harsh else INSTANT)

    def _log_in(self) -> None:
        """The tests' client knows only tokens, and a kubeconfig may hold a certificate or a plugin."""
        view = self.run("kubectl", "config", "view", "--raw", "--minify", "--flatten", "--output=json")
        (cluster,) = (each["cluster"] for each in json.loads(view.stdout)["clusters"])
        self.server = cluster["server"]
        self.ca_file.write_bytes(b64decode(cluster["certificate-authority-data"]))
        name = f"conformance-{secrets.token_hex(4)}"
        create = ("kubectl", "--namespace=default", "create")
        self.run(*create, "serviceaccount", name)
        self.run(
            *create,
            "clusterrolebinding",
            name,
            "--clusterrole=cluster-admin",
            f"--serviceaccount=default:{name}",
        )
        self._token = self.run(*create, "token", name, "--duration=6h").stdout.strip()
        self.client = Client(*self.connection())


def is_simulated(node: Json) -> bool:
    return not node["status"]["nodeInfo"]["kubeletVersion"]
