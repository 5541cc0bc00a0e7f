"""One pass over everything that waits."""

from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.budget import explain_budget
from leafwise.placement.claims import KEPT
from leafwise.placement.demands import Agenda, Gang, Plan, Policy, Service
from leafwise.placement.draft import Draft
from leafwise.placement.group_limit import within_group_limit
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
    demands: list[Gang | Service] = [*agenda.services, *agenda.gangs]
    demands.sort(key=lambda demand: (demand.traffic_class is not TrafficClass.LATENCY, demand.turn))
    serving = [
        each for each in demands if isinstance(each, Service) and each.traffic_class is TrafficClass.LATENCY
    ]
    had_nodes = [gang for gang in demands if isinstance(gang, Gang) and len(gang.kept) == gang.size]
    returning = within_group_limit(occupancy, had_nodes, policy.max_serving_groups)
    while True:
        line = Line(Draft(occupancy, agenda, policy, now, explain))
        returned = _serve_and_return(line, serving, returning)
        if len(returned) == len(returning):
            break
        # Nodes were kept for a gang that cannot have them, and inference has the first call on those.
        returning = returned

    settled = {each.work for each in (*serving, *returned)}
    settled |= {gang.work for gang in had_nodes if gang.work not in settled and line.start_elsewhere(gang)}
    for demand in demands:
        if demand.work in settled:
            continue
        if isinstance(demand, Gang):
            line.consider(demand)
        else:
            plan_light_service(line.draft, demand)
    if explain:
        line.estimate_starts()
        explain_budget(line.draft)
    return line.draft


def _serve_and_return(line: Line, serving: list[Service], returning: list[Gang]) -> list[Gang]:
    """Plans inference around the kept nodes, and says which gangs can go back to theirs."""

    def keep_nodes(preemptible: bool) -> None:
        for gang in returning:
            if gang.preemptible == preemptible:
                line.draft.claim(partial(gang.claims, gang.kept, KEPT))

    keep_nodes(preemptible=False)
    plan_latency_services(line.draft, serving)
    # A borrower displaces reserved room no more while it is away than while it runs.
    keep_nodes(preemptible=True)
    return [gang for gang in returning if line.return_to_nodes(gang)]
