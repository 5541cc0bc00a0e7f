"""The demo's voice: numbered steps that fit 80 columns."""

import re
import textwrap
from collections.abc import Iterable
from itertools import count

import click

WIDTH = 80
INDENT = "   "


class Narrator:
    def __init__(self) -> None:
        self._steps = count(1)

    def step(self, title: str) -> None:
        click.secho(f"\n{next(self._steps)}. {title}", bold=True)

    def say(self, text: str) -> None:
        click.echo(
            textwrap.fill(
                text, WIDTH, initial_indent=INDENT, subsequent_indent=INDENT, break_on_hyphens=False
            )
        )

    def command(self, line: str, continued: Iterable[str] = ()) -> None:
        click.secho("\n".join([f"{INDENT}$ {line}", *continued]), fg="green")

    def show(self, lines: Iterable[str], indent: str = INDENT) -> None:
        for line in lines:
            click.echo(f"{indent}{line}".rstrip())

    def table(self, text: str) -> None:
        """Show kubectl's table without the columns that would wrap."""
        rows = text.splitlines()
        room = WIDTH - len(INDENT)
        if max(map(len, rows)) > room:
            room = max(gap.start(1) for gap in re.finditer(r"(   )\S", rows[0]) if gap.start(1) <= room)
        self.show(row[:room] for row in rows)
