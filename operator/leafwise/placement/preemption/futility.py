"""Keeps a service from evicting for room that it would not get.

A gang's nomination is stored, but a replica's is not. What is freed for a replica therefore goes first to any
reservation that is not yet met. So a cycle that evicts for replicas is checked against the cycle that would
follow once the victims are gone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Running
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.preemption.victims import without_gangs
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot

Schedule = Callable[[Snapshot, SchedulingInput, Policy, float, bool], CycleState]


def unless_futile(
    schedule: Schedule, snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, explain: bool
) -> CycleState:
    """Runs the cycle, and again without the preemption of each service that would gain nothing by it."""
    while True:
        cycle = schedule(snapshot, inputs, policy, now, explain)
        futile = _futile(schedule, snapshot, cycle) - inputs.futile
        if not futile:
            return cycle
        inputs = replace(inputs, futile=inputs.futile | futile)


def _futile(schedule: Schedule, snapshot: Snapshot, cycle: CycleState) -> frozenset[str]:
    inputs, result = cycle.inputs, cycle.result
    evicting = {
        eviction.for_ref
        for ref, eviction in result.evictions.items()
        if eviction.reason is StopReason.PREEMPTED and ref not in result.displaced
    }
    services = [each.ref for each in inputs.services if each.ref in evicting]
    if not services:
        return frozenset()
    states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
    settled = snapshot.changed(
        removed=[a for each in states for a in each.allocations if a.kind == TERMINATING]
    )

    def starts(victims: Sequence[Running]) -> dict[str, tuple[str, ...]]:
        gone = {each.gang.ref for each in victims}
        later = replace(
            inputs,
            gangs=[each for each in inputs.gangs if each.nominated],
            running=[each for each in inputs.running if each.gang.ref not in gone],
        )
        policy = replace(cycle.policy, preempts=False)
        return schedule(without_gangs(settled, victims), later, policy, cycle.now, False).result.starts

    def gains(ref: str) -> bool:
        others = [each for each in victims if result.evictions[each.gang.ref].for_ref != ref]
        return len(with_all.get(ref, ())) > len(starts(others).get(ref, ()))

    # What is freed for a gang is kept for it, and does no service any good.
    gangs = {each.ref for each in inputs.gangs}
    victims = [each for each in cycle.victims if result.evictions[each.gang.ref].for_ref not in gangs]
    with_all = starts(victims)
    return frozenset(ref for ref in services if not gains(ref))
