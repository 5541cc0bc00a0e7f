"""Hosts for the agent to run on: the real programs, over a simulated subnet or in network namespaces."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from leafwise.sandbox import wait_for
from tests.discovery.ibsim import TOOLS, Subnet


def infiniband_host(subnet: Subnet, host: str, folder: Path) -> Path:
    """Fills `folder` with the host's `sys` and `bin`.

    ibsim gives a process one adapter, ibsim0. So the host's sysfs is put together from what it shows for
    each, and a wrapper attaches each program to the adapter that -C names.
    """
    adapters = {name.split()[1]: name for name in subnet.adapters if name.split()[0] == host}
    for device, adapter in adapters.items():
        for name in ("phys_state", "rate"):
            path = folder / f"sys/class/infiniband/{device}/ports/1/{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                subnet.run("cat", f"/sys/class/infiniband/ibsim0/ports/1/{name}", adapter=adapter)
            )
    cases = " ".join(f"{device}) host={subnet.adapters[adapter]};;" for device, adapter in adapters.items())
    (folder / "bin").mkdir(exist_ok=True)
    for program in ("smpquery", "iblinkinfo"):
        real = shutil.which(program, path=TOOLS)
        (folder / "bin" / program).write_text(
            f'#!/bin/sh\ncase "$2" in {cases} esac\nshift 2\ncd {subnet.folder}\n'
            f'IBSIM_SOCKNAME={subnet.name} SIM_HOST=$host exec ibsim-run {real} "$@"\n'
        )
        (folder / "bin" / program).chmod(0o755)
    return folder


def _run(*command: str | Path) -> str:
    return subprocess.run(command, env={"PATH": TOOLS}, capture_output=True, text=True, check=True).stdout


class Lan:
    """Machines that each run lldpd in a network namespace of their own."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._prefix = f"leafwise-{secrets.token_hex(3)}-"
        # lldpcli drops its rights, so it could not reach into pytest's folder.
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._folder.chmod(0o755)

    def add(self, *machines: str) -> None:
        for machine in machines:
            _run("ip", "netns", "add", self._prefix + machine)
            self._stack.callback(_run, "ip", "netns", "delete", self._prefix + machine)

    def cable(self, host: str, device: str, switch: str, port: str) -> None:
        ends = (
            device,
            "netns",
            self._prefix + host,
            "type",
            "veth",
            "peer",
            port,
            "netns",
            self._prefix + switch,
        )
        _run("ip", "-n", self._prefix + host, "link", "add", *ends)
        for machine, interface in ((host, device), (switch, port)):
            _run("ip", "-n", self._prefix + machine, "link", "set", interface, "up")

    def unplug(self, host: str, device: str) -> None:
        _run("ip", "-n", self._prefix + host, "link", "delete", device)

    def start(self, machine: str, *flags: str) -> None:
        settings = self._folder / f"{machine}.conf"
        settings.write_text(f"configure system hostname {machine}\nconfigure lldp tx-interval 1\n")
        command = ["lldpd", "-d", "-u", self.socket(machine), "-O", settings, *flags]
        process = subprocess.Popen(
            ["ip", "netns", "exec", self._prefix + machine, *command],
            env={"PATH": TOOLS},
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait, 30)
        self._stack.callback(process.terminate)
        wait_for(self.socket(machine).exists, f"lldpd on {machine}")

    def socket(self, machine: str) -> Path:
        return self._folder / f"{machine}.socket"

    def capture(self, machine: str, style: str) -> str:
        return _run("lldpctl", "-u", self.socket(machine), "-f", style)


@contextmanager
def lan() -> Iterator[Lan]:
    if os.geteuid() != 0 or not all(shutil.which(program, path=TOOLS) for program in ("ip", "lldpd")):
        pytest.skip("it needs root, iproute2 and lldpd")
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no network namespaces")
    with ExitStack() as stack:
        yield Lan(stack)
