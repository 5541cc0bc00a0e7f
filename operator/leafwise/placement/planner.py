"""One pass over everything that waits."""

from leafwise.api.network import TrafficClass
from leafwise.placement.claims import KEPT
from leafwise.placement.demands import Agenda, Gang, Plan, Policy, Service
from leafwise.placement.draft import Draft
from leafwise.placement.line import Line
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.serving import plan_latency_services, plan_light_service


def plan(occupancy: Occupancy, agenda: Agenda, policy: Policy, now: float, *, explain: bool = True) -> Plan:
    """Without `explain`, the decisions are the same but most waits are left out, which is much quicker."""
    return draft_plan(occupancy, agenda, policy, now, explain=explain).plan


def draft_plan(
    occupancy: Occupancy, agenda: Agenda, policy: Policy, now: float, *, explain: bool = True
) -> Draft:
    """The plan together with the cluster as it would leave it, reserved and held room included."""
    draft = Draft(occupancy, agenda, policy, now, explain)
    line = Line(draft)
    demands: list[Gang | Service] = [*agenda.services, *agenda.gangs]
    demands.sort(key=lambda demand: (demand.traffic_class is not TrafficClass.LATENCY, demand.turn))
    returning = [gang for gang in demands if isinstance(gang, Gang) and len(gang.kept) == gang.size]
    draft.claim([claim for gang in returning for claim in gang.claims(gang.kept, KEPT)])

    serving = [
        each for each in demands if isinstance(each, Service) and each.traffic_class is TrafficClass.LATENCY
    ]
    plan_latency_services(draft, serving)
    settled = {service.work for service in serving}
    settled |= {gang.work for gang in returning if line.return_to_nodes(gang)}
    for demand in demands:
        if demand.work in settled:
            continue
        if isinstance(demand, Gang):
            line.consider(demand)
        else:
            plan_light_service(draft, demand)
    if explain:
        line.estimate_starts()
    return draft
