"""A second release of the chart, whose webhook is the operator on this machine."""

from base64 import b64decode
from pathlib import Path
from typing import Any

from leafwise.sandbox import ApiError, Json
from leafwise.sandbox.control_plane import free_ports
from tests.integrations.builders import pod, template
from tests.support.cluster import Cluster
from tests.support.paths import CHART

NAME = "hooked-leafwise"


class WebhookRelease:
    def __init__(self, cluster: Cluster, certificates: Path) -> None:
        self._cluster, self._certificates = cluster, certificates
        self.namespace = cluster.new_namespace()
        (self.port,) = free_ports(1)
        self.values = f"--set=webhook.port={self.port},nodeSelector.runs=nowhere,rbac.aggregate=false"
        self.installed = False

    @property
    def flags(self) -> list[str]:
        """For the operator."""
        return [
            "--listen-address=127.0.0.1",
            f"--webhook-port={self.port}",
            f"--webhook-certs={self._certificates}",
        ]

    def install(self) -> None:
        self.upgrade()
        self.route_here()
        self.mount_secret()

    def route_here(self) -> None:
        """Only the Service differs from a real install, as no pod runs here."""
        local = {"type": "ExternalName", "externalName": "localhost"}
        gone = dict.fromkeys(("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"))
        self._cluster.patch("Service", f"{NAME}-webhook", {"spec": local | gone}, namespace=self.namespace)

    def refuse_serving_pods_unanswered(self) -> None:
        """Otherwise they start unplaced while no replica answers, which the auditor takes for a breach."""
        webhooks = self._cluster.get("MutatingWebhookConfiguration", NAME)["webhooks"]
        for each in webhooks:
            if each["name"].startswith("serving."):
                each["failurePolicy"] = "Fail"
        self._cluster.patch("MutatingWebhookConfiguration", NAME, {"webhooks": webhooks})

    def mount_secret(self) -> None:
        for name, text in self.secret().items():
            (self._certificates / name).write_bytes(b64decode(text))

    def upgrade(self, *options: str) -> None:
        # With Helm's certificate the tests' operator needs no rights in this release, and serves at once.
        values = f"{self.values},webhook.renewCertificate=false"
        self.installed = True
        self._helm("upgrade", "--install", "hooked", CHART, "--skip-crds", values, *options)

    def uninstall(self) -> None:
        self._helm("uninstall", "hooked")
        self.installed = False
        self._cluster.wait_for(lambda: self.gates("bulk") == [])

    def secret(self) -> Json:
        return self._cluster.get("Secret", f"{NAME}-webhook", namespace=self.namespace)["data"]

    def wait_until_called(self) -> None:
        self._cluster.wait_for(lambda: self.gates("bulk"), "the webhook to gate a pod")

    def gates(
        self, stated: str | None, namespace: str | None = None, labels: Json | None = None, **spec: Any
    ) -> list[Json] | None:
        """Those that a new pod would have. None if it is refused for want of an answer."""
        made = pod("probe", template("probe", stated, **{"schedulingGates": [], **spec}), labels)
        path = self._cluster.path("Pod", namespace=namespace)
        try:
            return self._cluster.request("POST", path, made, query={"dryRun": "All"})["spec"].get(
                "schedulingGates", []
            )
        except ApiError as error:
            if "failed calling webhook" not in error.message:
                raise
            return None

    def _helm(self, *args: str | Path) -> None:
        self._cluster.plane.run("helm", "--namespace", self.namespace, *args)
