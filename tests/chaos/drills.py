"""Fixed workloads that go through a reservation, a hold and evictions again and again while faults land.

Each drill has a zone to itself, where no fault is aimed at a pod or a node. The gangs that must stay out are
bulk, so a deleted Fabric does not let them in. A drill is a generator, which yields what it is waiting for
and takes a step after each fault: it costs the run no time.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle

import urllib3

from leafwise.sandbox import ApiError, Json
from leafwise.sandbox.client import NotFound
from tests.chaos.checks import Holds, Reservations
from tests.chaos.zones import NODES, bulk_gang, mounts, within
from tests.integrations.builders import ADMITTED, job, template
from tests.support.checks import GPUS_PER_NODE, workload_of
from tests.support.cluster import Cluster
from tests.support.jobs import condition, inference_job, live_pods, priority_class, training_job

HOLD_AFTER_SECONDS = 1
PATIENCE_SECONDS = 150
KEEPER, HEAD = "keeper", "head"
_INTRUDERS = {"intruder": "TrainingJob", "intruder-job": "Job"}
_BORROWERS = {"borrower": "TrainingJob", "borrower-job": "Job"}
_LATECOMERS = {"latecomer": "TrainingJob", "latecomer-job": "Job"}
_BLOCKER, _BACKFILL = "blocker", "backfill-job"
CLASSES = (
    {KEEPER: "latency"}
    | dict.fromkeys(_BORROWERS, "light")
    | dict.fromkeys([*_INTRUDERS, *_LATECOMERS, HEAD, _BLOCKER, _BACKFILL], "bulk")
)
JOBS = CLASSES.keys() - {KEEPER}

Steps = Iterator[str]


class Drill(ABC):
    """`rounds` counts how often it has been played through. It stops between two once `winding_up` is set."""

    def __init__(self, cluster: Cluster, *, evictions: bool) -> None:
        self.cluster, self.evictions = cluster, evictions
        self.rounds = 0
        self.winding_up = self.is_over = False
        self._steps = self.play()
        self._since = time.monotonic()

    @abstractmethod
    def play(self) -> Steps: ...

    def step(self) -> None:
        """Goes as far as it can without waiting."""
        awaited = next(self._steps, "")
        self.is_over = not awaited
        waited = time.monotonic() - self._since
        assert self.is_over or waited < PATIENCE_SECONDS, f"A drill waited {waited:.0f} s for {awaited}"

    def until(self, what: str, check: Callable[[], object]) -> Steps:
        """A failed call means "not yet", since the API server may just have been crashed."""
        self._since = time.monotonic()
        while True:
            with suppress(ApiError, LookupError, urllib3.exceptions.HTTPError):
                if check():
                    return
            yield what

    def linger(self, seconds: float) -> Steps:
        end = time.monotonic() + seconds
        yield from self.until("time to pass", lambda: time.monotonic() >= end)

    def take_faults(self, seconds: float) -> Steps:
        """Stays as it is for faults to land, unless there are no more to come."""
        end = time.monotonic() + seconds
        yield from self.until("faults to land", lambda: self.winding_up or time.monotonic() >= end)

    def apply(self, *objects: Json) -> Steps:
        yield from self.until("the API server", lambda: [self.cluster.apply(obj) for obj in objects])

    def remove(self, kinds: dict[str, str]) -> Steps:
        """Deletes workloads, and waits until nothing is left that a namesake could be taken for."""

        def gone() -> bool:
            for name, kind in kinds.items():
                with suppress(NotFound):
                    self.cluster.delete(kind, name)
            placements = set(map(workload_of, self.cluster.list("Placement")))
            pods = self.cluster.list("Pod", labels=f"app in ({','.join(kinds)})")
            return not pods and not placements & kinds.keys()

        yield from self.until(f"{', '.join(kinds)} to be gone", gone)

    def runs(self, app: str, count: int) -> Steps:
        def check() -> bool:
            return [pod["status"]["phase"] for pod in live_pods(self.cluster, app)] == ["Running"] * count

        yield from self.until(f"{count} running pods of {app}", check)

    def waits(self, kind: str, name: str) -> bool:
        """Whether the gang is in the queue, and lacks only nodes."""
        if kind == "TrainingJob":
            return condition(self.cluster.get(kind, name), "Admitted")["reason"] == "InsufficientCapacity"
        return condition(live_pods(self.cluster, name)[0], ADMITTED)["reason"] == "InsufficientCapacity"


class ReservationDrill(Drill):
    """A service reserves its whole zone and runs one replica, so one leaf group tempts the intruders.

    Preemptible jobs borrow the rest. The service grows to its reservation, which evicts them, and shrinks.
    """

    def __init__(self, cluster: Cluster, *, evictions: bool) -> None:
        super().__init__(cluster, evictions=evictions)
        nodes = NODES["reserved"]
        self.check = Reservations(KEEPER, nodes, len(nodes) * GPUS_PER_NODE, _BORROWERS)

    def play(self) -> Steps:
        cluster, zone, size = self.cluster, within("reserved"), len(NODES["reserved"])
        pod = within("reserved", volumes=mounts("weights"))

        def scale(replicas: int) -> Steps:
            fields = {"reservedReplicas": size, "strategy": {"type": "Recreate"}}
            yield from self.apply(inference_job(KEEPER, replicas, GPUS_PER_NODE, pod, **fields))
            yield from self.runs(KEEPER, replicas)

        yield from scale(1)
        yield from self.until(
            "the reservation",
            lambda: condition(cluster.get("InferenceJob", KEEPER), "Reserved")["status"] == "True",
        )
        self.check.begin()
        yield from self.apply(*(bulk_gang(kind, name, 2, 1, zone) for name, kind in _INTRUDERS.items()))
        if self.evictions:
            # Together they fill less than a leaf group, and so cannot hide a lost reservation.
            borrows = template("borrower-job", "auto", 1, {"preemptible": "true"}, **zone)
            yield from self.apply(
                training_job("borrower", 2, 1, zone, preemptible=True, maxRestarts=0),
                job("borrower-job", 12, borrows, backoffLimit=0),
            )
        while True:
            if self.evictions:
                yield from self.runs("borrower", 2)
                yield from self.runs("borrower-job", 12)
            yield from self.take_faults(min(5 * self.rounds, 15))
            if self.winding_up and self.rounds:
                break
            yield from scale(size)
            yield from scale(1)
            self.rounds += 1
        yield from self.remove(_INTRUDERS | _BORROWERS)


class HoldDrill(Drill):
    """The head of the queue needs its whole zone, where a blocker has one node. Later jobs want the others.

    A preemptible one is let in. Then the blocker goes, and that job is evicted for the head. Only one gang in
    a cluster holds nodes, so the head has a higher priority than all the others.
    """

    def __init__(self, cluster: Cluster, *, evictions: bool) -> None:
        super().__init__(cluster, evictions=evictions)
        self.check = Holds(HEAD, NODES["held"], allowed=(_BLOCKER, _BACKFILL))

    def play(self) -> Steps:
        pod = within("held", priorityClassName="first", volumes=mounts("dataset"))
        yield from self.apply(priority_class("first", 1000) | {"preemptionPolicy": "Never"})
        for kind in cycle(("TrainingJob", "Job")):
            yield from self._round(kind, pod)
            self.rounds += 1
            if self.winding_up:
                return

    def _round(self, kind: str, pod: Json) -> Steps:
        zone = within("held")
        yield from self.apply(bulk_gang("TrainingJob", _BLOCKER, 1, GPUS_PER_NODE, zone))
        yield from self.runs(_BLOCKER, 1)
        yield from self.apply(bulk_gang(kind, HEAD, len(NODES["held"]), GPUS_PER_NODE, pod))
        yield from self.until("the head to wait", lambda: self.waits(kind, HEAD))
        yield from self.linger(HOLD_AFTER_SECONDS + 1.5)  # Kubernetes' timestamps are in whole seconds.
        self.check.begin()
        yield from self.apply(*(bulk_gang(its, name, 2, 1, zone) for name, its in _LATECOMERS.items()))
        if self.evictions:
            yield from self.apply(bulk_gang("Job", _BACKFILL, 4, 2, zone, preemptible=True))
            yield from self.runs(_BACKFILL, 4)
        yield from self.take_faults(min(3 + 10 * self.rounds, 20))
        yield from self.remove({_BLOCKER: "TrainingJob"})
        yield from self.until("the head to be admitted", lambda: not self.check.in_force)
        yield from self.remove(_LATECOMERS | {_BACKFILL: "Job", HEAD: kind})
