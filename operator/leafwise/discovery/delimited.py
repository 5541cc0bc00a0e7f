"""CSV and its relatives as spreadsheets save them: any usual delimiter, with a title above the headings."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import InputFile

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MOST_COLUMNS = 1000
_TOTALS = re.compile(r"(grand |sub-?)?(totals?|sum|count):?( [0-9][0-9.,']*( [a-z]+)?)+", re.IGNORECASE)
_RULE = re.compile(r"[-:=+]*")
_FORMULA_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    names: list[str]
    """The cells in their ``plain`` form."""

    def column(self, names: Sequence[str]) -> int | None:
        """The index of the first of these headings that it has."""
        return next((self.names.index(name) for name in map(plain, names) if name in self.names), None)


@lru_cache(maxsize=2048)
def plain(heading: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def possible_headers(source: InputFile) -> Iterator[Header]:
    """Each of the first lines, split at each delimiter."""
    lines = list(enumerate(itertools.islice(io.StringIO(source.text[:1_000_000]), _MOST_TITLE_ROWS), start=1))
    # Spaces come last: a title may read like a heading, and tabs are often turned into them.
    for delimiters in (_DELIMITERS, " "):
        for (number, line), delimiter in itertools.product(lines, delimiters):
            cells = [" ".join(cell.split()) for cell in _cells(line, delimiter)]
            yield Header(number, delimiter, cells, [plain(cell) for cell in cells[:_MOST_COLUMNS]])


def is_comment(cells: list[str]) -> bool:
    """A spreadsheet's error value, such as #N/A, starts with the same sign and is none."""
    return cells[0].startswith("#") and not _FORMULA_ERROR.fullmatch(cells[0].strip())


def rows(source: InputFile, header: Header) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and cells. Empty rows, rules, comments and repeats of the headings are passed over."""
    for number, cells in _records(source, header):
        if not (all(map(_RULE.fullmatch, cells)) or cells == header.cells or is_comment(cells)):
            yield f"{source.name}: line {number}", cells


def check_width(place: str, cells: list[str], header: Header, needed: int) -> None:
    width = len(header.cells)
    misaligned = len(cells) != width if header.delimiter == " " else any(cells[width:])
    if len(cells) < needed or misaligned:
        raise DiscoveryError(
            f"{place} is truncated or damaged: it has {len(cells)} cell(s) for {width} headings"
        )


def is_totals(cells: list[str], column: int) -> bool:
    """Whether it is a row of totals, whose word comes first or stands in this column."""
    orders = (cells, cells[column:] + cells[:column])
    return any(_TOTALS.fullmatch(" ".join(filter(None, each))) for each in orders)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _records(source: InputFile, header: Header) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(source.text), header.line, None)
    if header.delimiter == " ":
        yield from enumerate((line.split() for line in lines), start=header.line + 1)
        return
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield header.line + reader.line_num, [" ".join(cell.split()) for cell in cells]
    except csv.Error as error:
        number = header.line + reader.line_num
        raise DiscoveryError(f"{source.name}: line {number} is truncated or damaged: {error}") from None
