"""The PlacementPolicy's status: what still runs on each closed leaf."""

from collections import Counter

from leafwise.api import policy
from leafwise.cluster.objects import Key, Object
from leafwise.controllers.context import Context
from leafwise.controllers.reporting import Verdict
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.reasons import counted, listed
from leafwise.placement.wiring import Footprint

_KEY = ("", policy.NAME)
_DELAY_SECONDS = 1


class Policies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue[Key]()
        self._reported_on: Occupancy | None = None
        context.cache.policies.on_change(lambda changed: self._queue.add(_KEY))

    @property
    def next_due(self) -> float:
        return self._queue.next_due

    def report(self) -> None:
        context, now = self._context, self._context.clock()
        occupancy = context.ledger.snapshot.occupancy()
        if context.ledger.rules.spec.closed_leaves and occupancy is not self._reported_on:
            self._queue.add(_KEY, now + _DELAY_SECONDS)
        if self._queue.take(now) and (stored := context.cache.policies.get(_KEY)):
            self._reported_on = occupancy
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
        conditions = self._context.reporter.conditions(stored, verdicts)
        return policy.PlacementPolicyStatus(closed_leaves=closed, conditions=conditions)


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
