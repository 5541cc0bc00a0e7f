"""Someone who types a page's commands into a shell, and expects to see what the page shows."""

import re
import subprocess
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

from leafwise.sandbox import WaitTimeout, wait_for
from tests.docs.manual import Step, steps
from tests.docs.not_run import NOT_RUN
from tests.support.paths import ROOT

_ONLY_LOOKS = re.compile(r"kubectl get |leafwise (map|explain|plan|teams)\b")


class Reader:
    def __init__(self, folder: Path, environment: Mapping[str, str], *, compares: bool = True) -> None:
        """`folder` is made to look like the top of a checkout."""
        self._folder, self._compares = folder, compares
        self._environment = {**environment, "PATH": f"{sysconfig.get_path('scripts')}:{environment['PATH']}"}
        for name in ("charts", "crds", "examples"):
            (folder / name).symlink_to(ROOT / name)

    def follow(
        self, page: Path, before: Mapping[str, Callable[[], object]] | None = None, section: str = ""
    ) -> None:
        """`before` plays what the world does meanwhile, by the beginning of the command that awaits it."""
        for step in steps(page, section):
            if step.command.startswith(tuple(NOT_RUN)):
                continue
            for beginning, event in (before or {}).items():
                if step.command.startswith(beginning):
                    event()
            self.take(step)

    def take(self, step: Step) -> None:
        outputs = []

        def works() -> bool:
            done = subprocess.run(
                ["bash", "-e", "-o", "pipefail", "-c", step.command],
                cwd=self._folder,
                env=self._environment,
                input=step.stdin,
                capture_output=True,
                text=True,
                timeout=90,
            )
            outputs.append(done.stdout + done.stderr)
            compared = self._compares and step.shown.strip()
            return done.returncode == 0 and (not compared or step.agrees_with(done.stdout))

        try:
            # The operator may be a moment behind, so a reader looks again.
            if wait_for(works, timeout=30) if _ONLY_LOOKS.match(step.command) else works():
                return
        except WaitTimeout:
            pass
        except subprocess.TimeoutExpired:
            outputs.append("(it did not end)")
        pytest.fail(
            f"{step.place}: {step.command}\nThe page shows:\n{step.shown}\nIt printed:\n{outputs[-1]}\n"
            "Mend the page, or give the reason why it cannot run in tests/docs/not_run.py.",
            pytrace=False,
        )
