"""What Leafwise has to say about a workload, before it is put in a status or on pods."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api import base
from leafwise.api.inference import ForecastStatus
from leafwise.api.shortfall import NodeCause, Shortfall
from leafwise.api.traffic import Prediction
from leafwise.placement.pending.reasons import clipped
from leafwise.placement.result import Cap, PendingReason
from leafwise.records.objects import Object, timestamp

ADMITTED = "Admitted"
ISOLATED = "Isolated"
DIAGNOSED = "Diagnosed"
SLO_MET = "SLOMet"
LINKS_HEALTHY = "LinksHealthy"
PREDICTED = "Predicted"
BORROWED = "Borrowed"
DEVICES_ALIGNED = "DevicesAligned"
DEVICES_COUNTED = "DevicesCounted"
SAME_GPU_TYPE = "SameGPUType"


class Condition(NamedTuple):
    """A condition without its bookkeeping. `holds` is None when that is not known."""

    type: str
    holds: bool | None
    reason: str
    message: str = ""

    @property
    def status(self) -> str:
        return "Unknown" if self.holds is None else str(self.holds)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What the planner, the traffic model and telemetry have found about one workload."""

    isolated: Condition
    pending: PendingReason | None = None
    measured: tuple[Condition, ...] = ()
    prediction: Prediction | None = None
    colocated: Condition | None = None
    borrowed: Condition | None = None
    gpu_type: Condition | None = None
    claims: Condition | None = None
    cap: Cap | None = None
    of_service: tuple[Condition, ...] = ()
    """Reserved and Spread, of the service that a gang is a replica of."""
    spare_replicas: int = 0
    forecast: ForecastStatus | None = None


def stored_conditions(
    target: Object, conditions: Iterable[Condition | None], now: float
) -> tuple[base.Condition, ...]:
    """The conditions for an object's status. Each keeps its transition time while its status is the same."""
    stored = []
    for condition in filter(None, conditions):
        before = target.condition(condition.type)
        fields = {
            "type": condition.type,
            "status": condition.status,
            "reason": str(condition.reason),
            "message": clipped(condition.message),
            "observedGeneration": target.generation,
            "lastTransitionTime": timestamp(now),
        }
        if before.get("status") == condition.status:
            fields["lastTransitionTime"] = before["lastTransitionTime"]
        stored.append(base.Condition.model_validate(fields))
    return tuple(stored)


def shortfall_of(pending: PendingReason | None) -> Shortfall | None:
    if not (pending and pending.shortage and pending.shortage.tally.causes):
        return None
    shortage = pending.shortage
    causes = (
        NodeCause(
            nodes=each.nodes, cause=clipped(each.text), in_the_way=each.named, more_in_the_way=each.unnamed
        )
        for each in shortage.tally.causes
    )
    return Shortfall(
        summary=clipped(shortage.summary),
        nodes=shortage.tally.nodes,
        causes=tuple(causes),
        more_nodes=shortage.more_nodes.number if shortage.more_nodes else None,
    )
