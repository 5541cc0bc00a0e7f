"""A gang's Placement, read and moved from state to state. Every write blocks: nothing may follow from a
decision until it is durable."""

from dataclasses import dataclass
from typing import Any

from leafwise.api.base import Json
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.cluster.client import ApiError, merge_patch
from leafwise.controllers.context import Context
from leafwise.controllers.previews import Refusal
from leafwise.placement.demands import PendingReason
from leafwise.placement.pending.reasons import clipped
from leafwise.records.objects import Key, Object, Record, seconds, timestamp
from leafwise.records.resources import PLACEMENTS

STARTING = (GangState.RESERVED, GangState.RELEASING)
ADMITTED = (*STARTING, GangState.BOUND)

_FIRST_BACKOFF_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 300
_REFUSED_SECONDS = 30


@dataclass(frozen=True)
class Placement:
    stored: Object
    spec: PlacementSpec

    @property
    def since(self) -> float:
        return seconds(self.spec.since)

    @property
    def deadline(self) -> float:
        return seconds(self.spec.deadline) if self.spec.deadline else float("inf")

    @property
    def retry_at(self) -> float:
        """The first abort is retried at once. A gang that keeps failing to bind waits longer each time."""
        if self.spec.aborts < 2:
            return 0
        pause = _FIRST_BACKOFF_SECONDS * 2 ** min(self.spec.aborts - 2, 10)
        return self.since + float(min(pause, _LONGEST_BACKOFF_SECONDS))


class Placements:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.cache.placements
        self._parsed: dict[str, Placement] = {}
        self._refusals: dict[Key, Refusal] = {}
        self._store.on_change(lambda stored: self._parsed.pop(stored.uid, None))

    def get(self, key: Key, owner: Record | None) -> Placement | None:
        """One that an earlier object of the same name left behind does not count."""
        stored = self._store.get(key)
        if stored is None or (stored.owner and stored.owner.uid) != (owner and owner.uid):
            return None
        if stored.uid not in self._parsed:
            self._parsed[stored.uid] = Placement(stored, PlacementSpec.model_validate(stored.spec))
        return self._parsed[stored.uid]

    def create(self, metadata: Json, spec: PlacementSpec) -> None:
        if leftover := self._store.get((metadata["namespace"], metadata["name"])):
            self._remove(leftover)
        body = {**_TYPE, "metadata": metadata, "spec": spec.to_json() | {"term": self._context.term}}
        try:
            self._store.accept(self._context.client.create(PLACEMENTS, body))
        except ApiError as error:
            if error.refused:
                now, wait = (
                    self._context.clock(),
                    PendingReason("CreationRefused", f"Its Placement was refused: {error}"),
                )
                self._refusals = {key: each for key, each in self._refusals.items() if each.retry_at > now}
                refusal = Refusal(wait, now + _REFUSED_SECONDS, _REFUSED_SECONDS)
                self._refusals[metadata["namespace"], metadata["name"]] = refusal
            raise

    def refusal(self, key: Key) -> Refusal | None:
        """A namespace's quota or admission policy can forbid the Placement itself."""
        found = self._refusals.get(key)
        return found if found and self._context.clock() < found.retry_at else None

    def update(self, placement: Placement, **changes: Any) -> None:
        """Fails if the Placement has changed since it was read."""
        if changes.get("state", placement.spec.state) is not placement.spec.state:
            changes.setdefault("since", timestamp(self._context.clock()))
        if "message" in changes:
            changes["message"] = clipped(changes["message"])
        spec = placement.spec.model_copy(update=changes | {"term": self._context.term}).to_json()
        stored = placement.stored
        patch = {
            "metadata": {"uid": stored.uid, "resourceVersion": str(stored.version)},
            "spec": merge_patch(stored.spec, spec),
        }
        self._store.accept(self._context.client.patch(PLACEMENTS, *stored.key, patch))

    def delete(self, placement: Placement) -> None:
        self._remove(placement.stored)

    def _remove(self, stored: Object) -> None:
        self._context.client.delete(PLACEMENTS, *stored.key, stored.uid)
        self._store.remove(stored)


_TYPE = {"apiVersion": PLACEMENTS.api_version, "kind": PLACEMENTS.kind}
