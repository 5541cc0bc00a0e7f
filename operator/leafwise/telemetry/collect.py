"""Asks for the signals, and files each series under its node, switch port or pod."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from leafwise.telemetry.inventory import Inventory, pod_of
from leafwise.telemetry.prometheus import Prometheus, QueryRefused, Sample
from leafwise.telemetry.readings import Device, Gpu, NodeReadings, Readings, SwitchPort, Values
from leafwise.telemetry.signals import NODE_LABELS, SIGNALS, Scope, Signal

# No rate or count comes near this, and DCGM's marks for "no value" are above it.
_LARGEST_VALUE = 1e18
_IDENTIFYING = ("instance", *NODE_LABELS, "namespace", "pod", "exported_namespace", "exported_pod")


def collect(
    prometheus: Prometheus,
    inventory: Inventory,
    at: float | None,
    now: float,
    names: Collection[str] = SIGNALS.keys(),
    *,
    zeros: bool = False,
) -> Readings:
    """Raises Unavailable. With `at` None the server's clock decides, which need not agree with ours."""
    filing = _Filing(inventory, Readings(at=now if at is None else at, window=prometheus.source.window))
    for signal in SIGNALS.values():
        if signal.name in names or signal.scope is Scope.ADDRESS:
            promql = signal.promql(prometheus.source)
            try:
                # The new line ends any comment.
                samples = prometheus.query(
                    f"({promql}\n) > 0" if signal.mostly_zero and not zeros else promql, at
                )
            except QueryRefused as error:
                filing.readings.refused[signal.name] = str(error)
            else:
                filing.add(signal, samples)
    return filing.readings


class _Filing:
    def __init__(self, inventory: Inventory, readings: Readings) -> None:
        self.readings = readings
        self._inventory = inventory
        self._instances: dict[str, str] = {}
        self._nodes: dict[tuple[str | None, ...], NodeReadings | None] = {}

    def add(self, signal: Signal, samples: Iterable[Sample]) -> None:
        for labels, value in samples:
            if not 0 <= value < _LARGEST_VALUE:  # NaN fails this too.
                continue
            if signal.scope is Scope.POD:
                self._add_bucket(signal, labels, value)
                continue
            if signal.scope is Scope.ADDRESS:
                self._instances[labels.get("instance", "")] = labels.get("nodename", "")
            if (values := self._values(signal, labels)) is not None:
                values[signal.name] = max(value, values.get(signal.name, 0))

    def _add_bucket(self, signal: Signal, labels: Mapping[str, str], count: float) -> None:
        with suppress(KeyError, ValueError):
            if not math.isnan(bound := float(labels["le"])):
                buckets = self.readings.histograms.setdefault(pod_of(labels), {}).setdefault(signal.name, {})
                # Prometheus 3 writes le="1.0" where 2 wrote "1", and a window can span the upgrade.
                buckets[bound] = buckets.get(bound, 0) + count

    def _values(self, signal: Signal, labels: Mapping[str, str]) -> Values | None:
        if signal.scope is Scope.SWITCH_PORT:
            guid, switch, port, peer, peer_port = (
                labels.get(key, "") for key in ("guid", "switch", "port", "uplink", "uplink_port")
            )
            key = SwitchPort(guid, switch, port, peer, peer_port, labels.get("uplink_type", "SW") == "SW")
            return self.readings.switch_ports.setdefault(key, {})
        node = self._node(labels)
        if node is None:
            self.readings.strangers.setdefault(signal.name, set()).add(labels.get("instance", ""))
            return None
        if signal.scope is Scope.PORT:
            device, port = labels.get("device", ""), labels.get("port", "")
            return node.ports.setdefault(
                Device(device if port in ("", "1") else f"{device}:{port}", bool(port)), {}
            )
        if signal.scope is Scope.GPU:
            return node.gpus.setdefault(Gpu(labels.get("gpu", ""), pod_of(labels)), {})
        return node.values

    def _node(self, labels: Mapping[str, str]) -> NodeReadings | None:
        key = tuple(map(labels.get, _IDENTIFYING))
        if key not in self._nodes:
            name = self._inventory.node_of(labels, self._instances)
            self._nodes[key] = self.readings.nodes.setdefault(name, NodeReadings()) if name else None
        return self._nodes[key]
