"""The base of every kind whose gang is described by an owner, such as a Job or a JobSet.

The owner is read when its pods change and never watched, so a CRD that is absent, or is installed later,
needs no care. A subclass says how its pods are ranked, and where its suspend flag is.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.labelled import LabelledGang, is_aborting, of_size, with_roster
from leafwise.integrations.rosters import as_admitted
from leafwise.placement.result import PendingReason
from leafwise.records.bounds import duration_or_forever
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.actions import Patch
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.lookups import Answer, Found, ReadObject
from leafwise.workload.model import ReplicaOf, Roster, Subject, Unconfirmed, Workload
from leafwise.workload.stops import is_final

_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
_POLL_SECONDS = (1, 30)
# The size of a service can change while none of one gang's pods does.
_SERVICE_POLL_SECONDS = 30


class Suspendable(NamedTuple):
    """An object with a suspend flag. Deleting a Job's pods counts against its backoffLimit, and suspending it
    does not."""

    resource: Resource
    object: Object
    path: tuple[str, ...]
    """Of the flag, in its spec."""

    @property
    def is_suspended(self) -> bool:
        flag: object = self.object.spec
        for key in self.path:
            flag = flag.get(key) if isinstance(flag, dict) else None
        return bool(self.path and flag)

    @property
    def by_us(self) -> bool:
        """The mark tells our suspension from its owner's, which we must never lift."""
        return names.SUSPENDED_STAMP in self.object.annotations

    @property
    def has_ended(self) -> bool:
        return self.object.deleting or any(map(self.object.holds, _ENDED))

    def set(self, *, suspended: bool, marked: bool) -> Patch:
        flag: object = suspended
        for key in reversed(self.path):
            flag = {key: flag}
        marks = {"uid": self.object.uid, "annotations": {names.SUSPENDED_STAMP: "true" if marked else None}}
        return Patch(self.resource, self.object.key, {"metadata": marks, "spec": flag})


Read = Callable[[tuple[Resource, ...], str], Answer[Found | None]]
"""Looks up an object of the gang's namespace by name, as often as its owner."""


class _Moment(NamedTuple):
    """What an owner was read for. It is read again when this changes."""

    pods: frozenset[tuple[str, bool, bool]]
    is_aborting: bool
    queued: tuple[str, int] | None
    """The uid and generation of its Kueue Workload, which alone tell of an edit while there are no pods."""


class OwnedGang(LabelledGang):
    suspend_path: tuple[str, ...] = ()
    """The path of its suspend flag in its spec, if it has one."""
    suspended_through: tuple[Resource, ...] = ()
    """Kinds that own it and would undo its suspension. Their flag is set instead."""

    counts_stuck_pods = False
    """Whether it must stay suspended for as long as any old pod exists, even one on a dead node."""

    @property
    def queued_as(self) -> tuple[str, ...]:
        return (self.kind,) if self.suspend_path else ()

    @abstractmethod
    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        """The pod sets of the owner's gang in rank order, and how to tell a pod's place among them."""

    def gangs_of(self, owner: Json) -> list[WorkloadRef]:
        """The gangs that a manifest would make."""
        return [workload_ref(self.kind, owner["metadata"]["namespace"], owner["metadata"]["name"])]

    def replica_of(self, gang: Workload, owner: Found | None) -> ReplicaOf | None:
        """The service that the gang is one replica of, if any. `owner` is None until it has been read."""
        return None

    def is_scaled_away(self, gang: Workload, owner: Object) -> bool:
        """Whether the owner has shrunk, and will not make this gang's pods again."""
        return False

    def parent_flag(self, resource: Resource, parent: Object, owner: Object | None) -> Suspendable:
        """The flag of an object of `suspended_through`, as a way to stop `owner`."""
        return Suspendable(resource, parent, ("suspend",))

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        ref, gang = source.ref, replace(gang, counts_stuck_pods=self.counts_stuck_pods)
        # It is also read before it is suspended, in case its owner has just done that.
        queued = None if gang.pods else self._queued(source)
        moment = _Moment(
            frozenset((pod.uid, pod.ended, pod.terminating) for pod in gang.pods),
            is_aborting(source),
            (queued.uid, queued.generation) if queued else None,
        )
        query = ReadObject(self.resources, ref.namespace, ref.name)
        # With no pod left, the answer decides whether its nodes are held or go to the next gang.
        urgent = not any(pod.active for pod in gang.pods)
        answer = source.around.lookups.ask(query, moment, urgent=urgent)
        owner = answer.value
        if not _is_about(answer, gang.pods):
            waiting = PendingReason(Reason.CHECKING, f"Its {self.kind} has not been read yet.")
            gang = replace(gang, unconfirmed=Unconfirmed(answer.failure or waiting, answer.pending_since))
            if owner is None or any(
                self._is_of_another(pod, owner.object) for pod in gang.pods if pod.active
            ):
                gang = self._unread(gang)
                return replace(gang, replica_of=self.replica_of(gang, None))
        if owner is None:
            text = (
                f"There is no {self.resources[0].api_version} {self.kind} named {ref.name} to say how large"
            )
            text += f" the gang is. Pods of other kinds need the label {names.GANG_LABEL}."
            problem = PendingReason(Reason.OWNER_MISSING, text)
            return replace(gang, problem=problem, is_over=gang.is_over and answer.current)

        gang = self._described(source, gang, owner)
        max_age = min(_poll_seconds(source, gang), _SERVICE_POLL_SECONDS if gang.replica_of else math.inf)
        source.around.lookups.ask(query, moment, max_age, urgent=urgent)

        def read(resources: tuple[Resource, ...], name: str) -> Answer[Found | None]:
            return source.around.lookups.ask(ReadObject(resources, ref.namespace, name), moment, max_age)

        return self.controlled(source, gang, owner, read, answer.current)

    def controlled(
        self, source: Source, gang: Workload, owner: Found, read: Read, is_current: bool
    ) -> Workload:
        """Finds the object whose flag stops the gang, and gives it to `with_control`."""
        target = Suspendable(owner.resource, owner.object, self.suspend_path)
        above = owner.object.owner
        parents = tuple(each for each in self.suspended_through if above and each.kind == above.kind)
        if not (above and parents and source.placement):
            return with_control(source, gang, target, is_current)
        parent = read(parents, above.name)
        if not parent.known:
            return replace(gang, is_current=False, is_over=False, stop=(), counts_evictions=True)
        if parent.value:
            target = self.parent_flag(parent.value.resource, parent.value.object, owner.object)
        return with_control(source, gang, target, is_current and parent.current)

    def _unread(self, gang: Workload) -> Workload:
        """Until its owner has been read, the pods that exist stand for the gang, and nothing is started."""
        active = sum(pod.active for pod in gang.pods)
        return replace(
            with_roster(gang, of_size(active)) if active else gang,
            is_over=False,
            is_current=False,
            stop=() if self.suspend_path else None,
            counts_evictions=bool(self.suspend_path),
        )

    def _is_of_another(self, pod: Pod, owner: Object) -> bool:
        """Whether the pod's owner is an earlier or a later object of this name."""
        return (
            pod.owner is not None and pod.owner[:2] == (self.kind, owner.name) and pod.owner.uid != owner.uid
        )

    def _described(self, source: Source, gang: Workload, owner: Found) -> Workload:
        """The gang as its owner describes it. The pods of an earlier owner of this name are left out."""
        record = owner.object
        pods = [pod for pod in gang.pods if not self._is_of_another(pod, record)]
        subject = Subject(owner.resource, record)
        gang = replace(
            gang, pods=pods, subject=subject, created=record.created, digest=record.uid, wants_pods=True
        )
        try:
            roster = self.roster(owner.raw, [pod for pod in pods if not pod.terminating])
            gang = with_roster(gang, as_admitted(source, roster))
            gang = replace(gang, replica_of=self.replica_of(gang, owner))
            gang = replace(gang, wants_pods=not self.is_scaled_away(gang, record))
            deadline = duration_or_forever(record.spec.get("activeDeadlineSeconds") or math.inf)
        except BAD_INPUT as error:
            cause = f"lacks the field {error}" if isinstance(error, KeyError) else f"is invalid: {error}"
            problem = PendingReason(Reason.OWNER_INVALID, f"{self.kind} {record.name} {cause}.")
            return replace(gang, roster=None, problem=problem)
        return replace(gang, options=replace(gang.options, owner_deadline=deadline))


