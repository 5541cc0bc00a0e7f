"""The kind cluster, driven through the commands that a user has, with a kubeconfig of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from leafwise.sandbox import Json
from tests.support.paths import ROOT

NAMESPACE = "leafwise-system"


class Kind:
    def __init__(self, kubeconfig: Path) -> None:
        self._env = {**os.environ, "KUBECONFIG": str(kubeconfig)}
        self.demo_output = ""

    def run(self, *command: str, stdin: str = "", check: bool = True) -> str:
        result = subprocess.run(command, cwd=ROOT, env=self._env, input=stdin, capture_output=True, text=True)
        if check:
            assert result.returncode == 0, f"{' '.join(command)} failed:\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def exists(self) -> bool:
        containers = ("ps", "--all", "--quiet", "--filter", "label=io.x-k8s.kind.cluster=leafwise")
        engines = filter(shutil.which, ("docker", "podman"))
        return any(self.run(engine, *containers, check=False).strip() for engine in engines)

    def kubectl(self, *args: str, stdin: str = "") -> str:
        return self.run("kubectl", *args, stdin=stdin)

    def helm(self, *args: str) -> str:
        return self.run("helm", "--namespace", NAMESPACE, *args)

    def get(self, *args: str) -> Json:
        return json.loads(self.kubectl("get", *args, "--output=json"))

    def pods(self, selector: str = "", namespace: str = "default") -> list[Json]:
        return self.get("pods", f"--selector={selector}", f"--namespace={namespace}")["items"]

    def leaves(self, pods: list[Json]) -> set[str]:
        """The leaves of these pods' nodes, from the labels that the operator wrote."""
        return {
            leaf
            for node in {pod["spec"]["nodeName"] for pod in pods}
            for key, leaf in self.get("node", node)["metadata"]["labels"].items()
            if key.startswith("leafwise.dev/rail-")
        }

    def operator_log(self) -> str:
        replicas = "--selector=app.kubernetes.io/component=operator"
        return self.kubectl("logs", replicas, "--tail=-1", f"--namespace={NAMESPACE}")

    def describe(self) -> str:
        operator = ("logs", "deployment/leafwise", f"--namespace={NAMESPACE}", "--tail=100")
        views = [
            ("get", "pods", "--all-namespaces", "--output=wide"),
            ("get", "inferencejobs,trainingjobs,placements", "--output=wide"),
            ("events",),
            operator,
            (*operator, "--previous"),
        ]
        return "\n".join(
            f"$ kubectl {' '.join(view)}\n{self.run('kubectl', *view, check=False)}" for view in views
        )
