"""One job on four nodes: a1 and a2 under leaves a0 and a1, and b1 and b2 under b0 and b1."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from leafwise.api.base import Json
from leafwise.api.fabric import FabricSpec
from leafwise.fabric.graph import build_graph
from leafwise.telemetry.inventory import Host, Inventory, Member, ObservedWork
from leafwise.telemetry.prometheus import Prometheus
from leafwise.telemetry.report import report
from leafwise.telemetry.source import Source
from tests.telemetry.exporters import END, Machine, Series, address, node_series, uplink_series

NODES = ("a1", "a2", "b1", "b2")
COMPUTE = {
    "transport": "InfiniBand",
    "linkGbps": 400,
    "rails": ["mlx5_0", "mlx5_1"],
    "wiring": [{"nodes": f"{g}[1-2]", "leaves": [f"leaf-{g}0", f"leaf-{g}1"]} for g in "ab"],
}
STORAGE = {
    "role": "Storage",
    "rails": ["mlx5_8"],
    "wiring": [{"nodes": "a[1-2],b[1-2]", "leaves": ["store"]}],
}
TRAINING = ObservedWork(
    ref="job", members=tuple(Member(("team", f"worker-{node}"), node, 4) for node in NODES)
)


def inventory(*workloads: ObservedWork, compute: Json = COMPUTE) -> Inventory:
    return Inventory(
        nodes={node: Host(4, (address(number),)) for number, node in enumerate(NODES)},
        graphs=tuple(
            build_graph(name, FabricSpec.model_validate(spec))
            for name, spec in (("compute", compute), ("storage", STORAGE))
        ),
        pods={("system", f"exporter-{node}"): node for node in NODES},
        workloads=workloads,
    )


@dataclass(frozen=True)
class Scene:
    machine: Machine = field(default_factory=Machine)
    b1: Mapping[str, object] = field(default_factory=dict)
    """Where that node differs."""
    uplink: tuple[float, float] | None = None
    """The load and the errors on the uplinks of leaf-b0."""

    def series(self, spelling: str) -> Iterator[Series]:
        for number, member in enumerate(TRAINING.members):
            machine = replace(self.machine, **self.b1) if member.node == "b1" else self.machine
            yield from node_series(member.node, number, machine, spelling, member.pod)
        if self.uplink:
            yield from uplink_series("leaf-b0", *self.uplink)


def reader(url: str, case: str, **fields: object) -> Prometheus:
    return Prometheus(Source(url=url, labels={"case": case}, **fields))


def diagnosed(url: str, case: str, workload: ObservedWork = TRAINING, price: float | None = None) -> Json:
    return report(reader(url, case), inventory(workload), workload, END, price)
