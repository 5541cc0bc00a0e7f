"""A Pod, cut down to what placement needs. A large cluster has tens of thousands."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple, Self

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.devices import Held
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.records.constraints import spread_keys
from leafwise.records.devices.claims import PodClaims, read_pod_claims
from leafwise.records.exits import NO_EXITS, Exits, Failure, read_exits, read_failure
from leafwise.records.groups import Group, group_of
from leafwise.records.kueue import WORKLOAD_ANNOTATION
from leafwise.records.nodes import interned
from leafwise.records.nvlink import turns_nvlink_off
from leafwise.records.objects import OwnerReference, Record, controller_of, identity, seconds
from leafwise.records.requirements import (
    full_requirements,
    has_volumes,
    occupied_requirements,
    volume_claims,
)
from leafwise.records.variables import Environments, read_environments

STOP_NOW = 1
"""The least activeDeadlineSeconds, which has the kubelet stop a pod that runs."""


class Gated(NamedTuple):
    """What is needed to ungate a pod, kept only until then."""

    gates: tuple[str, ...]
    node_affinity: Json
    volume_claims: tuple[str, ...]


class PodCondition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(Record):
    """The cached record of a Kubernetes Pod."""

    labels: dict[str, str]
    annotations: dict[str, str]
    """Only the annotations that concern Leafwise."""
    owner: OwnerReference | None
    group: Group | None
    created: float
    requirements: PodRequirements
    stated: PodRequirements
    """Those in its own spec. The cache adds what its claims ask for to `requirements`."""
    claims: PodClaims
    held: Held | None = None
    environments: Environments
    turns_nvlink_off: bool
    has_volumes: bool
    spread_keys: tuple[str, ...]
    """The topology keys of its hard spread constraints."""
    priority: int
    may_preempt: bool
    grace_seconds: int
    endless: bool
    """Whether its restartPolicy is Always, so that it never ends by itself."""
    node: str
    """Its spec.nodeName, which is empty until it is bound."""
    nominated: str
    other_scheduler: str
    """Its schedulerName, unless that is the default."""
    gated: Gated | None
    phase: str
    ready: bool
    ready_since: str
    """The time of its Ready condition, unparsed, as few pods need it."""
    start_time: str
    """Its status.startTime, unparsed."""
    finished_at: float
    """When its last container ended, if it has succeeded and says so. Otherwise 0."""
    grace_ends: float | None
    """Its deletionTimestamp, which is set once it is terminating."""
    stuck_at: float
    """When it counts as stuck and is no longer waited for, if it is still terminating."""
    disruption: str
    unschedulable: str
    unschedulable_since: float
    """When it was read as Unschedulable.

    The condition's own time is that of the gate, which may be long ago.
    """
    failure: Failure | None
    exits: Exits
    """Only of a TrainingJob's pod."""
    told_to_stop: bool
    conditions: tuple[PodCondition, ...]
    """Only the conditions that Leafwise writes."""

    @classmethod
    def read(cls, raw: Json, accelerators: Collection[str], stuck_after: float) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        conditions = {each["type"]: each for each in status.get("conditions") or ()}
        disruption, scheduled = conditions.get("DisruptionTarget", {}), conditions.get("PodScheduled", {})
        labels, annotations = interned(metadata.get("labels")), metadata.get("annotations") or {}
        refused = scheduled.get("reason") == "Unschedulable"
        grace_ends = seconds(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None
        node, scheduler = spec.get("nodeName", ""), spec.get("schedulerName", "")
        stated = (occupied_requirements if node else full_requirements)(raw, accelerators)
        return cls(
            **identity(raw),
            labels=labels,
            annotations=interned({key: value for key, value in annotations.items() if _concerns_us(key)}),
            owner=controller_of(metadata),
            group=group_of(raw),
            created=seconds(metadata["creationTimestamp"]),
            requirements=stated,
            stated=stated,
            claims=read_pod_claims(raw),
            environments=read_environments(spec),
            turns_nvlink_off=turns_nvlink_off(spec),
            has_volumes=has_volumes(spec),
            spread_keys=spread_keys(spec),
            priority=spec.get("priority") or 0,
            may_preempt=spec.get("preemptionPolicy") != "Never",
            grace_seconds=spec.get("terminationGracePeriodSeconds") or 0,
            endless=spec.get("restartPolicy") == "Always",
            node=intern(node),
            nominated=status.get("nominatedNodeName", ""),
            other_scheduler="" if scheduler == "default-scheduler" else intern(scheduler),
            gated=_gated(spec),
            phase=intern(status.get("phase", "Pending")),
            ready=conditions.get("Ready", {}).get("status") == "True",
            ready_since=conditions.get("Ready", {}).get("lastTransitionTime") or "",
            start_time=intern(status.get("startTime") or ""),
            finished_at=_finished_at(status) if status.get("phase") == "Succeeded" else 0,
            grace_ends=grace_ends,
            stuck_at=math.inf if grace_ends is None else grace_ends + stuck_after,
            disruption=disruption.get("reason", "Disrupted") if disruption.get("status") == "True" else "",
            unschedulable=scheduled.get("message", "?") if refused else "",
            unschedulable_since=time.time() if refused else 0,
            failure=read_failure(spec, status) if status.get("phase") == "Failed" else None,
            exits=read_exits(spec, status) if names.TRAINING_JOB_LABEL in labels else NO_EXITS,
            told_to_stop=spec.get("activeDeadlineSeconds") == STOP_NOW,
            conditions=tuple(
                PodCondition(*(each.get(field, "") for field in PodCondition._fields))
                for kind, each in conditions.items()
                if kind.startswith(names.CONDITION_PREFIX)
            ),
        )

    def condition(self, kind: str) -> PodCondition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    @property
    def hides_accelerators(self) -> bool:
        """Whether it has DRA claims that are not counted, and so may get any number."""
        claims = self.requirements.claims
        return bool(self.claims.refs) and (claims is None or claims.specs is None)

    @property
    def pinnable(self) -> bool:
        """Whether it can be pinned to one node: its requirements hold all that kube-scheduler will check."""
        is_aligned = bool(self.claims.deferred) and not self.hides_accelerators
        return bool(self.node) or is_aligned or not (self.has_volumes or self.hides_accelerators)

    @property
    def identity(self) -> PodIdentity:
        return PodIdentity(self.namespace, self.labels)

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.grace_ends is not None

    @property
    def active(self) -> bool:
        return not self.ended and self.grace_ends is None

    @property
    def awaits_us(self) -> bool:
        """Whether Leafwise's gate is its only one left.

        Until then another controller may still change what it asks for.
        """
        return self.active and self.gated is not None and self.gated.gates == (names.GATE,)

    @property
    def asks_for_placement(self) -> bool:
        """Whether it has Leafwise's class label or gate, or Leafwise has placed it."""
        gated = self.gated is not None and names.GATE in self.gated.gates
        return gated or names.CLASS_LABEL in self.labels or names.NODE_STAMP in self.annotations

    @property
    def destination(self) -> str:
        """The node that it is on, or that it has been pinned to."""
        return self.node or ("" if self.gated else self.annotations.get(names.NODE_STAMP) or self.nominated)


def is_routine(old: Pod | None, new: Pod | None) -> bool:
    """Whether handling a change can wait, as it only says that a healthy pod was created, ungated or bound,
    or came up.
    """
    if new is None or not new.active or new.unschedulable or new.disruption or new.exits.others_run:
        return False
    if old is None:
        return new.gated is not None or names.NODE_STAMP in new.annotations
    same_allocation = (old.requirements, old.held, old.labels, old.annotations) == (
        new.requirements,
        new.held,
        new.labels,
        new.annotations,
    )
    return old.uid == new.uid and not new.gated and (not old.node or same_allocation)


def _concerns_us(annotation: str) -> bool:
    return "leafwise.dev/" in annotation or annotation in (
        names.DELETION_COST_ANNOTATION,
        WORKLOAD_ANNOTATION,
    )


def _gated(spec: Json) -> Gated | None:
    gates = spec.get("schedulingGates")
    if not gates:
        return None
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    return Gated(tuple(gate["name"] for gate in gates), affinity, volume_claims(spec))


def _finished_at(status: Json) -> float:
    ends = ((each.get("state") or {}).get("terminated") or {} for each in status.get("containerStatuses", ()))
    return max((seconds(end["finishedAt"]) for end in ends if end.get("finishedAt")), default=0)
