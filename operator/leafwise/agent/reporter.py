"""Keeps one node's LinkReport. The report itself is the agent's memory, so a restart loses nothing."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Protocol

from leafwise.api.base import API_VERSION
from leafwise.api.fabric import MAX_MESSAGE_LENGTH
from leafwise.api.link_report import MAX_PORTS, LinkReportSpec, Port
from leafwise.cluster.errors import ApiError
from leafwise.cluster.server import ApiServer
from leafwise.fabric.names import natural_key
from leafwise.records.objects import timestamp
from leafwise.records.resources import LINK_REPORTS, NODES
from leafwise.workload.actions import Create, Patch

logger = logging.getLogger(__name__)

# 5,000 nodes that look once a minute then make eight writes a second.
_LOOKS_BETWEEN_WRITES = 10
_WRITES_MISSED_WHEN_STALE = 3


class Probe(Protocol):
    def look(self) -> tuple[list[Port], list[str]]: ...


class Reporter:
    def __init__(self, server: ApiServer, node: str, probes: Sequence[Probe], interval: float) -> None:
        self._server = server
        self._node = node
        self._probes = probes
        self._renew_every = interval * _LOOKS_BETWEEN_WRITES
        self._written: tuple[list[Port], str | None] | None = None
        self._renew_at = 0.0

    def report(self, now: float) -> None:
        """Looks, and writes if anything has changed or the report is due. Raises ``ApiError``."""
        looks = [probe.look() for probe in self._probes]
        seen = [port for ports, _ in looks for port in ports]
        problem = "; ".join(each for _, problems in looks for each in problems)[:MAX_MESSAGE_LENGTH] or None
        if (seen, problem) == self._written and now < self._renew_at:
            return
        stored = self._server.get(LINK_REPORTS, "", self._node)
        earlier = LinkReportSpec.model_validate(stored["spec"]).ports if stored else ()
        stale_at = timestamp(now + _WRITES_MISSED_WHEN_STALE * self._renew_every)
        spec = LinkReportSpec(ports=with_lost_ports(seen, earlier, now), problem=problem, stale_at=stale_at)
        if stored:
            self._server.perform(
                Patch(LINK_REPORTS, ("", self._node), {"spec": {"problem": None, **spec.to_json()}})
            )
        else:
            self._create(spec)
        if (seen, problem) != self._written:
            cables = ", ".join(f"{port.device} on {port.leaf}" for port in seen) or "no cable"
            logger.info("Reported %s%s", cables, f" ({problem})" if problem else "")
        self._written, self._renew_at = (seen, problem), now + self._renew_every

    def _create(self, spec: LinkReportSpec) -> None:
        """The Node owns it, so that it goes when the Node does."""
        node = self._server.get(NODES, "", self._node)
        if node is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f'nodes "{self._node}" not found')
        uid = node["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid}
        metadata = {"name": self._node, "ownerReferences": [owner]}
        body = {"apiVersion": API_VERSION, "kind": "LinkReport", "metadata": metadata, "spec": spec.to_json()}
        self._server.perform(Create(LINK_REPORTS, body))


def with_lost_ports(seen: Sequence[Port], earlier: Sequence[Port], now: float) -> tuple[Port, ...]:
    """A port that has gone dark stays on its last leaf, unless a new device is there now: a renamed one."""
    ports = {port.device: port for port in seen}
    old_devices = {port.device for port in earlier}
    taken_over = {port.leaf for port in seen if port.device not in old_devices}
    for port in earlier:
        if port.device not in ports and port.leaf not in taken_over:
            ports[port.device] = port.model_copy(update={"lost_at": port.lost_at or timestamp(now)})
    kept = list(ports.values())[:MAX_PORTS]
    return tuple(sorted(kept, key=lambda port: natural_key(port.device)))
