"""Child processes and a scratch folder that cannot outlive this process, however it ends.

No handler runs on SIGKILL, and Linux's parent-death signal is tied to a thread and removes no files. So the
children join the process group of a small reaper, which waits on a pipe that only this process can write to.
The group also keeps a terminal's Ctrl-C from reaching the children before their owner.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from leafwise.sandbox.errors import SandboxError


class ProcessExited(SandboxError):
    pass


@dataclass(frozen=True, kw_only=True)
class LoggedProcess:
    name: str
    popen: subprocess.Popen[bytes]
    log_path: Path

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def check_running(self) -> None:
        if not self.running:
            tail = "\n".join(self.log().splitlines()[-20:])
            raise ProcessExited(f"{self.name} exited with status {self.popen.returncode}:\n{tail}")


class ProcessGroup:
    def __init__(self) -> None:
        if os.name != "posix":
            raise SandboxError("The local control plane needs a POSIX system.")
        self.folder = Path(tempfile.mkdtemp(prefix="leafwise-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in (self._reaper, *self._children) if process.poll() is None]

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> LoggedProcess:
        log_path = self.folder / f"{name}-{len(self._children)}.log"
        with log_path.open("wb") as log:
            popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env,
                process_group=self._reaper.pid,
            )
        self._children.append(popen)
        return LoggedProcess(name=name, popen=popen, log_path=log_path)

    def close(self) -> None:
        if self._reaper.returncode is not None and not self.folder.exists():
            return
        # The data is thrown away, so a graceful shutdown would only be slower.
        with suppress(ProcessLookupError):
            os.killpg(self._reaper.pid, signal.SIGKILL)
        for child in self._children:
            child.wait()
        self._reaper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
