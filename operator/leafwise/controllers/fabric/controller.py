"""Fabrics become the snapshot's wiring, the nodes' labels and their own status."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from leafwise.api.fabric import MAX_UNMATCHED_LISTED, DegradedLink, FabricStatus
from leafwise.cluster.writer import Lane
from leafwise.controllers.context import Context
from leafwise.controllers.fabric.sources import Learned, learn
from leafwise.controllers.fabric.status import audited, currency, readiness, with_match
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.labels import is_fabric_label, node_labels
from leafwise.fabric.matching import Match, match_nodes
from leafwise.fabric.names import without_domain
from leafwise.placement.snapshot.wiring import Wiring
from leafwise.records.link_reports import LinkReport
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object
from leafwise.records.resources import LINK_REPORTS, NODES
from leafwise.records.store import Store

_STATUS_DELAY_SECONDS = 0.3
# Discovery runs on the loop's thread. While thousands of reports arrive, it may take a tenth of its time.
_REST_PER_SECOND_OF_DISCOVERY = 10


class Fabrics:
    def __init__(self, context: Context, rewired: Callable[[], object]) -> None:
        self._context = context
        self._rewired = rewired
        self._reports = context.cache.add(Store(LINK_REPORTS, LinkReport.read))
        self._learned: dict[str, Learned] = {}
        self._audits: dict[str, tuple[FabricStatus, Verdict]] = {}
        self._links: dict[str, tuple[Sequence[DegradedLink], Verdict]] = {}
        self._short_names: Counter[str] = Counter()
        self._discover_after = 0.0
        self._edited = WorkQueue[Key]()
        self._statuses = WorkQueue[Key]()
        self._nodes = WorkQueue[Key]()
        context.cache.fabrics.listen(self._fabric_changed)
        context.cache.nodes.listen(self._node_changed)
        self._reports.listen(self._report_changed)

    @property
    def next_due(self) -> float:
        return min(queue.next_due for queue in (self._edited, self._statuses, self._nodes))

    def reconcile(self) -> None:
        now, cache = self._context.clock(), self._context.cache
        if not (edited := self._edited.take(now)):
            return
        started = time.thread_time()
        nodes = {record.name: record.node.labels for record in cache.nodes}
        for key in edited:
            with self._edited.retrying(key, f"Fabric {key[1]}", now):
                self._read(key[1], cache.fabrics.get(key), nodes)
        self._discover_after = now + _REST_PER_SECOND_OF_DISCOVERY * (time.thread_time() - started)
        self._report_soon(0)
        # Where two Fabrics of one role name the same node, the older keeps it.
        by_age = sorted(cache.fabrics, key=lambda fabric: (fabric.created, fabric.name))
        graphs = tuple(e.graph for fabric in by_age if (e := self._learned.get(fabric.name)) and e.graph)
        if graphs != self._context.ledger.cluster_state.wiring.graphs:
            self._context.ledger.cluster_state.set_wiring(Wiring(graphs))
            for node in cache.nodes:
                self._nodes.add(node.key)
            self._rewired()

    def report(self) -> None:
        now, cache = self._context.clock(), self._context.cache
        for key in self._nodes.take(now):
            if node := cache.nodes.get(key):
                self._label(node)
        for key in self._statuses.take(now):
            if (fabric := cache.fabrics.get(key)) and fabric.name in self._learned:
                with self._statuses.retrying(key, f"Fabric {key[1]}", now):
                    self._report(fabric, self._learned[fabric.name])

    def set_links(self, name: str, links: Sequence[DegradedLink], verdict: Verdict) -> None:
        """What telemetry has to say in a Fabric's status."""
        self._links[name] = (links, verdict)
        self._statuses.add(("", name))

    def _fabric_changed(self, old: Object | None, new: Object | None) -> None:
        fabric = new or old
        assert fabric is not None
        same_spec = old and new and (old.uid, old.generation) == (new.uid, new.generation)
        (self._statuses if same_spec else self._edited).add(fabric.key)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if old and new:
            if changes := old.node.labels.items() ^ new.node.labels.items():
                self._nodes.add(new.key)
                if not all(is_fabric_label(key) for key, _ in changes):
                    self._rediscover("nodeLabels")
                for key, value in changes:
                    # That is how a person says "forget its last known wiring". It must not be put back first.
                    if key.endswith("/fabric") and key not in new.node.labels:
                        self._rediscover_now(value)
            return
        node = new or old
        assert node is not None
        self._nodes.add(node.key)
        self._rediscover("nodeLabels", "agent")
        self._report_soon(self._context.clock() + _STATUS_DELAY_SECONDS)
        short = without_domain(node.name)
        had = self._short_names.pop(short, 0)
        if has := had + (1 if new else -1):
            self._short_names[short] = has
        if max(had, has) > 1:  # One host may now fit two Nodes, or no longer.
            for fabric in self._context.cache.fabrics:
                self._edited.add(fabric.key)

    def _report_changed(self, old: LinkReport | None, new: LinkReport | None) -> None:
        now = self._context.clock()
        if not (old and new) or (old.ports, old.problem) != (new.ports, new.problem):
            self._rediscover("agent")
        elif old.stale_at <= now or new.stale_at < old.stale_at:
            self._report_soon(now + _STATUS_DELAY_SECONDS)

    def _rediscover(self, *sources: str) -> None:
        for fabric in self._context.cache.fabrics:
            if any(source in fabric.spec.get("discovery", ()) for source in sources):
                self._edited.add(fabric.key, self._discover_after)

    def _rediscover_now(self, name: str) -> None:
        if (learned := self._learned.get(name)) and learned.recalled:
            self._edited.add(("", name))

    def _report_soon(self, at: float) -> None:
        for fabric in self._context.cache.fabrics:
            self._statuses.add(fabric.key, at)

    def _read(self, name: str, fabric: Object | None, nodes: Mapping[str, Mapping[str, str]]) -> None:
        self._audits.pop(name, None)
        if fabric is None:
            self._learned.pop(name, None)
            self._links.pop(name, None)
        else:
            self._learned[name] = learn(fabric, nodes, self._reports, self._learned.get(name))

    def _label(self, record: NodeRecord) -> None:
        context, have = self._context, record.node.labels
        wanted: dict[str, str] = {}
        for graph, _ in context.ledger.cluster_state.wiring.site(record.name).ports.values():
            wanted |= node_labels(graph, record.name)
        stale = [key for key in have if key not in wanted and is_fabric_label(key)]
        changes = dict.fromkeys(stale) | {
            key: value for key, value in wanted.items() if have.get(key) != value
        }
        if not changes:
            return

        def write() -> NodeRecord:
            return context.cache.nodes.read(
                context.client.patch(NODES, *record.key, {"metadata": {"labels": changes}})
            )

        def done(written: NodeRecord) -> None:
            context.cache.nodes.refresh(written)
            self._nodes.add(record.key)

        def failed(error: Exception) -> None:
            self._nodes.add(record.key, context.clock() + 2)

        context.writer.submit(Lane.CHORES, ("labels", record.uid), write, done, failed)

    def _report(self, fabric: Object, learned: Learned) -> None:
        context = self._context
        status, match, cabling, current = FabricStatus(), Match({}, [], []), None, None
        if graph := learned.graph:
            if fabric.name not in self._audits:
                self._audits[fabric.name] = audited(graph, learned.weak_links)
            status, cabling = self._audits[fabric.name]
            match = match_nodes(graph, context.ledger.cluster_state.nodes)
            status = with_match(status, match)
        if "discovery" in fabric.spec:
            current, expires = currency(learned, self._reports, context.clock())
            self._statuses.add(fabric.key, expires)
        links, health = self._links.get(fabric.name, ((), None))
        verdicts = [readiness(learned, match, context.ledger.cluster_state.wiring), cabling, current, health]
        update = {
            "degraded_link_count": len(links) if health else None,
            "degraded_links": tuple(links[:MAX_UNMATCHED_LISTED]) or None,
            "conditions": context.reporter.conditions(fabric, verdicts),
        }
        context.reporter.status(
            context.cache.fabrics, fabric, status.model_copy(update=update), self._statuses
        )
