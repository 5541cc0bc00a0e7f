"""Bytes on a rail that no pod of the node may use, which show that some pod does not keep to its rails.

A port's counter is its node's, and a rate is a mean over the window. So a port is judged only when the same
pods have been on its node for that whole window, and none of them may use it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane
from leafwise.placement.snapshot.allocations import OPPOSITE
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse
from leafwise.telemetry.inventory import Inventory, Occupant
from leafwise.telemetry.survey import Port, Survey

# Subnet management, probes and scrapes stay far below both.
TRICKLE_SHARE = 0.001
TRICKLE_BYTES_PER_SECOND = 1e6
# What a collective sends it also receives.
ONE_WAY_SHARE = 0.25


class Stray(NamedTuple):
    """A pod, and a port of its node that it gave up and that carries traffic."""

    suspect: Occupant
    port: Port
    others: tuple[Occupant, ...] = ()
    """The pods of other workloads on the node that are as likely to be the source."""

    @property
    def key(self) -> tuple[str, str]:
        return (self.suspect.uid, self.port.name)

    @property
    def rate(self) -> float:
        return max(_rates(self.port))

    @property
    def is_one_way(self) -> bool:
        return min(_rates(self.port)) < ONE_WAY_SHARE * self.rate


class StrayWatch:
    """A stray is reported when two polls in a row find it, and dropped when two in a row do not."""

    def __init__(self) -> None:
        self._found: set[tuple[str, str]] = set()
        self._reported: dict[tuple[str, str], Stray] = {}
        self._observed_at = -math.inf

    def observe(self, survey: Survey, inherited: Collection[str] = ()) -> list[Stray]:
        """The strays to report, each as it was first seen, so that what is said of it stays the same.

        `inherited` are the workloads that an earlier operator reported. They need no new proof.
        """
        readings = survey.readings
        if readings.at - self._observed_at >= readings.window:
            self._found, self._reported = set(), {}
        pods = [pod for pods in survey.inventory.occupants.values() for pod in pods]
        known = {uid for uid, _ in self._reported} | {pod.uid for pod in pods if pod.ref in inherited}
        found = {stray.key: stray for stray in find_strays(survey, known)}
        confirmed = {
            key: stray for key, stray in found.items() if key in self._found or stray.suspect.ref in inherited
        }
        present = {pod.uid for pod in pods}
        self._reported = confirmed | {
            key: stray
            for key, stray in self._reported.items()
            if key in found or (key in self._found and stray.suspect.uid in present)
        }
        self._found, self._observed_at = set(found), readings.at
        return sorted(self._reported.values(), key=lambda stray: (stray.suspect.pod, stray.port.rail))


def find_strays(survey: Survey, known: Collection[str] = ()) -> list[Stray]:
    """Those of one window. `known` are the uids of pods that are reported already: for them half the traffic
    is enough, and a neighbour's coming or going is no acquittal."""
    busy = list(_busy_ports(survey, known))
    sole = {(pods[0].ref, port.rail) for port, pods in busy if len({pod.ref for pod in pods}) == 1}
    strays = []
    for port, pods in busy:
        # A workload that is caught alone on another node explains this port too.
        suspects = [pod for pod in pods if (pod.ref, port.rail) in sole] or pods
        for pod in suspects:
            strays.append(Stray(pod, port, tuple(other for other in suspects if other.ref != pod.ref)))
    return strays


def exposed_to(strays: Collection[Stray], inventory: Inventory) -> dict[str, list[Stray]]:
    """By workload, the other class's strays on its leaves. One that a lane still protects is left out."""
    if not strays:
        return {}

    def footprint(node: str, use: NetworkUse) -> Footprint:
        return inventory.wiring.site(node).reach(use).footprint

    footprints: dict[tuple[str, TrafficClass], Footprint] = defaultdict(int)
    for node, pods in inventory.occupants.items():
        for pod in pods:
            footprints[pod.ref, pod.traffic_class] |= footprint(node, pod.use)
    exposed = defaultdict(list)
    for stray in strays:
        suspect, port = stray.suspect, stray.port
        assert port.rail is not None
        leaf = footprint(port.node, NetworkUse((Role.COMPUTE,), (port.rail,), lane=suspect.use.lane))
        for (ref, traffic_class), leaves in footprints.items():
            if traffic_class is OPPOSITE[suspect.traffic_class] and leaves & leaf:
                exposed[ref].append(stray)
    return dict(exposed)


def _busy_ports(survey: Survey, known: Collection[str]) -> Iterator[tuple[Port, list[Occupant]]]:
    """Each port with traffic that no pod may send, and the pods that promised to keep off it."""
    inventory, readings = survey.inventory, survey.readings
    for node, pods in inventory.occupants.items():
        is_settled = readings.at - inventory.changed_at.get(node, math.inf) >= readings.window
        promised = [pod for pod in pods if _gave_up_rails(pod)]
        for port in survey.ports.get(node, ()) if promised else ():
            if port.graph.role is not Role.COMPUTE or any(port.carries(pod.use) for pod in pods):
                continue
            # A counter's rate outlives its last scrape by a window. The line rate goes at once.
            if port.rail is None or "port_rate" not in port.values:
                continue
            excess = max(_rates(port)) / max(TRICKLE_SHARE * port.line_rate, TRICKLE_BYTES_PER_SECOND)
            suspects = [
                pod for pod in promised if (excess >= 0.5 if pod.uid in known else is_settled and excess >= 1)
            ]
            if suspects:
                yield port, suspects


def _gave_up_rails(pod: Occupant) -> bool:
    is_kept_apart = pod.traffic_class in OPPOSITE and pod.use.lane is not Lane.UNPROTECTED
    return is_kept_apart and bool(pod.use.rails) and pod.use.sends_on(Role.COMPUTE)


def _rates(port: Port) -> tuple[float, float]:
    return (port.values.get("port_sent", 0), port.values.get("port_received", 0))
