"""The wiring that a Fabric's own node labels still show.

They are the copy that outlasts the operator, so a source that comes back empty, or a bad edit, cannot take
the leaves from under running work.
"""

from collections import defaultdict
from collections.abc import Mapping

from leafwise.api.fabric import FabricSpec, SwitchSpec, WiringEntry
from leafwise.discovery.assemble import hostlists
from leafwise.fabric.labels import label_prefix, labelled_leaves
from leafwise.fabric.names import label_value


def with_last_known(spec: FabricSpec, nodes: Mapping[str, Mapping[str, str]]) -> FabricSpec:
    """Adds these nodes as their labels have them."""
    switches = {switch.name: switch for switch in spec.switches or ()}
    wired = {leaf for entry in spec.wiring for leaf in entry.leaves if leaf}
    spelled = {label_value(name): name for name in (*switches, *wired)}
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node, labels in sorted(nodes.items()):
        if leaves := tuple(spelled.get(leaf, leaf) for leaf in labelled_leaves(labels, spec.role)):
            alike[leaves].append(node)
            spine = labels.get(f"{label_prefix(spec.role)}spine")
            for leaf in sorted(set(leaves) - wired - {"", spine}):
                switches.setdefault(
                    leaf, SwitchSpec(name=leaf, parent=(spine and spelled.get(spine, spine)) or None)
                )
    recalled = (
        WiringEntry(
            nodes=names,
            leaves=leaves,
            rails=None if len(leaves) == len(spec.rails or ()) else ("",) * len(leaves),
        )
        for leaves, hosts in alike.items()
        for names in hostlists(hosts)
    )
    return spec.model_copy(
        update={"wiring": (*spec.wiring, *recalled), "switches": tuple(switches.values()) or None}
    )
