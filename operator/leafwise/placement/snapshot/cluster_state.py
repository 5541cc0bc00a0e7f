"""The mutable index of nodes and allocations, from which immutable snapshots are taken."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest

from leafwise.api.names import NVLINK_LABEL
from leafwise.placement.fit.constraints import Labels, Namespaces, PodConstraints, PodTerm
from leafwise.placement.fit.gpus import GpuKind
from leafwise.placement.fit.requirements import Node
from leafwise.placement.snapshot.allocations import PRESENT, Allocation
from leafwise.placement.snapshot.cells import Cell, CellKey, NodeState
from leafwise.placement.snapshot.peers import TermIndex
from leafwise.placement.snapshot.reaches import Reaches
from leafwise.placement.snapshot.runs import Runs
from leafwise.placement.snapshot.snapshot import Fences, Snapshot, Variety, count_fence
from leafwise.placement.snapshot.wiring import NetworkUse, Wiring


class ClusterState:
    """Nodes, cabling and allocations, updated as events arrive.

    A new snapshot rebuilds only changed cells.
    """

    def __init__(self, wiring: Wiring | None = None, nodes: Iterable[Node] = ()) -> None:
        self.wiring = wiring or Wiring()
        self._nodes = {node.name: node for node in nodes}
        self._allocations: dict[Hashable, tuple[Allocation, ...]] = {}
        self._on_node: dict[str, list[Allocation]] = defaultdict(list)
        self._fences: Fences = {}
        self._shared_fences: Fences = {}
        self._cells: dict[CellKey, Cell] = {}
        self._cell_of: dict[str, CellKey] = {}
        self._reaches: dict[NetworkUse, Reaches] = {}
        self._runs = Runs(self.wiring, self._cell_of)
        self._edits: dict[CellKey, dict[str, NodeState]] = defaultdict(dict)
        self._idle: dict[str, NodeState] = {}
        """The state of each node when empty. A node that empties reuses it, with its cached results."""
        self._may_have_moved = set(self._nodes)
        self._gpu_kinds: dict[GpuKind, frozenset[str]] = {}
        self._softly_tainted = {name for name, node in self._nodes.items() if node.soft_taints}
        self._namespaces: dict[str, Labels] = {}
        self._shared_namespaces: Namespaces | None = None
        self._anti_affinity = Counter[PodTerm]()
        self._term_index: TermIndex | None = None
        self._snapshot: Snapshot | None = None
        self._nvlink_domains: dict[str, str] | None = None

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._nodes

    @property
    def nvlink_domains(self) -> Mapping[str, str]:
        """Of each node that is in one. It is the same object until one of them changes."""
        if self._nvlink_domains is None:
            self._nvlink_domains = {name: domain for name in self._nodes if (domain := self._domain(name))}
        return self._nvlink_domains

    def set_wiring(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self._fences = {}
        self._runs = Runs(wiring, self._cell_of)
        for allocations in self._allocations.values():
            self._count_fences(allocations, 1)
        self._may_have_moved.update(self._nodes)
        self._snapshot = None

    def set_node(self, node: Node) -> None:
        if self._nodes.get(node.name) != node:
            self._nodes[node.name] = node
            self._replaced(node.name)

    def remove_node(self, name: str) -> None:
        if self._nodes.pop(name, None):
            self._replaced(name)

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        """Records the labels that a namespaceSelector sees. None removes the namespace."""
        if self._namespaces.get(name) == labels:
            return
        if labels is None:
            del self._namespaces[name]
        else:
            self._namespaces[name] = labels
        self._shared_namespaces = self._snapshot = None

    def allocations(self, holder: Hashable) -> tuple[Allocation, ...]:
        return self._allocations.get(holder, ())

    def is_overbooked(self, allocation: Allocation) -> bool:
        """Whether the pods on its node, itself included, ask for more of its resources than there is."""
        if allocation.node not in self._nodes:
            return False
        pods = tuple(each for each in self._on_node.get(allocation.node, ()) if each.pod and each.standing)
        free = NodeState(self._nodes[allocation.node], pods).free(PRESENT)
        return any(
            free.get(resource, 0) < 0 for resource, amount in allocation.requirements.requests if amount
        )

    def set_allocations(self, holder: Hashable, allocations: Iterable[Allocation]) -> None:
        """Replaces the allocations of one holder, such as a pod or a gang's reservation."""
        new, old = tuple(allocations), self.allocations(holder)
        if new == old:
            return
        for allocation in new:
            if allocation.requirements.constraints:
                self._count_terms(allocation.requirements.constraints, 1)
        for allocation in old:
            if allocation.requirements.constraints:
                self._count_terms(allocation.requirements.constraints, -1)
            self._on_node[allocation.node].remove(allocation)
        for allocation in new:
            self._on_node[allocation.node].append(allocation)
        self._count_fences(old, -1)
        self._count_fences(new, 1)
        for name in dict.fromkeys([allocation.node for allocation in old + new]):
            if name in self._nodes and name not in self._may_have_moved:
                self._edits[self._cell_of[name]][name] = self._state(name)
        self._snapshot = None
        if new:
            self._allocations[holder] = new
        else:
            del self._allocations[holder]

    def snapshot(self) -> Snapshot:
        """The current snapshot. It is the same object until something changes, so `is` detects a change."""
        if self._snapshot is None:
            self._refresh_cells()
            self._shared_fences = self._fences.copy()
            if self._shared_namespaces is None:
                self._shared_namespaces = self._namespaces.copy()
            if self._term_index is None:
                self._term_index = TermIndex(self._anti_affinity)
            self._snapshot = Snapshot(
                self.wiring,
                self._cells,
                self._cell_of,
                self._shared_fences,
                self._reaches,
                self._shared_namespaces,
                self._term_index,
                Variety(
                    self._gpu_kinds, any(each.sharing for each in self._gpu_kinds), bool(self._softly_tainted)
                ),
                self._runs,
            )
        return self._snapshot

    def _count_fences(self, allocations: Sequence[Allocation], step: int) -> None:
        site, count = self.wiring.site, 0
        for allocation, following in zip_longest(allocations, allocations[1:]):
            count += step
            here = site(allocation.node)
            if following is None or site(following.node) is not here or following[2:6] != allocation[2:6]:
                count_fence(self._fences, self._shared_fences, here.reach(allocation.use), allocation, count)
                count = 0

    def _count_terms(self, constraints: PodConstraints, step: int) -> None:
        for term in constraints.anti_affinity:
            before = self._anti_affinity.pop(term, 0)
            if before + step:
                self._anti_affinity[term] = before + step
            if not (before and before + step):
                self._term_index = None

    def _replaced(self, name: str) -> None:
        self._may_have_moved.add(name)
        self._idle.pop(name, None)
        self._softly_tainted.discard(name)
        if name in self._nodes and self._nodes[name].soft_taints:
            self._softly_tainted.add(name)
        self._snapshot = None
        if self._nvlink_domains is not None and self._nvlink_domains.get(name, "") != self._domain(name):
            self._nvlink_domains = None

    def _domain(self, name: str) -> str:
        return self._nodes[name].labels.get(NVLINK_LABEL, "") if name in self._nodes else ""

    def _state(self, name: str) -> NodeState:
        if allocations := self._on_node.get(name):
            return NodeState(self._nodes[name], tuple(allocations))
        if name not in self._idle:
            self._idle[name] = NodeState(self._nodes[name])
        return self._idle[name]

    def _key(self, name: str) -> CellKey | None:
        node = self._nodes.get(name)
        if node is None:
            return None
        site, nvlink = self.wiring.site(name), node.labels.get(NVLINK_LABEL, "")
        if node.accelerators > 0:
            return CellKey(site, nvlink, True, node.gpu_type, node.gpu_sharing)
        return CellKey(site, nvlink, False)

    def _refresh_cells(self) -> None:
        members = {key: self._cells[key].nodes | states for key, states in self._edits.items()}

        def nodes_of(key: CellKey) -> dict[str, NodeState]:
            nodes = members.get(key)
            if nodes is None:
                nodes = members[key] = dict(self._cells[key].nodes) if key in self._cells else {}
            return nodes

        moved = {
            name: key for name in self._may_have_moved if (key := self._key(name)) != self._cell_of.get(name)
        }
        if moved:
            for name in moved.keys() & self._cell_of.keys():
                del nodes_of(self._cell_of[name])[name]
            self._cell_of = {name: key for name, key in (self._cell_of | moved).items() if key}
        renewed = set(map(self._cell_of.get, self._may_have_moved))
        for name in self._may_have_moved:
            if key := self._cell_of.get(name):
                nodes_of(key)[name] = self._state(name)
        self._edits.clear()
        self._may_have_moved.clear()
        if not moved:
            self._cells = self._cells | {
                key: Cell(key, nodes, {} if key in renewed else self._cells[key].lasting)
                for key, nodes in members.items()
            }
            return
        self._reaches, self._runs = {}, Runs(self.wiring, self._cell_of)
        # Sorted, so that no answer depends on the order in which nodes arrived.
        cells = self._cells | {
            key: Cell(key, dict(sorted(nodes.items())), {}) for key, nodes in members.items()
        }
        order = sorted(cells, key=lambda key: (key.site.order, key[1:]))
        self._cells = {key: cells[key] for key in order if cells[key].nodes}
        of_kind = defaultdict[GpuKind, set[str]](set)
        for cell in self._cells.values():
            if kind := cell.key.gpu_kind:
                of_kind[kind].update(cell.nodes)
        self._gpu_kinds = {kind: frozenset(of_kind[kind]) for kind in sorted(of_kind)}
