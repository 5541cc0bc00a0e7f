"""Statuses and Events. Both are written in the background, and a status only when it differs."""

import logging
import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

from leafwise.api.base import Condition, Json, Model
from leafwise.cluster.client import ApiError, Client, merge_patch
from leafwise.cluster.writer import Lane, Writer
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.pending.reasons import clipped
from leafwise.records.objects import Key, Object, Record, reference, timestamp
from leafwise.records.resources import EVENTS, Resource
from leafwise.records.store import Store

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """A condition without its bookkeeping. `holds` is None when it is not known."""

    type: str
    holds: bool | None
    reason: str
    message: str = ""


class Remarks:
    """Conditions that other parts of the operator add to a workload's own, by work."""

    def __init__(self) -> None:
        self._verdicts: dict[str, tuple[Verdict, ...]] = {}
        self._changed = set[str]()

    def get(self, ref: str) -> tuple[Verdict, ...]:
        return self._verdicts.get(ref, ())

    def set(self, ref: str, verdicts: Iterable[Verdict]) -> None:
        new = tuple(verdicts)
        if new != self.get(ref):
            self._changed.add(ref)
        if new:
            self._verdicts[ref] = new
        else:
            self._verdicts.pop(ref, None)

    def take_changed(self) -> frozenset[str]:
        changed = frozenset(self._changed)
        self._changed.clear()
        return changed


class Reporter:
    def __init__(self, client: Client, writer: Writer, clock: Callable[[], float]) -> None:
        self._client = client
        self._writer = writer
        self._clock = clock

    def conditions(self, target: Object, verdicts: Iterable[Verdict | None]) -> tuple[Condition, ...]:
        conditions = []
        for verdict in filter(None, verdicts):
            status = "Unknown" if verdict.holds is None else str(verdict.holds)
            before = target.condition(verdict.type)
            since = (
                before["lastTransitionTime"] if before.get("status") == status else timestamp(self._clock())
            )
            fields = {
                "type": verdict.type,
                "status": status,
                "reason": verdict.reason,
                "lastTransitionTime": since,
            }
            fields |= {"message": clipped(verdict.message), "observedGeneration": target.generation}
            conditions.append(Condition.model_validate(fields))
        return tuple(conditions)

    def is_writing(self, target: Object) -> bool:
        """Then working out another status is wasted: the object comes round again after the write."""
        return self._writer.busy(("status", target.uid))

    def status(self, store: Store[Object], target: Object, status: Model, again: WorkQueue[Key]) -> None:
        """The object goes back into `again` after the write, as its status may have moved on meanwhile."""
        wanted = status.to_json()
        if wanted == target.status:
            return
        patch = {
            "metadata": {"resourceVersion": str(target.version)},
            "status": merge_patch(target.status, wanted),
        }

        def write() -> Object:
            return store.read(self._client.patch(store.resource, *target.key, patch, subresource="status"))

        def done(written: Object) -> None:
            store.refresh(written)
            self._announce(store.resource, target, wanted)
            # A CRD older than the operator drops fields, and writing them again at once would never end.
            again.add(target.key, 0 if written.status == wanted else self._clock() + 60)

        def failed(error: ApiError) -> None:
            again.add(target.key, self._clock() + (0.2 if error.overtaken else 2))

        self._writer.submit(Lane.STATUS, ("status", target.uid), write, done, failed)

    def event(
        self, resource: Resource, target: Record, reason: str, message: str, *, warning: bool = False
    ) -> None:
        name = "/".join(filter(None, target.key))
        logger.info("%s %s: %s: %s", resource.kind, name, reason, message)
        moment = timestamp(self._clock())
        body = {
            "metadata": {
                "namespace": target.namespace or "default",
                "name": f"{target.name[:200]}.{secrets.token_hex(8)}",
            },
            "involvedObject": reference(resource, target) | {"namespace": target.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": clipped(message),
            "source": {"component": "leafwise"},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        self._writer.submit(Lane.EVENTS, object(), lambda: self._client.create(EVENTS, body))

    def _announce(self, resource: Resource, target: Object, status: Json) -> None:
        """A condition that turns False, or is False for a new reason, becomes an Event."""
        for condition in status.get("conditions", ()):
            is_new = target.condition(condition["type"]).get("reason") != condition["reason"]
            if is_new and condition["status"] == "False" and condition["type"] in _WARN_WHEN_FALSE:
                warning = _WARN_WHEN_FALSE[condition["type"]]
                self.event(resource, target, condition["reason"], condition["message"], warning=warning)


_WARN_WHEN_FALSE = {"Admitted": False, "Isolated": True, "Ready": True, "Current": True, "WellCabled": True}
