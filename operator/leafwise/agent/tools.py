"""Runs the host's diagnostic programs, and reads sysfs."""

import os
import shutil
import subprocess
from pathlib import Path

_TIMEOUT_SECONDS = 30


class ProbeError(Exception):
    """A port could not be looked at. The message names the program and the cause."""


def run_tool(program: str, *arguments: str) -> str:
    # They live in sbin, which only root has on its PATH.
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if not (path := shutil.which(program, path=search)):
        raise ProbeError(f"{program} is not installed")
    try:
        result = subprocess.run(
            [path, *arguments], capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ProbeError(f"{program} gave no answer in {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise ProbeError(f"{program}: {error.strerror}") from None
    if result.returncode != 0:
        last_line = (result.stdout + result.stderr).strip().rpartition("\n")[2]
        # lldpcli starts with the time, which would make every report a new one.
        cause = last_line.rpartition("] ")[2][:200] or f"exit status {result.returncode}"
        raise ProbeError(f"{program} failed: {cause}")
    return result.stdout


def attribute(path: Path) -> str:
    """Empty where the kernel has none, or refuses it as it does the speed of a link that is down."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
