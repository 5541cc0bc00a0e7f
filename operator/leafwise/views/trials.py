"""Asks the planner "what if?" about one waiting workload, with everyone else in line as they are."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from leafwise.placement.claims import PASSING, Claim
from leafwise.placement.demands import Agenda, Gang, Plan, Policy, Service
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.planner import plan
from leafwise.placement.subsets import cheapest_subset
from leafwise.views.scene import Scene

# A plan is quick, but a search among a thousand jobs could ask for thousands.
_MOST_PLANS_IN_A_SEARCH = 150


@dataclass(frozen=True)
class Trial:
    occupancy: Occupancy
    agenda: Agenda
    policy: Policy
    now: float
    demand: Gang | Service

    @classmethod
    def of(cls, scene: Scene, demand: Gang | Service) -> "Trial":
        return cls(scene.occupancy, scene.agenda, scene.policy, scene.now, demand)

    def asking(self, demand: Gang | Service) -> "Trial":
        """With this in the place of the demand of its name."""
        if isinstance(demand, Gang):
            gangs = [demand if each.work == demand.work else each for each in self.agenda.gangs]
            agenda = replace(self.agenda, gangs=gangs)
        else:
            services = [demand if each.work == demand.work else each for each in self.agenda.services]
            agenda = replace(self.agenda, services=services)
        return replace(self, agenda=agenda, demand=demand if demand.work == self.demand.work else self.demand)

    def after(self, works: Collection[str], claims: Collection[Claim]) -> "Trial":
        """Once these have ended, and given back these claims."""
        agenda = replace(
            self.agenda,
            gangs=[each for each in self.agenda.gangs if each.work not in works],
            running=[each for each in self.agenda.running if each.gang.work not in works],
        )
        return replace(self, agenda=agenda, occupancy=self.occupancy.changed(removed=claims))

    def plan(self) -> Plan:
        return plan(self.occupancy, self.agenda, self.policy, self.now, explain=False)

    def success(self) -> Plan | None:
        """The plan, if it starts all the waiting pods, or keeps nodes for them that are being cleared."""
        made, work = self.plan(), self.demand.work
        if isinstance(self.demand, Gang):
            return made if work in made.starts or work in made.keeps else None
        return made if len(made.starts.get(work, ())) >= self.demand.waiting else None


def _starting_claims(scene: Scene) -> dict[str, list[Claim]]:
    return {
        gang.work: gang.claims(nodes, ends_at=scene.now + gang.longest_run)
        for gang in scene.agenda.gangs
        if (nodes := scene.plan.starts.get(gang.work)) and gang.tenure & PASSING
    }


def passing_claims(scene: Scene) -> dict[str, list[Claim]]:
    """By work, the claims that will end by themselves, with those of the gangs that start in this plan."""
    claims = _starting_claims(scene)
    for cell in scene.occupancy.cells.values():
        for state in cell.nodes.values():
            for claim in state.claims:
                if claim.tenure & PASSING:
                    claims.setdefault(claim.work, []).append(claim)
    return claims


def must_end_first(scene: Scene, demand: Gang | Service) -> list[str]:
    """A smallest set of jobs, running or ahead in line, whose end would start it. Empty if there is none."""
    claims, starting = passing_claims(scene), _starting_claims(scene)
    # What starts now will be on its nodes by the time that anything ends, whatever its place in line.
    started = scene.occupancy.changed(claim for its in starting.values() for claim in its)
    trial = replace(Trial.of(scene, demand).after(starting, ()), occupancy=started)
    claims.pop(demand.work, None)
    ends = {work: max(claim.ends_at for claim in its) for work, its in claims.items()}
    gpus = {work: sum(claim.shape.accelerators for claim in its) for work, its in claims.items()}
    others = [
        each.work
        for each in sorted(scene.agenda.gangs, key=lambda each: each.turn)
        if each.work not in claims and each.turn < demand.turn
    ]
    plans = 0

    def enough(works: Collection[str]) -> bool:
        """Past the limit it says no, which leaves a set that is sufficient if not the smallest."""
        nonlocal plans
        plans += 1
        freed = [claim for work in works for claim in claims.get(work, ())]
        return plans <= _MOST_PLANS_IN_A_SEARCH and bool(trial.after(set(works), freed).success())

    def cost(works: Collection[str]) -> tuple[int, float, int, int]:
        unstarted = sum(work not in claims for work in works)
        last = max(ends.get(work, float("inf")) for work in works)
        return (unstarted, last, len(works), sum(gpus.get(work, 0) for work in works))

    def place(work: str) -> tuple[str, str]:
        reach = scene.wiring.site(claims[work][0].node).reach(demand.use)
        return reach.spine, reach.group

    soonest = sorted(claims, key=lambda work: (ends[work], -gpus[work], work))
    everyone = soonest + others
    if not everyone or not enough(everyone):
        return []
    plans = 0
    return cheapest_subset([everyone, sorted(soonest, key=place) + others], enough, cost) or everyone
