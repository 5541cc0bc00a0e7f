"""The manual's pages, read as the commands and manifests that a reader would run, in order."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_SHELLS = ("sh", "bash", "shell")
# What differs from run to run: times, ages, and time that is left.
_UNSTABLE = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b(?:\d+[dhms])+(?!\S)|\b(?:\d+ h )?\d+ (?:min|h)\b")


class Step(NamedTuple):
    place: str
    command: str
    shown: str = ""
    """The output that the page shows."""
    stdin: str = ""

    def agrees_with(self, output: str) -> bool:
        """White space and what is unstable do not count, and a line of `...` stands for any lines."""
        parts = re.split(r"^ *\.\.\.$", self.shown, flags=re.MULTILINE)
        return bool(re.fullmatch(".*".join(re.escape(_stable(part)) for part in parts), _stable(output)))


def _stable(text: str) -> str:
    return _UNSTABLE.sub("*", " ".join(text.split()))


def steps(page: Path, section: str = "") -> Iterator[Step]:
    """The steps of the whole page, or of the section that has this second-level heading."""
    text = page.read_text()
    start = text.index(f"\n## {section}\n") if section else 0
    end = f"{text}\n## ".index("\n## ", start + 1) if section else len(text)
    for block in _BLOCK.finditer(text, start, end):
        indent, language, body = block.groups()
        place = f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}"
        body = re.sub(rf"^{indent}", "", body, flags=re.MULTILINE)
        if language == "yaml" and any("apiVersion" in (each or ()) for each in yaml.safe_load_all(body)):
            yield Step(place, "kubectl apply -f -", stdin=body)
        elif language in _SHELLS:
            while body.strip():
                command, body = _first_command(body)
                if not command.startswith("#"):
                    yield Step(place, command)
        elif language == "console":
            for part in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                yield Step(place, *_first_command(part))


def _first_command(text: str) -> tuple[str, str]:
    """It goes on past a backslash, and to the end of an open quote."""
    lines = text.lstrip().splitlines()
    for count in range(1, len(lines) + 1):
        command = "\n".join(lines[:count])
        try:
            shlex.split(command, comments=True)
        except ValueError:
            continue
        return command, "\n".join(lines[count:])
    raise ValueError(f"this command never ends: {text}")
