"""What a leaf's hosts can send, against what its uplinks carry."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from leafwise.api.fabric import Finding
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import natural_key


def usual(values: Iterable[float]) -> float:
    """The most common one. On a tie the higher, since links fail downwards."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def oversubscription(graph: FabricGraph) -> dict[str, list[str]]:
    """The leaves of each ratio above 1:1, the worst first."""
    by_ratio: dict[float, list[str]] = defaultdict(list)
    for leaf, gbps in _host_gbps(graph).items():
        if (uplink := graph.switches[leaf].uplink_gbps) and (ratio := round(gbps / uplink, 2)) > 1:
            by_ratio[ratio].append(leaf)
    return {f"{r:g}:1": sorted(by_ratio[r], key=natural_key) for r in sorted(by_ratio, reverse=True)}


def short_of_uplinks(graph: FabricGraph, regular: set[str]) -> Iterator[Finding]:
    """A leaf is compared with those under its parent, or with all if it is alone there.

    Leaves that serve no ``regular`` host are built differently, and are compared among themselves.
    """
    uplinks = {leaf: gbps for leaf in graph.leaves if (gbps := graph.switches[leaf].uplink_gbps)}
    main = {leaf for host in regular for leaf in graph.attachments[host].leaves}
    peers: dict[tuple[bool, str | None], list[int]] = defaultdict(list)
    for leaf, gbps in uplinks.items():
        for parent in {graph.switches[leaf].parent, None}:
            peers[leaf in main, parent].append(gbps)
    expected = {key: usual(rates) for key, rates in peers.items() if len(rates) > 1}
    load = _host_gbps(graph)
    for leaf, has in sorted(uplinks.items(), key=lambda item: natural_key(item[0])):
        overall = expected.get((leaf in main, None), has)
        wanted = expected.get((leaf in main, graph.switches[leaf].parent), overall)
        built_smaller = load[leaf] <= has <= wanted / 2
        if has < wanted and not built_smaller:
            text = f"{leaf} has {has} Gb/s of uplinks, where the leaves beside it have {wanted:.0f}"
            yield Finding(type="ShortOfUplinks", leaf=leaf, message=text)


def _host_gbps(graph: FabricGraph) -> Counter[str]:
    total: Counter[str] = Counter()
    for (leaves, rates), hosts in Counter((a.leaves, a.gbps) for a in graph.attachments.values()).items():
        for rail, leaf in enumerate(leaves):
            if leaf:
                total[leaf] += hosts * ((rates and rates[rail]) or graph.link_gbps or 0)
    return total
