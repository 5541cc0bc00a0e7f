"""The numbers about one training job that a verdict rests on. None is never zero: it was not measured."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from leafwise.api.network import Role
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.inventory import ObservedWork
from leafwise.telemetry.readings import Values
from leafwise.telemetry.survey import RDMA, Port, Survey
from leafwise.telemetry.uplinks import Load

# A figure for the job needs this share of its nodes, or the one that matters may well be among the silent.
FEWEST_NODES_SHARE = 0.75


class Peak(NamedTuple):
    value: float
    where: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Rates are bytes a second for one node, and shares are of 1."""

    nodes: int
    on_nvlink: bool = False
    """Whether its collectives stay inside one NVLink domain."""
    gpus: Mapping[str, Mapping[tuple[str, str], float]]
    """By signal, and then by node and GPU."""
    nic_share: float | None
    sent: float | None
    received: float | None
    line_rate: float | None
    rdma_sent: float | None
    """None also where the fabric has no RDMA to fall back from."""
    tcp: float | None
    """The lesser direction on the busiest network device: a collective needs both, a download does not."""
    tcp_share: float | None
    transmit_wait: Peak | None
    paused: Peak | None
    slowdowns: Peak | None
    uplink: Peak | None
    disk_busy: Peak | None
    io_stall: Peak | None
    storage_share: Peak | None
    storage_written: float | None

    @property
    def uses_nics(self) -> bool:
        return self.nodes > 1 and not self.on_nvlink

    def gpu_mean(self, signal: str) -> float | None:
        return fmean(self.gpus[signal].values()) if signal in self.gpus else None


def gather(workload: ObservedWork, survey: Survey, loads: Mapping[Leaf, Load]) -> Evidence:
    nodes = list(workload.nodes)
    readings = {node: survey.readings.of(node) for node in nodes}
    every_port = [port for node in nodes for port in survey.ports.get(node, ())]
    role = (workload.use.roles or (Role.COMPUTE,))[0]
    ports = [port for port in every_port if port.graph.role is role and port.carries(workload.use)]
    storage = [port for port in every_port if port.graph.role is Role.STORAGE]

    def typical(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return median(known) if known and len(known) >= FEWEST_NODES_SHARE * len(nodes) else None

    def node_peak(signal: str) -> Peak | None:
        return _peak((each.values.get(signal), node) for node, each in readings.items())

    def port_peak(signal: str) -> Peak | None:
        return _peak((port.values.get(signal), f"{port.node} {port.name}") for port in ports)

    # A job that leaves some rails idle is still held up by those that it fills.
    shares = _by_node((port.node, _share(port.values, port.line_rate)) for port in ports)
    kernel = [
        _busiest([values for device, values in each.ports.items() if not device.rdma])
        for each in readings.values()
    ]
    sent, received = (_sums(ports, signal) for signal in ("port_sent", "port_received"))
    has_rdma = any(port.graph.transport in RDMA for port in ports)
    return Evidence(
        nodes=len(nodes),
        gpus=_gpus(workload, survey),
        nic_share=typical(map(max, shares)),
        sent=None if typical(sent) is None else fmean(sent),
        received=None if typical(received) is None else fmean(received),
        line_rate=typical(map(sum, _by_node((port.node, port.line_rate or None) for port in ports))),
        rdma_sent=typical(sent) if has_rdma else None,
        tcp=typical(_both_ways(values) if values else None for values in kernel),
        tcp_share=typical(_share(values, values.get("port_rate", 0)) for values in kernel),
        transmit_wait=port_peak("port_wait"),
        paused=node_peak("node_paused"),
        slowdowns=port_peak("port_slowdowns"),
        uplink=_busiest_uplink(workload, survey, loads),
        disk_busy=node_peak("node_disk_busy"),
        io_stall=node_peak("node_io_stall"),
        storage_share=_peak((_share(each.values, each.line_rate), each.node) for each in storage),
        storage_written=_peak_value(node_peak("node_storage_written")),
    )


def _gpus(workload: ObservedWork, survey: Survey) -> dict[str, dict[tuple[str, str], float]]:
    """Those that the exporter gives to its pods, or else all of a node that it has to itself."""
    pods = {member.pod for member in workload.members}
    found: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for node, held in workload.nodes.items():
        gpus = survey.readings.of(node).gpus
        own = {gpu: values for gpu, values in gpus.items() if gpu.pod in pods}
        host = survey.inventory.nodes.get(node)
        for gpu, values in (own or (gpus if host and held >= host.accelerators else {})).items():
            for signal, value in values.items():
                found[signal][node, gpu.number] = value
    return {
        signal: values
        for signal, values in found.items()
        if len({node for node, _ in values}) >= FEWEST_NODES_SHARE * len(workload.nodes)
    }


def _busiest_uplink(workload: ObservedWork, survey: Survey, loads: Mapping[Leaf, Load]) -> Peak | None:
    wiring = survey.inventory.wiring
    reaches = {wiring.site(node).reach(workload.use): node for node in workload.nodes}
    if len({reach.group for reach in reaches}) < 2:
        return None
    leaves = {leaf for node in reaches.values() for leaf in survey.leaves_of(node, workload.use)}
    return _peak((loads[leaf].share, leaf.name) for leaf in leaves & loads.keys() if loads[leaf].exact)


def _sums(ports: list[Port], signal: str) -> list[float]:
    """For each node. A port whose counter is missing is taken to carry what the others do."""
    ports_of = defaultdict(list)
    for port in ports:
        ports_of[port.node].append(port.values.get(signal))
    known = ([value for value in values if value is not None] for values in ports_of.values())
    return [fmean(some) * len(every) for some, every in zip(known, ports_of.values(), strict=True) if some]


def _by_node(values: Iterable[tuple[str, float | None]]) -> Iterable[list[float]]:
    by_node = defaultdict(list)
    for node, value in values:
        if value is not None:
            by_node[node].append(value)
    return by_node.values()


def _share(values: Values, line_rate: float) -> float | None:
    rates = [values[signal] for signal in ("port_sent", "port_received") if signal in values]
    return max(rates) / line_rate if rates and line_rate else None


def _both_ways(values: Values) -> float:
    return min(values.get("port_sent", 0), values.get("port_received", 0))


def _busiest(devices: list[Values]) -> Values:
    return max(devices, key=_both_ways, default={})


def _peak(values: Iterable[tuple[float | None, str]]) -> Peak | None:
    return max((Peak(value, where) for value, where in values if value is not None), default=None)


def _peak_value(peak: Peak | None) -> float | None:
    return peak.value if peak else None
