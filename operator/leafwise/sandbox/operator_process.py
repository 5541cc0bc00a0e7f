"""``leafwise run`` as a child process of a control plane."""

import subprocess
import sys
from pathlib import Path

from leafwise.sandbox.control_plane import ControlPlane
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.processes import LoggedProcess
from leafwise.sandbox.waiting import wait_for

LEAFWISE = (sys.executable, "-m", "leafwise")
SYNCED = "Deciding"


class OperatorProcess:
    """One operator, over any number of runs.

    ``source`` is a folder with another version of the package, to run in place of the installed one.
    """

    def __init__(
        self, plane: ControlPlane, kubeconfig: Path | None = None, *, source: Path | None = None
    ) -> None:
        self._plane, self._kubeconfig, self._source = plane, kubeconfig, source
        self._runs: list[LoggedProcess] = []
        self._flags: tuple[str, ...] = ()
        self._expected_up = False

    @property
    def running(self) -> bool:
        return bool(self._runs) and self._runs[-1].running

    @property
    def pid(self) -> int:
        return self._runs[-1].popen.pid

    @property
    def flags(self) -> tuple[str, ...]:
        """Those of the last run."""
        return self._flags

    def log(self) -> str:
        """The output of every run so far."""
        return "".join(run.log() for run in self._runs)

    def start(self, *flags: str, wait: bool = True) -> None:
        """Start it, and wait until its watches have synced."""
        if self.running:
            raise SandboxError("The operator is already running")
        environment = {**self._plane.environment(self._kubeconfig), "PYTHONUNBUFFERED": "1"}
        if self._source:
            environment["PYTHONPATH"] = str(self._source)
        run = self._plane.processes.start("operator", [*LEAFWISE, "run", *flags], environment)
        self._runs.append(run)
        self._flags, self._expected_up = flags, True

        def synced() -> bool:
            run.check_running()
            return SYNCED in run.log()

        if wait:
            wait_for(synced, f"the operator to log {SYNCED!r}")

    def stop(self, timeout: float = 30) -> int:
        """Send SIGTERM, and return the exit status."""
        self._expected_up = False
        popen = self._runs[-1].popen
        popen.terminate()
        try:
            return popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise SandboxError(f"The operator still ran {timeout:g} s after SIGTERM") from None

    def kill(self) -> None:
        self._expected_up = False
        if self._runs:
            self._runs[-1].popen.kill()
            self._runs[-1].popen.wait()

    def restart(self, *flags: str) -> None:
        """Crash it, then start it with these flags, or else the same ones."""
        self.kill()
        self.start(*(flags or self._flags))

    def check_running(self) -> None:
        """Raise if it has exited without being told to."""
        if self._expected_up:
            self._runs[-1].check_running()
