"""The demo's cluster and operator, with or without a story told on them."""

import subprocess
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
from leafwise.sandbox.demo.jobs import DemoJob
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.seating import LEAF_LABEL
from leafwise.sandbox.demo.webhook import gates_pods, register_webhook
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.nodes import add_nodes
from leafwise.sandbox.operator_process import LEAFWISE, OperatorProcess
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
        self.cable(name, spec, regular)
        self.narrator.say(f"That is {len(regular)} of its {counted(len(hosts), 'host')}.")
        self.start_operator(name)
        return ["leafwise map", f"kubectl get nodes -L {LEAF_LABEL}"]

    def cable(self, name: str, spec: FabricSpec, nodes: list[str]) -> None:
        """Makes these nodes and their Fabric."""
        # It is the only one, and the jobs that are tried on it ask for the Compute fabric.
        wiring = spec.to_json() | {"role": "Compute"}
        try:
            add_nodes(self.plane.client, nodes)
            self.plane.client.create(
                {"apiVersion": API_VERSION, "kind": "Fabric", "metadata": {"name": name}, "spec": wiring}
            )
        except ApiError as error:
            raise SandboxError(f"Kubernetes refuses that cabling: {error.message}") from None

    def start_operator(self, fabric: str) -> None:
        self.narrator.step("Start the operator, which labels each node with its leaves")
        self.narrator.command("leafwise run &")
        self.run_operator(fabric)
        self.get("fabrics")

    def run_operator(self, fabric: str) -> None:
        self.operator.start(*register_webhook(self.plane))
        self.wait(lambda: gates_pods(self.plane), "the webhook")
        self.wait(lambda: not self.plane.client.list("Node", labels=f"!{LEAF_LABEL}"), "the nodes' labels")
        self.wait(lambda: self.condition("Fabric", fabric, "Ready", "True"), "the Fabric to be ready")

    def leafwise(self, *arguments: str) -> str:
        return self._output(f"leafwise {arguments[0]}", [*LEAFWISE, *arguments])

    def shell(self, command: str) -> str:
        """Runs a line as if it were pasted into a terminal that has this cluster's kubectl."""
        return self._output(command, ["sh", "-c", command])

    def _output(self, what: str, arguments: list[str]) -> str:
        done = subprocess.run(
            arguments, env=self.plane.environment(), capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise SandboxError(f"{what} failed: {done.stderr.strip()}")
        return done.stdout

    def running(self, job: DemoJob, *, plain: bool = False) -> list[Json]:
        """Waits until exactly the job's number of pods run."""

        def whole() -> list[Json] | None:
            pods = self.plane.client.list(
                "Pod", labels=job.selector(plain=plain), fields="status.phase=Running"
            )
            return pods if len(pods) == job.pods else None

        return self.wait(whole, f"the pods of {job.name} to run")

    def wait_for_reason(self, job: DemoJob) -> None:
        self.wait(lambda: self.condition(job.kind, job.name, "Admitted", "False"), f"{job.name}'s reason")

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
