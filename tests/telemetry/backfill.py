"""Writes the past into a Prometheus by remote write, since conda-forge's package has no promtool to do it."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import requests


class Samples(NamedTuple):
    labels: Mapping[str, str]
    points: Sequence[tuple[int, float]]
    """Seconds and value. Prometheus refuses what is over an hour older than its newest."""


def backfill(url: str, history: Iterable[Samples]) -> None:
    message = bytearray()
    for labels, points in history:
        names = (
            _field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in sorted(labels.items()) if v
        )
        values = (_field(2, b"\x09" + struct.pack("<d", v) + b"\x10" + _varint(t * 1000)) for t, v in points)
        message += _field(1, b"".join((*names, *values)))
        if len(message) > 2**22:
            _send(url, message)
            message.clear()
    if message:
        _send(url, message)


def _send(url: str, message: bytearray) -> None:
    # Snappy allows one literal with nothing compressed.
    body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    answer = requests.post(f"{url}/api/v1/write", body, timeout=60)
    assert answer.ok, answer.text


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
