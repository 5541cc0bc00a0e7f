"""One window of measurements, filed by node. A signal that is absent was not measured, or is mostly zero."""

from dataclasses import dataclass, field
from typing import NamedTuple

from leafwise.telemetry.inventory import PodKey

Values = dict[str, float]
"""By signal."""

Buckets = dict[float, float]
"""How many requests were within each bound."""


class Device(NamedTuple):
    name: str
    """As a Fabric spells it: `mlx5_0`, and `mlx5_0:2` for its second port."""
    rdma: bool


class Gpu(NamedTuple):
    number: str
    pod: PodKey


class SwitchPort(NamedTuple):
    guid: str
    switch: str
    port: str
    peer: str
    peer_port: str
    to_switch: bool


@dataclass(slots=True)
class NodeReadings:
    values: Values = field(default_factory=dict)
    ports: dict[Device, Values] = field(default_factory=dict)
    gpus: dict[Gpu, Values] = field(default_factory=dict)


@dataclass(kw_only=True)
class Readings:
    at: float
    window: int
    nodes: dict[str, NodeReadings] = field(default_factory=dict)
    switch_ports: dict[SwitchPort, Values] = field(default_factory=dict)
    histograms: dict[PodKey, dict[str, Buckets]] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """By signal, why Prometheus would not run its query."""
    strangers: dict[str, set[str]] = field(default_factory=dict)
    """By signal, the instances that match no node."""

    def of(self, node: str) -> NodeReadings:
        return self.nodes.get(node) or NodeReadings()
