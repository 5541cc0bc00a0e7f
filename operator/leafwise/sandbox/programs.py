"""Programs from conda-forge, installed on first use into the user's cache folder, with no conda or root."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from leafwise.sandbox import fetch
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.processes import ProcessGroup

CONTROL_PLANE = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd >=3.4.16", "kubernetes-helm")
RATTLER = "py-rattler>=0.30,<0.31"  # As in the `sandbox` extra.
USE_KIND = "Use a kind cluster instead: `make kind-demo`."

Progress = Callable[[str], None]


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def cache_folder() -> Path:
    if chosen := os.environ.get("LEAFWISE_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leafwise"


def install(specs: Sequence[str] = CONTROL_PLANE, *, progress: Progress = to_stderr) -> Path:
    """Return the ``bin`` folder of these conda-forge packages, such as ``["prometheus"]``."""
    if platform.system() not in ("Linux", "Darwin"):
        raise SandboxError(f"The local control plane does not run on {platform.system()}. {USE_KIND}")
    # The platform is part of the key because a home folder can be shared among unlike machines.
    key = hashlib.sha256(repr((sorted(specs), sys.platform, platform.machine())).encode()).hexdigest()[:12]
    cache = cache_folder()
    prefix = cache / "programs" / key
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            with _locked(cache, progress):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
                    _fetch(specs, prefix, cache, progress)
                    complete.touch()
        except OSError as error:
            raise SandboxError(
                f"Cannot install into {cache}: {error.strerror}. Set LEAFWISE_CACHE_DIR to another folder."
            ) from error
    return prefix / "bin"


@contextmanager
def _locked(cache: Path, progress: Progress) -> Iterator[None]:
    import fcntl  # Windows lacks it, and must get as far as the message about kind.

    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another install to finish")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _fetch(specs: Sequence[str], prefix: Path, cache: Path, progress: Progress) -> None:
    env = dict(os.environ)
    if find_spec("rattler") is None:
        env["PYTHONPATH"] = str(_install_rattler(cache, progress))
    progress(f"Installing from conda-forge, once, into {cache}")
    status = _run([sys.executable, "-P", fetch.__file__, str(prefix), str(cache), *specs], env, progress)
    if status == fetch.NOT_FOR_THIS_PLATFORM:
        here = f"{platform.system()} {platform.machine()}"
        raise SandboxError(f"conda-forge cannot supply {', '.join(specs)} for {here}. {USE_KIND}")
    if status != 0:
        raise SandboxError(
            f"The install from conda-forge failed (status {status}). Check the network and the disk."
        )


def _install_rattler(cache: Path, progress: Progress) -> Path:
    """Keeps the installer out of the operator's own environment, yet lets a plain install run the demo."""
    target = cache / "installer" / f"{sys.implementation.cache_tag}-{platform.machine()}"
    complete = target / ".complete"
    if not complete.exists():
        progress(f"Installing py-rattler with pip, once, into {cache}")
        shutil.rmtree(target, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
        env = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        if _run([*pip, "--target", str(target), RATTLER], env, progress) != 0:
            raise SandboxError(
                "The local control plane needs py-rattler, and pip could not fetch it. "
                "Install Leafwise with its extra: pip install '.[sandbox]'"
            )
        complete.touch()
    return target


def _run(command: Sequence[str], env: Mapping[str, str], progress: Progress) -> int:
    """Run an installer, passing on its output, and a sign of life when it is quiet."""
    with ProcessGroup() as group:
        process = group.start("install", command, env)
        started = last_word = time.monotonic()
        shown = 0
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(0.25)
            finished = not process.running
            lines = process.log().splitlines()
            if len(lines) == shown and time.monotonic() - last_word > 5:
                progress(f"  still downloading ({time.monotonic() - started:.0f} s)")
                last_word = time.monotonic()
            for line in lines[shown:]:
                progress(line)
                last_word = time.monotonic()
            shown = len(lines)
            if finished:
                return process.popen.returncode
