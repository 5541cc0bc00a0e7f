"""Questions for the API server that no watch answers.

Asking never blocks. The answer is ready, pending or failed, and the last good one is kept, so that a slow or
failing call cannot take a workload out of the plan.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.placement.fit.requirements import AffinityTerm, PodRequirements
from leafwise.placement.result import PendingReason
from leafwise.records.devices.claims import NO_CLAIMS, PodClaims
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource

T = TypeVar("T")


class Query(Generic[T]):
    """A question whose answer is a T. Equal queries share one answer."""

    namespace: str
    is_shared = False
    """Whether all who ask it do so with the same version, and can have one answer."""


@dataclass(frozen=True)
class Found:
    """An object that was read by name."""

    resource: Resource
    raw: Json
    object: Object

    @classmethod
    def read(cls, resource: Resource, raw: Json) -> "Found":
        record = Object.read(raw)
        metadata = {key: value for key, value in raw["metadata"].items() if key != "managedFields"}
        return cls(resource, raw | {"metadata": metadata, "spec": record.spec}, record)


@dataclass(frozen=True)
class ReadObject(Query[Found | None]):
    resources: tuple[Resource, ...]
    """The first that has the object is used."""
    namespace: str
    name: str


@dataclass(frozen=True)
class ListPods(Query[list[Pod]]):
    namespace: str
    labels: str


@dataclass(frozen=True)
class ReadVolume(Query[tuple[AffinityTerm, ...] | None]):
    """The nodes that can reach a claim's volume. None if any can, or if the claim has no volume yet."""

    namespace: str
    claim: str


@dataclass(frozen=True)
class QueuesJobs(Query[bool]):
    """Whether admission suspends a Job that names no queue, as Kueue does with those that it manages."""

    namespace: str


@dataclass(frozen=True)
class ExpectedPod:
    """A pod that does not exist yet."""

    spec: Json
    requirements: PodRequirements
    claims: PodClaims = NO_CLAIMS


@dataclass(frozen=True)
class DryRun(Query[ExpectedPod | PendingReason]):
    """What admission makes of a pod template, or why it refuses it. LimitRanges, RuntimeClasses and webhooks
    all add to a pod."""

    namespace: str
    name: str
    digest: str
    template: Json = field(compare=False)
    is_shared: bool = False


@dataclass(frozen=True, kw_only=True)
class Answer(Generic[T]):
    value: T | None = None
    """The last good answer."""
    known: bool = False
    """Whether there has been one."""
    version: Hashable = None
    """What it was asked with."""
    current: bool = False
    """Whether it is the answer for the version that is asked for now."""
    pending_since: float = math.inf
    """Since when a current answer has been missing."""
    failure: PendingReason | None = None
    """Why the last try gave no answer."""


class Lookups(Protocol):
    def ask(
        self, query: Query[T], version: Hashable = None, max_age: float = math.inf, *, urgent: bool = False
    ) -> Answer[T]:
        """What is known now. The query is sent again when `version` changes or the answer gets older than
        `max_age` seconds, and the workload that asked is observed again when the answer changes. Changes
        of version are gathered for a moment, unless the answer is `urgent`."""


def refusal_of_replicas(deployment: Object) -> PendingReason | None:
    """Why the API server refuses its next pod, if it does."""
    if not deployment.holds("ReplicaFailure"):
        return None
    return pods_refused(deployment.condition("ReplicaFailure").get("message", ""))


def pods_refused(message: str) -> PendingReason:
    """The API server's refusal of a pod, without the random name that would make each retry a new message."""
    cause = message.partition(" is forbidden: ")[2] or message.partition(" is invalid: ")[2] or message
    reason = Reason.QUOTA_EXCEEDED if cause.startswith("exceeded quota") else Reason.POD_REFUSED
    return PendingReason(reason, f"The API server refuses its pods: {cause}")
