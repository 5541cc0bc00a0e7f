"""Checks the promises on every event of a live cluster. It shares no code with the operator."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from leafwise.sandbox import Json
from tests.support.checks import (
    Audit,
    Breach,
    Check,
    DoubleBooking,
    Event,
    Isolation,
    WholeGangs,
    app_of,
    node_of,
    workload_of,
)
from tests.support.cluster import Cluster, summary

_OBJECTS_SHOWN = 6
_LINES_SHOWN = 6


class Entry(NamedTuple):
    """One line of a run's history. `uid` is that of the object that it is about, if any."""

    now: float
    uid: str
    text: str

    def __str__(self) -> str:
        return f"{time_of_day(self.now)} {self.text}"


def time_of_day(monotonic: float) -> str:
    """In UTC, to be matched with the operator's log and with the objects' timestamps."""
    moment = datetime.fromtimestamp(monotonic + time.time() - time.monotonic(), UTC)
    return moment.time().isoformat("milliseconds")


class Auditor:
    """Shows the cluster's events to the checks, and keeps a history from which a breach can be explained.

    `classes` gives each app label its class: latency, bulk or light. `replacing` is as for `WholeGangs`.
    Pods are watched in every namespace, and `more_kinds` in the test's own.
    """

    def __init__(
        self,
        cluster: Cluster,
        leaves: Mapping[str, tuple[str, ...]],
        classes: Mapping[str, str],
        deadline: float = 60,
        *,
        replacing: Collection[str] = (),
        more_checks: Iterable[Check] = (),
        more_kinds: Iterable[str] = (),
    ) -> None:
        self._cluster = cluster
        basic = [Isolation(leaves, classes), WholeGangs(deadline, replacing), DoubleBooking(classes)]
        self._audit = Audit([*basic, *more_checks])
        self._lock = threading.Lock()
        self._errors: list[str] = []
        self._placement_uids: dict[str, str] = {}
        self.checks = self._audit.checks
        self.history: list[Entry] = []
        self.events = 0
        cluster.watch("Pod", partial(self._on_event, "Pod"))
        for kind in more_kinds:
            cluster.watch(kind, partial(self._on_event, kind), namespace=cluster.namespace)

    @property
    def breaches(self) -> list[Breach]:
        with self._lock:
            return self._audit.breaches

    @property
    def violations(self) -> list[str]:
        """The breaches in words, after any error of a check itself."""
        return self._errors + [self._explain(breach) for breach in self.breaches]

    def note(self, text: str) -> None:
        """Adds something that the test did to the history."""
        self.history.append(Entry(time.monotonic(), "", text))

    def check(self) -> None:
        """Raises if a promise has been broken in the events so far."""
        violations = self.violations
        assert not violations, "\n".join(violations[:3])

    def verify(self) -> None:
        """Waits for the watch of pods to catch up, by a marker that comes after everything so far."""
        marker = f"marker-{self.events}"
        spec = {
            "schedulingGates": [{"name": "example.com/never"}],
            "containers": [{"name": "c", "image": "c"}],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": marker}, "spec": spec}
        uid = self._cluster.create(pod)["metadata"]["uid"]
        self._cluster.wait_for(lambda: uid in self._audit.pods)
        assert self.events > 1
        self.check()

    def _on_event(self, kind: str, change: str, obj: Json) -> None:
        with self._lock:
            self.events += 1
            event = Event(kind, change, obj, time.monotonic())
            if kind == "Placement":
                self._placement_uids[workload_of(obj)] = obj["metadata"]["uid"]
            try:
                self.history.append(Entry(event.now, obj["metadata"]["uid"], _describe(event)))
                self._audit.observe(event)
            except Exception as error:  # It would end the watch's thread, and the audit would pass blind.
                self._errors.append(f"a check broke on {kind} {obj['metadata']['name']}: {error!r}")

    def _explain(self, breach: Breach) -> str:
        """What happened and when, what the test did before, and how the objects and Placements changed."""
        before = [entry for entry in self.history if entry.now <= breach.now]
        lines = [f"Promise {breach.promise} was broken at {time_of_day(breach.now)} UTC: {breach.what}"]
        objects = breach.objects[:_OBJECTS_SHOWN]
        workloads = dict.fromkeys(app_of(obj) or obj["metadata"]["name"] for obj in objects)
        placements = [self._placement_uids[name] for name in workloads if name in self._placement_uids]
        for uid in ["", *placements, *(obj["metadata"]["uid"] for obj in objects)]:
            its = [entry for entry in before if entry.uid == uid]
            lines += [f"  {entry}" for entry in its[-_LINES_SHOWN:]]
        return "\n".join(lines)


def _describe(event: Event) -> str:
    obj = event.obj
    spec, status = obj.get("spec", {}), obj.get("status", {})
    facts = {
        "pinned": event.kind == "Pod" and "nodeName" not in spec and node_of(obj),
        **{key: spec.get(key) for key in ("nodes", "reason", "suspend")},
        **{key: status.get(key) for key in ("failed", "restarts")},
    }
    more = "".join(f" {key}={value}" for key, value in facts.items() if value)
    return f"{event.change} v{obj['metadata']['resourceVersion']} {summary(event.kind, obj)}{more}"
