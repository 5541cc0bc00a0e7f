"""The PlacementPolicy's status: who shares a leaf, and what still runs on each closed one."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from leafwise.api import policy
from leafwise.api.network import TrafficClass
from leafwise.cluster.objects import Key, Object
from leafwise.controllers.context import Context
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.access import Access
from leafwise.placement.claims import AS_IT_IS, Claim
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.reasons import counted, listed
from leafwise.placement.sharing import Shared, shared_leaves
from leafwise.placement.wiring import Footprint

_KEY = ("", policy.NAME)
_DELAY_SECONDS = 1


class Policies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue[Key]()
        self._reported_on: Occupancy | None = None
        self._was_shared = False
        context.cache.policies.on_change(lambda changed: self._queue.add(_KEY))

    @property
    def next_due(self) -> float:
        return self._queue.next_due

    def report(self) -> None:
        context, now = self._context, self._context.clock()
        occupancy = context.ledger.snapshot.occupancy()
        follows_pods = context.ledger.rules.spec.closed_leaves or context.isolation.shared or self._was_shared
        if follows_pods and occupancy is not self._reported_on:
            self._queue.add(_KEY, now + _DELAY_SECONDS)
        if not self._queue.take(now):
            return
        self._reported_on, self._was_shared = occupancy, bool(context.isolation.shared)
        if stored := context.cache.policies.get(_KEY):
            context.reporter.status(
                context.cache.policies, stored, self._status(stored, occupancy), self._queue
            )

    def _status(self, stored: Object, occupancy: Occupancy) -> policy.PlacementPolicyStatus:
        leaves = {
            name: occupancy.wiring.named([name]) for name in self._context.ledger.rules.spec.closed_leaves
        }
        closed = tuple(_closed_leaf(occupancy, name, leaf) for name, leaf in leaves.items() if leaf)
        verdicts = [Verdict("Ready", True, "InUse", "The policy is in use.")]
        if unknown := [name for name, leaf in leaves.items() if not leaf]:
            verdicts = [
                Verdict("Ready", False, "UnknownLeaf", f"No Fabric has the closed leaf {listed(unknown)}.")
            ]
        if works := sorted({work for leaf in closed for work in leaf.work}):
            text = f"{counted(len(works), 'workload')} still on closed leaves: {listed(works)}."
            verdicts.append(Verdict("Drained", False, "WorkRemains", text))
        elif closed:
            verdicts.append(Verdict("Drained", True, "Empty", "Nothing runs on the closed leaves."))
        shared, sharing = (
            shared_leaves(occupancy).bit_count(),
            _sharers(occupancy, self._context.isolation.shared),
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


def _closed_leaf(occupancy: Occupancy, name: str, leaf: Footprint) -> policy.ClosedLeaf:
    """DaemonSets stay on a node through any maintenance, so they are left out."""
    pods = Counter(
        claim.work
        for key, cell in occupancy.cells.items()
        for state in cell.nodes.values()
        for claim in state.claims
        if key.site.reach(claim.use).footprint & leaf and not claim.work.startswith(("DaemonSet ", "Node "))
    )
    return policy.ClosedLeaf(name=name, pods=pods.total(), work=tuple(sorted(pods)[: policy.MAX_WORK_LISTED]))


def _sharers(occupancy: Occupancy, shared: Mapping[str, Shared]) -> tuple[policy.Sharer, ...]:
    """Replicas are cheap to move and gangs are not, so it is the latency pods that would."""
    exposed: dict[str, list[Claim]] = defaultdict(list)
    for key, cell in occupancy.cells.items() if shared else ():
        for claim in (
            claim for state in cell.nodes.values() for claim in state.claims if claim.work in shared
        ):
            on_shared = key.site.reach(claim.use).footprint & shared[claim.work].leaves
            if on_shared and claim.traffic_class is TrafficClass.LATENCY:
                exposed[claim.work].append(claim)
    sharers = []
    for work, claims in sorted(exposed.items()):
        room = Access(claims[0].shape, TrafficClass.LATENCY, claims[0].use, AS_IT_IS, True).room(occupancy)
        others = tuple(sorted(shared[work].others)[: policy.MAX_WORK_LISTED])
        sharers.append(
            policy.Sharer(
                work=work, shares_with=others, pods_to_move=len(claims), pods_with_room=min(room, len(claims))
            )
        )
    return tuple(sharers)
