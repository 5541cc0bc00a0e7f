"""Job traces: the Philly CSV, `sacct` output, and Leafwise's own CSV. The header tells which it is."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import InputFile, read_file
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.workload import MOST_JOBS, Job

T = TypeVar("T")

_NAMES = {
    "submit": ("submit", "timestamp"),
    "duration": ("duration", "elapsedraw", "elapsed"),
    "gpus": ("gpus", "num_gpus", "alloctres", "reqtres"),
    "preemptible": ("preemptible",),
    "collective": ("collective",),
    "id": ("jobid", "jobidraw"),
}
_REQUIRED = ("submit", "duration", "gpus")
_MOST_LINES_ABOVE_HEADER = 20
_ELAPSED = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")
_GPUS = re.compile(r"(?:^|,)gres/gpu(:[^=,]+)?=(\d+)")
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_ALL_TO_ALL = {"": False, "allreduce": False, "alltoall": True}


class Trace(NamedTuple):
    jobs: list[Job]
    skipped: int
    """Jobs that never ran, or had no GPU."""


class _Row(NamedTuple):
    place: str
    cells: Mapping[str, str]
    from_slurm: bool

    def read(self, column: str, parse: Callable[[str], T], expected: str) -> T:
        text = self.cells.get(column, "")
        try:
            return parse(text)
        except (ValueError, KeyError, OverflowError):
            raise SimulationError(
                f"{self.place}: {column} is {text[:40]!r}, and must be {expected}"
            ) from None


def read_trace(path: Path) -> Trace:
    try:
        source = read_file(path)
    except DiscoveryError as error:
        raise SimulationError(str(error)) from None
    if source.text.count("\n") > MOST_JOBS:
        raise SimulationError(f"{source.name} has more than the limit of {MOST_JOBS:,} lines")
    # A step such as 123.batch repeats its job.
    listed = [_job(row) for row in _rows(source) if "." not in row.cells.get("id", "")]
    jobs = [job for job in listed if job.gpus and job.duration]
    if not jobs:
        raise SimulationError(f"{source.name} has no job that ran on a GPU")
    return Trace(jobs, len(listed) - len(jobs))


def _rows(source: InputFile) -> Iterator[_Row]:
    lines = source.text.split("\n")
    above, delimiter, columns = _header(source.name, lines)
    # sacct quotes nothing, and a job's name may hold a quote.
    reader = csv.reader(
        lines[above:],
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if delimiter == "|" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
    )
    try:
        header = next(reader)
        from_slurm = "tres" in header[columns["gpus"]].lower()
        for cells in reader:
            if not "".join(cells).strip() or cells[0].startswith("#") or cells == header:
                continue
            place = f"{source.name}, line {above + reader.line_num}"
            if len(cells) <= max(columns[name] for name in _REQUIRED) or any(cells[len(header) :]):
                raise SimulationError(f"{place}: {len(cells)} fields, where the header has {len(header)}")
            yield _Row(
                place,
                {name: cells[at].strip() for name, at in columns.items() if at < len(cells)},
                from_slurm,
            )
    except csv.Error as error:
        raise SimulationError(f"{source.name}, line {above + reader.line_num}: {error}") from None


def _header(name: str, lines: list[str]) -> tuple[int, str, dict[str, int]]:
    for index, line in enumerate(islice(lines, _MOST_LINES_ABOVE_HEADER)):
        for delimiter in "|,;\t":
            cells = [cell.strip(" \"'").lower().replace(" ", "_") for cell in line.split(delimiter)]
            columns = {
                column: found[0]
                for column, names in _NAMES.items()
                if (found := [cells.index(each) for each in names if each in cells])
            }
            if all(column in columns for column in _REQUIRED):
                return index, delimiter, columns
    raise SimulationError(
        f"{name} has no header with the columns submit, duration and gpus. For Slurm, give the output of "
        "`sacct -aXP -o JobID,Submit,Elapsed,AllocTRES`"
    )


def _job(row: _Row) -> Job:
    return Job(
        row.read("submit", _moment, "seconds, or a time such as 2026-01-31T09:00:00"),
        row.read("duration", _seconds, "seconds, or [DAYS-]HH:MM:SS"),
        row.read("gpus", _allocated_gpus if row.from_slurm else _count, "a whole number"),
        row.read("preemptible", lambda text: _BOOLEANS[text.lower()] if text else None, "true or false"),
        row.read("collective", lambda text: _ALL_TO_ALL[text.lower()], "AllReduce or AllToAll"),
    )


def _number(text: str) -> float:
    number = float(text)
    if not 0 <= number < 1e12:
        raise ValueError(text)
    return number


def _moment(text: str) -> float:
    try:
        return _number(text)
    except ValueError:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _seconds(text: str) -> float:
    if match := _ELAPSED.fullmatch(text):
        return sum(
            float(part or 0) * unit for part, unit in zip(match.groups(), (86_400, 3600, 60, 1), strict=True)
        )
    return _number(text)


def _allocated_gpus(text: str) -> int:
    """Slurm lists the total, and may list each model of GPU beside it."""
    counts = [(model, int(count)) for model, count in _GPUS.findall(text)]
    return sum(count for model, count in counts if not model) or sum(count for _, count in counts)


def _count(text: str) -> int:
    if not _number(text).is_integer():
        raise ValueError(text)
    return int(float(text))
