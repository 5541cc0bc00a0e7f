"""The PlacementPolicy's status: who shares a leaf, and what still runs on each closed one."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from leafwise.api import policy
from leafwise.api.network import TrafficClass
from leafwise.controllers.context import Context
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.allocations import AS_IT_IS, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint
from leafwise.placement.topology.sharing import Shared, shared_leaves
from leafwise.records.objects import Key, Object

_KEY = ("", policy.NAME)
_DELAY_SECONDS = 1


class Policies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue[Key]()
        self._reported_on: Snapshot | None = None
        self._was_shared = False
        context.cache.policies.on_change(lambda changed: self._queue.add(_KEY))

    @property
    def next_due(self) -> float:
        return self._queue.next_due

    def report(self) -> None:
        context, now = self._context, self._context.clock()
        snapshot = context.ledger.cluster_state.snapshot()
        follows_pods = context.ledger.rules.spec.closed_leaves or context.isolation.shared or self._was_shared
        if follows_pods and snapshot is not self._reported_on:
            self._queue.add(_KEY, now + _DELAY_SECONDS)
        if not self._queue.take(now):
            return
        self._reported_on, self._was_shared = snapshot, bool(context.isolation.shared)
        if stored := context.cache.policies.get(_KEY):
            context.reporter.status(
                context.cache.policies, stored, self._status(stored, snapshot), self._queue
            )

    def _status(self, stored: Object, snapshot: Snapshot) -> policy.PlacementPolicyStatus:
        leaves = {
            name: snapshot.wiring.named([name]) for name in self._context.ledger.rules.spec.closed_leaves
        }
        closed = tuple(_closed_leaf(snapshot, name, leaf) for name, leaf in leaves.items() if leaf)
        verdicts = [Verdict("Ready", True, "InUse", "The policy is in use.")]
        if unknown := [name for name, leaf in leaves.items() if not leaf]:
            verdicts = [
                Verdict("Ready", False, "UnknownLeaf", f"No Fabric has the closed leaf {listed(unknown)}.")
            ]
        if refs := sorted({ref for leaf in closed for ref in leaf.work}):
            text = f"{counted(len(refs), 'workload')} still on closed leaves: {listed(refs)}."
            verdicts.append(Verdict("Drained", False, "WorkRemains", text))
        elif closed:
            verdicts.append(Verdict("Drained", True, "Empty", "Nothing runs on the closed leaves."))
        shared, sharing = (
            shared_leaves(snapshot).bit_count(),
            _sharers(snapshot, self._context.isolation.shared),
        )
        if sharing:
            names, pods = listed(each.work for each in sharing), sum(each.pods_to_move for each in sharing)
            which = counted(shared, "leaf", "leaves")
            text = f"{which} shared. {counted(pods, 'pod')} of {names} would have to move."
            verdicts.append(Verdict("Isolated", False, "LeafShared", text))
        else:
            verdicts.append(Verdict("Isolated", not shared, "LeafShared" if shared else "NoSharedLeaf"))
        return policy.PlacementPolicyStatus(
            closed_leaves=closed,
            shared_leaves=shared,
            sharing=sharing[: policy.MAX_WORK_LISTED],
            conditions=self._context.reporter.conditions(stored, verdicts),
        )


def _closed_leaf(snapshot: Snapshot, name: str, leaf: Footprint) -> policy.ClosedLeaf:
    """DaemonSets stay on a node through any maintenance, so they are left out."""
    pods = Counter(
        allocation.ref
        for key, cell in snapshot.cells.items()
        for state in cell.nodes.values()
        for allocation in state.allocations
        if key.site.reach(allocation.use).footprint & leaf
        and not allocation.ref.startswith(("DaemonSet ", "Node "))
    )
    return policy.ClosedLeaf(name=name, pods=pods.total(), work=tuple(sorted(pods)[: policy.MAX_WORK_LISTED]))


def _sharers(snapshot: Snapshot, shared: Mapping[str, Shared]) -> tuple[policy.Sharer, ...]:
    """Replicas are cheap to move and gangs are not, so it is the latency pods that would."""
    exposed: dict[str, list[Allocation]] = defaultdict(list)
    for key, cell in snapshot.cells.items() if shared else ():
        for allocation in (
            allocation
            for state in cell.nodes.values()
            for allocation in state.allocations
            if allocation.ref in shared
        ):
            on_shared = key.site.reach(allocation.use).footprint & shared[allocation.ref].leaves
            if on_shared and allocation.traffic_class is TrafficClass.LATENCY:
                exposed[allocation.ref].append(allocation)
    sharers = []
    for ref, allocations in sorted(exposed.items()):
        room = NodeFilter(
            allocations[0].requirements, TrafficClass.LATENCY, allocations[0].use, AS_IT_IS, True
        ).capacity(snapshot)
        others = tuple(sorted(shared[ref].others)[: policy.MAX_WORK_LISTED])
        sharers.append(
            policy.Sharer(
                work=ref,
                shares_with=others,
                pods_to_move=len(allocations),
                pods_with_room=min(room, len(allocations)),
            )
        )
    return tuple(sharers)
