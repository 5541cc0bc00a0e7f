"""How many cores this process may use, which in a container or a batch job is fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores of its CPU affinity, or as many as its cgroups' CPU limits allow if those are fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *filter(None, map(_limit, _cgroups(root)))])


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of its CPU cgroup and of all above it. In a container only the top one may exist."""
    lines: list[str] = []
    with suppress(OSError):
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _limit(cgroup: Path) -> int | None:
    """In cores, rounded up. No limit is written `max` in cgroup v2, and -1 in v1."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
