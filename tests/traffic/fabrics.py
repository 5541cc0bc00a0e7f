"""Small fabrics on which the arithmetic can be done in one's head: a port carries one byte a second."""

from collections.abc import Mapping
from typing import Any

from leafwise.api.fabric import FabricSpec, SwitchSpec, Transport, WiringEntry
from leafwise.api.traffic import Performance
from leafwise.fabric.graph import FabricGraph, build_graph
from leafwise.traffic.collectives import TrainingStep
from leafwise.traffic.model import JobTraffic, TrafficModel
from leafwise.traffic.transports import ASSUMED, BYTES_PER_GIGABIT

LINK_GBPS = 100
UNIT = LINK_GBPS * ASSUMED[Transport.INFINIBAND].efficiency * BYTES_PER_GIGABIT
"""The "byte" of these tests."""


def fabric(
    rails: int = 1,
    uplinks: Mapping[str, float] | None = None,
    recabled: Mapping[str, tuple[str, ...]] | None = None,
    **performance: Any,
) -> FabricGraph:
    """Nodes a1 to d4. Group a's leaves are a-0, a-1...; a and b are under spine ab, c and d under cd.

    `uplinks` is in ports' worth.
    """
    leaves = {f"{g}{n}": tuple(f"{g}-{rail}" for rail in range(rails)) for g in "abcd" for n in range(1, 5)}
    parents = {f"{g}-{rail}": "ab" if g in "ab" else "cd" for g in "abcd" for rail in range(rails)}
    gbps = {name: round(ports * LINK_GBPS) for name, ports in (uplinks or {}).items()}
    spec = FabricSpec(
        transport=Transport.INFINIBAND,
        link_gbps=LINK_GBPS,
        wiring=tuple(
            WiringEntry(nodes=node, leaves=its) for node, its in {**leaves, **(recabled or {})}.items()
        ),
        switches=tuple(
            SwitchSpec(name=name, parent=parent, uplink_gbps=gbps.get(name))
            for name, parent in (parents | {"ab": "core", "cd": "core"}).items()
        ),
        performance=Performance(**{"hop_microseconds": 0, **performance}),
    )
    return build_graph("compute", spec)


def route(model: TrafficModel, nodes: str, size: float, **fields: Any) -> JobTraffic:
    return model.route(nodes.split(), TrainingStep(bytes_per_step=size * UNIT, **fields))
