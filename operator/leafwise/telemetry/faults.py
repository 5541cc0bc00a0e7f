"""Which links are unwell in one window."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from leafwise.discovery.infiniband import host_and_device
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.inventory import ObservedWork
from leafwise.telemetry.readings import SwitchPort, Values
from leafwise.telemetry.survey import BYTES_PER_GBIT, Survey

ERRORS_PER_HOUR = 120
FEWEST_ERRORS = 10
# One drop is a reboot. Prometheus extrapolates, so it reads as a little more than 1.
FLAPS = 1.5
# Encoding takes up to a fifth of the nominal rate, and a link that trains down loses half.
SLOW_SHARE = 0.75
REASONS = ("Down", "Flapping", "BelowRate", "Errors")
"""The worst first."""


class Link(NamedTuple):
    """A node's port, or with no node an uplink of the leaf."""

    fabric: str
    leaf: str
    node: str
    port: str

    def __str__(self) -> str:
        if not self.node:
            return f"uplink {self.port} of leaf {self.leaf}"
        return f"port {self.port} of {self.node}" + (f" (leaf {self.leaf})" if self.leaf else "")


class Fault(NamedTuple):
    link: Link
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.link} {self.detail}"


def find_faults(survey: Survey, sensitivity: float = 1) -> dict[Link, Fault]:
    """With a `sensitivity` of 2, half as many errors or drops are a fault."""
    window = survey.readings.window
    most_errors = max(FEWEST_ERRORS, ERRORS_PER_HOUR * window / 3600) / sensitivity
    faults: dict[Link, Fault] = {}
    for link, state in (*_node_links(survey), *_switch_links(survey)):
        if state.down:
            fault = Fault(link, "Down", "is down")
        elif state.flaps >= FLAPS / sensitivity:
            fault = Fault(link, "Flapping", f"dropped or retrained {state.flaps:.0f} times in {window} s")
        elif 0 < state.rate < SLOW_SHARE * state.usual_rate:
            rates = f"{state.rate / BYTES_PER_GBIT:.0f} of {state.usual_rate / BYTES_PER_GBIT:.0f} Gb/s"
            fault = Fault(link, "BelowRate", f"runs at {rates}")
        elif state.errors >= most_errors:
            fault = Fault(link, "Errors", f"counted {state.errors:.0f} errors in {window} s")
        else:
            continue
        faults.setdefault(link, fault)
    return faults


def worst_first(faults: Iterable[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: (REASONS.index(fault.reason), fault.link))


def by_node(faults: Iterable[Fault]) -> dict[str, list[Fault]]:
    """Uplinks are under ""."""
    index = defaultdict(list)
    for fault in faults:
        index[fault.link.node].append(fault)
    return dict(index)


def faults_of(workload: ObservedWork, survey: Survey, faults: Mapping[str, list[Fault]]) -> list[Fault]:
    """Those on links that its traffic can take. Training within one leaf group takes no uplink."""
    wiring = survey.inventory.wiring
    reaches = {wiring.site(node).reach(workload.use) for node in workload.nodes}
    climbs = workload.serves or len({reach.group for reach in reaches}) > 1
    footprint = 0
    for reach in reaches:
        footprint |= reach.footprint

    def touches(link: Link) -> bool:
        if not link.node:
            return climbs and bool(footprint & wiring.footprint([Leaf(link.fabric, link.leaf)]))
        same = [port for port in survey.ports.get(link.node, ()) if port.name == link.port]
        if same or not link.leaf:
            return any(port.carries(workload.use) for port in same)
        return bool(footprint & wiring.footprint([Leaf(link.fabric, link.leaf)]))

    near = (fault for node in ("", *workload.nodes) for fault in faults.get(node, ()))
    return worst_first(fault for fault in near if touches(fault.link))


class _State(NamedTuple):
    errors: float = 0
    flaps: float = 0
    rate: float = 0
    usual_rate: float = 0
    down: bool = False


def _node_links(survey: Survey) -> Iterator[tuple[Link, _State]]:
    ports = [port for node in survey.inventory.nodes for port in survey.ports.get(node, ())]
    rates: dict[str, Counter[float]] = defaultdict(Counter)
    for port in ports:
        if port.rail is not None and (rate := port.values.get("port_rate")):
            rates[port.graph.name][rate] += 1
    usual = {
        graph.name: (graph.link_gbps or 0) * BYTES_PER_GBIT or _commonest(rates[graph.name])
        for graph in survey.inventory.graphs
    }
    for node, name, graph, rail, leaf, values in ports:
        state = _State(
            values.get("port_errors", 0),
            values.get("port_flaps", 0),
            values.get("port_rate", 0),
            0 if rail is None else usual[graph.name],
            bool(values.get("port_down")),
        )
        yield Link(graph.name, leaf, node, name), state


def _switch_links(survey: Survey) -> Iterator[tuple[Link, _State]]:
    """Errors are counted where they arrive, so each end of a cable sees only one direction's."""
    for leaf, uplinks in survey.uplinks.items():
        usual = _commonest(Counter(each["switch_rate"] for each in uplinks.values() if "switch_rate" in each))
        for port, values in uplinks.items():
            state = _switch_port_state(values)._replace(rate=values.get("switch_rate", 0), usual_rate=usual)
            yield Link(*leaf, "", port.port), state
    for port, values in survey.readings.switch_ports.items():
        if any(state := _switch_port_state(values)) and (link := _far_end(survey, port)):
            yield link, state
    yield from _lost_uplinks(survey)


def _lost_uplinks(survey: Survey) -> Iterator[tuple[Link, _State]]:
    """The exporter stops listing a port that is down, so only the sum can show it."""
    graphs = {graph.name: graph for graph in survey.inventory.graphs}
    for leaf, uplinks in survey.uplinks.items():
        rates = [values.get("switch_rate", 0) for values in uplinks.values()]
        if all(rates) and (gbps := graphs[leaf.fabric].switches[leaf.name].uplink_gbps):
            yield Link(*leaf, "", "total"), _State(rate=sum(rates), usual_rate=gbps * BYTES_PER_GBIT)


def _far_end(survey: Survey, port: SwitchPort) -> Link | None:
    if port.to_switch:
        leaf = survey.leaf_named(port.peer)
        return Link(*leaf, "", port.peer_port) if leaf else None
    leaf, named = survey.leaf_named(port.switch, port.guid), host_and_device(port.peer)
    node = survey.inventory.node_named(named[0]) if named else None
    if not (leaf and named and node):
        return None
    return Link(*leaf, node, named[1] if port.peer_port in ("", "1") else f"{named[1]}:{port.peer_port}")


def _switch_port_state(values: Values) -> _State:
    return _State(values.get("switch_errors", 0), values.get("switch_flaps", 0))


def _commonest(rates: Counter[float]) -> float:
    return max(rates, key=lambda rate: (rates[rate], rate), default=0)
