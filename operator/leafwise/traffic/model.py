"""One job on one fabric: its bytes on each NIC and uplink, and its time with the fabric to itself."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Collective, Performance
from leafwise.fabric.graph import FabricGraph
from leafwise.traffic.collectives import Algorithm, TrainingStep, double_tree, ring
from leafwise.traffic.links import Cabling, Links
from leafwise.traffic.nvlink import (
    NO_DOMAINS,
    Domains,
    Islands,
    NVLink,
    best_seconds,
    islands_of,
    over_all_nics,
)
from leafwise.traffic.routes import Routed, route_all_to_all, route_in_network, route_transfers
from leafwise.traffic.timing import Latency, Unhindered


class NotCabledError(ValueError):
    """A worker's node is not on the fabric, or has no cable on any rail that the job uses."""


@dataclass(frozen=True, kw_only=True, slots=True)
class JobTraffic:
    """Bytes are per step, in the busier direction."""

    workload: TrainingStep
    algorithm: Algorithm
    nic_bytes: Mapping[str, tuple[float, ...]]
    """By node, for each rail."""
    uplink_bytes: Mapping[str, float]
    """By the switch below the uplink."""
    uplink_flows: Mapping[str, int]
    busiest_nic_bytes: float = 0
    latency: Latency = field(default_factory=Latency)
    transfer_seconds: float = 0
    """Of its slowest link, with no other job about."""
    best_seconds: float = 0
    """The collective's time if these nodes were all fully cabled to one leaf group."""
    islands: int = 0
    """How many parts it has that only NICs join. 0 unless some of its nodes share an NVLink domain."""

    @property
    def collective_seconds(self) -> float:
        return self.latency.added_to(self.transfer_seconds)

    @property
    def step_seconds(self) -> float:
        return self.workload.compute_seconds + self.collective_seconds


