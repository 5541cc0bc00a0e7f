"""The checks that only chaos makes. Like those of `tests.support.checks`, they do no I/O.

A reservation or a hold is stored nowhere, and in general only a planner could say where it is. So these
checks are about fixed workloads in leaf groups of their own, where there is one right answer: see `drills`.
"""

import math
from collections.abc import Collection, Mapping

from leafwise.sandbox import Json
from tests.support.checks import (
    GPUS_PER_NODE,
    Check,
    Event,
    Pods,
    app_of,
    gpus_of,
    is_deleted,
    node_of,
    workload_of,
)

EVICTIONS = ("Preempted", "RoomReclaimed", "HoldReclaimed", "GuaranteeReclaimed")


def _apps(pods: Collection[Json]) -> list[str]:
    return sorted({app_of(pod) for pod in pods})


def _is_pinned(pod: Json) -> bool:
    """Whether it has been given one node, and is not yet bound to it."""
    return "nodeName" not in pod["spec"] and node_of(pod) is not None


class Reservations(Check):
    """`service` reserves `gpus` of those on `nodes`. Only the preemptible `borrowers` may use them."""

    promise, title = 7, "no non-preemptible gang takes reserved GPUs"

    def __init__(self, service: str, nodes: Collection[str], gpus: int, borrowers: Collection[str]) -> None:
        super().__init__("faults while gangs waited for reserved GPUs", "replicas placed in the reservation")
        self._service, self._nodes, self._borrowers = service, nodes, borrowers
        self._unreserved = len(nodes) * GPUS_PER_NODE - gpus
        self.in_force = False

    def begin(self) -> None:
        """The service has said that its GPUs are reserved."""
        self.in_force = True

    def note_fault(self) -> None:
        self.seen["faults while gangs waited for reserved GPUs"] += self.in_force

    def observe(self, event: Event, pods: Pods) -> None:
        if event.kind != "Pod" or not self.in_force:
            return
        takers = []
        for uid, pod in pods.items():
            if node_of(pod) not in self._nodes:
                continue
            if app_of(pod) == self._service:
                self.count("replicas placed in the reservation", uid)
            elif app_of(pod) not in self._borrowers:
                takers.append(pod)
        if sum(map(gpus_of, takers)) > self._unreserved:
            self.fail(event.now, f"reserved GPUs of {self._service} taken by {_apps(takers)}", takers)


class Holds(Check):
    """`head` needs all of `nodes`. While it holds them, only the apps in `allowed` may be there.

    The hold ends when the head is admitted, even if that attempt is then given up: its wait starts again.
    """

    promise, title = 7, "no later non-preemptible job takes held nodes"

    def __init__(self, head: str, nodes: Collection[str], allowed: Collection[str]) -> None:
        super().__init__("holds", "faults during a hold")
        self._head, self._nodes, self._allowed = head, nodes, allowed
        self.in_force = False

    def begin(self) -> None:
        """The head has been first in the queue for longer than `holdAfterSeconds`."""
        self.in_force = True
        self.seen["holds"] += 1

    def note_fault(self) -> None:
        self.seen["faults during a hold"] += self.in_force

    def observe(self, event: Event, pods: Pods) -> None:
        if not self.in_force:
            return
        if event.kind == "Placement" and workload_of(event.obj) == self._head:
            self.in_force = event.obj["spec"]["state"] == "Waiting"
        elif event.kind == "Pod":
            there = [pod for pod in pods.values() if node_of(pod) in self._nodes]
            takers = [pod for pod in there if app_of(pod) not in self._allowed]
            if self._head in _apps(there):
                self.in_force = False
            elif takers:
                self.fail(event.now, f"nodes held for {self._head} taken by {_apps(takers)}", takers)


class FreeEvictions(Check):
    """No fault is aimed at the pods of the `sheltered` jobs, so only Leafwise can have made one fail."""

    promise, title = 5, "an eviction fails no job, and costs it no retry"

    def __init__(self, sheltered: Collection[str]) -> None:
        super().__init__("evictions of labelled Jobs", "evictions of TrainingJobs")
        self._sheltered = sheltered

    def observe(self, event: Event, pods: Pods) -> None:
        if event.kind == "Pod" or event.change == "DELETED":
            return
        obj, name = event.obj, workload_of(event.obj)
        status = obj.get("status", {})
        # A TrainingJob's own Job fails with each attempt that is given up. The user's count is the owner's.
        if name not in self._sheltered or (event.kind == "Job" and obj["metadata"].get("ownerReferences")):
            return
        if event.kind == "Placement":
            spec = obj["spec"]
            if spec["state"] == "Aborting" and spec.get("reason") in EVICTIONS:
                kind = "TrainingJobs" if obj["metadata"]["name"] == name else "labelled Jobs"
                self.count(f"evictions of {kind}", (obj["metadata"]["uid"], spec.get("attempt")))
        elif any(
            each["type"] in ("Failed", "FailureTarget") and each["status"] == "True"
            for each in status.get("conditions", ())
        ):
            self.fail(event.now, f"{event.kind} {name} failed", [obj])
        elif status.get("failed") or status.get("restarts"):
            self.fail(event.now, f"{event.kind} {name} lost a retry", [obj])


