"""Leafwise's own metrics. A scrape takes references from the loop, and counts on its own thread."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, cast

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from leafwise.api.network import Network, TrafficClass
from leafwise.api.partition import Lane, Partition
from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import ApiError
from leafwise.controllers.loop import Loop
from leafwise.controllers.telemetry.controller import Telemetry
from leafwise.controllers.telemetry.exported import DEFINITIONS, PREFIX
from leafwise.controllers.telemetry.team_metrics import team_rows
from leafwise.placement.fit.gpus import Amount, node_gpus, pod_gpus
from leafwise.placement.snapshot.allocations import OPPOSITE, PRESENT
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse, Wiring
from leafwise.placement.topology.sharing import shared_leaves
from leafwise.records.meters import stored_meters
from leafwise.records.resources import INFERENCE_JOBS

_LONGEST_WAIT_SECONDS = 5

Rows = Mapping[tuple[str, ...], float]
_RowSource = Callable[[], Iterable[tuple[tuple[str, ...], float]]]


class _State(NamedTuple):
    snapshot: Snapshot
    waiting: Rows
    reserved: float
    degraded: Rows
    strays: Rows
    partition: Partition
    reachable: bool | None
    teams: Mapping[str, Rows]


class Metrics(Collector):
    def __init__(self, loop: Loop, telemetry: Telemetry | None) -> None:
        self._loop = loop
        self._telemetry = telemetry
        self._registry = registry = CollectorRegistry()
        loop.on_decided = _histogram("decision_seconds", registry).observe
        loop.reconciler.on_bound = _histogram("bind_seconds", registry).observe
        ProcessCollector(registry=registry)
        registry.register(self)

    def serve(self, host: str, port: int) -> None:
        """Raises OSError."""
        start_http_server(port, host, self._registry)

    def collect(self) -> Iterator[Metric]:
        answer = Future[_State | None]()
        self._loop.post(lambda: answer.set_result(self._state()))
        try:
            state = answer.result(_LONGEST_WAIT_SECONDS)
        except TimeoutError:
            state = None
        if state is None:
            return
        yield _family("waiting_workloads", state.waiting)
        yield _family("reserved_accelerators", {(): state.reserved})
        yield from _capacity(state.snapshot, state.partition)
        yield from _wiring(state.snapshot)
        yield from (_family(name, rows) for name, rows in state.teams.items())
        if state.reachable is not None:
            yield _family("prometheus_up", {(): int(state.reachable)})
            yield _family("degraded_links", state.degraded)
            yield _family("stray_ports", state.strays)

    def _is_deciding(self) -> bool:
        """A replica that stands by keeps no snapshot up to date, and its gauges would pass for a leader's."""
        try:
            return self._loop.cache.synced and self._loop.leads()
        except ApiError:
            return False

    def _state(self) -> _State | None:
        scheduler, telemetry = self._loop.scheduler, self._telemetry
        if not self._is_deciding():
            return None
        result = scheduler.result
        reasons: dict[str, str] = {ref: pending.reason for ref, pending in result.pending.items()}
        for ref, tracked in scheduler.observer.tracked.items():
            demand = tracked.assessment.demand
            pending = demand.pending(result.pending.get(ref), is_nominated=ref in result.nominations)
            if pending:
                reasons[ref] = pending.reason
        # A service whose Deployment cannot make more pods shows only in its status.
        for job in scheduler.cache.inference_jobs:
            admitted = job.condition("Admitted")
            if admitted.get("status") == "False":
                reasons.setdefault(WorkloadRef(INFERENCE_JOBS.kind, *job.key), admitted["reason"])
        spare, cache = result.reserved_capacity, scheduler.cache
        bulk = _least_use(TrafficClass.BULK, cache.rules.spec.partition, cache.state.wiring)
        return _State(
            scheduler.cache.state.snapshot(),
            Counter((WorkloadRef.of(ref).kind, str(reason)) for ref, reason in reasons.items()),
            float(sum(spare.get(each.ref, 0) * each.accelerators for each in scheduler.inputs.services)),
            {(name,): len(links) for name, (links, _) in telemetry.fabrics.items()} if telemetry else {},
            {(name,): telemetry.stray_ports.get(name, 0) for name in telemetry.fabrics} if telemetry else {},
            scheduler.cache.rules.spec.partition,
            telemetry.reachable if telemetry else None,
            team_rows(scheduler.cycle, stored_meters(cache), bulk, cache.clock()),
        )


