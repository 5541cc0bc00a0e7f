"""JSON from the API server, which stores nesting ten times deeper than a parser will follow."""

import re

import orjson

from leafwise.api.base import Json

# Well past the limit on a spec, so that a record which was cut here is still seen to be too deep.
_DEEPEST = 128
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


def decode(data: bytes) -> Json:
    """Raises orjson.JSONDecodeError. One object that is too deep does not spoil the list that it is in."""
    try:
        decoded: Json = orjson.loads(data)
    except orjson.JSONDecodeError:
        decoded = orjson.loads(_cut_off(data))
    return decoded


def _cut_off(data: bytes) -> bytes:
    """The same text, with null in the place of whatever is nested deeper than the limit."""
    parts, depth, kept_from = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                parts += [data[kept_from : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                kept_from = token.end()
            depth -= 1
    return b"".join([*parts, data[kept_from:]])
