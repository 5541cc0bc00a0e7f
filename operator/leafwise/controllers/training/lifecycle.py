"""The steps of an admitted TrainingJob.

    Waiting -> Reserved -> Releasing -> Bound -> Ended
       ^          |            |          |        ^
       +------ Aborting <------+----------+--------+

Each step looks only at what the cluster holds, so the operator can die between any two writes.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from leafwise.api.base import Json
from leafwise.api.placement import GangState
from leafwise.api.training import Phase
from leafwise.cluster.client import ApiError
from leafwise.cluster.watch import list_records
from leafwise.cluster.writer import Lane
from leafwise.controllers import endings
from leafwise.controllers.context import Context
from leafwise.controllers.endings import Ending
from leafwise.controllers.placements import ADMITTED, Placement, Placements
from leafwise.controllers.training.demand import reserved_claims
from leafwise.controllers.training.view import JobView
from leafwise.integrations import training_manifests as manifests
from leafwise.placement.fit.recheck import obstacle
from leafwise.placement.pending.reasons import counted, listed
from leafwise.records.objects import Object
from leafwise.records.resources import JOBS, SERVICES, TRAINING_JOBS, Resource

COMPLETED = "Completed"
SUSPENDED = "Suspended"
OUT_OF_TIME = "RuntimeExceeded"
NO_RETRY = "NoRetryExitCode"

# Evicting the first worker breaks the gang, so the rest are not waited for long if a budget has shrunk since.
_EVICTION_SECONDS = 10


class Refused(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.ending = Ending(reason, message)


def is_final(view: JobView) -> bool:
    """Whether the job fails once this attempt's pods are gone."""
    reason = view.placement.spec.reason if view.placement else ""
    exhausted = reason == endings.WORKER_FAILED and view.restarts >= view.spec.max_restarts
    return view.state is GangState.ABORTING and (exhausted or reason in (OUT_OF_TIME, NO_RETRY))


