"""Writes what is known of the wiring to the nodes' labels and to each Fabric's status."""

import math
from collections.abc import Sequence
from functools import partial

from leafwise.api.fabric import MAX_UNMATCHED_LISTED, DegradedLink, FabricStatus
from leafwise.api.network import Role
from leafwise.cluster.writes import Result
from leafwise.controllers.cache import Cache
from leafwise.controllers.executor import Executor, Pool, Task
from leafwise.controllers.fabric.affordability import affordability
from leafwise.controllers.fabric.sources import Learned
from leafwise.controllers.fabric.status import audited, currency, readiness, with_match
from leafwise.controllers.fabric.wiring import FabricWiring
from leafwise.controllers.status.writer import StatusWriter
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.labels import is_fabric_label, node_labels
from leafwise.fabric.matching import Match, match_nodes
from leafwise.placement.fit.gpus import node_gpus
from leafwise.records.link_reports import LinkReport
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object
from leafwise.records.resources import FABRICS, NODES
from leafwise.workload.actions import Patch
from leafwise.workload.conditions import Condition, stored_conditions

_STATUS_DELAY_SECONDS = 0.3


class Fabrics:
    def __init__(self, cache: Cache, wiring: FabricWiring, executor: Executor, writer: StatusWriter) -> None:
        self._cache = cache
        self._learned = wiring.learned
        self._executor = executor
        self._writer = writer
        self._audits: dict[str, tuple[Learned, FabricStatus, Condition]] = {}
        self._links: dict[str, tuple[Sequence[DegradedLink], Condition]] = {}
        self._statuses = WorkQueue[Key]()
        self._nodes = WorkQueue[Key]()
        wiring.on_learned = partial(self._report_all, 0)
        wiring.on_rewired(self._relabel_all)
        cache.on_new_rules(partial(self._report_all, 0))
        cache.fabrics.listen(self._fabric_changed)
        cache.nodes.listen(self._node_changed)
        cache.link_reports.listen(self._report_changed)

    @property
    def next_due(self) -> float:
        return min(self._statuses.next_due, self._nodes.next_due)

    def report(self) -> None:
        cache, now = self._cache, self._cache.clock()
        for node in filter(None, map(cache.nodes.get, self._nodes.take(now))):
            self._label(node)
        for fabric in filter(None, map(cache.fabrics.get, self._statuses.take(now))):
            if fabric.name in self._learned:
                with self._statuses.retrying(fabric.key, f"Fabric {fabric.name}", now):
                    self._report(fabric, self._learned[fabric.name])

    def set_links(self, name: str, links: Sequence[DegradedLink], condition: Condition) -> None:
        """Takes what telemetry has to say in a Fabric's status."""
        self._links[name] = (links, condition)
        self._statuses.add(("", name))

    def _fabric_changed(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._statuses.add(new.key)
        elif old:
            self._audits.pop(old.name, None)
            self._links.pop(old.name, None)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if new and (old is None or old.node.labels != new.node.labels):
            self._nodes.add(new.key)
        if not (old and new) or node_gpus(old.node) != node_gpus(new.node):
            self._report_all(self._cache.clock() + _STATUS_DELAY_SECONDS)

    def _report_changed(self, old: LinkReport | None, new: LinkReport | None) -> None:
        now = self._cache.clock()
        if old and new and (old.stale_at <= now or new.stale_at < old.stale_at):
            self._report_all(now + _STATUS_DELAY_SECONDS)

    def _report_all(self, at: float) -> None:
        for fabric in self._cache.fabrics:
            self._statuses.add(fabric.key, at)

    def _relabel_all(self) -> None:
        for node in self._cache.nodes:
            self._nodes.add(node.key)

    def _label(self, record: NodeRecord) -> None:
        have, wanted = record.node.labels, dict[str, str]()
        for graph, _ in self._cache.state.wiring.site(record.name).ports.values():
            wanted |= node_labels(graph, record.name)
        stale = dict.fromkeys(key for key in have if key not in wanted and is_fabric_label(key))
        changes = stale | {key: value for key, value in wanted.items() if have.get(key) != value}
        if not changes:
            return

        def done(results: Sequence[Result]) -> None:
            self._cache.accept(results)
            self._nodes.add(record.key)

        task = Task(
            key=(NODES, record.key),
            pool=Pool.CHORES,
            namespace="",
            request=Patch(NODES, record.key, {"metadata": {"labels": changes}}),
            about=f"The labels of Node {record.name}",
            done=done,
            retry=partial(self._nodes.add, record.key),
        )
        self._executor.submit(task)

    def _report(self, fabric: Object, learned: Learned) -> None:
        cache, now = self._cache, self._cache.clock()
        status, match, cabling, current = FabricStatus(), Match({}, [], []), None, None
        if learned.graph:
            if fabric.name not in self._audits or self._audits[fabric.name][0] is not learned:
                self._audits[fabric.name] = (learned, *audited(learned.graph, learned.weak_links))
            _, status, cabling = self._audits[fabric.name]
            match = match_nodes(learned.graph, cache.state.nodes)
            status = with_match(status, match)
        if "discovery" in fabric.spec:
            current, expires = currency(learned, cache.link_reports, now)
            self._statuses.add(fabric.key, expires)
        affordable = None
        if learned.graph and learned.graph.role is Role.COMPUTE:
            gpus = {name: math.ceil(node_gpus(node)) for name, node in cache.state.nodes.items()}
            affordable = affordability(learned.graph, gpus, cache.rules.spec)
        links, health = self._links.get(fabric.name, ((), None))
        conditions = [readiness(learned, match, cache.state.wiring), cabling, current, health, affordable]
        update = {
            "degraded_link_count": len(links) if health else None,
            "degraded_links": tuple(links[:MAX_UNMATCHED_LISTED]) or None,
            "conditions": stored_conditions(fabric, conditions, now),
        }
        self._writer.write(
            FABRICS, fabric, status.model_copy(update=update), partial(self._statuses.add, fabric.key)
        )
