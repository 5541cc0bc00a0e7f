"""How full each leaf's uplinks are, in their busier direction, whoever sends."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from leafwise.api.network import Role
from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.survey import BYTES_PER_GBIT, Port, Survey

SIGNALS = ("port_sent", "port_received", "port_rate", "switch_sent", "switch_received", "switch_rate")


class Load(NamedTuple):
    share: float
    exact: bool
    """From the switch's own counters. Nodes' counters cannot tell where bytes go, and give an upper bound."""

    def __str__(self) -> str:
        return f"{'' if self.exact else 'up to '}{self.share:.0%}"


def leaf_loads(survey: Survey) -> dict[Leaf, Load]:
    """A leaf that is not wholly measured is left out.

    A counter's rate fades for a whole window after its last scrape, and would look like a leaf going quiet.
    The line rate goes at once, so it is the sign of life.
    """
    loads = _seen_from_nodes(survey)
    for leaf, uplinks in survey.uplinks.items():
        sent, received, rate = (
            sum(values.get(signal, 0) for values in uplinks.values())
            for signal in ("switch_sent", "switch_received", "switch_rate")
        )
        if rate and all({"switch_sent", "switch_rate"} <= values.keys() for values in uplinks.values()):
            loads[leaf] = Load(max(sent, received) / rate, exact=True)
    return loads


def group_loads(survey: Survey, loads: Mapping[Leaf, Load]) -> dict[str, float]:
    """By FABRIC/GROUP, that of its busiest leaf, where all of its leaves are measured."""
    leaves: dict[str, set[Leaf]] = defaultdict(set)
    for site in set(map(survey.inventory.wiring.site, survey.inventory.nodes)):
        for graph, attachment in site.ports.values():
            leaves[f"{graph.name}/{attachment.group}"] |= {
                Leaf(graph.name, leaf) for leaf in attachment.leaves if leaf
            }
    return {
        group: max(loads[leaf].share for leaf in own) for group, own in leaves.items() if own <= loads.keys()
    }


def _seen_from_nodes(survey: Survey) -> dict[Leaf, Load]:
    ports: dict[Leaf, list[Port]] = defaultdict(list)
    for own in survey.ports.values():
        for port in own:
            if port.leaf and (
                {"port_sent", "port_rate"} <= port.values.keys() or port.values.get("port_down")
            ):
                ports[Leaf(port.graph.name, port.leaf)].append(port)
    enclosed = _enclosed_nodes(survey)
    loads = {}
    for leaf, measured in ports.items():
        graph = measured[0].graph
        gbps = graph.switches[leaf.name].uplink_gbps
        capacity = gbps * BYTES_PER_GBIT if gbps else sum(port.line_rate for port in measured)
        if not capacity or survey.nodes_under.get(leaf, set()) - {port.node for port in measured}:
            continue
        sent = received = surplus = 0.0
        for port in measured:
            out, back = port.values.get("port_sent", 0), port.values.get("port_received", 0)
            if port.node in enclosed and graph.role is Role.COMPUTE:
                surplus += out - back
            else:
                sent, received = sent + out, received + back
        loads[leaf] = Load(min(max(sent + max(surplus, 0), received + max(-surplus, 0)) / capacity, 1), False)
    return loads


def _enclosed_nodes(survey: Survey) -> set[str]:
    """Those filled by training within one leaf group. Only what they do not send each other can climb."""
    inventory, held = survey.inventory, Counter[str]()
    for workload in inventory.workloads:
        groups = {inventory.wiring.site(node).reach(workload.use).group for node in workload.nodes}
        if not workload.serves and len(groups) == 1 and len(workload.nodes) > 1:
            held.update(workload.nodes)
    return {node for node, host in inventory.nodes.items() if 0 < host.accelerators <= held[node]}
