"""Which signals Prometheus has, and for how much of the cluster."""

from typing import NamedTuple

from leafwise.telemetry.readings import NodeReadings
from leafwise.telemetry.signals import SIGNALS, Scope, Signal
from leafwise.telemetry.survey import Survey


class Coverage(NamedTuple):
    signal: Signal
    unit: str
    found: int
    expected: int
    missing: list[str]
    strangers: list[str]
    refused: str | None


def coverage(survey: Survey) -> list[Coverage]:
    """The readings must have been collected with their zeros."""
    return [_cover(signal, survey) for signal in SIGNALS.values()]


def _cover(signal: Signal, survey: Survey) -> Coverage:
    inventory, readings, name = survey.inventory, survey.readings, signal.name
    if signal.scope is Scope.SWITCH_PORT:
        unit, expected = "leaves", {leaf.name for leaf in survey.nodes_under}
        leaves = (
            survey.leaf_named(port.switch, port.guid)
            for port, values in readings.switch_ports.items()
            if name in values
        )
        found = {leaf.name for leaf in leaves if leaf}
    elif signal.scope is Scope.POD:
        pods = [member.pod for each in inventory.workloads if each.serves for member in each.members]
        unit, expected = "pods", set(map("/".join, pods))
        found = {"/".join(pod) for pod in pods if name in readings.histograms.get(pod, ())}
    else:
        unit, found = "nodes", {node for node, each in readings.nodes.items() if _has(each, name)}
        needs_gpu = signal.scope is Scope.GPU
        expected = (found & inventory.nodes.keys()) | {
            node for node, host in inventory.nodes.items() if host.accelerators or not needs_gpu
        }
    return Coverage(
        signal,
        unit,
        len(found & expected),
        len(expected),
        sorted(expected - found),
        sorted(readings.strangers.get(name, ())),
        readings.refused.get(name),
    )


def _has(node: NodeReadings, signal: str) -> bool:
    return any(signal in values for values in (node.values, *node.ports.values(), *node.gpus.values()))