class TrafficModel:
    def __init__(
        self,
        graph: FabricGraph,
        *,
        transport: Transport | None = None,
        oversubscription: float | None = None,
    ) -> None:
        """`transport` and `oversubscription` ask what if: 3 gives each leaf a third of its ports' rate as
        uplink, under tiers that do not block."""
        # What was measured on one transport says nothing of another.
        as_built = transport in (None, graph.transport)
        performance = graph.performance if graph.performance and as_built else Performance()
        self.graph = graph
        self.links = Links(graph, performance, transport, oversubscription)
        self._nvlink = NVLink.of(graph.performance or Performance())
        self._reduces = bool(performance.in_network_reduction)
        self._cablings: dict[tuple[int, ...], dict[str, Cabling]] = defaultdict(dict)
        self.groups_of: dict[str, set[str]] = defaultdict(set)
        """By leaf, the leaf groups that have a node on it, as FABRIC/GROUP."""
        for leaves, group in {(each.leaves, each.group) for each in graph.attachments.values()}:
            for leaf in filter(None, leaves):
                self.groups_of[leaf].add(f"{graph.name}/{group}")

    def route(
        self, workers: Sequence[str], workload: TrainingStep, domains: Domains = NO_DOMAINS
    ) -> JobTraffic:
        """`workers` is the node of each worker, in rank order. Raises `NotCabledError`."""
        cablings = {node: self._cabling(node, workload.rails) for node in workers}
        if len(cablings) < 2 or workload.bytes_per_step <= 0:
            return JobTraffic(
                workload=workload, algorithm=Algorithm.DIRECT, nic_bytes={}, uplink_bytes={}, uplink_flows={}
            )
        links, rail_count = self.links, len(self.graph.rails)
        rails = sum(rail < rail_count for rail in workload.rails) or rail_count
        ranks = len(workers) * workload.ranks_per_worker
        ideal = Unhindered(len(cablings), ranks, rails * links.port_rate, links.hop_seconds)
        islands = islands_of(cablings, domains)
        if len(islands) == 1:
            return self._inside_one_domain(cablings, workload, ranks)
        # To the choice of an algorithm and to its hops, an NVLink domain is one node.
        smallest = min(map(len, islands.values()))
        between = ideal._replace(nodes=len(islands), node_rate=ideal.node_rate * smallest)
        algorithm = self._algorithm(between, cablings, workload)
        routed = self._route(algorithm, workers, cablings, workload, islands)
        workers_on = Counter(workers)
        gpus = max(workers_on.values()) * workload.ranks_per_worker
        crowding = workload.crowding(gpus, rails) if rails < rail_count else 1
        busiest = max(map(max, set(routed.nic_bytes.values()))) * crowding
        best = ideal._replace(
            node_rate=links.port_rate * (rail_count if workload.narrowed else rails / crowding)
        )
        transfer = busiest / links.port_rate
        for name in links.can_limit.intersection(routed.uplink_bytes):
            transfer = max(
                transfer, routed.uplink_bytes[name] / links.usable(name, routed.uplink_flows[name])
            )
        is_linked = len(islands) < len(cablings)
        if is_linked:
            most = max(sum(workers_on[node] for node in island) for island in islands.values())
            inside = self._nvlink.transfer_seconds(workload, ranks, most * workload.ranks_per_worker)
            transfer = max(transfer, inside)
            quickest = best_seconds(best, len(islands), self._nvlink, workload, algorithm)
        else:
            quickest = best.seconds(workload.collective, algorithm, workload.bytes_per_step)
        return JobTraffic(
            workload=workload,
            algorithm=algorithm,
            nic_bytes=routed.nic_bytes,
            uplink_bytes=routed.uplink_bytes,
            uplink_flows=routed.uplink_flows,
            busiest_nic_bytes=busiest,
            latency=between.latency(workload.collective, algorithm),
            transfer_seconds=transfer,
            best_seconds=quickest,
            islands=len(islands) if is_linked else 0,
        )

    def uplink_shares(self, traffic: JobTraffic) -> dict[str, float]:
        """By leaf, the part of its uplinks' capacity that a job asks for, averaged over a step."""
        step, capacity, leaves = traffic.step_seconds, self.links.capacity, self.graph.leaves
        return {
            name: size / step / capacity[name]
            for name, size in traffic.uplink_bytes.items()
            if name in leaves
        }

    def _inside_one_domain(
        self, cablings: Mapping[str, Cabling], workload: TrainingStep, ranks: int
    ) -> JobTraffic:
        latency = self._nvlink.latency(workload.collective)
        transfer = self._nvlink.transfer_seconds(workload, ranks, ranks)
        return JobTraffic(
            workload=workload,
            algorithm=Algorithm.DIRECT,
            nic_bytes={node: (0.0,) * len(cabling) for node, cabling in cablings.items()},
            uplink_bytes={},
            uplink_flows={},
            latency=latency,
            transfer_seconds=transfer,
            best_seconds=latency.added_to(transfer),
            islands=1,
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
        self, ideal: Unhindered, cablings: Mapping[str, Cabling], workload: TrainingStep
    ) -> Algorithm:
        if workload.collective is Collective.ALL_TO_ALL:
            return Algorithm.DIRECT
        if workload.collective is not Collective.ALL_REDUCE:
            return Algorithm.RING
        if workload.algorithm in (Algorithm.RING, Algorithm.TREE):
            return workload.algorithm
        wants_switches = self._reduces or workload.algorithm is Algorithm.IN_NETWORK
        if wants_switches and any(map(all, zip(*set(cablings.values()), strict=True))):
            return Algorithm.IN_NETWORK
        return ideal.ring_or_tree(workload.bytes_per_step)

    def _route(
        self,
        algorithm: Algorithm,
        workers: Sequence[str],
        cablings: Mapping[str, Cabling],
        workload: TrainingStep,
        islands: Islands,
    ) -> Routed:
        size, is_linked = workload.bytes_per_step, len(islands) < len(cablings)
        if algorithm is Algorithm.IN_NETWORK:
            return route_in_network(self.links, cablings, size, islands)
        if algorithm is Algorithm.DIRECT:
            ranks = {node: count * workload.ranks_per_worker for node, count in Counter(workers).items()}
            return route_all_to_all(self.links, cablings, ranks, size, islands)
        if algorithm is Algorithm.TREE:
            transfers = double_tree(list(islands), size)
        elif is_linked:
            # NCCL's ring visits a domain once, wherever its ranks are in the order.
            workers_on = Counter(workers)
            stops = [
                name for name, nodes in islands.items() for node in nodes for _ in range(workers_on[node])
            ]
            transfers = ring(stops, workload)
        else:
            transfers = ring(workers, workload)
        return route_transfers(
            self.links, cablings, over_all_nics(transfers, islands) if is_linked else transfers
        )
