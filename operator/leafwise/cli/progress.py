"""A progress bar for the commands that simulate."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import click

_STEPS = 1000


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share done. On a terminal, the bar appears with the first call."""
    with ExitStack() as stack:
        bar = partial(click.progressbar, length=_STEPS, label="Simulating", file=sys.stderr)
        opened = cache(lambda: stack.enter_context(bar(hidden=not sys.stderr.isatty())))

        def show(share: float) -> None:
            if steps := round(share * _STEPS) - opened().pos:
                opened().update(steps)

        yield show
