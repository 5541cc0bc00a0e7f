"""NVLink domains for a fabric that is read from a file, where no Node's label names them."""

from collections import Counter
from collections.abc import Iterable

from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import natural_key


def racks(graph: FabricGraph, hosts: Iterable[str], size: int) -> dict[str, str]:
    """Each host's domain. Within a leaf group, each run of `size` hosts in name order is one."""
    seen = Counter[str]()
    numbers: dict[tuple[str, int], int] = {}
    domains = {}
    for host in sorted(hosts, key=natural_key):
        group = graph.attachments[host].group
        number = numbers.setdefault((group, seen[group] // size), len(numbers) + 1)
        domains[host] = f"rack-{number:04}"
        seen[group] += 1
    return domains


def short_racks(domains: dict[str, str], size: int) -> str:
    """A warning if the leaf groups do not divide into whole domains, or else ""."""
    short = sum(nodes < size for nodes in Counter(domains.values()).values())
    if not short:
        return ""
    return f"NVLink domains of fewer than {size} nodes, since none is taken to span leaf groups: {short}"
