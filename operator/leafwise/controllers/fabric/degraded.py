"""The nodes with degraded links, as the last operator listed them in each Fabric's status."""

from leafwise.controllers.cache import Cache

SICK_NODE = "with a degraded link"
SICK_UPLINK = "under a leaf with a degraded uplink"


def avoided_by_status(cache: Cache) -> dict[str, str]:
    """By node, why new pods keep off it. It stands in for telemetry in the commands that only look, and in an
    operator until its first poll."""
    causes: dict[str, str] = {}
    for fabric in cache.fabrics:
        links = [link for link in fabric.status.get("degradedLinks", ()) if link["avoided"]]
        causes |= {link["node"]: SICK_NODE for link in links if "node" in link}
        leaves = {link.get("leaf") for link in links if "node" not in link}
        for node in cache.state.nodes if leaves else ():
            for graph, attachment in cache.state.wiring.site(node).ports.values():
                if graph.name == fabric.name and leaves.intersection(attachment.leaves):
                    causes.setdefault(node, SICK_UPLINK)
    return causes
