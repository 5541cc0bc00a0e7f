"""Writes a status in the background, and only when it differs."""

from collections.abc import Callable, Sequence
from functools import partial

from leafwise.api.base import Json, Model
from leafwise.cluster.writes import Result, Written
from leafwise.controllers.cache import Cache
from leafwise.controllers.executor import Executor, Pool, Task
from leafwise.controllers.status.events import Events
from leafwise.records.objects import Key, Object
from leafwise.records.patches import merge_patch
from leafwise.records.resources import Resource
from leafwise.workload.actions import Patch
from leafwise.workload.transitions import Event

Again = Callable[[float], object]
"""Is told when to work the status out again, since it may have moved on during the write."""

_WARN_WHEN_FALSE = {
    "Admitted": False,
    "Isolated": True,
    "Ready": True,
    "Current": True,
    "WellCabled": True,
    "Partitioned": True,
    "IsolationAffordable": True,
    "GuaranteesFit": True,
}


class StatusWriter:
    def __init__(self, cache: Cache, executor: Executor, events: Events) -> None:
        self._cache = cache
        self._executor = executor
        self._events = events
        self._dropped: dict[tuple[Resource, Key], tuple[str, Json]] = {}
        """With its version, each status that the server kept only part of, as an outdated CRD makes it."""

    def is_writing(self, resource: Resource, key: Key) -> bool:
        return self._executor.is_busy((Pool.STATUS, resource, key))

    def hurry(self, resource: Resource, key: Key) -> None:
        self._executor.hurry((Pool.STATUS, resource, key))

    def write(self, resource: Resource, target: Object, status: Model, again: Again) -> None:
        wanted = status.to_json()
        if wanted == target.status or self._dropped.get((resource, target.key)) == (
            str(target.version),
            wanted,
        ):
            return
        self._dropped.pop((resource, target.key), None)
        body = {
            "metadata": {"resourceVersion": str(target.version)},
            "status": merge_patch(target.status, wanted),
        }

        def written(result: Written) -> None:
            self._announce(resource, target, wanted)
            if result.raw.get("status") != wanted:
                self._dropped[resource, target.key] = (result.raw["metadata"]["resourceVersion"], wanted)

        self.patch(Patch(resource, target.key, body, subresource="status"), again, written)

    def patch(
        self, patch: Patch, again: Again, written: Callable[[Written], object] = lambda _: None
    ) -> None:
        def done(results: Sequence[Result]) -> None:
            assert isinstance(results[0], Written)
            written(results[0])
            self._cache.accept(results)
            again(0)

        task = Task(
            key=(Pool.STATUS, patch.resource, patch.key),
            pool=Pool.STATUS,
            namespace=patch.key[0],
            request=patch,
            about=f"The status of {patch.resource.kind} {'/'.join(filter(None, patch.key))}",
            done=done,
            retry=partial(again, 0),
        )
        self._executor.submit(task)

    def _announce(self, resource: Resource, target: Object, status: Json) -> None:
        """A condition that turns False, or is False for a new reason, becomes an Event."""
        for condition in status.get("conditions", ()):
            is_new = target.condition(condition["type"]).get("reason") != condition["reason"]
            if is_new and condition["status"] == "False" and condition["type"] in _WARN_WHEN_FALSE:
                warning = _WARN_WHEN_FALSE[condition["type"]]
                self._events.about(
                    resource, target, Event(condition["reason"], condition["message"], warning)
                )
