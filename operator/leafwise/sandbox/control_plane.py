"""Starts the control plane's programs in order, and hands out ways to talk to them."""

import os
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import urllib3
import yaml

from leafwise.sandbox import components
from leafwise.sandbox.client import ApiError, Client, Json
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.kubelet import Kubelet
from leafwise.sandbox.pace import INSTANT, SLOW
from leafwise.sandbox.processes import LoggedProcess, ProcessExited, ProcessGroup
from leafwise.sandbox.programs import Progress, install, to_stderr
from leafwise.sandbox.waiting import wait_for

START_TIMEOUT_SECONDS = 120
# Settings that would point a program at the user's real cluster, or reconfigure ours.
_FOREIGN_SETTINGS = ("KUBERNETES_", "HELM_", "ETCD_")


class ControlPlane:
    """A running control plane: ``with ControlPlane(crds=...) as plane``.

    CRDs are given up front because the garbage collector looks for new kinds only every 30 seconds.
    ``set_harsh`` says what ``harsh`` does. ``feature_gates`` and ``apis`` name those to turn on.
    """

    def __init__(
        self,
        *,
        crds: Iterable[Json] = (),
        harsh: bool = False,
        feature_gates: Sequence[str] = (),
        apis: Sequence[str] = (),
        progress: Progress = to_stderr,
    ) -> None:
        self._harsh = harsh
        self._flags = [f"--feature-gates={gate}=true" for gate in feature_gates]
        self._apis = [f"--runtime-config={api}=true" for api in apis]
        self.bin = install(progress=progress)
        self._components: list[LoggedProcess] = []
        self._token = secrets.token_urlsafe()
        with ExitStack() as cleanup:
            self.processes = cleanup.enter_context(ProcessGroup())
            self.folder = self.processes.folder
            self.ca_file = self.folder / "apiserver.crt"
            self.kubeconfig = self.folder / "admin.kubeconfig"
            self._start_api_server()
            self._add_crds(list(crds))
            self._start_controllers()
            self.kubelet = Kubelet(self.client)
            cleanup.callback(self.kubelet.stop)
            self.set_harsh(harsh)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._cleanup.close()

    def check_running(self) -> None:
        for component in self._components:
            component.check_running()

    def is_running(self, program: str) -> bool:
        return next(each.running for each in self._components if each.name == program)

    def pid(self, program: str) -> int:
        return next(each.popen.pid for each in self._components if each.name == program)

    def crash(self, *programs: str, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Kill these components, and start them again as they were."""
        killed = [self._kill(program) for program in programs]
        meanwhile()
        for program, old in zip(programs, killed, strict=True):
            assert isinstance(old.popen.args, list)
            self._launch(program, old.popen.args[1:])
        self._wait_for_path("/readyz", "kube-apiserver to be ready")

    def set_harsh(self, harsh: bool) -> None:
        """Be as slow as a real cluster, or as quick as possible again.

        Harsh, the scheduler and the controller manager have Kubernetes' stock client rate limits, and pods
        take seconds to become ready and to exit. The limits are flags, so a change restarts both programs.
        """
        self.kubelet.set_pace(SLOW if harsh else INSTANT)
        if harsh != self._harsh:
            self._harsh = harsh
            self._kill("kube-scheduler")
            self._kill("kube-controller-manager")
            # Its return shows that the new controllers are at work.
            self.client.delete("ServiceAccount", "default", namespace="default")
            self._start_controllers()

    def connection(self) -> tuple[str, Path, str]:
        """The arguments of a ``Client`` with every right."""
        return self.server, self.ca_file, self._token

    def environment(self, kubeconfig: Path | None = None) -> dict[str, str]:
        """For a child that is to see this cluster alone, and leave the user's home folder as it was."""
        return {
            **{key: value for key, value in os.environ.items() if not key.startswith(_FOREIGN_SETTINGS)},
            "PATH": f"{self.bin}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "KUBECONFIG": str(kubeconfig or self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kubectl"),
            **{f"HELM_{use}_HOME": str(self.folder / "helm") for use in ("CACHE", "CONFIG", "DATA")},
        }

    def run(
        self, program: str, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl or helm against this cluster."""
        result = subprocess.run(
            [self.bin / program, *args],
            input=stdin or "",
            env=self.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if check and result.returncode != 0:
            raise SandboxError(f"{program} {' '.join(map(str, args))} failed: {result.stderr.strip()}")
        return result

    def service_account_token(self, namespace: str, name: str) -> str:
        path = self.client.path("ServiceAccount", name, namespace) + "/token"
        reply = self.client.request("POST", path, {"spec": {"expirationSeconds": 24 * 3600}})
        return str(reply["status"]["token"])

    def write_kubeconfig(self, user: str, token: str, namespace: str = "default") -> Path:
        cluster = {"server": self.server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "sandbox", "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def _launch(self, program: str, args: Sequence[str]) -> None:
        self._components.append(
            self.processes.start(program, [self.bin / program, *args], self.environment())
        )

    def _kill(self, program: str) -> LoggedProcess:
        component = next(each for each in self._components if each.name == program)
        self._components.remove(component)
        component.popen.kill()
        component.popen.wait()
        return component

    def _start_api_server(self, attempts_left: int = 2) -> None:
        etcd_port, peer_port, port = free_ports(3)
        self.server = f"https://127.0.0.1:{port}"
        self.etcd = f"http://127.0.0.1:{etcd_port}"
        self.client = Client(*self.connection())
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.write_kubeconfig("admin", self._token)
        self._launch("etcd", components.etcd(self.folder / str(etcd_port), etcd_port, peer_port))
        self._launch(
            "kube-apiserver",
            [*components.api_server(self.folder, port, etcd_port), *self._flags, *self._apis],
        )
        try:
            self._wait_for_path("/readyz", "kube-apiserver to be ready")
        except ProcessExited as error:
            # Something else can take a port between our choosing it and the program's binding it.
            if not attempts_left or "address already in use" not in str(error):
                raise
            while self._components:
                self._components.pop().popen.kill()
            self._start_api_server(attempts_left - 1)

    def _add_crds(self, crds: list[Json]) -> None:
        for crd in crds:
            self.client.create(crd)
        kinds = {crd["spec"]["names"]["kind"] for crd in crds}
        wait_for(lambda: kinds <= self.client.resources().keys(), "the CRDs to be served")

    def _start_controllers(self) -> None:
        self._launch(
            "kube-scheduler", [*components.scheduler(self.kubeconfig, stock_limits=self._harsh), *self._flags]
        )
        self._launch(
            "kube-controller-manager",
            [
                *components.controller_manager(self.folder, self.kubeconfig, stock_limits=self._harsh),
                *self._flags,
            ],
        )
        # No pod can be created before its namespace has this account.
        self._wait_for_path("/api/v1/namespaces/default/serviceaccounts/default", "kube-controller-manager")

    def _wait_for_path(self, path: str, what: str) -> None:
        def answers() -> bool:
            self.check_running()
            return bool(self.client.open("GET", path).data)

        not_yet = (ApiError, urllib3.exceptions.HTTPError)
        wait_for(answers, what, timeout=START_TIMEOUT_SECONDS, not_yet=not_yet)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:  # Held together, so that they differ.
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
