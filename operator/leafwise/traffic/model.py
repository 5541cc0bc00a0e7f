"""One job on one fabric: its bytes on each NIC and uplink, and its time with the fabric to itself."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Collective, Performance
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.collectives import (
    Algorithm,
    Workload,
    double_tree,
    hops,
    ring,
    ring_factor,
    tree_factor,
)
from leafwise.traffic.links import Cabling, Links
from leafwise.traffic.routes import Routed, route_all_to_all, route_in_network, route_transfers


class NotCabledError(ValueError):
    """A worker's node is not on the fabric, or has no cable on any rail that the job uses."""


@dataclass(frozen=True, kw_only=True, slots=True)
class JobTraffic:
    """Bytes are per step, in the busier direction."""

    workload: Workload
    algorithm: Algorithm
    nic_bytes: Mapping[str, tuple[float, ...]]
    """By node, for each rail."""
    uplink_bytes: Mapping[str, float]
    """By the switch below the uplink."""
    uplink_flows: Mapping[str, int]
    busiest_nic_bytes: float = 0
    latency_seconds: float = 0
    transfer_seconds: float = 0
    """Of its slowest link, with no other job about."""
    best_seconds: float = 0
    """The collective's time if these nodes were all fully cabled to one leaf group."""

    @property
    def collective_seconds(self) -> float:
        return self.latency_seconds + self.transfer_seconds

    @property
    def step_seconds(self) -> float:
        return self.workload.compute_seconds + self.collective_seconds

    @property
    def best_step_seconds(self) -> float:
        return self.workload.compute_seconds + self.best_seconds


class TrafficModel:
    def __init__(
        self,
        graph: FabricGraph,
        *,
        performance: Performance | None = None,
        transport: Transport | None = None,
        oversubscription: float | None = None,
    ) -> None:
        """`transport` and `oversubscription` ask what if: 3 gives each leaf a third of its ports' rate as
        uplink, under tiers that do not block."""
        performance = performance or Performance()
        self.graph = graph
        self.links = Links(graph, performance, transport, oversubscription)
        self._reduces = bool(performance.in_network_reduction)
        self._cablings: dict[tuple[int, ...], dict[str, Cabling]] = defaultdict(dict)
        self.groups_of: dict[str, set[str]] = defaultdict(set)
        """By leaf, the leaf groups that have a node on it, as FABRIC/GROUP."""
        for leaves, group in {(each.leaves, each.group) for each in graph.attachments.values()}:
            for leaf in filter(None, leaves):
                self.groups_of[leaf].add(f"{graph.name}/{group}")

    def route(self, workers: Sequence[str], workload: Workload) -> JobTraffic:
        """`workers` is the node of each worker, in rank order. Raises `NotCabledError`."""
        cablings = {node: self._cabling(node, workload.rails) for node in workers}
        if len(cablings) < 2 or workload.bytes_per_step <= 0:
            return JobTraffic(
                workload=workload, algorithm=Algorithm.DIRECT, nic_bytes={}, uplink_bytes={}, uplink_flows={}
            )
        links, algorithm = self.links, self._algorithm(workers, cablings, workload)
        routed = self._route(algorithm, workers, cablings, workload)
        busiest = max(map(max, set(routed.nic_bytes.values())))
        transfer = busiest / links.port_rate
        for name in links.can_limit.intersection(routed.uplink_bytes):
            transfer = max(
                transfer, routed.uplink_bytes[name] / links.usable(name, routed.uplink_flows[name])
            )
        latency = hops(workload.collective, algorithm, len(cablings)) * links.hop_seconds
        return JobTraffic(
            workload=workload,
            algorithm=algorithm,
            nic_bytes=routed.nic_bytes,
            uplink_bytes=routed.uplink_bytes,
            uplink_flows=routed.uplink_flows,
            busiest_nic_bytes=busiest,
            latency_seconds=latency,
            transfer_seconds=transfer,
            best_seconds=self._best_seconds(algorithm, workers, len(cablings), workload),
        )

    def _cabling(self, node: str, rails: tuple[int, ...]) -> Cabling:
        known = self._cablings[rails]
        if node not in known:
            attachment = self.graph.find(node)
            leaves = attachment.leaves if attachment else ()
            cabling = tuple(leaf if not rails or rail in rails else "" for rail, leaf in enumerate(leaves))
            if not any(cabling):
                raise NotCabledError(f"node {node} has no cable to Fabric {self.graph.name} for this job")
            known[node] = cabling
        return known[node]

    def _algorithm(
        self, workers: Sequence[str], cablings: Mapping[str, Cabling], workload: Workload
    ) -> Algorithm:
        """Like NCCL, it chooses by size and count, and does not see the switches."""
        if workload.collective is Collective.ALL_TO_ALL:
            return Algorithm.DIRECT
        if workload.collective is not Collective.ALL_REDUCE:
            return Algorithm.RING
        if workload.algorithm in (Algorithm.RING, Algorithm.TREE):
            return workload.algorithm
        wants_switches = self._reduces or workload.algorithm is Algorithm.IN_NETWORK
        if wants_switches and any(map(all, zip(*set(cablings.values()), strict=True))):
            return Algorithm.IN_NETWORK
        # Between two nodes a tree halves the bytes, but is then often held back by links inside the node.
        if len(cablings) == 2:
            return Algorithm.RING
        return min(
            (Algorithm.RING, Algorithm.TREE),
            key=lambda each: self._best_seconds(each, workers, len(cablings), workload),
        )

    def _route(
        self,
        algorithm: Algorithm,
        workers: Sequence[str],
        cablings: Mapping[str, Cabling],
        workload: Workload,
    ) -> Routed:
        size = workload.bytes_per_step
        if algorithm is Algorithm.RING:
            return route_transfers(self.links, cablings, ring(workers, workload))
        if algorithm is Algorithm.TREE:
            return route_transfers(self.links, cablings, double_tree(list(cablings), size))
        if algorithm is Algorithm.IN_NETWORK:
            return route_in_network(self.links, cablings, size)
        ranks = {node: count * workload.ranks_per_worker for node, count in Counter(workers).items()}
        return route_all_to_all(self.links, cablings, ranks, size)

    def _best_seconds(
        self, algorithm: Algorithm, workers: Sequence[str], nodes: int, workload: Workload
    ) -> float:
        ranks = len(workers) * workload.ranks_per_worker
        if algorithm is Algorithm.RING:
            copies = ring_factor(workload.collective, ranks)
        elif algorithm is Algorithm.TREE:
            copies = tree_factor(nodes)
        elif algorithm is Algorithm.IN_NETWORK:
            copies = 1
        else:
            on_nodes = {count * workload.ranks_per_worker for count in Counter(workers).values()}
            copies = max(here * (ranks - here) / ranks for here in on_nodes)
        rails = sum(rail < len(self.graph.rails) for rail in workload.rails) or len(self.graph.rails)
        latency = hops(workload.collective, algorithm, nodes) * self.links.hop_seconds
        return latency + copies * workload.bytes_per_step / rails / self.links.port_rate
