"""What may be moved, and the planner's input as it is once moves are under way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, Service
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.inputs import SchedulingInput
from leafwise.placement.snapshot.allocations import OPPOSITE, STAYING, TERMINATING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint


@dataclass(frozen=True, eq=False)
class Mover:
    """One replica, or one whole job, that may be moved."""

    demand: Service | Gang
    """What its new pods ask for."""
    allocations: tuple[Allocation, ...]
    replica: str = ""
    budgets: tuple[tuple[str, int], ...] = ()
    """What moving it takes of each disruption budget. A replica is replaced first, and takes nothing."""


def movers_of(cycle: CycleState) -> list[Mover]:
    """All that the policy lets move and that is past its cool-down. The cycle wakes when the next is."""
    policy, result = cycle.policy, cycle.result
    found = [
        (Mover(each.service, (replica.allocation,), replica.name), replica.moved_at)
        for each in cycle.inputs.movable
        if not _is_spread(each.service)
        for replica in each.replicas
    ]
    if policy.moves_jobs:
        found += (
            (Mover(each.again, each.allocations, budgets=each.budgets), each.started)
            for each in cycle.evictable(lambda each: each.gang.preemptible)
            if each.again
        )
    there = set(cycle.snapshot.holding(each for mover, _ in found for each in mover.allocations))
    movers = []
    for mover, moved_at in found:
        if cycle.now < moved_at + policy.move_cooldown:
            result.wake_at = min(result.wake_at, moved_at + policy.move_cooldown)
        elif there.issuperset(mover.allocations):
            movers.append(mover)
    return sorted(movers, key=lambda each: (each.allocations[0].node, each.demand.ref, each.replica))


def _is_spread(service: Service) -> bool:
    """Whether it has a hard spread. A stand-in is checked beside the old pod, whose going could skew it."""
    constraints = service.requirements.constraints
    return bool(constraints and constraints.spreads)


def allocations_of(movers: Iterable[Mover]) -> list[Allocation]:
    return [allocation for mover in movers for allocation in mover.allocations]


def disturbance(movers: Sequence[Mover]) -> tuple[int, int, Amount]:
    """The cost of moves: the fewest pods, then the fewest jobs, which lose work, then the fewest GPUs."""
    pods = allocations_of(movers)
    jobs = sum(not mover.replica for mover in movers)
    return len(pods), jobs, sum(each.requirements.accelerators for each in pods)


def leaves_of(snapshot: Snapshot, allocations: Iterable[Allocation]) -> Footprint:
    leaves = 0
    for each in allocations:
        leaves |= snapshot.wiring.site(each.node).reach(each.use).footprint
    return leaves


def shares_leaves(snapshot: Snapshot, allocations: Sequence[Allocation]) -> bool:
    """Whether one of these pods is on a leaf with pods of the other class that are not leaving."""
    return any(
        leaves_of(snapshot, [each]) & snapshot.fence(OPPOSITE[each.traffic_class], STAYING)
        for each in allocations
        if each.traffic_class in OPPOSITE
    )


def terminated(snapshot: Snapshot, allocations: Sequence[Allocation], now: float) -> Snapshot:
    ending = [each._replace(kind=TERMINATING, ends_at=now) for each in allocations]
    return snapshot.changed(ending, allocations) if allocations else snapshot


def with_replicas(
    inputs: SchedulingInput, added: Iterable[Allocation], removed: Iterable[Allocation]
) -> SchedulingInput:
    """The input in which services have gained and lost these replicas."""
    change: dict[str, Counter[str]] = defaultdict(Counter)
    for step, allocations in ((1, added), (-1, removed)):
        for each in allocations:
            change[each.ref][each.node] += step

    def changed(service: Service) -> Service:
        if service.ref not in change:
            return service
        return replace(service, running=tuple((Counter(service.running) + change[service.ref]).elements()))

    return replace(
        inputs,
        services=[changed(each) for each in inputs.services],
        movable=[each._replace(service=changed(each.service)) for each in inputs.movable],
    )
