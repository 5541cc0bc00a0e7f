"""The reader of ``topology.dot``: the cable plan of Cumulus' Prescriptive Topology Manager and NVIDIA Air.

It is Graphviz's language, of which a plan uses little: an edge is a cable, and a node may have a
``function``. pydot would add a dependency, and a recursive parser that nesting can overflow.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leafwise.discovery import ends
from leafwise.discovery.cables import CableSurvey, DiscoveryError
from leafwise.discovery.ends import End, LeftOut, Link
from leafwise.discovery.roles import DeviceRole, role_by_name
from leafwise.discovery.sources import InputFile

SIGNATURE = re.compile(
    r'^[ \t]{0,40}(strict[ \t]{1,8})?(di)?graph\b[ \t]{0,8}("[^"\n]{0,200}"|[\w.-]{1,200})?\s{0,40}\{',
    re.IGNORECASE | re.MULTILINE,
)

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|\#[^\n]*|/\*.*?(?:\*/|\Z))
    |"(?P<quoted>(?:[^"\\]++|\\.)*+)"
    |(?P<word>(?:[\w./]|-(?![->]))++)
    |(?P<mark>--|->|.)""",
    re.VERBOSE | re.DOTALL,
)
_EDGE = ("--", "->")


class _Token(NamedTuple):
    mark: str
    """The punctuation, or "" for a name."""
    name: str
    line: int


def read(sources: Sequence[InputFile], hosts: Sequence[str]) -> CableSurvey:
    return ends.survey([link for source in sources for link in _Graph(source).links()], LeftOut(), hosts)


def _tokens(source: InputFile, start: int) -> Iterator[_Token]:
    line = source.text.count("\n", 0, start) + 1
    for match in _TOKEN.finditer(source.text, start):
        if not match["space"]:
            yield _Token(
                match["mark"] or "", " ".join((match["quoted"] or match["word"] or "").split()), line
            )
        line += match[0].count("\n")


class _Graph:
    """Reads one file's statements, with one token of look-ahead."""

    def __init__(self, source: InputFile) -> None:
        opening = SIGNATURE.search(source.text)
        assert opening is not None
        self._source = source
        self._tokens = _tokens(source, opening.end())
        self._token = _Token("{", "", 0)
        self._roles: dict[str, DeviceRole | None] = {}

    def links(self) -> list[Link]:
        links: list[Link] = []
        depth = 0
        while True:
            depth += {"{": 1, "}": -1}.get(self._token.mark, 0)
            if depth == 0:
                break
            if self._token.mark in ("{", "}", ";", ","):
                self._advance()
            else:
                links += self._statement()
        # What follows is usually a shell prompt. Edges and another brace mean that one came too early.
        edge = next((token for token in self._tokens if token.mark == "--"), None)
        if edge and any(token.mark == "}" for token in self._tokens):
            raise DiscoveryError(f"{self._source.name}: line {edge.line} has a cable after the graph's end")
        return [Link(self._with_role(near), self._with_role(far), place) for near, far, place in links]

    def _with_role(self, end: End) -> End:
        return end._replace(role=self._roles.get(end.device))

    def _statement(self) -> list[Link]:
        place = f"{self._source.name}: line {self._token.line}"
        first = near = self._end()
        if self._accept("="):
            self._name()
            return []
        links = []
        while self._accept(*_EDGE):
            far = self._end()
            links.append(Link(near, far, place))
            near = far
        attributes = self._attributes()
        if not links and "function" in attributes:
            self._roles[first.device] = role_by_name(attributes["function"])
        return links

    def _end(self) -> End:
        device = self._name()
        if not self._accept(":"):
            # Some plans quote the device and the port together.
            device, _, port = device.partition(":")
            return End(device, port)
        port = self._name()
        if self._accept(":"):
            self._name()  # Where a drawing attaches the edge.
        return End(device, port)

    def _attributes(self) -> dict[str, str]:
        attributes = {}
        while self._accept("["):
            while not self._accept("]"):
                token = self._advance()
                if not token.mark and self._accept("="):
                    attributes[token.name.lower()] = self._token.name
        return attributes

    def _name(self) -> str:
        token = self._token
        if token.mark:
            raise DiscoveryError(
                f"{self._source.name}: line {token.line} is truncated or wrong: it has {token.mark!r} "
                'where a name belongs. A cable is "leaf1":"swp1" -- "gpu01":"eth1"'
            )
        return self._advance().name

    def _accept(self, *marks: str) -> bool:
        if self._token.mark not in marks:
            return False
        self._advance()
        return True

    def _advance(self) -> _Token:
        """Moves on, and returns the token that it was at."""
        current, following = self._token, next(self._tokens, None)
        if following is None:
            raise DiscoveryError(f"{self._source.name} is truncated: the graph has no closing brace")
        self._token = following
        return current
