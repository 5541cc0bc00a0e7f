"""Displacement: starting a pod on a full node, so that kube-scheduler preempts the pods in its way.

An evicted pod that Leafwise did not place gets a replacement with no gate, which kube-scheduler binds to the
freed node before a gang can be there. Evicting it again would never end. But kube-scheduler keeps a node for
a pod that it has preempted for. So such victims are left to it, wherever its own choice of victims, which is
worked out here, takes no pod that Leafwise must keep.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from leafwise.api.network import TrafficClass
from leafwise.api.ref import WorkloadRef
from leafwise.placement.demands import Running
from leafwise.placement.fit.device_filter import slots_for_devices
from leafwise.placement.inputs import BudgetSelectors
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
        if slots_for_devices(state.node, pods[0].requirements, state.of_kinds(kinds)) < len(pods):
            return []  # It does not preempt for DRA devices.
        lower = [
            as_running(each, self._selectors)
            for each in state.allocations
            if each.kind & kinds and each.standing and each.standing.priority < self._priority
        ]
        for each in lower:
            left.update(dict(each.allocations[0].requirements.requests))
        if any(left[resource] < 0 for resource in short):
            return []
        # A pod that is about to come may have any priority, and is the youngest.
        own = WorkloadRef.of(pods[0].ref).with_variant(0)
        unborn = (each for each in state.allocations if each.kind & STAYING and each.standing is None)
        if any(WorkloadRef.of(each.ref).with_variant(0) != own and _takes(each, short) for each in unborn):
            return []
        # It puts back first those whose budget is spent, which any budget may be by then.
        covered = {each.gang.ref for each in lower if self._is_covered(each)}
        in_order = sorted(lower, key=_importance)
        orders = [in_order]
        if covered:
            orders.append(sorted(in_order, key=lambda each: each.gang.ref not in covered))
        first, *others = (_left_out(order, left.copy(), short, rivals) for order in orders)
        return first if all(self._is_as_good(each, first) for each in others) else []

    def _is_as_good(self, victims: Sequence[Running], expected: Sequence[Running]) -> bool:
        """Whether these would do as well: any that is not expected is free to go, and no more are alive."""
        alive = [sum(not each.allocations[0].is_deleted for each in pods) for pods in (victims, expected)]
        unexpected = (each for each in victims if each not in expected)
        return alive[0] <= alive[1] and all(self._may_go(each) and not each.budgets for each in unexpected)

    def _is_covered(self, pod: Running) -> bool:
        allocation = pod.allocations[0]
        return _is_unplaced(allocation) and bool(
            allocation.pod and budgets_over([allocation.pod], self._selectors)
        )


def _left_out(
    order: Sequence[Running], left: Counter[str], short: Sequence[str], rivals: Sequence[Allocation]
) -> list[Running]:
    victims = []
    for each in order:
        takes = dict(each.allocations[0].requirements.requests)
        if each.allocations[0] in rivals or any(takes.get(name, 0) > left[name] for name in short):
            victims.append(each)
        else:
            left.subtract(takes)
    return victims


def _takes(allocation: Allocation, resources: Sequence[str]) -> bool:
    return any(amount and name in resources for name, amount in allocation.requirements.requests)


def _importance(pod: Running) -> tuple[int, float, bool, str]:
    """The order of putting back: by priority, then by age. A tie is taken to go badly."""
    return (-pod.gang.priority, pod.started, not _is_unplaced(pod.allocations[0]), pod.gang.ref)


def _is_unplaced(allocation: Allocation) -> bool:
    """Whether it is a light pod that Leafwise did not place. One whose eviction is still being asked for is
    left out, since the answer may be no."""
    return (
        allocation.standing is not None
        and allocation.standing.removal is Removal.UNPLACED
        and allocation.traffic_class is TrafficClass.LIGHT
        and bool(allocation.kind & STAYING or allocation.is_deleted)
    )
