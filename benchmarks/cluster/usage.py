"""What the programs spend: CPU time and memory from /proc, and writes from the API server's own counters."""

import os
import re
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from leafwise.sandbox import Client

_WRITE = re.compile(
    r'^apiserver_request_total\{.*,resource="(\w+)".*,subresource="(\w*)",'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)',
    re.MULTILINE,
)
QUIET_SHARE = 0.15
_LOOK_SECONDS = 0.5


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def writes(client: Client) -> Counter[str]:
    """So far, by resource. The API server's own Lease is left out."""
    counts = Counter[str]()
    for resource, subresource, count in _WRITE.findall(client.open("GET", "/metrics").data.decode()):
        if resource != "leases":
            counts[f"{resource}/{subresource}".rstrip("/")] += int(float(count))
    return counts


def wait_until_quiet(pids: Mapping[str, int], share: float = QUIET_SHARE) -> None:
    """So that no run pays for what the last one left to do."""
    used = sum(map(cpu_seconds, pids.values()))
    while True:
        time.sleep(_LOOK_SECONDS)
        before, used = used, sum(map(cpu_seconds, pids.values()))
        if used - before < share * _LOOK_SECONDS:
            return
