"""What-if runs of the planner for one pending workload, with the rest of the queue unchanged."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from leafwise.api.reasons import Reason, StopReason
from leafwise.placement.demands import Gang, Service
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.pending.reasons import listed
from leafwise.placement.planner import plan
from leafwise.placement.result import Eviction, SchedulingResult
from leafwise.placement.snapshot.allocations import PASSING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.subsets import cheapest_subset
from leafwise.views.report import Report

# A plan is quick, but a search among a thousand jobs could ask for thousands.
_MOST_PLANS_IN_A_SEARCH = 150


class Advice(NamedTuple):
    """One change that would start a pending workload, and the command that makes it, if there is one."""

    change: str
    """The kind of change, in CamelCase."""
    text: str
    command: str | None = None
    workloads: tuple[str, ...] = ()
    """The other workloads that the change concerns."""


@dataclass(frozen=True)
class Trial:
    """The planner's input, to be varied, and the demand whose start is being tested."""

    snapshot: Snapshot
    inputs: SchedulingInput
    policy: Policy
    now: float
    demand: Gang | Service

    @classmethod
    def of(cls, report: Report, demand: Gang | Service) -> "Trial":
        # No new move starts anything at once, so the search for them is left out.
        policy = replace(report.policy, moves_replicas=False)
        return cls(report.snapshot, report.inputs, policy, report.now, demand)

    def asking(self, demand: Gang | Service) -> "Trial":
        """A trial in which `demand` replaces the demand with the same reference."""
        if isinstance(demand, Gang):
            gangs = [demand if each.ref == demand.ref else each for each in self.inputs.gangs]
            inputs = replace(self.inputs, gangs=gangs)
        else:
            services = [demand if each.ref == demand.ref else each for each in self.inputs.services]
            inputs = replace(self.inputs, services=services)
        return replace(self, inputs=inputs, demand=demand if demand.ref == self.demand.ref else self.demand)

    def after(self, workloads: Collection[str], allocations: Collection[Allocation]) -> "Trial":
        """A trial in which these workloads have ended and these allocations are freed."""
        inputs = replace(
            self.inputs,
            gangs=[each for each in self.inputs.gangs if each.ref not in workloads],
            running=[each for each in self.inputs.running if each.gang.ref not in workloads],
        )
        return replace(self, inputs=inputs, snapshot=self.snapshot.changed(removed=allocations))

    def plan(self) -> SchedulingResult:
        return plan(self.snapshot, self.inputs, self.policy, self.now, explain=False)

    def success(self) -> SchedulingResult | None:
        """The result, if it starts all of the demand's pending pods, nominates nodes for the gang, or
        preempts for all the replicas."""
        result, workload = self.plan(), self.demand.ref
        if isinstance(self.demand, Gang):
            return result if workload in result.starts or workload in result.nominations else None
        pending = result.pending.get(workload)
        preempts = Eviction(StopReason.PREEMPTED, workload) in result.evictions.values()
        if preempts and pending and pending.reason is Reason.PODS_TERMINATING:
            return result
        return result if len(result.starts.get(workload, ())) >= self.demand.waiting else None


def evicting(result: SchedulingResult, workload: str) -> str:
    """A sentence, after a space, on the gangs that are evicted for this workload. Empty if there are none."""
    victims = [victim for victim, eviction in result.evictions.items() if eviction.for_ref == workload]
    return f" That evicts {listed(victims)}." if victims else ""


def _starting_allocations(report: Report) -> dict[str, list[Allocation]]:
    return {
        gang.ref: report.granted(gang).allocations(nodes, ends_at=report.now + gang.longest_run)
        for gang in report.inputs.gangs
        if (nodes := report.plan.starts.get(gang.ref)) and gang.kind & PASSING
    }


def passing_allocations(report: Report) -> dict[str, list[Allocation]]:
    """By workload, the allocations that will end by themselves, including those of gangs that start now."""
    allocations = _starting_allocations(report)
    for cell in report.snapshot.cells.values():
        for state in cell.nodes.values():
            for allocation in state.allocations:
                if allocation.kind & PASSING:
                    allocations.setdefault(allocation.ref, []).append(allocation)
    return allocations


def must_end_first(report: Report, demand: Gang | Service) -> list[str]:
    """A smallest set of jobs, running or ahead in the queue, whose end would start the demand.

    Empty if there is none.
    """
    allocations, starting = passing_allocations(report), _starting_allocations(report)
    # What starts now will be on its nodes by the time that anything ends, whatever its queue position.
    started = report.snapshot.changed(allocation for its in starting.values() for allocation in its)
    trial = replace(Trial.of(report, demand).after(starting, ()), snapshot=started)
    allocations.pop(demand.ref, None)
    ends = {workload: max(allocation.ends_at for allocation in its) for workload, its in allocations.items()}
    gpus = {
        workload: sum(allocation.requirements.accelerators for allocation in its)
        for workload, its in allocations.items()
    }
    others = [
        each.ref
        for each in sorted(report.inputs.gangs, key=lambda each: each.queue_order)
        if each.ref not in allocations and each.queue_order < demand.queue_order
    ]
    plans = 0

    def enough(workloads: Collection[str]) -> bool:
        """Whether their end starts it.

        False past the search limit, which leaves a set that is sufficient, if not the smallest.
        """
        nonlocal plans
        plans += 1
        freed = [allocation for workload in workloads for allocation in allocations.get(workload, ())]
        return plans <= _MOST_PLANS_IN_A_SEARCH and bool(trial.after(set(workloads), freed).success())

    def cost(workloads: Collection[str]) -> tuple[int, float, int, Amount]:
        unstarted = sum(workload not in allocations for workload in workloads)
        last = max(ends.get(workload, float("inf")) for workload in workloads)
        return (unstarted, last, len(workloads), sum(gpus.get(workload, 0) for workload in workloads))

    def place(workload: str) -> tuple[str, str]:
        reach = report.wiring.site(allocations[workload][0].node).reach(demand.use)
        return reach.spine, reach.group

    soonest = sorted(allocations, key=lambda workload: (ends[workload], -gpus[workload], workload))
    everyone = soonest + others
    if not everyone or not enough(everyone):
        return []
    plans = 0
    return cheapest_subset([everyone, sorted(soonest, key=place) + others], enough, cost) or everyone
