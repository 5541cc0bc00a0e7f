"""The object that describes a gang. It is read when needed and never watched, so a CRD that is absent, or
is installed later, needs no care."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.cluster.client import Client
from leafwise.cluster.membership import Membership
from leafwise.controllers.adopted.kinds import KINDS, TRAIN_JOBS
from leafwise.records import objects
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource

_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
# An owner that is still making its pods is read no more often.
_REREAD_SECONDS = 0.5


@dataclass(frozen=True)
class Owner:
    resource: Resource
    raw: Json
    suspend_path: tuple[str, ...]

    @cached_property
    def object(self) -> Object:
        return Object.read(self.raw)

    @property
    def suspended(self) -> bool:
        flag = reduce(lambda part, key: part.get(key) or {}, self.suspend_path, self.object.spec)
        return bool(self.suspend_path and flag)

    @property
    def wants_pods(self) -> bool:
        return not (self.object.deleting or self.suspended or any(map(self.object.holds, _ENDED)))

    def has_replaced(self, other: objects.OwnerReference | None) -> bool:
        """Whether that is an earlier object of this name, whose pods are about to be collected."""
        if other is None or other.uid == self.object.uid:
            return False
        return (other.kind, other.name) == (self.resource.kind, self.object.name)

    def set_suspended(self, client: Client, suspended: bool) -> None:
        """The mark tells our suspension from its owner's, which we must never lift."""
        flag: object = suspended
        for key in reversed(self.suspend_path):
            flag = {key: flag}
        marks = {
            "uid": self.object.uid,
            "annotations": {names.SUSPENDED_STAMP: "true" if suspended else None},
        }
        client.patch(self.resource, *self.object.key, {"metadata": marks, "spec": flag})

    @property
    def suspended_by_us(self) -> bool:
        return names.SUSPENDED_STAMP in self.object.annotations


class OwnerReader:
    """Whatever matters in an owner changes its pods too, so it is read again when they change."""

    def __init__(self, client: Client, member: Membership, wake: Callable[[float], object]) -> None:
        self.owner: Owner | None = None
        self._client = client
        self._member = member
        self._wake = wake
        self._read_at = -math.inf
        self._read_for: Hashable = None

    def follow(self, pods: Iterable[Pod], now: float) -> None:
        state = frozenset((pod.uid, pod.ended, pod.terminating) for pod in pods)
        if state == self._read_for:
            return
        if now < self._read_at + _REREAD_SECONDS:
            self._wake(self._read_at + _REREAD_SECONDS)
        else:
            self.owner = fetch_owner(self._client, self._member)
            self._read_at, self._read_for = now, state

    def poll(self, now: float, seconds: float = 2) -> None:
        """While a pod is missing, only its owner can tell whether one is still to come."""
        if now >= self._read_at + seconds:
            self.expire()
        self._wake(self._read_at + seconds)

    def expire(self) -> None:
        self._read_for = None


def fetch_owner(client: Client, member: Membership) -> Owner | None:
    kind = KINDS.get(member.kind)
    for resource in kind.resources if kind else ():
        if kind and (raw := client.get(resource, member.namespace, member.name)):
            raw["metadata"].pop("managedFields", None)
            return Owner(resource, raw, kind.suspend)
    return None


def fetch_suspendable(client: Client, member: Membership) -> Owner | None:
    """Deleting a Job's pods counts against its backoffLimit. Suspending it does not."""
    owner = fetch_owner(client, member)
    above = owner.object.owner if owner else None
    if (
        above
        and above.kind == TRAIN_JOBS.kind
        and (raw := client.get(TRAIN_JOBS, member.namespace, above.name))
    ):
        return Owner(TRAIN_JOBS, raw, ("suspend",))
    return owner if owner and owner.suspend_path else None
