"""A plan in the making: the decisions so far, and the cluster as they would leave it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from leafwise.api.network import TrafficClass
from leafwise.placement.access import Access, needs_wiring
from leafwise.placement.claims import LEAVING, SERVING, Claim, View
from leafwise.placement.demands import Agenda, Demand, Eviction, Gang, Plan, Policy, Running, Wait
from leafwise.placement.fit import Shape
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.victims import within_budgets


class Draft:
    def __init__(
        self, occupancy: Occupancy, agenda: Agenda, policy: Policy, now: float, explain: bool
    ) -> None:
        self.occupancy = occupancy
        self.agenda = agenda
        self.policy = policy
        self.now = now
        self.explain = explain
        self.plan = Plan()
        self.disruptions_allowed = Counter(agenda.disruptions_allowed)
        self._closed = occupancy.wiring.named(policy.closed_leaves)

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

    def max_serving_groups(self, demand: Demand) -> int | None:
        return self.policy.max_serving_groups if demand.traffic_class is TrafficClass.LATENCY else None

    def lacks_fabric(self, demand: Demand) -> bool:
        lack = _needs_wiring(demand) and self.occupancy.wiring.lacks(demand.use)
        if lack:
            self.plan.waits[demand.work] = Wait("FabricMissing", f"Cannot be placed, because {lack}.")
        return bool(lack)

    def claim(self, claims: Sequence[Claim]) -> None:
        if claims:
            self.occupancy = self.occupancy.changed(claims)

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
