"""Plain text for a terminal of 80 columns."""

import textwrap
from collections.abc import Iterable

WIDTH = 80


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """The text as lines, with prefixes for the first and the rest.

    A name is broken only if it is longer than a line.
    """
    rest = " " * len(first) if rest is None else rest
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def shortened(name: str, width: int) -> str:
    """The name cut to `width` by dropping its middle, since names tend to differ at their ends."""
    head = (width - 1) // 2
    return name if len(name) <= width else f"{name[:head]}~{name[head + 1 - width :]}"


def printable(lines: Iterable[str]) -> str:
    """The lines joined, with control characters replaced.

    A message can quote a container's termination message, which must not control the terminal.
    """
    return "\n".join("".join(c if c.isprintable() else "?" for c in line.rstrip()) for line in lines)


def duration(seconds: float) -> str:
    seconds = max(round(seconds), 0)
    if seconds < 120:
        return f"{seconds} s"
    minutes = round(seconds / 60)
    return (
        f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    )
