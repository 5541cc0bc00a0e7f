"""Waiting on a condition, with a failure that says what was last seen."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

from leafwise.sandbox.errors import SandboxError

T = TypeVar("T")


class WaitTimeout(SandboxError):
    pass


def wait_for(
    condition: Callable[[], T | None],
    what: str | None = None,
    *,
    timeout: float = 60,
    not_yet: tuple[type[Exception], ...] = (),
) -> T:
    """Return the first true value of ``condition``. An exception listed in ``not_yet`` counts as false."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        error = None
        try:
            if value := condition():
                return value
            outcome = f"returned {value!r}"
        except not_yet as raised:
            error, outcome = raised, f"raised {type(raised).__name__}: {raised}"
        if time.monotonic() >= deadline:
            awaited = what or _source_of(condition)
            raise WaitTimeout(f"Waited {timeout:g} s for {awaited}; the last check {outcome}") from error
        time.sleep(pause)
        pause = min(pause * 1.5, 0.3)


def _source_of(condition: Callable[[], object]) -> str:
    try:
        return f"`{' '.join(inspect.getsource(condition).split())}`"
    except (OSError, TypeError):
        return repr(condition)
