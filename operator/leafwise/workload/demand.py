"""What one workload puts before the planner, and the capacity that it holds meanwhile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.policy import Classifier
from leafwise.api.reasons import Reason
from leafwise.api.traffic import Collective, Communicators, Traffic, duration_seconds
from leafwise.placement.demands import Gang, GangService, QuotaItem, Running, Service
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.inputs import Leaving, Movable, Rollout
from leafwise.placement.pending.reasons import clipped, listed
from leafwise.placement.result import PendingReason
from leafwise.placement.serving.forecast import Forecast
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.requirements import amount
from leafwise.traffic.collectives import UNSTATED_BYTES, TrainingStep
from leafwise.workload.model import Unconfirmed
from leafwise.workload.observation import Observation
from leafwise.workload.ranks import Rank

SLOW_SECONDS = 2
"""A look-up that takes longer is worth telling of."""


class Sender(NamedTuple):
    """A gang that has its nodes, for the traffic model."""

    allocation: Allocation
    """Of any one worker. It gives the workload, the class, the rails and the accelerators."""
    nodes: tuple[str, ...]
    """By rank."""
    traffic: Traffic
    may_use_nvlink: bool = True


def training_step(traffic: Traffic, accelerators: Amount, use: NetworkUse) -> TrainingStep:
    """What a gang says of its traffic, for the model. `accelerators` are those of one worker."""
    size = traffic.bytes_per_step
    return TrainingStep(
        bytes_per_step=UNSTATED_BYTES if size is None else amount("bytes", size),
        compute_seconds=0 if size is None else duration_seconds(traffic.compute_per_step or ""),
        collective=traffic.collective or Collective.ALL_REDUCE,
        per_gpu=traffic.communicators is Communicators.PER_GPU,
        ranks_per_worker=max(1, math.ceil(accelerators)),
        rails=use.rails,
        narrowed=use.narrowed,
    )


@dataclass(slots=True, kw_only=True)
class Demand:
    gang: Gang | None = None
    ranks: Sequence[Rank] = ()
    """Those that `gang` is about: all of them, or while some run, those that wait to join them."""
    joiners: Sequence[tuple[Gang, Sequence[Rank]]] = ()
    """Further replicas that wait to join an elastic gang, each by itself."""
    services: Mapping[Service, Sequence[Pod]] = field(default_factory=dict)
    """With the pods that wait. During a rollout they differ, and each template is a Service of its own."""
    gang_service: GangService | None = None
    """The service that the gang is a replica of, as far as one replica can tell."""
    may_reserve: bool = False
    """Whether it may be all that is left of a service with a reservation, whose owner is yet to be read."""
    forecast: Forecast | None = None
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)
    movable: Movable | None = None
    leaving: tuple[Leaving, ...] = ()
    replica_set: Object | None = None
    """The owner of all its replicas, where they may be moved."""
    classifier: Classifier | None = None
    running: Running | None = None
    sender: Sender | None = None
    reserved: Mapping[int, Allocation] = field(default_factory=dict)
    """By rank, the nodes of an admitted gang that none of its pods is on."""
    unbilled: Sequence[tuple[QuotaItem, int]] = ()
    """The charges of an admitted gang's pods that a ResourceQuota may not have counted yet."""
    held_back: PendingReason | None = None
    """Why its pods are not before the planner."""
    note: str = ""
    """What to say before the planner's reason, where the cause lies outside the plan."""
    unconfirmed: Unconfirmed | None = None
    wake_at: float = math.inf
    """When it would be different by time alone."""

    def pending(self, planned: PendingReason | None, *, is_nominated: bool) -> PendingReason | None:
        """Why the workload waits, given what the planner says of it."""
        if planned and self.note and not is_nominated:
            planned = replace(planned, message=clipped(f"{self.note} {planned.message}"), shortage=None)
        if self.held_back or not self.unconfirmed:
            return self.held_back or planned
        return planned if planned and not is_nominated else self.unconfirmed.reason

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)


def refusal_by_policy(observation: Observation, traffic_class: TrafficClass) -> PendingReason | None:
    if observation.cluster.settings.observe_only:
        return PendingReason(
            Reason.OBSERVE_ONLY, "Leafwise is installed to observe only, and places nothing."
        )
    return observation.cluster.rules.forbids(observation.ref.namespace, traffic_class)


def other_gates(pods: Sequence[Pod]) -> PendingReason | None:
    gates = sorted({gate for pod in pods if pod.gated for gate in pod.gated.gates} - {names.GATE})
    if not gates:
        return None
    return PendingReason(Reason.OTHER_GATES, f"It is placed once these gates are lifted: {listed(gates)}.")
