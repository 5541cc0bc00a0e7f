"""A simulated InfiniBand subnet, which the real infiniband-diags programs query."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from leafwise.sandbox import wait_for

TOOLS = f"{os.environ['PATH']}:/usr/sbin"
needs_ibsim = pytest.mark.skipif(
    not all(shutil.which(program, path=TOOLS) for program in ("ibsim", "ibsim-run", "iblinkinfo")),
    reason="ibsim-utils and infiniband-diags are not installed",
)


class Subnet:
    def __init__(self, folder: Path, dump: str, name: str) -> None:
        self.folder, self.name = folder, name
        records = (line.split('"') for line in dump.splitlines() if line.startswith("Ca"))
        self.adapters = {record[3]: record[1] for record in records}
        """The simulator's ID for each description."""

    def run(self, *command: str, adapter: str = "") -> str:
        """As on the host that has this adapter."""
        host = self.adapters[adapter] if adapter else next(iter(self.adapters.values()))
        environment = {"PATH": TOOLS, "IBSIM_SOCKNAME": self.name, "SIM_HOST": host}
        return subprocess.run(
            ["ibsim-run", *command],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
            timeout=60,
        ).stdout

    def queries(self) -> int:
        """How many management packets the subnet has been sent."""
        return (self.folder / "log").read_text().count("process_packet: packet (attr")


@contextmanager
def simulated(folder: Path, dump: str) -> Iterator[Subnet]:
    folder.mkdir(parents=True)
    (folder / "net").write_text(dump)
    name = f"leafwise-{secrets.token_hex(6)}"
    with (folder / "log").open("w") as log:
        command = ["stdbuf", "-oL", "ibsim", "--start", "--no-console", "--verbose", "net"]
        process = subprocess.Popen(
            command, cwd=folder, env={"PATH": TOOLS, "IBSIM_SOCKNAME": name}, stdout=log, stderr=log
        )
    try:
        wait_for(lambda: f"@{name}:ctl" in Path("/proc/net/unix").read_text(), "ibsim to listen")
        yield Subnet(folder, dump, name)
    finally:
        process.kill()
        process.wait()
