"""What a service of any kind is told of its reserved capacity, its forecast and its spread."""

from leafwise.api.inference import Basis, ForecastStatus
from leafwise.placement.pending.reasons import counted
from leafwise.placement.result import Cap
from leafwise.records.objects import timestamp
from leafwise.workload.assessment import Assessment
from leafwise.workload.conditions import Condition, Findings
from leafwise.workload.gang_service import as_service
from leafwise.workload.observation import Observation
from leafwise.workload.reserve_ahead import forecaster

_BASES = {
    Basis.HISTORY: " That is the demand that its history gives for the time ahead.",
    Basis.LEARNING: " It keeps its peak until it has a day of history.",
    Basis.SURPRISE: " It keeps its peak for now, since demand was well above the forecast.",
    Basis.WHOLE_GROUPS: (
        " It keeps its peak in spite of reserveAhead, since it takes whole leaf groups, which a job could"
        " close to it for as long as it runs. It follows the forecast once its pods have a lane or the"
        " latency rails: see the PlacementPolicy's partition."
    ),
}


def leaf_groups(seen: Observation) -> list[str]:
    """Those that its pods are in, by name."""
    site = seen.cluster.state.wiring.site
    reaches = (site(node).reach(use) for node, use in {(each.node, each.use) for each in seen.allocations})
    return sorted({reach.group.partition("/")[2] for reach in reaches} - {""})


def capacity_conditions(seen: Observation, findings: Findings) -> list[Condition]:
    """Borrowed where there are teams, and Colocated, Reserved and Spread where the workload asks for them."""
    replicas, conditions = seen.workload.replicas, list(filter(None, (findings.borrowed, findings.colocated)))
    if replicas and replicas.reserved:
        capacity = len(seen.allocations) + findings.spare_replicas
        conditions.append(reserved_condition(replicas.reserved, capacity, findings.forecast, findings.cap))
    if replicas and replicas.min_groups > 1:
        conditions.append(
            spread_condition(replicas.min_groups, len(seen.allocations), len(leaf_groups(seen)))
        )
    return [*conditions, *findings.of_service]


def forecast_status(assessment: Assessment, now: float) -> ForecastStatus | None:
    history, ahead = assessment.memory.history, forecaster(assessment.memory, as_service(assessment.seen))
    if history is None or ahead is None:
        return None
    forecast, record = assessment.demand.forecast or ahead.forecast(now), ahead.record(now)
    return ForecastStatus(
        replicas=forecast.replicas,
        basis=forecast.basis,
        hours=record.hours,
        hours_short=record.hours_short,
        replica_hours_freed=0 if forecast.basis is Basis.WHOLE_GROUPS else record.replica_hours_freed,
        last_surprise=None if record.last_surprise is None else timestamp(record.last_surprise),
        history=history.text(),
    )


def reserved_condition(
    most: int, capacity: int, forecast: ForecastStatus | None, cap: Cap | None
) -> Condition:
    wanted = forecast.replicas if forecast else most
    basis = _BASES[forecast.basis] if forecast else ""
    if forecast and forecast.hours:
        hours = counted(forecast.hours, "hour")
        basis += f" The forecast fell short in {forecast.hours_short} of the last {hours}."
    if cap and cap.replicas < wanted:
        text = f"Room is kept for at most {cap.replicas} of {wanted} replicas, because of"
        return Condition("Reserved", False, cap.cause, f"{text} {cap.bound}.")
    if capacity >= wanted:
        return Condition(
            "Reserved", True, "RoomKept", f"There is isolated room for {wanted} replicas.{basis}"
        )
    text = f"There is isolated room for {capacity} of {wanted} replicas. More is kept as jobs end.{basis}"
    return Condition("Reserved", False, "RoomShort", text)


def spread_condition(least: int, placed: int, groups: int) -> Condition:
    wanted = min(least, placed)
    text = f"The replicas are in {counted(groups, 'leaf group')}"
    if groups >= wanted:
        return Condition("Spread", True, "Spread", f"{text}.")
    return Condition("Spread", False, "Degraded", f"{text} of {wanted}: no other had room when they started.")
