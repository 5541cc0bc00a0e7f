"""The one place where input is read and decoded, so that every reader sees plain text with plain newlines."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from leafwise.discovery.cables import DiscoveryError

MAX_BYTES = 128 * 2**20
STANDARD_INPUT = "standard input"

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
_BYTE_ORDER_MARKS = {  # UTF-32's marks begin like UTF-16's, so they go first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str
    """What messages call it."""
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its number, and without the space around it."""
        return enumerate(map(str.strip, self.text.split("\n")), start=1)


def read_argument(file: str) -> InputFile:
    """As a command line names it: `-` is standard input."""
    return read_stream(STANDARD_INPUT, sys.stdin.buffer) if file == "-" else read_file(Path(file))


def read_file(path: Path) -> InputFile:
    try:
        with path.open("rb") as stream:
            return read_stream(str(path), stream)
    except OSError as error:
        raise DiscoveryError(f"{path}: {error.strerror or error}") from None


def read_stream(name: str, stream: BinaryIO) -> InputFile:
    data = stream.read(MAX_BYTES + 1)
    if data.startswith(_GZIP_MAGIC) and len(data) <= MAX_BYTES:
        data = _gunzip(name, data)
    if len(data) > MAX_BYTES:
        raise DiscoveryError(f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if data.startswith(_ZIP_MAGIC):
        raise DiscoveryError(f"{name} is a workbook or a zip archive: save the sheet as CSV, or unpack it")
    text = _TERMINAL_ESCAPE.sub("", data.decode(_encoding(data), errors="replace"))
    # A node description may hold a stray byte or two, so one odd character does not make a file binary.
    head = text[:4096]
    if len(_CONTROL_CHARACTER.findall(head)) > len(head) / 50:
        raise DiscoveryError(f"{name} is binary, not text")
    text = re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").replace("\xa0", " ")
    if not text.strip():
        raise DiscoveryError(f"{name} is empty")
    return InputFile(name, text)


def _gunzip(name: str, data: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            return stream.read(MAX_BYTES + 1)
    except EOFError:
        raise DiscoveryError(f"{name} is truncated: its gzip stream ends early") from None
    except (OSError, zlib.error) as error:
        raise DiscoveryError(f"{name} is a damaged gzip file: {error}") from None


def _encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows as a zero in every other byte.
    even, odd = data[0:200:2], data[1:200:2]
    if all(even) and odd.count(0) > len(odd) / 2:
        return "utf-16-le"
    if all(odd) and even.count(0) > len(even) / 2:
        return "utf-16-be"
    return "utf-8"
