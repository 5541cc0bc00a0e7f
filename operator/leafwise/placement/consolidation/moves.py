"""Consolidation: the fewest moves that start a waiting gang, empty a closed leaf or end a shared one.

A replica whose replacement has a node counts as terminating. So the ordinary cycle keeps the room that it
leaves for the gang that waits, and nothing about a move has to be remembered. New moves are decided only if
the ordinary cycle, run as if they were under way, shows the gain and no loss to anyone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.placement.consolidation.candidates import (
    Movers,
    in_the_way_of,
    on_closed_leaves,
    on_shared_leaves,
)
from leafwise.placement.consolidation.destinations import Destinations, find_destinations
from leafwise.placement.consolidation.movers import (
    allocations_of,
    leaves_of,
    movers_of,
    shares_leaves,
    terminated,
    with_replicas,
)
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.inputs import Gain, Leaving, Policy, SchedulingInput
from leafwise.placement.pending.reasons import clipped, counted, listed
from leafwise.placement.preemption.victims import within_budgets
from leafwise.placement.result import Move, PendingReason
from leafwise.placement.snapshot.allocations import HELD, NOMINATED, SERVICE, STAYING, Allocation, Kinds
from leafwise.placement.snapshot.snapshot import Snapshot

# Each bounds the work of one cycle.
_MOST_GANGS = 4
_MOST_TRIAL_CYCLES = 8

Schedule = Callable[[Snapshot, SchedulingInput, Policy, float, bool], CycleState]
"""The ordinary cycle."""


def consolidate(
    schedule: Schedule, snapshot: Snapshot, inputs: SchedulingInput, policy: Policy, now: float, explain: bool
) -> CycleState:
    """The ordinary cycle, with the moves to begin and those to call off."""
    leaving = snapshot.holding(each.allocation for each in inputs.leaving)
    after = terminated(snapshot, leaving, now)
    if policy.max_serving_groups is not None:
        # A move can be called off, so a group counts against the limit until its last replica has gone.
        emptying = snapshot.groups(TrafficClass.LATENCY, SERVICE) - after.groups(
            TrafficClass.LATENCY, SERVICE
        )
        policy = replace(policy, max_serving_groups=max(policy.max_serving_groups - len(emptying), 0))
    cycle = schedule(after, with_replicas(inputs, (), leaving), policy, now, explain)
    result = cycle.result
    result.called_off = [(each.allocation.ref, each.name) for each in inputs.leaving if _is_off(cycle, each)]
    # Whatever starts or stops is followed by another cycle, which sees a settled cluster.
    if policy.moves_replicas and not (result.starts or result.evictions or result.called_off):
        result.moves = _Search(schedule, cycle, after, snapshot).best()
    if explain:
        _tell_waiting_gangs(cycle)
    return cycle


class _Search:
    """Looks for one set of moves. The next cycle, with those under way, looks for the next."""

    def __init__(self, schedule: Schedule, cycle: CycleState, snapshot: Snapshot, actual: Snapshot) -> None:
        """`snapshot` is what the cycle began with, and `actual` still has the replicas that are leaving."""
        self._schedule = schedule
        self._cycle = cycle
        self._snapshot = snapshot
        self._serving = actual.groups(TrafficClass.LATENCY, SERVICE)

    def best(self) -> list[Move]:
        for gain, gang, found in islice(self._proposals(), _MOST_TRIAL_CYCLES):
            if self._pays(found, gang):
                return [
                    Move(mover.demand.ref, mover.replica, nodes, gain, gang.ref if gang else "")
                    for mover, nodes in found.items()
                ]
        return []

    def _proposals(self) -> Iterator[tuple[Gain, Gang | None, Destinations]]:
        cycle = self._cycle
        movers = movers_of(cycle)
        if not movers:
            return
        for gain, sets in ((Gain.ENDS_SHARING, on_shared_leaves), (Gain.EMPTIES_LEAF, on_closed_leaves)):
            found = (find_destinations(cycle, each) for each in sets(cycle, movers))
            # They leave some of the trials to the gangs, even if none of them ever pays.
            yield from ((gain, None, each) for each in islice(filter(None, found), _MOST_TRIAL_CYCLES // 3))
        for gang in islice(self._waiting_gangs(), _MOST_GANGS):
            unheld = cycle.fork()
            unheld.snapshot = cycle.snapshot.changed(removed=_set_aside(cycle.snapshot, HELD, gang.ref))
            for each in in_the_way_of(unheld, gang, movers):
                destinations = find_destinations(unheld, each, gang) if self._is_allowed(each) else {}
                if len(destinations) == len(each):
                    yield Gain.STARTS_GANG, gang, destinations

    def _waiting_gangs(self) -> Iterator[Gang]:
        """In queue order, one of each kind, apart from those that no move could start."""
        cycle, kinds = self._cycle, set()
        for gang in sorted(cycle.inputs.gangs, key=lambda each: each.queue_order):
            kind = (gang.pod_sets, gang.use, gang.preemptible, gang.required, gang.segment_size, gang.charges)
            if gang.ready and gang.ref not in cycle.result.nominations and kind not in kinds:
                kinds.add(kind)
                if _has_enough_accelerators(cycle.snapshot, gang):
                    yield gang

    def _is_allowed(self, movers: Movers) -> bool:
        jobs = {each.demand.ref for each in movers if each.budgets}
        running = [each for each in self._cycle.inputs.running if each.gang.ref in jobs]
        return within_budgets(running, self._cycle.disruptions_allowed)

    def _pays(self, found: Destinations, gang: Gang | None) -> bool:
        """Whether, with these moves under way, the gang and the moved jobs have nodes, and nobody loses."""
        cycle, inputs = self._cycle, self._cycle.inputs
        gone = allocations_of(found)
        new = [
            pod for mover, nodes in found.items() if mover.replica for pod in mover.demand.allocations(nodes)
        ]
        jobs = {
            mover.demand.ref: replace(mover.demand, nominated=nodes, ready=False)
            for mover, nodes in found.items()
            if isinstance(mover.demand, Gang)
        }
        snapshot = terminated(self._snapshot, gone, cycle.now).changed(new)
        serving = self._serving | snapshot.groups(TrafficClass.LATENCY, SERVICE)
        limit = cycle.policy.max_serving_groups
        if limit is not None and len(serving) > max(limit, len(self._serving)):
            return False
        inputs = replace(
            with_replicas(inputs, new, gone),
            gangs=[*inputs.gangs, *jobs.values()],
            running=[each for each in inputs.running if each.gang.ref not in jobs],
        )
        trial = self._schedule(snapshot, inputs, cycle.policy, cycle.now, False)
        before, after = cycle.result, trial.result
        return (
            not after.evictions
            and {*before.nominations, *([gang.ref] if gang else [])} <= {*after.nominations, *after.starts}
            and all(after.nominations.get(ref) == job.nominated for ref, job in jobs.items())
            and not any(
                _is_awaited(trial, pod) for mover in found if mover.replica for pod in mover.allocations
            )
            and all(
                after.reserved_capacity.get(each.ref, 0)
                >= min(before.reserved_capacity.get(each.ref, 0), each.reserved - len(each.running))
                for each in inputs.services
            )
        )


def _has_enough_accelerators(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether as many are unused as the gang needs. Moves free none: they only bring them together."""

    def unused() -> Amount:
        states = (state for cell in snapshot.cells.values() for state in cell.nodes.values())
        return sum(
            state.node.accelerators
            - sum(each.requirements.accelerators for each in state.allocations if each.kind & STAYING)
            for state in states
        )

    needed = sum(pods.size * pods.requirements.accelerators for pods in gang.pod_sets)
    return needed <= snapshot.remember(_has_enough_accelerators, unused)


