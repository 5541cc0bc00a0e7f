"""The demo's cluster and operator, with or without a story told on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from leafwise.api.base import API_VERSION
from leafwise.api.fabric import FabricSpec
from leafwise.fabric.graph import build_graph
from leafwise.fabric.kinds import host_kinds
from leafwise.placement.pending.reasons import counted
from leafwise.sandbox.client import ApiError, Json
from leafwise.sandbox.control_plane import ControlPlane
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.seating import LEAF_LABEL
from leafwise.sandbox.demo.webhook import gates_pods, register_webhook
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.nodes import add_nodes
from leafwise.sandbox.operator_process import OperatorProcess
from leafwise.sandbox.waiting import wait_for

T = TypeVar("T")


@dataclass(frozen=True)
class Stage:
    plane: ControlPlane
    operator: OperatorProcess
    narrator: Narrator

    def open_on(self, name: str, spec: FabricSpec) -> list[str]:
        """Empty nodes with this cabling, and the operator. Returns commands to try next."""
        self.narrator.step("Make a node of 8 GPUs for each host that has most of the rails")
        hosts = build_graph(name, spec).attachments
        regular = sorted(host.lower() for host in host_kinds(hosts.values()).regular)
        # It is the only one, and the jobs that are tried on it ask for the Compute fabric.
        wiring = spec.to_json() | {"role": "Compute"}
        try:
            add_nodes(self.plane.client, regular)
            self.plane.client.create(
                {"apiVersion": API_VERSION, "kind": "Fabric", "metadata": {"name": name}, "spec": wiring}
            )
        except ApiError as error:
            raise SandboxError(f"Kubernetes refuses that cabling: {error.message}") from None
        self.narrator.say(f"That is {len(regular)} of its {counted(len(hosts), 'host')}.")
        self.start_operator(name)
        return ["leafwise map", f"kubectl get nodes -L {LEAF_LABEL}"]

    def start_operator(self, fabric: str) -> None:
        self.narrator.step("Start the operator, which labels each node with its leaves")
        self.narrator.command("leafwise run &")
        self.operator.start(*register_webhook(self.plane))
        self.wait(lambda: gates_pods(self.plane), "the webhook")
        self.wait(lambda: not self.plane.client.list("Node", labels=f"!{LEAF_LABEL}"), "the nodes' labels")
        self.wait(lambda: self.condition("Fabric", fabric, "Ready", "True"), "the Fabric to be ready")
        self.get("fabrics")

    def get(self, plural: str) -> None:
        self.narrator.command(f"kubectl get {plural}")
        self.narrator.table(self.plane.run("kubectl", "get", plural).stdout)

    def condition(self, kind: str, name: str, condition: str, status: str) -> Json | None:
        found = find_condition(self.plane.client.get(kind, name), condition)
        return found if found and found["status"] == status else None

    def check_running(self) -> None:
        self.plane.check_running()
        self.operator.check_running()

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        def checked() -> T | None:
            self.check_running()
            return condition()

        return wait_for(checked, what)


def find_condition(obj: Json, condition: str) -> Json | None:
    return next(
        (each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == condition), None
    )
