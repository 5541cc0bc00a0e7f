"""Generated fabrics, for the demo, tests and benchmarks."""

from leafwise.api.fabric import FabricSpec, SwitchSpec, Transport, WiringEntry
from leafwise.fabric import hostlist

LINK_GBPS = 400


def rail_optimised(groups: int, nodes_per_group: int, rails: int, groups_per_spine: int) -> FabricSpec:
    """A fat tree that is not oversubscribed.

    Nodes are ``gpu-001``..., in group order. The first group's leaves are ``leaf-01-r0``, ``leaf-01-r1``...
    Each run of ``groups_per_spine`` groups hangs off ``spine-1``, ``spine-2``..., and those off ``core``.
    """
    if min(groups, nodes_per_group, rails, groups_per_spine) < 1:
        raise ValueError("a fabric needs at least one group, node, rail and group per spine")
    leaf_uplink = nodes_per_group * LINK_GBPS
    wiring = []
    switches = []
    spine_uplinks: dict[str, int] = {}
    for group in range(groups):
        nodes = (f"gpu-{group * nodes_per_group + node + 1:03}" for node in range(nodes_per_group))
        leaves = tuple(f"leaf-{group + 1:02}-r{rail}" for rail in range(rails))
        spine = f"spine-{group // groups_per_spine + 1}"
        wiring.append(WiringEntry(nodes=hostlist.compress(nodes), leaves=leaves))
        switches += [SwitchSpec(name=leaf, parent=spine, uplink_gbps=leaf_uplink) for leaf in leaves]
        spine_uplinks[spine] = spine_uplinks.get(spine, 0) + rails * leaf_uplink
    if len(spine_uplinks) > 1:
        switches += [
            SwitchSpec(name=name, parent="core", uplink_gbps=up) for name, up in spine_uplinks.items()
        ]
    return FabricSpec(
        transport=Transport.INFINIBAND,
        link_gbps=LINK_GBPS,
        rails=tuple(f"mlx5_{rail}" for rail in range(rails)),
        wiring=tuple(wiring),
        switches=tuple(switches),
    )
