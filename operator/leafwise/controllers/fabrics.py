"""Fabrics become the snapshot's wiring, the nodes' labels and their own status."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import ValidationError

from leafwise.api.fabric import MAX_UNMATCHED_LISTED, DegradedLink, FabricSpec, FabricStatus
from leafwise.cluster.nodes import NodeRecord
from leafwise.cluster.objects import Key, Object
from leafwise.cluster.resources import NODES
from leafwise.cluster.writer import Lane
from leafwise.controllers.context import Context
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.work_queue import WorkQueue
from leafwise.fabric.graph import FabricError, FabricGraph, build_graph
from leafwise.fabric.labels import is_fabric_label, node_labels
from leafwise.fabric.names import label_value
from leafwise.placement.reasons import counted, listed
from leafwise.placement.wiring import Wiring

_STATUS_DELAY_SECONDS = 0.3


class Fabrics:
    def __init__(self, context: Context, rewired: Callable[[], object]) -> None:
        self._context = context
        self._rewired = rewired
        self._graphs: dict[str, FabricGraph] = {}
        self._errors: dict[str, str] = {}
        self._links: dict[str, tuple[Sequence[DegradedLink], Verdict]] = {}
        self._edited = WorkQueue[Key]()
        self._statuses = WorkQueue[Key]()
        self._nodes = WorkQueue[Key]()
        context.cache.fabrics.listen(self._fabric_changed)
        context.cache.nodes.listen(self._node_changed)

    @property
    def next_due(self) -> float:
        return min(queue.next_due for queue in (self._edited, self._statuses, self._nodes))

    def reconcile(self) -> None:
        now, fabrics = self._context.clock(), self._context.cache.fabrics
        edited = self._edited.take(now)
        for key in edited:
            with self._edited.retrying(key, f"Fabric {key[1]}", now):
                self._read(key[1], fabrics.get(key))
        if edited:
            # Where two Fabrics of one role name the same node, the older keeps it.
            by_age = sorted(fabrics, key=lambda fabric: (fabric.created, fabric.name))
            graphs = [self._graphs[fabric.name] for fabric in by_age if fabric.name in self._graphs]
            self._context.ledger.snapshot.set_wiring(Wiring(graphs))
            for node in self._context.cache.nodes:
                self._nodes.add(node.key)
            self._report_soon(0)
            self._rewired()

    def report(self) -> None:
        now, cache = self._context.clock(), self._context.cache
        for key in self._nodes.take(now):
            if node := cache.nodes.get(key):
                self._label(node)
        for key in self._statuses.take(now):
            if fabric := cache.fabrics.get(key):
                with self._statuses.retrying(key, f"Fabric {key[1]}", now):
                    self._report(fabric)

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
        if new and (old is None or old.node.labels != new.node.labels):
            self._nodes.add(new.key)
        if old is None or new is None:
            self._report_soon(self._context.clock() + _STATUS_DELAY_SECONDS)

    def _report_soon(self, at: float) -> None:
        for fabric in self._context.cache.fabrics:
            self._statuses.add(fabric.key, at)

    def _read(self, name: str, fabric: Object | None) -> None:
        """A bad edit keeps the last good wiring in use, since running work still sits on those leaves."""
        self._errors.pop(name, None)
        if fabric is None:
            self._graphs.pop(name, None)
            self._links.pop(name, None)
            return
        try:
            self._graphs[name] = build_graph(name, FabricSpec.model_validate(fabric.spec))
        except FabricError as error:
            self._errors[name] = str(error)
        except ValidationError as error:
            first = error.errors()[0]
            self._errors[name] = f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"

    def _label(self, record: NodeRecord) -> None:
        context, have = self._context, record.node.labels
        wanted: dict[str, str] = {}
        for graph, _ in context.ledger.snapshot.wiring.site(record.name).ports.values():
            wanted |= node_labels(graph, record.name)
        stale = [
            key
            for key in have
            if key not in wanted and is_fabric_label(key) and not self._in_doubt(have, key)
        ]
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

    def _in_doubt(self, labels: Mapping[str, str], key: str) -> bool:
        """Whether the label came from a Fabric that has been invalid since the operator started."""
        fabric = labels.get(key.partition("/")[0] + "/fabric")
        return any(label_value(name) == fabric for name in self._errors if name not in self._graphs)

    def _report(self, fabric: Object) -> None:
        graph = self._graphs.get(fabric.name)
        status, verdict = self._match(graph) if graph else (FabricStatus(), None)
        if error := self._errors.get(fabric.name):
            kept = " The last valid wiring stays in use." if graph else ""
            verdict = Verdict("Ready", False, "InvalidWiring", f"{error}.{kept}")
        reporter = self._context.reporter
        links, health = self._links.get(fabric.name, ((), None))
        update = {
            "degraded_link_count": len(links) if health else None,
            "degraded_links": tuple(links[:MAX_UNMATCHED_LISTED]) or None,
            "conditions": reporter.conditions(fabric, [verdict, health]),
        }
        status = status.model_copy(update=update)
        reporter.status(self._context.cache.fabrics, fabric, status, self._statuses)

    def _match(self, graph: FabricGraph) -> tuple[FabricStatus, Verdict]:
        snapshot = self._context.ledger.snapshot
        found = {name: graph.find(name) for name in sorted(snapshot.nodes)}
        matched = {name: attachment for name, attachment in found.items() if attachment}
        strangers = [name for name in found if name not in matched]
        absent = sorted(graph.attachments.keys() - {attachment.host for attachment in matched.values()})
        groups = len({attachment.group for attachment in matched.values()})
        status = FabricStatus(
            hosts=len(graph.attachments),
            nodes=len(matched),
            leaf_groups=groups,
            leaves=len({leaf for attachment in matched.values() for leaf in attachment.leaves if leaf}),
            rails=len(graph.rails),
            unmatched_host_count=len(absent),
            unmatched_hosts=tuple(absent[:MAX_UNMATCHED_LISTED]),
            unmatched_node_count=len(strangers),
            unmatched_nodes=tuple(strangers[:MAX_UNMATCHED_LISTED]),
        )
        owners = {name: snapshot.wiring.site(name).ports[graph.role][0].name for name in matched}
        if taken := [name for name, owner in owners.items() if owner != graph.name]:
            nodes = f"{counted(len(taken), 'node')} ({listed(taken)})"
            text = f"The older {graph.role} Fabric {owners[taken[0]]} keeps {nodes}."
            return status, Verdict("Ready", False, "NodeOnTwoFabrics", text)
        if not matched:
            text = f"No Node is named like one of its hosts ({listed(absent)})."
            return status, Verdict("Ready", False, "NoNodeMatches", text)
        text = f"{counted(len(matched), 'node')} in {counted(groups, 'leaf group')}."
        return status, Verdict("Ready", True, "Wired", text)
