"""A progress bar for the commands that simulate."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import click

_STEPS = 1000


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. On a terminal, the bar appears with the first call."""
    with ExitStack() as stack:
        bar = click.progressbar(
            length=_STEPS, label="Simulating", file=sys.stderr, hidden=not sys.stderr.isatty()
        )
        opened = cache(lambda: stack.enter_context(bar))

        def show(share: float) -> None:
            if steps := round(share * _STEPS) - opened().pos:
                bar.update(steps)

        yield show
