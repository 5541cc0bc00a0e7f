"""A plan in the making: the decisions so far, and the cluster as they would leave it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy

from leafwise.api.network import TrafficClass
from leafwise.placement.access import Access, needs_wiring
from leafwise.placement.claims import LEAVING, SERVING, Claim, View
from leafwise.placement.demands import Agenda, Demand, Eviction, Gang, Plan, Policy, Running, Wait
from leafwise.placement.fit import Shape
from leafwise.placement.nearness import NOWHERE, Near
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.victims import within_budgets


class Draft:
    def __init__(
        self, occupancy: Occupancy, agenda: Agenda, policy: Policy, now: float, explain: bool
    ) -> None:
        self._occupancy = occupancy
        self._unapplied: tuple[Callable[[], Iterable[Claim]], ...] = ()
        self.agenda = agenda
        self.policy = policy
        self.now = now
        self.explain = explain
        self.plan = Plan()
        self.disruptions_allowed = Counter(agenda.disruptions_allowed)
        self._closed = occupancy.wiring.named(policy.closed_leaves)

    @property
    def occupancy(self) -> Occupancy:
        if self._unapplied:
            self.occupancy = self._occupancy.changed(
                claim for claims in self._unapplied for claim in claims()
            )
        return self._occupancy

    @occupancy.setter
    def occupancy(self, occupancy: Occupancy) -> None:
        self._occupancy, self._unapplied = occupancy, ()

    def fork(self) -> "Draft":
        """A copy to try something on, which can then be adopted or dropped."""
        trial = copy(self)
        trial.occupancy = self.occupancy
        trial.plan = Plan(**{name: copy(part) for name, part in vars(self.plan).items()})
        trial.disruptions_allowed = self.disruptions_allowed.copy()
        return trial

    def adopt(self, trial: "Draft") -> None:
        self.occupancy = trial.occupancy
        self.plan = trial.plan
        self.disruptions_allowed = trial.disruptions_allowed

    def access(self, demand: Demand, shape: Shape, view: View) -> Access:
        wired = _needs_wiring(demand)
        access = Access(shape, demand.traffic_class, demand.use, view, wired, self._closed)
        limit = self.max_serving_groups(demand)
        if (
            limit is not None
            and len(serving := self.occupancy.groups(TrafficClass.LATENCY, SERVING)) >= limit
        ):
            return access._replace(only_groups=serving)
        return access

    def near(self, demand: Demand) -> Near:
        if not (demand.colocate or demand.near):
            return NOWHERE
        nodes = set(demand.near)
        for other in (*self.agenda.services, *self.agenda.gangs) if demand.colocate else ():
            if other.colocate == demand.colocate:
                nodes.update(self.plan.starts.get(other.work, ()), self.plan.keeps.get(other.work, ()))
        return Near.of(self.occupancy.wiring, nodes, demand.use)

    def max_serving_groups(self, demand: Demand) -> int | None:
        return self.policy.max_serving_groups if demand.traffic_class is TrafficClass.LATENCY else None

    def lacks_fabric(self, demand: Demand) -> bool:
        lack = _needs_wiring(demand) and self._occupancy.wiring.lacks(demand.use)
        if lack:
            self.plan.waits[demand.work] = Wait("FabricMissing", f"Cannot be placed, because {lack}.")
        return bool(lack)

    def claim(self, claims: Callable[[], Iterable[Claim]]) -> None:
        """They are made when somebody next looks, and after a plan's last decision nobody may."""
        self._unapplied += (claims,)

    def evictable(self, wanted: Callable[[Running], bool]) -> list[Running]:
        return [
            each
            for each in self.agenda.running
            if wanted(each)
            and each.gang.work not in self.plan.evictions
            and (not each.budgets or within_budgets([each], self.disruptions_allowed))
        ]

    def evict(self, victims: Iterable[Running], eviction: Eviction) -> None:
        for victim in victims:
            self.plan.evictions[victim.gang.work] = eviction
            self.disruptions_allowed.subtract(dict(victim.budgets))
            leaving = [claim._replace(tenure=LEAVING, ends_at=self.now) for claim in victim.claims]
            self.occupancy = self.occupancy.changed(leaving, victim.claims)

    def ends(self) -> dict[str, float]:
        return {
            each.gang.work: max((claim.ends_at for claim in each.claims), default=math.inf)
            for each in self.agenda.running
        }


def _needs_wiring(demand: Demand) -> bool:
    shaped = isinstance(demand, Gang) and (demand.required is not None or demand.segment_size > 1)
    return shaped or needs_wiring(demand.traffic_class, demand.use)