def _set_aside(snapshot: Snapshot, kind: Kinds, ref: str) -> list[Allocation]:
    cells = (cell for cell in snapshot.cells.values() if cell.kinds & kind)
    allocations = (each for cell in cells for state in cell.nodes.values() for each in state.allocations)
    return [each for each in allocations if each.kind == kind and each.ref == ref]


def _is_off(cycle: CycleState, leaving: Leaving) -> bool:
    """Whether a move has lost its purpose, or holds up inference."""
    pods = [leaving.allocation]
    if leaving.gain is Gain.STARTS_GANG:
        waiting = {*(gang.ref for gang in cycle.inputs.gangs), *cycle.inputs.unread}
        gains = leaving.for_ref in waiting and leaving.for_ref not in cycle.result.starts
    elif leaving.gain is Gain.EMPTIES_LEAF:
        gains = bool(leaves_of(cycle.snapshot, pods) & cycle.closed)
    else:
        gains = shares_leaves(cycle.snapshot, pods)
    return not gains or _is_awaited(cycle, leaving.allocation)


def _is_awaited(cycle: CycleState, replica: Allocation) -> bool:
    """Whether a waiting replica is promised this one's node, which is free only when the move is over."""
    state = cycle.snapshot.state(replica.node)
    promised = {each.ref for each in state.allocations if each.kind == NOMINATED} if state else set()
    return any(
        each.ref in promised and each.waiting > len(cycle.result.starts.get(each.ref, ()))
        for each in cycle.inputs.services
    )


def _tell_waiting_gangs(cycle: CycleState) -> None:
    result, moving = cycle.result, dict[str, list[tuple[str, bool]]]()
    for move in result.moves:
        moving.setdefault(move.for_ref, []).append((move.ref, bool(move.replica)))
    for each in cycle.inputs.leaving:
        if each.for_ref in result.nominations or each.for_ref in moving:
            moving.setdefault(each.for_ref, []).append((each.allocation.ref, True))
    for ref in moving.keys() & result.pending.keys():
        result.pending[ref] = PendingReason(Reason.CONSOLIDATING, clipped(_under_way(moving[ref])))


def _under_way(moves: Sequence[tuple[str, bool]]) -> str:
    services = [ref for ref, is_replica in moves if is_replica]
    what = sorted(ref for ref, is_replica in moves if not is_replica)
    if services:
        what.insert(0, f"{counted(len(services), 'replica')} of {listed(sorted(set(services)))}")
    text = f"Moves are under way to make room for it: {listed(what)}."
    return text + " Each replica goes once its replacement is ready." * bool(services)
