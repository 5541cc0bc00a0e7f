"""Workloads come and go on a small cluster with two operators, while seeded faults hit all around them.

The seed fixes the faults and their order. Where in the operator's work each one lands is up to the machine.
"""

import math
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import urllib3

from leafwise.sandbox import ApiError, wait_for
from tests.chaos import drills, evidence, reasons, workloads, zones
from tests.chaos.checks import Bystanders, Canaries, DurableDecisions, FreeEvictions, StrandedPods
from tests.chaos.faults import CONTROL_PLANE_FAULTS, STRANGERS, Faults
from tests.chaos.replica import DEADLINE, Replicas
from tests.chaos.tenant import BYSTANDER
from tests.integrations.webhook import WebhookRelease
from tests.support.auditor import Auditor
from tests.support.cluster import Cluster
from tests.support.jobs import inference_job, live_pods, policy, reaches, running, training_job

CANARIES = {"canary-train": 2, "canary-chat": 1}
CLASSES = (
    workloads.CLASSES | drills.CLASSES | {"canary-train": "bulk", "canary-chat": "latency", "last": "bulk"}
)
# A deadline cannot be enforced while nobody leads, or the API server is down.
OUTAGE = 40
_DRILLS = {"reservations": drills.ReservationDrill, "holds": drills.HoldDrill}
# These are not drawn, but `without` takes them too. With no evictions, the drills have no preemptible jobs.
SITUATIONS = (*_DRILLS, "evictions")
_FAULTS_PER_ROUND = 6
_FAULTS_PER_REST = 100
# How far one of the auditor's watches may be behind another.
_WATCH_LAG_SECONDS = 10