def _is_about(answer: Answer[Found | None], pods: Sequence[Pod]) -> bool:
    """Whether the gang may start on this answer. One from before all its pods may be of an earlier owner."""
    if answer.current or not answer.known:
        return answer.known
    then = {uid for uid, _, _ in answer.version.pods} if isinstance(answer.version, _Moment) else set()
    active = {pod.uid for pod in pods if pod.active}
    return not active or not active.isdisjoint(then)


def _poll_seconds(source: Source, gang: Workload) -> float:
    """While a pod is missing, only the owner can tell whether one is still to come. The longer its pods have
    stood still, the less often it is asked."""
    active = [pod for pod in gang.pods if pod.active]
    pod_sets = gang.roster.pod_sets if gang.roster else ()
    wanted = sum(each.count if each.expected is None else each.expected for each in pod_sets)
    shortest, longest = _POLL_SECONDS
    if not active:
        is_marker = gang.replica_of and gang.placement and not any(gang.placement.spec.nodes)
        if not gang.placement or is_marker:
            return math.inf
        # One that waits for Kueue or for a quota can have no pods for hours.
        waited = (
            source.around.now - gang.placement.since if gang.placement.spec.state is GangState.WAITING else 0
        )
        return min(max(waited / 2, 2 * shortest), longest)
    if len(active) == wanted:
        return math.inf
    last_change = max([*(pod.created for pod in active), *source.memory.missing_since.values()])
    return min(max((source.around.now - last_change) / 2, shortest), longest)


def with_control(source: Source, gang: Workload, target: Suspendable, is_current: bool) -> Workload:
    """Adds how the gang is stopped and resumed, and whether its Placement is still needed."""
    placement, aborting = source.placement, is_aborting(source)
    wants_pods = gang.wants_pods and not (target.has_ended or (target.is_suspended and not target.by_us))
    is_stale = placement is not None and placement.spec.digest != gang.digest
    is_idle = not (wants_pods or aborting or any(pod.active for pod in gang.pods))
    resume = [target.set(suspended=False, marked=False)] if target.by_us and not aborting else []
    stop = None
    if target.path and placement and is_final(placement.spec, None):
        # It stays suspended, as if by its owner, who alone may resume it.
        stop = [] if target.is_suspended and not target.by_us else [target.set(suspended=True, marked=False)]
    elif target.path:
        stop = [target.set(suspended=True, marked=True)] if is_current and not target.is_suspended else []
    return replace(
        gang,
        wants_pods=wants_pods,
        is_over=is_stale or (is_idle and is_current and not resume),
        is_current=is_current,
        stop=stop,
        counts_evictions=bool(target.path),
        upkeep=resume,
    )
