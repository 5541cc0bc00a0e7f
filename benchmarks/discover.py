"""Time and memory of `leafwise discover` on generated 8-rail dumps, and the operator's cost of discovery.

It exits with 1 if 5,000 nodes take over 10 s or 500 MB, or if the time per node grows by more than half.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from leafwise.api.link_report import Port
from leafwise.discovery import reports
from leafwise.discovery.assemble import fabric_spec
from leafwise.discovery.selection import select_ports
from leafwise.fabric.audit import audit
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised

SIZES = (1260, 2500, 5000, 10_000)
NODES_PER_GROUP = 20
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE_DUMP = """
import sys
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
print(write_dump(rail_optimised(int(sys.argv[1]), int(sys.argv[2]), 8, 8)))
"""


def measure(nodes: int, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole command."""
    dump, fabric = folder / "dump", folder / "fabric.yaml"
    with dump.open("w") as output:
        shape = (str(nodes // NODES_PER_GROUP), str(NODES_PER_GROUP))
        subprocess.run([sys.executable, "-c", WRITE_DUMP, *shape], stdout=output, check=True)
    started = time.perf_counter()
    with fabric.open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", "leafwise", "discover", dump], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"discover failed on {nodes} nodes")
    cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(
        f"{nodes:6} nodes: dump {dump.stat().st_size / 1e6:.1f} MB, {cpu:.1f} CPU-s, "
        f"{time.perf_counter() - started:.1f} s, peak {megabytes:.0f} MB, "
        f"YAML {fabric.stat().st_size / 1e3:.0f} kB"
    )
    return cpu, megabytes


def rediscover(nodes: int) -> None:
    """What the operator does when one agent reports a change."""
    truth = build_graph("f", rail_optimised(nodes // NODES_PER_GROUP, NODES_PER_GROUP, 8, 8))
    uplinks = {
        each.spine: tuple(f"{each.spine}-{n}" for n in range(20)) for each in truth.attachments.values()
    }
    found = {
        host: [
            Port(device=device, transport="InfiniBand", leaf=leaf, gbps=400, uplinks=uplinks[each.spine])
            for device, leaf in zip(each.devices, each.leaves, strict=True)
        ]
        for host, each in truth.attachments.items()
    }
    started = time.process_time()
    graph = build_graph("f", fabric_spec(select_ports(reports.read(found, None, by_device=False))))
    if audit(graph) or graph.groups != truth.groups:
        sys.exit("the reports gave another fabric")
    print(f"{nodes:6} agents' reports to an audited graph: {time.process_time() - started:.1f} CPU-s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = {nodes: measure(nodes, Path(folder)) for nodes in SIZES}
    rediscover(5000)
    cpu, megabytes = results[5000]
    growth = (results[10_000][0] / 10_000) / (results[2500][0] / 2500)
    print(f"time per node at 10,000 nodes against 2,500: {growth:.2f}x")
    sys.exit(cpu > 10 or megabytes > 500 or growth > 1.5)


if __name__ == "__main__":
    main()
