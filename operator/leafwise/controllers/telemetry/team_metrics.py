"""The rows of the metrics about teams, and about what each service keeps from training."""

import math
from collections import defaultdict
from collections.abc import Mapping

from leafwise.api.ref import WorkloadRef
from leafwise.placement.cycle import CycleState
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.placement.teams.fencing import fenced_by_service
from leafwise.placement.teams.meters import Meter
from leafwise.placement.teams.usage import usage_by_team

Rows = dict[tuple[str, ...], float]


def team_rows(
    cycle: CycleState, meters: Mapping[str, Meter], bulk: NetworkUse, now: float
) -> dict[str, Rows]:
    """By metric. `bulk` is the smallest footprint that a bulk gang can have."""
    rows: dict[str, Rows] = defaultdict(dict)
    for team, usage in usage_by_team(cycle).items():
        for resource in usage.resources:
            for figure in ("guaranteed", "used", "reserved", "borrowed", "waiting"):
                rows[f"team_{figure}_accelerators"][team, resource] = getattr(usage, figure)[resource]
        rows["team_waiting_workloads"][team,] = usage.waiting_workloads
        waited = now - usage.waiting_since if usage.waiting_since < math.inf else 0
        rows["team_longest_wait_seconds"][team,] = max(waited, 0)
        meter = meters.get(team, Meter())
        rows["team_accelerator_seconds_total"][team,] = meter.accelerator_hours * 3600
        rows["team_borrowed_seconds_total"][team,] = meter.borrowed_hours * 3600
        rows["team_waiting_seconds_total"][team,] = meter.waiting_hours * 3600
    teams = cycle.policy.teams
    for ref, fenced in fenced_by_service(cycle.snapshot, bulk).items():
        service = WorkloadRef.of(ref)
        labels = (service.kind, service.namespace, service.full_name, teams.name_of(ref) if teams else "")
        rows["service_fenced_accelerators"][*labels, "reserved"] = float(fenced.reserved)
        rows["service_fenced_accelerators"][*labels, "leaves"] = float(fenced.closed)
    return rows