def _capacity(snapshot: Snapshot, partition: Partition) -> Iterable[Metric]:
    fences = {each: snapshot.fence(each, PRESENT) for each in (TrafficClass.LATENCY, TrafficClass.BULK)}
    fenced: dict[TrafficClass, Amount] = dict.fromkeys(fences, 0)
    newcomers = {each: _least_use(OPPOSITE[each], partition, snapshot.wiring) for each in fences}
    free: Amount = 0
    size, whole = defaultdict[str, Amount](int), defaultdict[str, Amount](int)
    for cell in snapshot.cells.values():
        reach = cell.reach(EVERY_FABRIC)
        for state in cell.nodes.values():
            if state.node.ready and not state.node.cordoned:
                used = sum(
                    pod_gpus(state.node, allocation.requirements)
                    for allocation in state.allocations
                    if allocation.kind & PRESENT
                )
                left = max(node_gpus(state.node) - used, 0)
                free += left
                size[reach.group] += node_gpus(state.node)
                whole[reach.group] += 0 if used else left
                for each, leaves in fences.items():
                    fenced[each] += left if cell.reach(newcomers[each]).footprint & leaves else 0
    possible = min(free, max(size.values(), default=0))
    return (
        _family("free_accelerators", {(): float(free)}),
        _family("fenced_accelerators", {(each.value,): float(count) for each, count in fenced.items()}),
        _family("fragmentation_ratio", {(): float(1 - max(whole.values()) / possible) if possible else 0}),
    )


def _least_use(traffic_class: TrafficClass, partition: Partition, wiring: Wiring) -> NetworkUse:
    """The smallest footprint that the policy gives a pod of this class that states nothing."""
    is_bulk = traffic_class is TrafficClass.BULK
    use = NetworkUse.of(Network(), traffic_class)
    if partition.lanes:
        use = use._replace(lane=Lane.BULK if is_bulk else Lane.LATENCY)
    latency, bulk = partition.split(wiring.devices.rails)
    if latency and not wiring.devices.problem:
        use = use.narrowed_to(bulk if is_bulk else latency)
    return use


def _wiring(snapshot: Snapshot) -> Iterable[Metric]:
    wiring = snapshot.wiring
    shared = Counter(leaf.fabric for leaf in wiring.leaves(shared_leaves(snapshot)))
    return (
        _family("shared_leaves", {(graph.name,): shared[graph.name] for graph in wiring.graphs}),
        _streamed("port_info", lambda: ((each, 1) for each in _ports(snapshot))),
    )


def _ports(snapshot: Snapshot) -> Iterator[tuple[str, ...]]:
    for key, cell in snapshot.cells.items():
        for node in cell.nodes:
            for graph, _ in key.site.ports.values():
                if own := graph.find(node):
                    for rail, (name, leaf) in enumerate(zip(own.devices, own.leaves, strict=True)):
                        device, _, port = name.partition(":")
                        if leaf:
                            yield node, device, port or "1", graph.name, str(rail), leaf, own.group


def _histogram(name: str, registry: CollectorRegistry) -> Histogram:
    meaning, _, buckets = DEFINITIONS[name]
    return Histogram(PREFIX + name, meaning, buckets=buckets, registry=registry)


def _family(name: str, rows: Rows) -> Metric:
    return _streamed(name, rows.items)


def _streamed(name: str, rows: _RowSource) -> Metric:
    meaning, labels, _ = DEFINITIONS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(PREFIX + name, meaning, labels=labels)
    family.samples = cast(list[Sample], _Samples(PREFIX + name, labels, rows))
    return family


@dataclass(frozen=True)
class _Samples:
    """They are made as they are written out. With one for each port, a list would take tens of megabytes."""

    name: str
    labels: Sequence[str]
    rows: _RowSource

    def __iter__(self) -> Iterator[Sample]:
        for values, number in self.rows():
            yield Sample(self.name, dict(zip(self.labels, values, strict=True)), number)
