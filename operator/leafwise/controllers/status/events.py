"""Kubernetes Events. Each is also a line in the log, which is the complete record."""

import logging
import secrets
from collections.abc import Callable

from leafwise.controllers.executor import Executor, Pool, Task
from leafwise.controllers.tracked import Tracked
from leafwise.integrations.base import OwnKind
from leafwise.placement.pending.reasons import clipped
from leafwise.records.objects import Record, reference, timestamp
from leafwise.records.resources import EVENTS, PODS, Resource
from leafwise.workload.actions import Create
from leafwise.workload.transitions import Event

logger = logging.getLogger(__name__)

MOST_QUEUED = 1000


class Events:
    def __init__(self, executor: Executor, clock: Callable[[], float]) -> None:
        self._executor = executor
        self._clock = clock

    def about_workload(self, tracked: Tracked, event: Event) -> None:
        """A workload of another kind gets it on its first pod as well, where `kubectl describe` finds it."""
        seen = tracked.assessment.seen
        pods = [] if isinstance(tracked.integration, OwnKind) else seen.gated or seen.active
        if pods:
            self.about(PODS, min(pods, key=lambda pod: pod.name), event)
        if seen.workload.subject:
            self.about(*seen.workload.subject, event)

    def about(self, resource: Resource, target: Record, event: Event) -> None:
        """It is only logged when too many Events are queued already."""
        name = f"{resource.kind} {'/'.join(filter(None, target.key))}"
        logger.info("%s: %s: %s", name, event.reason, event.message)
        if self._executor.backlog(Pool.EVENTS) >= MOST_QUEUED:
            return
        moment, namespace = timestamp(self._clock()), target.namespace or "default"
        body = {
            "metadata": {"namespace": namespace, "name": f"{target.name[:200]}.{secrets.token_hex(8)}"},
            "involvedObject": reference(resource, target) | {"namespace": target.namespace},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": clipped(event.message),
            "source": {"component": "leafwise"},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        request = Create(EVENTS, body)
        self._executor.submit(
            Task(key=object(), pool=Pool.EVENTS, namespace=namespace, request=request, about=name)
        )