class Chaos:
    """One run, as a context manager. `without` names the faults and `SITUATIONS` that are never to happen.

    With a `webhook`, pods are pinned as they are created wherever they can be.

    An error that leaves the `with` block gains a note of the last faults, and of where the logs were saved.
    """

    def __init__(
        self,
        cluster: Cluster,
        seed: int,
        without: Collection[str] = (),
        webhook: WebhookRelease | None = None,
    ) -> None:
        self.cluster, self.random, self._without = cluster, random.Random(seed), without
        self.injected = Counter[str]()
        self.leaves = zones.LEAVES
        zones.restore(cluster)
        zones.add_volumes(cluster)
        cluster.apply(policy(holdAfterSeconds=drills.HOLD_AFTER_SECONDS))
        self._drills = [
            drill(cluster, evictions="evictions" not in without)
            for name, drill in _DRILLS.items()
            if name not in without
        ]
        self._reasons = reasons.Reasons()
        self._durable = DurableDecisions({*workloads.GANGS, *drills.JOBS}, _WATCH_LAG_SECONDS)
        self.auditor = Auditor(
            cluster,
            self.leaves,
            CLASSES,
            deadline=DEADLINE + OUTAGE,
            replacing=workloads.LABELLED_GANGS,
            more_checks=[
                StrandedPods(DEADLINE + OUTAGE),
                self._durable,
                Canaries(CANARIES),
                FreeEvictions(drills.JOBS),
                self._reasons,
                *(drill.check for drill in self._drills),
                Bystanders(BYSTANDER, patience=DEADLINE + OUTAGE),
            ],
            more_kinds=("Job", "TrainingJob", "Placement"),
        )
        cluster.health_checks.insert(0, self._keep_scheduler_running)
        self.replicas = Replicas(cluster, webhook.flags if webhook else ())
        if webhook:
            webhook.refuse_serving_pods_unanswered()
        self._workloads = workloads.Workloads(cluster, seed)
        self._faults = Faults(cluster, self.replicas, self._workloads, seed, without)
        self.tenant = self._faults.tenant

    def __enter__(self) -> "Chaos":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        for replica in self.replicas:
            replica.stop()
        with suppress(ApiError, urllib3.exceptions.HTTPError):
            self.tenant.remove_deep_objects()
        if error:
            folder = Path(tempfile.mkdtemp(prefix="chaos-"))
            error.add_note(evidence.save(folder, self.cluster, self.auditor, self.replicas))

    def start_canaries(self) -> None:
        """Starts the canaries and the drills, and waits until a reservation and a hold are in force."""
        zone = zones.within("canary")
        self.cluster.create(training_job("canary-train", 2, pod=zone | {"affinity": zones.on_group("a")}))
        chat = zone | {"affinity": zones.on_group("b")}
        self.cluster.create(inference_job("canary-chat", 1, 8, chat, strategy={"type": "Recreate"}))
        self._wait_for(lambda: all(drill.check.in_force for drill in self._drills), "the drills to begin")
        for app, count in CANARIES.items():
            running(self.cluster, app, count)
        reaches(self.cluster, "canary-train", "Running")

    def draw(self, weights: dict[str, float]) -> str:
        names = [name for name in weights if name not in self._without]
        return self.random.choices(names, [weights[name] for name in names])[0]

    def inject(self, fault: str) -> None:
        """Each fault comes with something for the operator to do, and is given a moment to meet it."""
        self._wait_for(self.replicas.leading, "a leader")
        for drill in self._drills:
            drill.check.note_fault()
        self.auditor.note(f"fault {self.injected.total() + 1}: {fault}")
        if fault in CONTROL_PLANE_FAULTS:
            self._durable.excuse(math.inf)
        for step in (getattr(self._faults, fault), self._workloads.stir):
            with suppress(ApiError, urllib3.exceptions.HTTPError):  # Its object changed or went meanwhile.
                step()
        if fault in CONTROL_PLANE_FAULTS:
            self._durable.excuse(time.monotonic() + _WATCH_LAG_SECONDS)
        self.injected[fault] += 1
        time.sleep(self.random.uniform(0, 0.3))
        if self.injected.total() % _FAULTS_PER_REST == 0:
            self._rest()
        elif self.injected.total() % _FAULTS_PER_ROUND == 0:
            self._let_it_recover()

    @property
    def pods_created_pinned(self) -> int:
        return self._durable.seen["pods created pinned"]

    def verify(self) -> None:
        """Once the faults stop, a job that needs the whole open zone starts: nothing has leaked."""
        cluster, size = self.cluster, len(zones.NODES["open"])
        for drill in self._drills:
            drill.winding_up = True
        self._rest()
        self._workloads.delete_all()
        for name in STRANGERS:
            with suppress(ApiError):
                cluster.delete("Pod", name)
        cluster.create(training_job("last", size, pod=zones.within("open")))

        def phases(app: str) -> list[str]:
            return [pod["status"]["phase"] for pod in live_pods(cluster, app)]

        def placements() -> list[str]:
            return [each["metadata"]["name"] for each in cluster.list("Placement")]

        self._wait_for(lambda: phases("last") == ["Running"] * size, "a job to get the whole open zone")
        self._wait_for(lambda: "Pending" not in phases(BYSTANDER), "the pods that followed hostile objects")
        cluster.delete_all("Pod", labels=f"app={BYSTANDER}")
        self._wait_for(lambda: all(drill.is_over for drill in self._drills), "the drills to end")
        self._wait_for(lambda: placements() == ["canary-train", "last"], "the other Placements to go")
        self.auditor.verify()
        for replica in self.replicas:
            replica.check_no_traceback()

    def _keep_scheduler_running(self) -> None:
        """Restarts kube-scheduler, as its kubelet would.

        It exits by design if it lists pods again after an outage, and finds a pod's name on another node.
        """
        if not self.cluster.plane.is_running("kube-scheduler"):
            self.auditor.note("kube-scheduler has exited, and is started again")
            self.cluster.plane.crash("kube-scheduler")

    def _let_it_recover(self) -> None:
        """Without this a slow machine would drown in faults, and few gangs would get far enough to be hit."""

        def recovered() -> bool:
            placements = self.cluster.list("Placement")
            return not {each["spec"]["state"] for each in placements} & {"Reserved", "Releasing"}

        self._wait_for(recovered, "every gang to be bound or to wait")

    def _rest(self) -> None:
        """Lifts the faults, and waits for a moment with no gang on its way and a reason for every wait."""
        self.auditor.note("the faults are lifted")
        self._faults.lift()
        self._wait_for(lambda: zones.restore(self.cluster) or True, "the API server")
        end = time.monotonic() + DEADLINE + OUTAGE

        def judged() -> bool:
            states = {each["spec"]["state"] for each in self.cluster.list("Placement")}
            listings = {kind: self.cluster.list(kind) for kind in reasons.KINDS}
            if states & {"Reserved", "Releasing", "Aborting"}:
                return False
            if reasons.unexplained(listings) and time.monotonic() < end:
                return False
            self._reasons.judge(time.monotonic(), listings)
            return True

        self._wait_for(judged, "every gang to be bound or to wait")
        for replica in self.replicas:
            replica.check_no_traceback()

    def _wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Meanwhile it restarts replicas and plays the drills. A broken promise ends the wait at once."""

        def check() -> object:
            for health_check in self.cluster.health_checks:
                health_check()
            self.auditor.check()
            self.replicas.leading()
            for drill in self._drills:
                drill.step()
            return condition()

        not_yet = (ApiError, urllib3.exceptions.HTTPError)
        wait_for(check, what, timeout=drills.PATIENCE_SECONDS, not_yet=not_yet)
        self.auditor.check()
