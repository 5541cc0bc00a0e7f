"""Job traces: `sacct` output, Leafwise's own CSV and the public traces. The header tells which it is."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.delimited import is_comment, plain
from leafwise.discovery.sources import InputFile, read_file
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.workload import MOST_JOBS, Job

T = TypeVar("T")

# Where a header has several names for one column, the first here is taken.
_NAMES = {
    "submit": (
        "submit",
        "submit_time",
        "submitted_time",
        "submission_time",
        "time_submit",
        "arrival_time",
        "creation_time",
        "timestamp",
    ),
    "duration": (
        "duration",
        "elapsedraw",
        "elapsed",
        "run_time",
        "duration_s",
        "duration_seconds",
        "run_time_s",
    ),
    "gpus": (
        "gpus",
        "num_gpus",
        "alloctres",
        "reqtres",
        "gpu_num",
        "num_gpu",
        "gpu_count",
        "n_gpus",
        "gpu_request",
    ),
    "start": ("start", "start_time", "time_start", "scheduled_time"),
    "end": ("end", "end_time", "time_end", "finish_time", "deletion_time"),
    "workers": ("worker_num",),
    "preemptible": ("preemptible",),
    "collective": ("collective",),
    "team": ("team", "account", "vc", "tenant", "organization", "cluster"),
    "id": ("jobid", "jobidraw"),
}
_REQUIRED = ("submit", "duration", "gpus")
_NO_TIME = ("", "none", "unknown", "nan", "null")
_MOST_LINES_ABOVE_HEADER = 20
_LONGEST_HEADER = 20_000
A_MOMENT = "seconds, or a time such as 2026-01-31T09:00:00"
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_ELAPSED = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")
_GPUS = re.compile(r"(?:^|,)gres/gpu(:[^=,]+)?=(\d+)")
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_ALL_TO_ALL = {"": False, "allreduce": False, "alltoall": True}


class Trace(NamedTuple):
    """The jobs read from a trace file."""

    jobs: list[Job]
    skipped: int
    """How many jobs were left out because they never ran, or had no GPU."""


class _Row(NamedTuple):
    place: str
    cells: Mapping[str, str]
    gpus_heading: str
    """The normalised heading of the GPU column, which tells how the GPUs are counted."""

    def read(self, column: str, parse: Callable[[str], T], expected: str) -> T:
        text = self.cells.get(column, "")
        try:
            return parse(text)
        except (ValueError, KeyError, OverflowError):
            raise SimulationError(
                f"{self.place}: {column} is {text[:40]!r}, and must be {expected}"
            ) from None


def read_lines(path: Path) -> InputFile:
    """A file of one record a line, within the limit. Raises SimulationError."""
    try:
        source = read_file(path)
    except DiscoveryError as error:
        raise SimulationError(str(error)) from None
    if source.text.count("\n") > MOST_JOBS:
        raise SimulationError(f"{source.name} has more than the limit of {MOST_JOBS:,} lines")
    return source


def read_trace(path: Path) -> Trace:
    """Reads a trace in any supported format. Raises SimulationError."""
    source = read_lines(path)
    listed = [_job(row) for row in _without_steps(_rows(source))]
    jobs = [job for job in listed if job.gpus and job.duration]
    if not jobs:
        raise SimulationError(f"{source.name} has no job that ran on a GPU")
    return Trace(jobs, len(listed) - len(jobs))


def _without_steps(rows: Iterable[_Row]) -> Iterator[_Row]:
    """Drops Slurm steps such as 123.batch, which repeat their job. Elsewhere a dot may be part of an ID."""
    seen = set()
    for row in rows:
        job, dot, _ = row.cells.get("id", "").partition(".")
        if not dot:
            seen.add(job)
        elif job in seen or "tres" in row.gpus_heading:
            continue
        yield row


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
        gpus_heading = plain(header[columns["gpus"]])
        last_needed = max(columns[name] for name in (*_REQUIRED, "start", "end") if name in columns)
        for cells in reader:
            if not "".join(cells).strip() or is_comment(cells) or cells == header:
                continue
            place = f"{source.name}, line {above + reader.line_num}"
            if len(cells) <= last_needed or any(cells[len(header) :]):
                raise SimulationError(f"{place}: {len(cells)} fields, where the header has {len(header)}")
            named = {name: cells[at].strip() for name, at in columns.items() if at < len(cells)}
            if delimiter == ";":
                check_no_grouped_digits(place, named)
            yield _Row(place, named, gpus_heading)
    except csv.Error as error:
        raise SimulationError(f"{source.name}, line {above + reader.line_num}: {error}") from None


def check_no_grouped_digits(place: str, cells: Mapping[str, str]) -> None:
    """Rejects an ambiguous number such as 1.000. Spreadsheets that separate cells with semicolons also put a
    point between the thousands.
    """
    for column, text in cells.items():
        if column not in ("id", "team") and _GROUPED_DIGITS.fullmatch(text):
            raise SimulationError(
                f"{place}: {column} is {text!r}, which could be {text.replace('.', '')} or {float(text):g}: "
                "save the numbers with no separator for thousands, or the file with commas between its cells"
            )


def _header(name: str, lines: list[str]) -> tuple[int, str, dict[str, int]]:
    """Finds the header, and returns how many lines are above it, its delimiter, and each column's index."""
    closest, missing = " has no header, and so", list(_REQUIRED)
    for index, line in enumerate(islice(lines, _MOST_LINES_ABOVE_HEADER)):
        for delimiter in "|,;\t":
            columns = _columns([plain(cell) for cell in line[:_LONGEST_HEADER].split(delimiter)])
            present = columns.keys() | ({"duration"} if columns.keys() >= {"start", "end"} else set())
            lacking = [column for column in _REQUIRED if column not in present]
            if not lacking:
                return index, delimiter, columns
            if len(lacking) < len(missing):
                closest, missing = f", line {index + 1} has", lacking
    wanted = " or for ".join(f"{column} (such as {', '.join(_NAMES[column][:4])})" for column in missing)
    raise SimulationError(
        f"{name}{closest} no column for {wanted}. For Slurm, give the output of "
        "`sacct -aXP -o JobID,Submit,Elapsed,AllocTRES`"
    )


