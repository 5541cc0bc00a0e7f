"""Asks the planner "what if?" about one waiting workload, with everyone else in line as they are."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from leafwise.placement.demands import Gang, Policy, SchedulingInput, SchedulingResult, Service
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.allocations import PASSING, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.subsets import cheapest_subset
from leafwise.views.report import Report

# A plan is quick, but a search among a thousand jobs could ask for thousands.
_MOST_PLANS_IN_A_SEARCH = 150


@dataclass(frozen=True)
class Trial:
    snapshot: Snapshot
    inputs: SchedulingInput
    policy: Policy
    now: float
    demand: Gang | Service

    @classmethod
    def of(cls, report: Report, demand: Gang | Service) -> "Trial":
        return cls(report.snapshot, report.inputs, report.policy, report.now, demand)

    def asking(self, demand: Gang | Service) -> "Trial":
        """With this in the place of the demand of its name."""
        if isinstance(demand, Gang):
            gangs = [demand if each.ref == demand.ref else each for each in self.inputs.gangs]
            inputs = replace(self.inputs, gangs=gangs)
        else:
            services = [demand if each.ref == demand.ref else each for each in self.inputs.services]
            inputs = replace(self.inputs, services=services)
        return replace(self, inputs=inputs, demand=demand if demand.ref == self.demand.ref else self.demand)

    def after(self, works: Collection[str], allocations: Collection[Allocation]) -> "Trial":
        """Once these have ended, and given back these claims."""
        inputs = replace(
            self.inputs,
            gangs=[each for each in self.inputs.gangs if each.ref not in works],
            running=[each for each in self.inputs.running if each.gang.ref not in works],
        )
        return replace(self, inputs=inputs, snapshot=self.snapshot.changed(removed=allocations))

    def plan(self) -> SchedulingResult:
        return plan(self.snapshot, self.inputs, self.policy, self.now, explain=False)

    def success(self) -> SchedulingResult | None:
        """The plan, if it starts all the waiting pods, or keeps nodes for them that are being cleared."""
        made, work = self.plan(), self.demand.ref
        if isinstance(self.demand, Gang):
            return made if work in made.starts or work in made.nominations else None
        return made if len(made.starts.get(work, ())) >= self.demand.waiting else None


def _starting_allocations(report: Report) -> dict[str, list[Allocation]]:
    return {
        gang.ref: gang.allocations(nodes, ends_at=report.now + gang.longest_run)
        for gang in report.inputs.gangs
        if (nodes := report.plan.starts.get(gang.ref)) and gang.kind & PASSING
    }


def passing_allocations(report: Report) -> dict[str, list[Allocation]]:
    """By work, the claims that will end by themselves, with those of the gangs that start in this plan."""
    allocations = _starting_allocations(report)
    for cell in report.snapshot.cells.values():
        for state in cell.nodes.values():
            for allocation in state.allocations:
                if allocation.kind & PASSING:
                    allocations.setdefault(allocation.ref, []).append(allocation)
    return allocations


def must_end_first(report: Report, demand: Gang | Service) -> list[str]:
    """A smallest set of jobs, running or ahead in line, whose end would start it. Empty if there is none."""
    allocations, starting = passing_allocations(report), _starting_allocations(report)
    # What starts now will be on its nodes by the time that anything ends, whatever its place in line.
    started = report.snapshot.changed(allocation for its in starting.values() for allocation in its)
    trial = replace(Trial.of(report, demand).after(starting, ()), snapshot=started)
    allocations.pop(demand.ref, None)
    ends = {work: max(allocation.ends_at for allocation in its) for work, its in allocations.items()}
    gpus = {
        work: sum(allocation.requirements.accelerators for allocation in its)
        for work, its in allocations.items()
    }
    others = [
        each.ref
        for each in sorted(report.inputs.gangs, key=lambda each: each.queue_order)
        if each.ref not in allocations and each.queue_order < demand.queue_order
    ]
    plans = 0

    def enough(works: Collection[str]) -> bool:
        """Past the limit it says no, which leaves a set that is sufficient if not the smallest."""
        nonlocal plans
        plans += 1
        freed = [allocation for work in works for allocation in allocations.get(work, ())]
        return plans <= _MOST_PLANS_IN_A_SEARCH and bool(trial.after(set(works), freed).success())

    def cost(works: Collection[str]) -> tuple[int, float, int, int]:
        unstarted = sum(work not in allocations for work in works)
        last = max(ends.get(work, float("inf")) for work in works)
        return (unstarted, last, len(works), sum(gpus.get(work, 0) for work in works))

    def place(work: str) -> tuple[str, str]:
        reach = report.wiring.site(allocations[work][0].node).reach(demand.use)
        return reach.spine, reach.group

    soonest = sorted(allocations, key=lambda work: (ends[work], -gpus[work], work))
    everyone = soonest + others
    if not everyone or not enough(everyone):
        return []
    plans = 0
    return cheapest_subset([everyone, sorted(soonest, key=place) + others], enough, cost) or everyone
