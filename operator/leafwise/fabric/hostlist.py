"""Slurm-style hostlists: ``gpu-[01-04,07],login``.

Written here because the well-kept libraries (python-hostlist, ClusterShell) are GPL and LGPL, and because a
list must be counted, and refused, before it is expanded.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from leafwise.api.fabric import MAX_NAME_LENGTH
from leafwise.fabric.errors import FabricError
from leafwise.fabric.names import natural_key

MAX_HOSTS = 100_000

HOST_NAME = re.compile(r"[A-Za-z0-9_.:-]+")
_PATTERN = re.compile(r"(?:\[[^\[\]]*\]|[^,\s])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


@dataclass(frozen=True, slots=True)
class _Run:
    numbers: range
    width: int


def expand(hostlist: str, limit: int = MAX_HOSTS) -> list[str]:
    """The hosts in the order written. ``limit`` is what remains of a fabric's ``MAX_HOSTS``."""
    hosts: list[str] = []
    for pattern in _PATTERN.findall(hostlist):
        hosts += _expand_pattern(pattern, limit - len(hosts))
    if not hosts:
        raise FabricError("the hostlist names no host")
    return hosts


def _expand_pattern(pattern: str, limit: int) -> list[str]:
    shown = repr(pattern if len(pattern) <= 60 else pattern[:57] + "...")
    parts = _BRACKETS.split(pattern)
    texts = parts[::2]
    if stray := HOST_NAME.sub("", "".join(texts)):
        cause = "an unmatched bracket" if stray[0] in "[]" else f"{stray[0]!r}, which no host name has"
        raise FabricError(f"hostlist {shown} has {cause}")
    brackets = [[_parse_run(item, shown) for item in part.split(",")] for part in parts[1::2]]
    widest = (max(max(run.width, len(str(run.numbers[-1]))) for run in runs) for runs in brackets)
    if sum(map(len, texts)) + sum(widest) > MAX_NAME_LENGTH:
        raise FabricError(f"hostlist {shown} has a name longer than {MAX_NAME_LENGTH} characters")
    if math.prod(sum(len(run.numbers) for run in runs) for runs in brackets) > limit:
        raise FabricError(f"hostlist {shown} takes the fabric past the limit of {MAX_HOSTS:,} hosts")
    choices = [
        [f"{number:0{run.width}}{text}" for run in runs for number in run.numbers]
        for runs, text in zip(brackets, texts[1:], strict=True)
    ]
    return [texts[0] + "".join(choice) for choice in itertools.product(*choices)]


def _parse_run(item: str, shown: str) -> _Run:
    match = _RANGE.fullmatch(item)
    if not match:
        raise FabricError(f"hostlist {shown} has {item[:40]!r} where a number or a range like 01-04 belongs")
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise FabricError(f"hostlist {shown} has the range {item.strip()}, which runs backwards")
    return _Run(range(first, last + 1), len(match[1]))


def compress(hosts: Iterable[str]) -> str:
    """A hostlist of exactly these hosts, folded on the last number of each name."""
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    patterns = []
    for host in set(hosts):
        if match := _LAST_NUMBER.fullmatch(host):
            families[match[1], match[3]].append(match[2])
        else:
            patterns.append(host)
    for (prefix, suffix), numbers in families.items():
        middle = numbers[0] if len(numbers) == 1 else f"[{','.join(_fold(numbers))}]"
        patterns.append(prefix + middle + suffix)
    return ",".join(sorted(patterns, key=natural_key))


def _fold(numbers: list[str]) -> Iterator[str]:
    first, *rest = sorted(numbers, key=lambda number: (len(number), number))
    last = first
    for number in [*rest, ""]:
        if number == f"{int(last) + 1:0{len(first)}}":
            last = number
        else:
            yield first if first == last else f"{first}-{last}"
            first = last = number
