"""Displacement: starting a pod on a full node, so that kube-scheduler preempts the pods in its way.

An evicted pod that Leafwise did not place gets a replacement with no gate, which kube-scheduler binds to the
freed node before a gang can be there. Evicting it again would never end. But kube-scheduler keeps a node for
a pod that it has preempted for. So such victims are left to it, wherever its own choice of victims, which is
worked out here, takes no pod that Leafwise must keep.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import BudgetSelectors, Running
from leafwise.placement.preemption.single_pods import as_running, budgets_over
from leafwise.placement.preemption.victims import within_budgets
from leafwise.placement.snapshot.allocations import PRESENT, STAYING, Allocation, Kinds, Removal
from leafwise.placement.snapshot.cells import NodeState
from leafwise.placement.snapshot.snapshot import Snapshot


class Displacement:
    """What kube-scheduler would preempt for pods of one priority, where that is acceptable."""

    def __init__(
        self,
        priority: int,
        selectors: BudgetSelectors,
        allowed: Mapping[str, int],
        may_take: Callable[[Running], bool] = lambda victim: True,
    ) -> None:
        self._priority = priority
        self._selectors = selectors
        self._allowed = allowed
        self._may_take = may_take

    def victims(
        self, snapshot: Snapshot, coming: Iterable[Allocation], kinds: Kinds = PRESENT
    ) -> list[Running]:
        """The pods that would go for those that are coming, on each node where all of them may.

        With `kinds` of STAYING it answers for the time when the terminating pods are gone.
        """
        by_node = defaultdict(list)
        for allocation in coming:
            by_node[allocation.node].append(allocation)
        found: list[Running] = []
        for name, pods in by_node.items():
            state = snapshot.state(name)
            chosen = self._preempted(state, pods, kinds) if state else []
            if state is None or not chosen or not all(map(self._may_go, chosen)):
                continue
            alive = [each for each in chosen if not each.allocations[0].is_deleted]
            # kube-scheduler may spare a terminating pod, and take a live one for the same room.
            needed = self._preempted(state, pods, STAYING) if kinds != STAYING else alive
            charged = [each for each in (*found, *alive) if not each.allocations[0].is_deleted]
            if all(each in needed for each in alive) and within_budgets(charged, self._allowed):
                found += chosen
        return found

    def _may_go(self, victim: Running) -> bool:
        return _is_unplaced(victim.allocations[0]) and self._may_take(victim)

    def _preempted(self, state: NodeState, pods: Sequence[Allocation], kinds: Kinds) -> list[Running]:
        """kube-scheduler takes away every lower priority, and puts back each that still leaves room."""
        left = Counter(state.free(kinds))
        asked = Counter[str]()
        for pod in pods:
            asked.update(dict(pod.requirements.requests))
        left.subtract(asked)
        short = [resource for resource, amount in asked.items() if amount and left[resource] < 0]
        rivals = [each for pod in pods for each in state.rivals(pod.requirements, kinds)]
        if not (short or rivals):
            return []
        lower = [
            as_running(each, self._selectors)
            for each in state.allocations
            if each.kind & kinds and each.standing and each.standing.priority < self._priority
        ]
        for each in lower:
            left.update(dict(each.allocations[0].requirements.requests))
        if any(left[resource] < 0 for resource in short):
            return []
        victims = []
        for each in sorted(lower, key=self._importance):
            takes = dict(each.allocations[0].requirements.requests)
            if each.allocations[0] in rivals or any(takes.get(name, 0) > left[name] for name in short):
                victims.append(each)
            else:
                left.subtract(takes)
        return victims

    def _importance(self, pod: Running) -> tuple[bool, int, float, bool, str]:
        """The order of putting back: a spent budget, then priority, then age. A tie is taken to go badly."""
        allocation = pod.allocations[0]
        covering = budgets_over([allocation.pod], self._selectors) if allocation.pod else ()
        is_guarded = any(self._allowed.get(budget, 0) <= 0 for budget, _ in covering)
        return (not is_guarded, -pod.gang.priority, pod.started, not _is_unplaced(allocation), pod.gang.ref)


def _is_unplaced(allocation: Allocation) -> bool:
    """Whether it is a light pod that Leafwise did not place. One whose eviction is still being asked for is
    left out, since the answer may be no."""
    return (
        allocation.standing is not None
        and allocation.standing.removal is Removal.UNPLACED
        and allocation.traffic_class is TrafficClass.LIGHT
        and bool(allocation.kind & STAYING or allocation.is_deleted)
    )