class Lifecycle:
    def __init__(
        self,
        context: Context,
        placements: Placements,
        wake: Callable[[Object, float], object],
    ) -> None:
        self._context = context
        self._placements = placements
        self._wake = wake

    def step(self, view: JobView) -> None:
        placement = view.placement
        if placement is None:
            return
        state = placement.spec.state
        for batch_job in view.batch_jobs:
            if batch_job is not view.batch_job or state is GangState.WAITING:
                self._delete(
                    batch_job
                )  # A request to make it was slow, and came after its attempt had ended.
        if view.ended or (state is GangState.WAITING and _suspension_is_recorded(view)):
            self._placements.delete(placement)
        elif state is GangState.ABORTING:
            self._give_back(view, placement)
        elif state in ADMITTED:
            try:
                self._advance(view, placement)
            except Refused as refused:
                self.abort(view, placement, refused.ending)

    def abort(self, view: JobView, placement: Placement, ending: Ending) -> None:
        if ending.reason == endings.WORKER_FAILED and set(ending.exit_codes) & set(
            view.spec.no_retry_exit_codes
        ):
            ending = ending._replace(reason=NO_RETRY)
        was_bound = placement.spec.state is GangState.BOUND
        by_choice = ending.reason in (SUSPENDED, "SpecChanged", *endings.EVICTIONS)
        self._placements.update(
            placement,
            state=GangState.ABORTING,
            reason=ending.reason,
            message=ending.message,
            nodes=() if by_choice else placement.spec.nodes,
            deadline=None,
            aborts=0 if was_bound or by_choice else placement.spec.aborts + 1,
            runtime_seconds=view.runtime + (max(int(view.now - placement.since), 0) if was_bound else 0),
        )
        self._event(
            view, ending.reason, ending.message, warning=ending.reason not in (SUSPENDED, "SpecChanged")
        )

    def _advance(self, view: JobView, placement: Placement) -> None:
        state = placement.spec.state
        if view.batch_job and view.batch_job.holds("Complete"):
            ran = max(int(view.now - placement.since), 0) if state is GangState.BOUND else 0
            message = (
                "Its worker succeeded."
                if view.spec.workers == 1
                else f"All {view.spec.workers} workers succeeded."
            )
            self._end(view, placement, Ending(COMPLETED, message), view.runtime + ran)
        elif ending := self._ending(view, placement):
            self.abort(view, placement, ending)
        elif state is GangState.BOUND:
            self._wake(view.job, placement.since + view.runtime_left)
            with suppress(Refused):  # Workers that have found each other run on without it.
                self._make_service(view)
        elif sum(bool(pod.node) for pod in view.by_rank.values()) == view.spec.workers:
            nodes = tuple(view.by_rank[rank].node for rank in range(view.spec.workers))
            changes = {"nodes": nodes, "deadline": None, "aborts": 0, "reason": "", "message": ""}
            self._placements.update(placement, state=GangState.BOUND, **changes)
            self._event(view, "Started", f"It is bound whole, with {counted(len(nodes), 'worker')}.")
            admitted = placement.deadline - self._context.settings.deadline_for(len(nodes))
            for observer in self._context.observers:
                observer.bound(len(nodes), view.now - admitted)
        elif view.now >= placement.deadline:
            self.abort(view, placement, Ending("DeadlineExceeded", _what_is_missing(view)))
        else:
            self._wake(view.job, placement.deadline)
            if view.batch_job is None:
                self._make_job(view)
            else:
                self._release(view, placement)

    def _ending(self, view: JobView, placement: Placement) -> Ending | None:
        bound = placement.spec.state is GangState.BOUND
        if view.spec.suspend:
            return Ending(SUSPENDED, "It was suspended.")
        if view.was_edited:
            return Ending("SpecChanged", "Its spec changed while it was starting.")
        if bound and view.now - placement.since >= view.runtime_left:
            return Ending(
                OUT_OF_TIME, f"It ran for its maxRuntimeSeconds of {view.spec.max_runtime_seconds}."
            )
        if view.batch_job is None or view.batch_job.deleting:
            is_new = placement.spec.state is GangState.RESERVED and view.batch_job is None
            return None if is_new else Ending("JobDeleted", "Its Job was deleted.")
        pods = view.pods
        failed = view.batch_job.condition("FailureTarget") or view.batch_job.condition("Failed")
        if failed and not any(pod.failure for pod in pods):
            # The watch of Jobs can be ahead of the watch of pods, which have the cause.
            labels = f"batch.kubernetes.io/controller-uid={view.batch_job.uid}"
            pods, _ = list_records(self._context.client, self._context.cache.pods, view.job.namespace, labels)
        if failed.get("reason") == "PodFailurePolicy" and not any(pod.disruption for pod in pods):
            return Ending("Disrupted", failed["message"])
        if ending := self._disruption(view, placement) or endings.failure(pods):
            return ending
        if failed or (bound and any(pod.gated and pod.active for pod in pods)):
            return Ending("WorkerDeleted", "A worker's pod was deleted.")
        return None

    def _disruption(self, view: JobView, placement: Placement) -> Ending | None:
        done = {rank for rank, pod in view.by_rank.items() if pod.phase == "Succeeded"}
        bound = placement.spec.state is GangState.BOUND
        needed = [
            node
            for rank, node in enumerate(placement.spec.nodes)
            if rank not in done and (rank in view.by_rank or not bound)
        ]
        return endings.disruption(view.pods, self._context.ledger.cluster_state.nodes, needed)

    def _make_service(self, view: JobView) -> None:
        services = self._context.cache.services
        existing = services.get(view.job.key)
        if not (existing and view.job.owns(existing)):
            services.accept(self._create(view, SERVICES, manifests.service(view.job)))

    def _make_job(self, view: JobView) -> None:
        context = self._context
        self._make_service(view)
        # It carries the gate, which spares each worker a call to the webhook.
        template = manifests.worker_template(view.job, view.spec)
        body = manifests.indexed_job(
            view.job, view.spec, template, view.attempt, context.settings.accelerators
        )
        context.cache.jobs.accept(self._create(view, JOBS, body))

    def _create(self, view: JobView, resource: Resource, body: Json) -> Json:
        client, name = self._context.client, body["metadata"]["name"]
        try:
            return client.create(resource, body)
        except ApiError as error:
            if error.refused:
                raise Refused("CreationRefused", f"Its {resource.kind} was refused: {error}") from None
            existing = (
                client.get(resource, view.job.namespace, name)
                if error.status == HTTPStatus.CONFLICT
                else None
            )
            if existing is None:
                raise
            owner = Object.read(existing).owner
            if owner and owner.uid == view.job.uid:
                return existing
            if owner and (owner.kind, owner.name) == (TRAINING_JOBS.kind, view.job.name):
                raise  # It was an earlier job's of this name, and is about to be removed.
            raise Refused(
                "NameTaken", f"A {resource.kind} named {name} exists already, and is not its own."
            ) from None

    def _release(self, view: JobView, placement: Placement) -> None:
        context, ledger = self._context, self._context.ledger
        for pod in view.pods:
            if cause := context.releaser.hopeless(view.ref, pod, partial(self._wake, view.job)):
                reason = "NodeTaken" if cause.startswith("node ") else "Unschedulable"
                raise Refused(reason, f"Pod {pod.name} cannot start: {cause}.")
        waiting = {
            rank: pod for rank, pod in view.by_rank.items() if pod.awaits_us and not ledger.is_assumed(pod)
        }
        reserved = placement.spec.state is GangState.RESERVED
        if not waiting or (reserved and len(waiting) < view.spec.workers):
            return
        allocations = reserved_claims(
            view, placement, {rank: pod.requirements for rank, pod in waiting.items()}
        )
        others = ledger.cluster_state.snapshot().changed(
            removed=ledger.cluster_state.allocations(view.job.uid)
        )
        if cause := obstacle(others, list(allocations.values()), isolated=not self._context.may_share):
            raise Refused("NodeTaken", f"Its pods cannot start where they were to go: {cause}.")
        if reserved:
            self._placements.update(placement, state=GangState.RELEASING)
        for rank, pod in sorted(waiting.items()):
            context.releaser.release(
                pod, allocations[rank]._replace(ends_at=view.now + view.longest_run), Lane.GANGS
            )

    def _give_back(self, view: JobView, placement: Placement) -> None:
        reason = placement.spec.reason
        if reason == endings.WORKER_FAILED and (ending := self._late_disruption(view)):
            self._placements.update(placement, reason=ending.reason, message=ending.message)
            self._event(view, ending.reason, f"{ending.message} The failure does not count as a restart.")
            return
        running = [pod for pod in view.pods if pod.active]
        if reason in endings.EVICTIONS and running and view.now < placement.since + _EVICTION_SECONDS:
            for pod in running:
                write = partial(self._context.releaser.evict, pod)
                self._context.writer.submit(Lane.GANGS, ("evict", pod.uid), write)
            self._wake(view.job, placement.since + _EVICTION_SECONDS)
            return
        # The Job of a job that has failed for good stops its own pods, and stays for the failed one's log.
        keeps_job = is_final(view) and reason != OUT_OF_TIME
        if view.batch_job and not keeps_job:
            self._delete(view.batch_job)
        if view.lingering:
            self._wake(view.job, min(pod.stuck_at for pod in view.lingering))
        elif is_final(view):
            exhausted = reason == endings.WORKER_FAILED
            more = f" No restart is left of maxRestarts {view.spec.max_restarts}." if exhausted else ""
            ending = Ending("RestartsExhausted" if exhausted else reason, placement.spec.message + more)
            self._end(view, placement, ending, view.runtime)
        else:
            restarts = view.restarts + (reason == endings.WORKER_FAILED)
            self._placements.update(placement, state=GangState.WAITING, restarts=restarts)

    def _delete(self, batch_job: Object) -> None:
        self._context.client.delete(JOBS, *batch_job.key, batch_job.uid)
        self._context.cache.jobs.remove(batch_job)

    def _late_disruption(self, view: JobView) -> Ending | None:
        """A dead node's pod cannot finish terminating, so by now the node has been seen to be lost."""
        nodes = self._context.ledger.cluster_state.nodes
        used = {pod.node for pod in view.lingering if pod.node}
        if lost := sorted(name for name in used if name not in nodes or not nodes[name].ready):
            return Ending("NodeLost", f"Node {listed(lost)} is lost.")
        return None

    def _end(self, view: JobView, placement: Placement, ending: Ending, runtime: int) -> None:
        reason, message = ending.reason, ending.message
        changes = {
            "reason": reason,
            "message": message,
            "nodes": (),
            "deadline": None,
            "runtime_seconds": runtime,
        }
        self._placements.update(placement, state=GangState.ENDED, **changes)
        self._event(view, reason, message, warning=reason != COMPLETED)

    def _event(self, view: JobView, reason: str, message: str, *, warning: bool = False) -> None:
        self._context.reporter.event(TRAINING_JOBS, view.job, reason, message, warning=warning)


def _suspension_is_recorded(view: JobView) -> bool:
    """The status carries the counters on while there is no Placement."""
    status = view.job.status
    counters = (status.get("attempt"), status.get("restarts"), status.get("runtimeSeconds"))
    is_current = counters == (view.attempt, view.restarts, view.runtime)
    return view.spec.suspend and status.get("phase") == Phase.SUSPENDED and is_current


def _what_is_missing(view: JobView) -> str:
    workers, pods = view.spec.workers, view.by_rank.values()
    text = f"Only {sum(bool(pod.node) for pod in pods)} of {workers} workers had a node in time"
    if len(pods) < workers:
        return f"{text}: its Job made {len(pods)} pods. Is a quota or a webhook refusing them?"
    for pod in pods:
        if pod.gated and not pod.awaits_us:
            return f"{text}: pod {pod.name} still has the gates {listed(pod.gated.gates)}."
        if pod.unschedulable:
            return f"{text}: kube-scheduler says of pod {pod.name}: {pod.unschedulable}"
    scheduler = next((pod.other_scheduler for pod in pods if pod.other_scheduler), "kube-scheduler")
    return f"{text}: is the scheduler {scheduler} running?"
