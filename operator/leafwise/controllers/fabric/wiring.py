"""Keeps the cluster state's wiring true to the Fabrics and to the sources that they discover it from."""

import time
from collections import Counter
from collections.abc import Callable

from leafwise.api.network import Role
from leafwise.controllers.cache import Cache
from leafwise.controllers.fabric.sources import Learned, learn
from leafwise.controllers.fabric.status import NO_NODE_MATCHES
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.labels import is_fabric_label
from leafwise.fabric.names import without_domain
from leafwise.placement.inputs import UnreadyFabric
from leafwise.placement.snapshot.wiring import Wiring
from leafwise.records.link_reports import LinkReport
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object

# Discovery runs on the loop's thread. While thousands of reports arrive, it may take a tenth of its time.
_REST_PER_SECOND_OF_DISCOVERY = 10


class FabricWiring:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.learned: dict[str, Learned] = {}
        self.on_learned: Callable[[], object] = lambda: None
        self._rewired_listeners: list[Callable[[], object]] = []
        self._short_names: Counter[str] = Counter()
        self._discover_after = 0.0
        self._edited = WorkQueue[Key]()
        cache.fabrics.listen(self._fabric_changed)
        cache.nodes.listen(self._node_changed)
        cache.link_reports.listen(self._report_changed)

    @property
    def next_due(self) -> float:
        return self._edited.next_due

    def on_rewired(self, listener: Callable[[], object]) -> None:
        self._rewired_listeners.append(listener)

    def unready(self) -> list[UnreadyFabric]:
        """The Fabrics that give the cabling of no node, each with the message of its Ready condition."""
        found = []
        for fabric in sorted(self._cache.fabrics, key=lambda fabric: fabric.name):
            learned, ready = self.learned.get(fabric.name), fabric.condition("Ready")
            cause = ready.get("message", "") if ready.get("reason") == NO_NODE_MATCHES else ""
            if learned and learned.failure and not learned.graph:
                cause = learned.failure.message
            if cause:
                text = f"Fabric {fabric.name} is not Ready: {cause}"
                found.append(UnreadyFabric(fabric.spec.get("role", Role.COMPUTE), text))
        return found

    def catch_up(self) -> None:
        """Reads the Fabrics that have changed, or whose source has."""
        cache, now = self._cache, self._cache.clock()
        edited = self._edited.take(now)
        if not edited:
            return
        started = time.thread_time()
        nodes = {record.name: record.node.labels for record in cache.nodes}
        for key in edited:
            name, fabric = key[1], cache.fabrics.get(key)
            with self._edited.retrying(key, f"Fabric {name}", now):
                if fabric is None:
                    self.learned.pop(name, None)
                else:
                    self.learned[name] = learn(fabric, nodes, cache.link_reports, self.learned.get(name))
        self._discover_after = now + _REST_PER_SECOND_OF_DISCOVERY * (time.thread_time() - started)
        self.on_learned()
        # Where two Fabrics of one role name the same node, the older keeps it.
        by_age = sorted(cache.fabrics, key=lambda fabric: (fabric.created, fabric.name))
        known = (self.learned.get(fabric.name) for fabric in by_age)
        graphs = tuple(each.graph for each in known if each and each.graph)
        if graphs != cache.state.wiring.graphs:
            cache.state.set_wiring(Wiring(graphs))
            for listener in self._rewired_listeners:
                listener()

    def _fabric_changed(self, old: Object | None, new: Object | None) -> None:
        fabric = new or old
        if fabric and not (old and new and (old.uid, old.generation) == (new.uid, new.generation)):
            self._edited.add(fabric.key)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if old and new:
            self._relabelled(old, new)
            return
        node = new or old
        assert node is not None
        self._rediscover("nodeLabels", "agent")
        short = without_domain(node.name)
        had = self._short_names.pop(short, 0)
        has = had + (1 if new else -1)
        if has:
            self._short_names[short] = has
        if max(had, has) > 1:  # One host may now fit two Nodes, or no longer.
            for fabric in self._cache.fabrics:
                self._edited.add(fabric.key)

    def _relabelled(self, old: NodeRecord, new: NodeRecord) -> None:
        changes = old.node.labels.items() ^ new.node.labels.items()
        if not all(is_fabric_label(key) for key, _ in changes):
            self._rediscover("nodeLabels")
        for key, name in changes:
            # That is how a person says "forget its last known wiring". It must not be put back first.
            is_forgotten = key.endswith("/fabric") and key not in new.node.labels
            if is_forgotten and name in self.learned and self.learned[name].recalled:
                self._edited.add(("", name))

    def _report_changed(self, old: LinkReport | None, new: LinkReport | None) -> None:
        if not (old and new) or (old.ports, old.problem) != (new.ports, new.problem):
            self._rediscover("agent")

    def _rediscover(self, *sources: str) -> None:
        for fabric in self._cache.fabrics:
            if any(source in fabric.spec.get("discovery", ()) for source in sources):
                self._edited.add(fabric.key, self._discover_after)
