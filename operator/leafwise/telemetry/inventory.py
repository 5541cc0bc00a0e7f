"""What the cluster says, for measurements to be set against. It is a copy, which any thread may read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from leafwise.api.inference import Slo
from leafwise.api.network import TrafficClass
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import without_domain
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, NetworkUse, Wiring
from leafwise.telemetry.signals import NODE_LABELS

PodKey = tuple[str, str]
"""Namespace and name."""


class Member(NamedTuple):
    pod: PodKey
    node: str
    accelerators: int


@dataclass(frozen=True, kw_only=True)
class ObservedWork:
    ref: str
    members: tuple[Member, ...]
    use: NetworkUse = COMPUTE_ONLY
    serves: bool = False
    slo: Slo | None = None
    started: float = 0
    predicted_gbps: float | None = None
    """What the traffic model expects each node to send, as a mean over a step."""
    nvlink_domains: int = 0
    """How many it spans. 0 unless every node is in one, some share one, and its spec leaves NVLink on."""

    @cached_property
    def nodes(self) -> dict[str, int]:
        """How many accelerators it has on each."""
        nodes: dict[str, int] = defaultdict(int)
        for member in self.members:
            nodes[member.node] += member.accelerators
        return dict(sorted(nodes.items()))


class Occupant(NamedTuple):
    """A pod that can send on its node's rails, whoever placed it."""

    pod: PodKey
    uid: str
    ref: str
    traffic_class: TrafficClass
    use: NetworkUse
    is_told: bool = True
    """Whether Leafwise fills in its list of devices."""


class Host(NamedTuple):
    accelerators: int = 0
    addresses: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Inventory:
    nodes: Mapping[str, Host]
    graphs: tuple[FabricGraph, ...] = ()
    pods: Mapping[PodKey, str] = field(default_factory=dict)
    """The node of each pod that a series may name."""
    workloads: Sequence[ObservedWork] = ()
    occupants: Mapping[str, Sequence[Occupant]] = field(default_factory=dict)
    """By node."""
    changed_at: Mapping[str, float] = field(default_factory=dict)
    """By node, when an occupant last came or went. A node that is absent may have changed just now."""

    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.graphs)

    def node_named(self, name: str) -> str | None:
        """By name or address. One side may lack the domain, but two domains must agree."""
        name = name.lower()
        exact, short = self._spellings
        return exact.get(name) or short.get(name) or exact.get(without_domain(name))

    def node_of(self, labels: Mapping[str, str], instances: Mapping[str, str]) -> str | None:
        """The node or host that a series is about. `instances` are the names that node_exporter reports."""
        instance = labels.get("instance", "")
        spellings = (*map(labels.get, NODE_LABELS), instances.get(instance), _without_port(instance))
        names = list(filter(None, spellings))
        if node := next(filter(None, map(self.node_named, names)), None):
            return node
        namespace = labels.get("namespace", "")
        # In a pod, dcgm-exporter's host name is the pod's own.
        pods = (
            pod_of(labels),
            *((namespace, labels.get(key, "")) for key in ("pod", "hostname", "Hostname")),
        )
        # A host that is no Node, such as one that Slurm runs, loads its leaves all the same.
        hosts = (found.host for name in names for graph in self.graphs if (found := graph.find(name)))
        return next(filter(None, map(self.pods.get, pods)), None) or next(hosts, None)

    @cached_property
    def _spellings(self) -> tuple[dict[str, str], dict[str, str]]:
        """Whole names and names without their domain. One that two nodes answer to names neither."""
        exact: dict[str, set[str]] = defaultdict(set)
        short: dict[str, set[str]] = defaultdict(set)
        for node, host in self.nodes.items():
            for name in (node, *host.addresses):
                exact[name.lower()].add(node)
                short[without_domain(name.lower())].add(node)
        return _unambiguous(exact) | {node.lower(): node for node in self.nodes}, _unambiguous(short)


def pod_of(labels: Mapping[str, str]) -> PodKey:
    """Prometheus renames an exporter's own `pod` label when the target has one too."""
    return (
        labels.get("exported_namespace") or labels.get("namespace", ""),
        labels.get("exported_pod") or labels.get("pod", ""),
    )


def _unambiguous(nodes_by_name: Mapping[str, set[str]]) -> dict[str, str]:
    return {name: min(nodes) for name, nodes in nodes_by_name.items() if len(nodes) == 1}


def _without_port(instance: str) -> str:
    if instance.startswith("["):
        return instance[1:].partition("]")[0]
    return instance.partition(":")[0] if instance.count(":") == 1 else instance
