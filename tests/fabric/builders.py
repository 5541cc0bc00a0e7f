from leafwise.api.fabric import FabricSpec, SwitchSpec, WiringEntry
from leafwise.api.network import Role
from leafwise.fabric.graph import FabricGraph, build_graph


def graph_of(
    wiring: dict[str, str], parents: dict[str, str] | None = None, role: Role = Role.COMPUTE
) -> FabricGraph:
    """From ``{"n[1-2]": "a0 -"}``, where ``-`` is a port that is not cabled."""
    entries = tuple(
        WiringEntry(nodes=nodes, leaves=tuple("" if leaf == "-" else leaf for leaf in leaves.split()))
        for nodes, leaves in wiring.items()
    )
    switches = tuple(SwitchSpec(name=name, parent=parent) for name, parent in (parents or {}).items())
    return build_graph("test", FabricSpec(role=role, wiring=entries, switches=switches))