def _columns(headings: list[str]) -> dict[str, int]:
    columns = {}
    for column, names in _NAMES.items():
        found = [headings.index(name) for name in map(plain, names) if name in headings]
        if found and not (column in ("start", "end") and "duration" in columns):
            columns[column] = found[0]
    return columns


def _job(row: _Row) -> Job:
    return Job(
        row.read("submit", moment, A_MOMENT),
        _duration(row),
        _gpus(row),
        row.read("preemptible", lambda text: _BOOLEANS[text.lower()] if text else None, "true or false"),
        row.read("collective", lambda text: _ALL_TO_ALL[text.lower()], "AllReduce or AllToAll"),
        row.cells.get("team", ""),
    )


def _duration(row: _Row) -> float:
    """The job's run time in seconds. 0 for a job that has not both started and ended."""
    if "duration" in row.cells:
        return row.read("duration", _seconds, "seconds, or [DAYS-]HH:MM:SS")
    if row.cells["start"].lower() in _NO_TIME or row.cells["end"].lower() in _NO_TIME:
        return 0
    start = row.read("start", moment, A_MOMENT)
    return row.read("end", lambda text: number(moment(text) - start), "a time after the start")


def _gpus(row: _Row) -> int:
    if "tres" in row.gpus_heading:
        return row.read("gpus", _allocated_gpus, "a whole number")
    if row.gpus_heading == "gpurequest" and "workers" in row.cells:
        # Alibaba gives each worker's request, which may be a share of a GPU.
        return math.ceil(row.read("gpus", number, "a number") * row.read("workers", _count, "a whole number"))
    return row.read("gpus", _count, "a whole number")


def number(text: str | float) -> float:
    value = float(text)
    if not 0 <= value < 1e12:
        raise ValueError(text)
    return value


def moment(text: str) -> float:
    try:
        return number(text)
    except ValueError:
        when = datetime.fromisoformat(text.removesuffix(" UTC"))
        return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()


def _seconds(text: str) -> float:
    if match := _ELAPSED.fullmatch(text):
        return sum(
            float(part or 0) * unit for part, unit in zip(match.groups(), (86_400, 3600, 60, 1), strict=True)
        )
    return number(text)


def _allocated_gpus(text: str) -> int:
    """The GPU count in a Slurm TRES list, which has the total and may have each model of GPU beside it."""
    counts = [(model, int(count)) for model, count in _GPUS.findall(text)]
    return sum(count for model, count in counts if not model) or sum(count for _, count in counts)


def _count(text: str) -> int:
    if not number(text).is_integer():
        raise ValueError(text)
    return int(float(text))