class StrandedPods(Check):
    """A pod that is pinned must be bound, or else removed, within `patience` seconds."""

    promise, title = 3, "no pod stays pinned where it cannot start"

    def __init__(self, patience: float) -> None:
        super().__init__("pods pinned")
        self._patience = patience
        self._pinned_since: Mapping[str, float] = {}

    def observe(self, event: Event, pods: Pods) -> None:
        pinned = [uid for uid, pod in pods.items() if _is_pinned(pod)]
        self._pinned_since = {uid: self._pinned_since.get(uid, event.now) for uid in pinned}
        for uid, since in self._pinned_since.items():
            self.count("pods pinned", uid)
            if event.now - since > self._patience:
                pod = pods[uid]
                self.fail(event.now, f"pod {pod['metadata']['name']} is stranded on {node_of(pod)}", [pod])


class DurableDecisions(Check):
    """A Placement must name a node before a pod of one of the `gangs` is pinned to it.

    Pods and Placements come on separate watches, so their order is read from their resource versions, which
    one etcd counts across all kinds. A Placement's event has `patience` seconds to arrive.
    """

    promise, title = 4, "a decision is stored before its first pod is ungated"

    def __init__(self, gangs: Collection[str], patience: float) -> None:
        super().__init__("pods ungated")
        self.seen["pods created pinned"] = 0
        self._gangs, self._patience = gangs, patience
        self._first_stored: dict[tuple[str, str], int] = {}
        self._ungated: set[str] = set()
        self._unjudged: list[Event] = []
        self._excused_until = -math.inf

    def excuse(self, until: float) -> None:
        """Lets off the pods that are ungated until then. A watch that must list again misses versions."""
        self._excused_until = until

    def observe(self, event: Event, pods: Pods) -> None:
        obj, uid = event.obj, event.obj["metadata"]["uid"]
        if event.kind == "Placement":
            for node in obj["spec"].get("nodes", ()):
                self._first_stored.setdefault((workload_of(obj), node), _version(obj))
        elif (
            event.kind == "Pod"
            and app_of(obj) in self._gangs
            and _is_pinned(obj)
            and uid not in self._ungated
        ):
            self._ungated.add(uid)
            self.seen["pods created pinned"] += event.change == "ADDED" and "nodeName" not in obj["spec"]
            self._unjudged.append(event)
        while self._unjudged and event.now - self._unjudged[0].now > self._patience:
            self._judge(self._unjudged.pop(0))

    def _judge(self, event: Event) -> None:
        if event.now <= self._excused_until:
            return
        pod, node = event.obj, node_of(event.obj)
        self.seen["pods ungated"] += 1
        if self._first_stored.get((app_of(pod), node), math.inf) > _version(pod):
            self.fail(
                event.now, f"pod {pod['metadata']['name']} got {node} before any Placement said so", [pod]
            )


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


class Canaries(Check):
    """Nothing may evict the `apps`, and no fault is aimed at their pods or their nodes."""

    promise, title = 5, "running work is untouched"

    def __init__(self, apps: Collection[str]) -> None:
        super().__init__("canary pods")
        self._apps = apps
        self._running: set[str] = set()

    def observe(self, event: Event, pods: Pods) -> None:
        if event.kind != "Pod" or app_of(event.obj) not in self._apps:
            return
        pod, uid = event.obj, event.obj["metadata"]["uid"]
        if uid in pods and pod["status"]["phase"] == "Running" and not is_deleted(pod):
            self._running.add(uid)
            self.count("canary pods", uid)
        elif uid in self._running:
            self.fail(event.now, f"canary pod {pod['metadata']['name']} was stopped", [pod])


class Bystanders(Check):
    """A pod of `app` follows each hostile object. There is always a node for it."""

    promise, title = 8, "a hostile object keeps nobody else from being placed"

    def __init__(self, app: str, patience: float) -> None:
        super().__init__("pods placed after a hostile object")
        self._app, self._patience = app, patience
        self._waiting_since: Mapping[str, float] = {}

    def observe(self, event: Event, pods: Pods) -> None:
        for uid, since in self._waiting_since.items():
            if uid in pods and event.now - since > self._patience:
                what = f"a pod that came after a hostile object was not placed in {self._patience:g} s"
                self.fail(event.now, what, [pods[uid]])
        ours = {uid: pod for uid, pod in pods.items() if app_of(pod) == self._app}
        self._waiting_since = {
            uid: self._waiting_since.get(uid, event.now) for uid, pod in ours.items() if not node_of(pod)
        }
        for uid in ours.keys() - self._waiting_since.keys():
            self.count("pods placed after a hostile object", uid)
