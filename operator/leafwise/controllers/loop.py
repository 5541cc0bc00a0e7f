"""The one writer of decisions.

Watches and finished writes only post functions to its inbox. It runs them, and then makes one pass: bring the
workloads up to date, plan if anything that a plan depends on has changed, carry the plan out, and report.
"""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping

from leafwise.cluster.client import ApiError, Client
from leafwise.controllers.adopted.gangs import AdoptedGangs
from leafwise.controllers.adopted.services import AdoptedServices
from leafwise.controllers.budget import uplink_budget
from leafwise.controllers.context import Context, Part, Requests, Settings, Workloads
from leafwise.controllers.fabric.controller import Fabrics
from leafwise.controllers.inference.controller import InferenceJobs
from leafwise.controllers.status.policy import Policies
from leafwise.controllers.training.controller import TrainingJobs
from leafwise.placement.demands import Policy, SchedulingInput, SchedulingResult
from leafwise.placement.planner import plan
from leafwise.placement.snapshot.snapshot import Snapshot

logger = logging.getLogger(__name__)

_LONGEST_SLEEP_SECONDS = 30
_LONGEST_REST_SECONDS = 0.2
_REST_PER_SECOND_OF_WORK = 4


class Loop:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.context = Context(client, settings, self.post)
        # Inference comes first, so that its replicas are released before any gang is written.
        families = (InferenceJobs, AdoptedServices, TrainingJobs, AdoptedGangs)
        self.workloads: list[Workloads] = [family(self.context) for family in families]
        self.fabrics = Fabrics(self.context, self._revisit_all)
        self.parts: list[Part] = [*self.workloads, self.fabrics, Policies(self.context)]
        self.context.ledger.on_new_rules(self._revisit_all)
        self._planned_on: tuple[Snapshot, SchedulingInput, Policy] | None = None
        self._plan_expires = math.inf
        self.busy_since = math.inf
        """Monotonic. Infinite while it waits for its inbox."""
        self._stopped = threading.Event()
        self.leads: Callable[[], bool] = lambda: True

    def post(self, function: Callable[[], object]) -> None:
        """The only method that other threads may call, besides `wake` and `stop`."""
        self._inbox.put(function)

    def wake(self) -> None:
        self.post(lambda: None)

    def stop(self) -> None:
        self._stopped.set()
        self.wake()

    def run(self) -> None:
        while not self.context.cache.synced and not self._stopped.is_set():
            self._read_inbox(_LONGEST_SLEEP_SECONDS)
        cache, led = self.context.cache, None
        while not self._stopped.is_set():
            started = time.thread_time()
            leads = False
            try:
                leads = self.leads()
                if leads != led:
                    role = "Deciding" if leads else "Standing by"
                    logger.info(
                        "%s, with %d nodes and %d pods in view", role, len(cache.nodes), len(cache.pods)
                    )
                    led, self._planned_on = leads, None
                    self._revisit_all()
                if leads:
                    self._make_pass()
            except ApiError as error:
                logger.warning("A pass failed: %s", error)
            except Exception:
                logger.exception("A pass failed")
                self._planned_on, self._plan_expires = None, 0
                self._stopped.wait(1)
            # Resting lets a storm of events gather into few passes.
            self._stopped.wait(
                min(_REST_PER_SECOND_OF_WORK * (time.thread_time() - started), _LONGEST_REST_SECONDS)
            )
            self._read_inbox(self._next_due() - self.context.clock() if leads else 1)
        self.context.writer.stop()

    def observe(self, *, act: bool) -> SchedulingInput:
        """Brings the snapshot up to date with the caches, and returns what there is to plan."""
        context, requests = self.context, Requests()
        context.ledger.catch_up()
        self.fabrics.reconcile()
        for workloads in self.workloads:
            context.start_writing()
            workloads.reconcile(act=act)
        for workloads in self.workloads:
            workloads.request(requests)
        repredicted = context.predictions.refresh(requests.senders)
        for workloads in self.workloads:
            workloads.revisit(repredicted)
        quota_left = context.limits.quota_left()
        quota_left.subtract(requests.unbilled)
        return SchedulingInput(
            gangs=requests.gangs,
            services=requests.services,
            running=requests.running,
            disruptions_allowed=context.limits.disruptions_allowed(),
            quota_left=quota_left,
            budget=uplink_budget(context),
            uplink_load=_larger(context.predictions.uplink_load, context.uplink_load),
        )

    def _make_pass(self) -> None:
        context = self.context
        context.releaser.retry()
        inputs = context.inputs = self.observe(act=not context.settings.observe_only)
        state = (context.ledger.cluster_state.snapshot(), inputs, context.ledger.rules.policy)
        if state != self._planned_on or context.clock() >= self._plan_expires:
            started = time.monotonic()
            decided = context.plan = plan(*state, context.clock())
            for observer in context.observers:
                observer.decided(time.monotonic() - started)
            finished = context.settings.observe_only or self._carry_out(decided)
            self._planned_on, self._plan_expires = state, decided.wake_at if finished else 0
        sharing_changed = context.isolation.refresh()
        for part in self.parts:
            part.report()
        if (
            changed := sharing_changed
            | context.remarks.take_changed()
            | context.constraints.lapsed(context.plan)
        ):
            for workloads in self.workloads:
                workloads.revisit(changed)

    def _carry_out(self, decided: SchedulingResult) -> bool:
        """Evictions come last, when the room that they make has been promised to its new owner."""
        for workloads in self.workloads:
            self.context.start_writing()
            if not workloads.carry_out(decided):
                return False
        for ref, eviction in decided.evictions.items():
            for workloads in self.workloads:
                workloads.evict(ref, eviction)
        return not decided.evictions

    def _revisit_all(self) -> None:
        for workloads in self.workloads:
            workloads.revisit()

    def _next_due(self) -> float:
        own = (self._plan_expires, self.context.ledger.next_due, self.context.releaser.next_due)
        return min(*own, *(part.next_due for part in self.parts))

    def _read_inbox(self, timeout: float) -> None:
        self.busy_since = math.inf
        try:
            functions = [self._inbox.get(timeout=min(max(timeout, 0), _LONGEST_SLEEP_SECONDS))]
        except queue.Empty:
            return
        finally:
            self.busy_since = time.monotonic()
        functions += (self._inbox.get() for _ in range(self._inbox.qsize()))
        for function in functions:
            try:
                function()
            except Exception:
                logger.exception("An event could not be taken in")


def _larger(predicted: Mapping[str, float], measured: Mapping[str, float]) -> dict[str, float]:
    return {
        group: max(predicted.get(group, 0), measured.get(group, 0)) for group in {**predicted, **measured}
    }
