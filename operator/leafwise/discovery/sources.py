"""The one place where input is read, bounded and decoded.

Every reader therefore sees plain text with plain newlines, and no more of it than fits in memory.
"""

import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import chardet

from leafwise.discovery.cables import DiscoveryError

MAX_BYTES = 128 * 2**20
MAX_LINES = 4_000_000
MAX_LINE_LENGTH = 8 * 2**20
"""Compact JSON puts a whole document on one line."""
STANDARD_INPUT = "standard input"

_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\x03\x04"
# Left to choose among all code pages, a detector takes a short Western file for an Asian one.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07|[()][0-9A-B]|[=>])")
# Joined files have one in the middle. The second form is how Windows-1252 shows it.
_BYTE_ORDER_MARK = re.compile("\ufeff|\xef\xbb\xbf")
_MARKDOWN_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_NOT_ASCII = re.compile(r".?[^\x00-\x7f]{1,256}")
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
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    # A byte that cannot be decoded is spelled out, so that two names that differ in it stay different.
    text = _TERMINAL_ESCAPE.sub("", data.decode(encoding or "utf-8", errors="backslashreplace"))
    # A node description may hold a stray byte or two, so one odd character does not make a file binary.
    head = text[:4096]
    if len(_CONTROL_CHARACTER.findall(head)) > len(head) / 50:
        raise DiscoveryError(f"{name} is binary, not text")
    _check_line_count(name, max(text.count("\n"), text.count("\r") // 2))
    text = re.sub(r"\r+\n?", "\n", text).replace("\xa0", " ")
    if not text.isascii():
        text = _composed(_BYTE_ORDER_MARK.sub("", text))
    if "```" in text:
        text = _MARKDOWN_FENCE.sub("", text)
    if not text.strip():
        raise DiscoveryError(f"{name} is empty")
    _check_line_count(name, text.count("\n"))
    _check_line_lengths(name, text)
    return InputFile(name, text)


def _gunzip(name: str, data: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            return stream.read(MAX_BYTES + 1)
    except EOFError:
        raise DiscoveryError(f"{name} is truncated: its gzip stream ends early") from None
    except (OSError, zlib.error) as error:
        raise DiscoveryError(f"{name} is a damaged gzip file: {error}") from None


def _composed(text: str) -> str:
    """Unicode has two forms of an accent. It goes piece by piece, as a long run takes quadratic time."""
    return _NOT_ASCII.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def _check_line_count(name: str, lines: int) -> None:
    if lines > MAX_LINES:
        raise DiscoveryError(f"{name} has more than the limit of {MAX_LINES:,} lines")


def _check_line_lengths(name: str, text: str) -> None:
    start = 0
    while len(text) - start > MAX_LINE_LENGTH:
        newline = text.rfind("\n", start, start + MAX_LINE_LENGTH + 1)
        if newline < 0:
            number = text.count("\n", 0, start) + 1
            raise DiscoveryError(
                f"{name}: line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters"
            )
        start = newline + 1
