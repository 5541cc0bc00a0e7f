"""Reads what nccl-tests' all_reduce_perf prints, with whatever mpirun, srun or kubectl put around it."""

import re
from dataclasses import dataclass
from typing import NamedTuple

MAX_ROWS = 2000
_LONGEST_LINE = 1000

_NUMBER = r"\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_FIGURE = re.compile(_NUMBER)
_START = r"(?<![\w.,])(\d{1,15})\s+\d+\s+(?:[a-z]*(?:int|float)\w*|half|double|char|fp?8\w+)\s"
_ROW_START = re.compile(_START)
# Older releases print no root column. The check after a result is a count, an error or N/A.
_ROW = re.compile(
    rf"{_START}\s*(?:([a-z]+)\s+)?(?:(-1|\d+)\s+(?={_NUMBER}\s+{_NUMBER}\s+\d+\.\d))?"
    rf"({_NUMBER})\s+({_NUMBER})\s+({_NUMBER})\s+(\S+)(.*)"
)
_RANK = re.compile(r"#\s+Rank\s+(\d{1,9})\s.*?\bon\s+(\S+)\s+device\b")
_CPU_TIME = re.compile(r"\bcputime\s+algbw\b")
_PROGRAM = re.compile(r"Collective test starting: (\w+)")


class LogError(ValueError):
    """The message is for the user."""


class Sample(NamedTuple):
    size: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Log:
    samples: tuple[Sample, ...]
    """By size, the quickest time that it was given: noise only ever adds."""
    ranks: int
    nodes: int | None
    """None unless the log lists every rank."""


def read_log(text: str) -> Log:
    times: dict[int, float] = {}
    hosts: dict[int, str] = {}
    rates: list[tuple[float, float, int]] = []
    for number, line in enumerate(text.split("\n"), start=1):
        line = line[:_LONGEST_LINE]
        program, rank, row = _PROGRAM.search(line), _RANK.search(line), _ROW.search(line)
        if program and not program[1].startswith("all_reduce"):
            raise LogError(f"line {number}: this is {program[1]}; run all_reduce_perf")
        if _CPU_TIME.search(line):
            raise LogError(f"line {number}: its times are the CPU's, not the collective's; run without -C 1")
        if rank:
            hosts[int(rank[1])] = rank[2]
        elif row:
            size, seconds, algbw, busbw = _read_row(number, row)
            if size:
                times[size] = min(seconds, times.get(size, seconds))
                rates.append((algbw, busbw, number))
            if len(rates) > MAX_ROWS:
                raise LogError(f"line {number}: more than the limit of {MAX_ROWS} results")
        elif _ROW_START.search(line) and "NCCL" not in line:
            raise LogError(
                f"line {number}: this result is cut short or garbled: {' '.join(line.split())[:80]}"
            )
    if not times:
        raise LogError("no results found: expected the table that all_reduce_perf prints")
    ranks, nodes = _ranks_and_nodes(rates, hosts)
    return Log(samples=tuple(Sample(*each) for each in sorted(times.items())), ranks=ranks, nodes=nodes)


def _read_row(number: int, row: re.Match[str]) -> tuple[int, float, float, float]:
    size, operation, root, time, algbw, busbw, wrong, rest = row.groups()
    second_time, second_wrong = _in_place_result(int(size), rest.split())
    if operation in (None, "none") or root not in (None, "-1"):
        raise LogError(f"line {number}: this is not an all-reduce; run all_reduce_perf")
    if any(count and count.isdecimal() and count.strip("0") for count in (wrong, second_wrong)):
        raise LogError(f"line {number}: the test got wrong values, so its times cannot be trusted")
    seconds = min(float(time), float(second_time or time)) / 1e6
    if int(size) and not 0 < seconds < 1e6:
        raise LogError(f"line {number}: {seconds * 1e6:g} is not a time in microseconds")
    if int(size) and not _gives_rate(int(size), float(time), float(algbw)):
        raise LogError(
            f"line {number}: {float(time):g} us does not agree with {algbw} GB/s for {size} bytes, "
            "so these are not the columns of all_reduce_perf"
        )
    return int(size), seconds, float(algbw), float(busbw)


def _in_place_result(size: int, words: list[str]) -> tuple[str, str]:
    """The time and the check of a row's second result, or "" for both.

    Options such as -I 1 put columns of their own before it, so it is known by its arithmetic, not its place.
    """
    for time, algbw, busbw, check in zip(words, words[1:], words[2:], words[3:], strict=False):
        if not all(map(_FIGURE.fullmatch, (time, algbw, busbw))):
            continue
        if _gives_rate(size, float(time), float(algbw)) and _is_all_reduce(float(algbw), float(busbw)):
            return time, check
    return "", ""


def _is_all_reduce(algbw: float, busbw: float) -> bool:
    """Its busbw is between one and two times its algbw, give or take their rounding."""
    return algbw - 0.011 <= busbw <= 2 * algbw + 0.021


def _gives_rate(size: int, microseconds: float, algbw: float) -> bool:
    """algbw is the size over the time, to two places. A long time is printed with only two digits."""
    return microseconds > 0 and abs(size / microseconds / 1000 - algbw) <= 0.011 + 0.06 * algbw


def _ranks_and_nodes(rates: list[tuple[float, float, int]], hosts: dict[int, str]) -> tuple[int, int | None]:
    """busbw is algbw x 2(n-1)/n, which gives n where the list of ranks has been cut."""
    fastest, its_busbw, line = max(rates)
    if fastest < 0.1:
        raise LogError("no message is large enough to show a bandwidth: run with -b 8 -e 8G -f 2")
    factor = its_busbw / fastest

    def agrees(algbw: float, busbw: float, factor: float) -> bool:
        return abs(busbw - algbw * factor) <= 0.031  # Both are rounded to two places.

    if not _is_all_reduce(fastest, its_busbw):
        raise LogError(
            f"line {line}: busbw is {factor:.2f} x algbw, so this is no all-reduce of 2 or more ranks"
        )
    for algbw, busbw, other in rates:
        if not agrees(algbw, busbw, factor):
            raise LogError(f"lines {other} and {line} are from runs of different sizes: give one run")
    if hosts and max(hosts) + 1 == len(hosts) and agrees(fastest, its_busbw, 2 - 2 / len(hosts)):
        return len(hosts), len(set(hosts.values()))
    return max(2, round(2 / max(2 - factor, 1e-5))), None
