"""TrainingJob: an Indexed Job for each attempt, made only once the gang has its nodes."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson

from leafwise.api import names
from leafwise.api.base import Json, Model
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason, StopReason
from leafwise.api.ref import WorkloadRef
from leafwise.api.training import GANG_FIELDS, Level, Phase, TrainingJobSpec
from leafwise.integrations import training_manifests as manifests
from leafwise.integrations import training_queue, training_workers
from leafwise.integrations.base import OwnKind, Source
from leafwise.integrations.job import completion_index
from leafwise.integrations.own_kinds import TOO_DEEP, colocate_of, leftovers, with_variables_if_valid
from leafwise.integrations.training_cleanup import Cleanup, expire, stop_sidecars
from leafwise.integrations.training_status import training_status
from leafwise.placement.result import PendingReason
from leafwise.records.devices.claims import read_pod_claims
from leafwise.records.objects import Key, Object, digest, owned_metadata, seconds
from leafwise.records.placements import ADMITTED, Placement
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS, PLACEMENTS, SERVICES, TRAINING_JOBS
from leafwise.records.variables import Variable
from leafwise.workload import stops
from leafwise.workload.actions import CreateOwned, Delete, InOrder, Request
from leafwise.workload.assessment import Assessment
from leafwise.workload.conditions import Findings
from leafwise.workload.lookups import ListPods
from leafwise.workload.model import Counters, Options, PodSet, Roster, Subject, Unconfirmed, Workload
from leafwise.workload.stops import Stop
from leafwise.workload.templates import grace_seconds


@dataclass(frozen=True, eq=False)
class _Parsed:
    """What follows from a spec. Jobs with equal specs share one."""

    spec: TrainingJobSpec
    options: Options
    digest: str
    worker_containers: frozenset[str]


class _Generation(NamedTuple):
    """One generation of a job's spec, with the template of its workers, which has the job's name."""

    parsed: _Parsed
    template: Json


_PARSED = WeakValueDictionary[tuple[bytes, frozenset[str]], _Parsed]()


class TrainingJob(OwnKind):
    kind = "TrainingJob"
    resources = (TRAINING_JOBS,)
    label = names.TRAINING_JOB_LABEL
    pod_owner = "Job"

    def placement_key(self, ref: WorkloadRef) -> Key:
        return ref.key

    def place_of_new(self, pod: Pod) -> tuple[str, int | None]:
        return completion_index(pod)

    def is_placed_by(self, pod: Pod, placement: Placement) -> bool:
        assert pod.owner is not None and placement.stored is not None
        attempt = placement.spec.attempt
        is_of_its_job = pod.owner.name == manifests.job_name(placement.stored, attempt)
        mark = manifests.attempt_mark(placement.owner_uid, attempt)
        return is_of_its_job and pod.annotations.get(names.ATTEMPT_ANNOTATION) == mark

    def read(self, source: Source) -> Workload | None:
        job = self.find(source)
        if job is None:
            return None
        variables, accelerators = source.around.cluster.variables, source.around.cluster.settings.accelerators
        generation = source.around.memo.get(
            (job.uid, job.generation, variables), lambda: _generation(job, variables, accelerators)
        )
        return _Reading(source, job, generation).workload()

    def unreadable(self, source: Source, problem: PendingReason) -> Workload:
        workload, job = super().unreadable(source, problem), self.find(source)
        if job is None:
            return workload
        return replace(
            workload,
            subject=Subject(TRAINING_JOBS, job),
            makes_pods=True,
            placement=_own_placement(source, job),
            placement_metadata=owned_metadata(TRAINING_JOBS, job, job.name),
        )

    def status(self, assessment: Assessment, findings: Findings, now: float) -> Model | None:
        return training_status(assessment, findings, now)


def _generation(job: Object, variables: Collection[Variable], accelerators: Collection[str]) -> _Generation:
    key = (hashlib.sha256(orjson.dumps(job.spec)).digest(), frozenset(accelerators))
    parsed = _PARSED.get(key) or _PARSED.setdefault(key, _parse(job, accelerators))
    return _Generation(
        parsed, with_variables_if_valid(manifests.worker_template(job, parsed.spec), variables)
    )


def _parse(job: Object, accelerators: Collection[str]) -> _Parsed:
    spec = TrainingJobSpec.model_validate(job.spec)
    options = Options(
        stated_class=spec.traffic.traffic_class.lower(),
        network=spec.network,
        required=spec.topology.required,
        segment_size=spec.topology.segment_size or 1,
        segment_level=Level(spec.topology.segment_level or Level.LEAF),
        preemptible=spec.preemptible,
        colocate=colocate_of(spec.template),
        traffic=spec.traffic,
        max_runtime_seconds=spec.max_runtime_seconds,
        max_restarts=spec.max_restarts,
        grace_seconds=grace_seconds(spec.template),
    )
    gang_digest = digest([job.spec.get(field) for field in GANG_FIELDS])
    return _Parsed(spec, options, gang_digest, training_workers.worker_containers(spec, accelerators))


def _own_placement(source: Source, job: Object) -> Placement | None:
    """One that an earlier job of the same name left behind does not count."""
    return source.placement if source.placement and source.placement.owner_uid == job.uid else None


class _Reading:
    """One TrainingJob and all that was made for it, at one moment."""

    def __init__(self, source: Source, job: Object, generation: _Generation) -> None:
        self._source = source
        self._cluster = source.around.cluster
        self._job = job
        self._parsed, self._template = generation
        self._spec = self._parsed.spec
        self._placement = placement = _own_placement(source, job)
        self._state = placement.spec.state if placement else None
        self._batch_jobs = [each for each in self._cluster.made_for(JOBS, source.ref) if job.owns(each)]
        self._counters = self._read_counters()
        self._attempt = placement.spec.attempt if placement else self._counters.attempt
        name = None if self._state is GangState.WAITING else manifests.job_name(job, self._attempt)
        self._batch_job = next((each for each in self._batch_jobs if each.name == name), None)
        self._ahead = self._job_made_ahead()
        current = self._ahead or self._batch_job
        uid = current.uid if current else None
        self._pods = [pod for pod in source.pods if pod.owner and pod.owner.uid == uid]

    def workload(self) -> Workload:
        gang, source = self._without_kueue(), self._source
        if self._state in ADMITTED:
            is_known = training_queue.workload_of(source, self._batch_job)
            return training_queue.under_kueue(source, gang, self._batch_job) if is_known else gang
        if self._state is GangState.ABORTING and training_queue.goes_through_kueue(source, self._job) is True:
            return training_queue.under_kueue(source, gang, None)
        if not (self._is_waiting and gang.wants_pods) or gang.has_begun or gang.problem:
            return gang
        if self._ahead:
            return training_queue.under_kueue(source, gang, self._ahead)
        is_queued = training_queue.goes_through_kueue(source, self._job)
        if isinstance(is_queued, Unconfirmed):
            return replace(gang, unconfirmed=is_queued)
        if not is_queued:
            return gang
        # An outdated Job of the same name goes first.
        make = [] if self._batch_jobs else [self._make_ahead()]
        return training_queue.under_kueue(source, replace(gang, upkeep=[*gang.upkeep, *make]), None)

    @property
    def _is_waiting(self) -> bool:
        return self._state in (None, GangState.WAITING)

    def _job_made_ahead(self) -> Object | None:
        """The Job by which Kueue knows it while it waits. A deactivated one stands for the next."""
        if not self._is_waiting or self._spec.suspend:
            return None
        name = manifests.job_name(self._job, self._attempt + 1)
        for each in self._batch_jobs:
            if training_queue.is_deactivated(self._source, each):
                return each
            if each.name == name and each.annotations.get(names.QUEUED_STAMP) == self._queue_mark():
                return None if each.deleting else each
        return None

    def _queue_mark(self) -> str:
        return training_queue.queue_mark(self._job, digest([self._parsed.digest, self._template]))

    def _make_ahead(self) -> Request:
        manifest, suspend = self._manifest(self._attempt + 1), self._cluster.kueue.is_in_use
        body = training_queue.made_ahead(manifest, self._queue_mark(), suspend=suspend)
        return InOrder((*self._missing_service(), CreateOwned(JOBS, body)))

    def _without_kueue(self) -> Workload:
        job, spec, admitted = self._job, self._spec, self._state in ADMITTED
        has_ended = job.status.get("phase") in (Phase.SUCCEEDED, Phase.FAILED)
        subject = Subject(TRAINING_JOBS, job)
        succeeded = self._batch_job.status.get("succeeded", 0) if self._batch_job and admitted else 0
        succeeded = max(succeeded, sum(pod.phase == "Succeeded" for pod in self._pods) * admitted)
        workers = PodSet("", spec.workers, self._template, spec.workers - succeeded, is_indexed=True)
        earlier = [] if admitted else [pod for pod in self._source.pods if self._is_of_a_job(pod)]
        if self._ahead:
            earlier = [pod for pod in earlier if pod.owner and pod.owner.uid != self._ahead.uid]
        outcome = self._outcome() if admitted else None
        cleanup = self._cleanup(has_ended)
        return Workload(
            ref=self._source.ref,
            created=job.created,
            subject=subject,
            options=self._parsed.options,
            pods=[] if self._state is GangState.ENDED else self._pods,
            roster=Roster([workers], completion_index),
            problem=None if admitted or has_ended else self._problem(earlier),
            placement=self._placement,
            placement_metadata=owned_metadata(TRAINING_JOBS, job, job.name),
            digest=self._parsed.digest,
            spec_key=None if self._placement or self._source.pods or self._batch_jobs else self._parsed,
            counters=self._counters,
            queued_since=self._queued_since(),
            has_queued="queuePosition" in job.status,
            makes_pods=True,
            wants_pods=not (spec.suspend or has_ended),
            earlier_pods=earlier,
            has_begun=self._batch_job is not None and not has_ended,
            outcome=outcome,
            is_over=has_ended or self._suspension_is_recorded(),
            start=self._start() if self._state is GangState.RESERVED and not outcome else None,
            stop=self._stop(),
            upkeep=[
                *leftovers(self._source, subject, JOBS, SERVICES, PLACEMENTS),
                *self._upkeep(),
                *cleanup.requests,
            ],
            upkeep_at=cleanup.wake_at,
        )

    def _read_counters(self) -> Counters:
        status = self._job.status
        begun = (
            each for each in self._batch_jobs if not training_queue.is_still_ahead(each, self._source.pods)
        )
        made = (each.name.rpartition("-")[2] for each in begun)
        attempt = max([status.get("attempt", 0), *(int(number) for number in made if number.isdecimal())])
        restarts, runtime = status.get("restarts", 0), status.get("runtimeSeconds", 0)
        return Counters(attempt, restarts, runtime, status.get("startTime"))

    def _is_of_a_job(self, pod: Pod) -> bool:
        return pod.owner is not None and pod.owner.name.startswith(f"{self._job.name}-")

    def _queued_since(self) -> float:
        suspended = self._job.condition("Suspended")
        if self._job.holds("Suspended"):
            return self._source.around.now
        return max(self._job.created, seconds(suspended["lastTransitionTime"]) if suspended else 0)

    def _problem(self, earlier: list[Pod]) -> PendingReason | None:
        if self._job.too_deep:
            return TOO_DEEP
        return training_workers.unknown_workers(self._spec) or self._name_taken(earlier)

    def _name_taken(self, earlier: list[Pod]) -> PendingReason | None:
        """A Job with no owner is what `kubectl delete --cascade=orphan` and `leafwise release` leave."""
        for name in sorted({pod.owner.name for pod in earlier if pod.owner and pod.active}):
            found = self._cluster.get(JOBS, (self._job.namespace, name))
            if found and found.owner is None:
                text = f"Job {name} has no owner, and runs pods under its name. Delete that Job first."
                return PendingReason(Reason.NAME_TAKEN, text)
        return None

    def _suspension_is_recorded(self) -> bool:
        """A suspended job has no Placement, so its status must first carry the counters on."""
        if not (self._spec.suspend and self._placement and self._state is GangState.WAITING):
            return False
        spec, status = self._placement.spec, self._job.status
        recorded = [status.get(key) for key in ("phase", "attempt", "restarts", "runtimeSeconds")]
        is_current = recorded == [Phase.SUSPENDED, spec.attempt, spec.restarts, spec.runtime_seconds]
        return is_current and not self._batch_jobs

    def _missing_service(self) -> list[Request]:
        existing = self._cluster.get(SERVICES, self._job.key)
        return (
            []
            if existing and self._job.owns(existing)
            else [CreateOwned(SERVICES, manifests.service(self._job))]
        )

    def _start(self) -> Request | None:
        if self._batch_job:
            return None
        return InOrder((*self._missing_service(), CreateOwned(JOBS, self._manifest(self._attempt))))

    def _manifest(self, attempt: int) -> Json:
        accelerators = self._cluster.settings.accelerators
        template, stated = self._template, read_pod_claims(self._template)
        claimed = self._cluster.claim_resolver.resolve(self._job.namespace, stated) if stated.refs else None
        return manifests.indexed_job(self._job, self._spec, template, attempt, accelerators, claimed)

    def _stop(self) -> list[Request]:
        """Deletes the Job. After a final failure that stops its own pods, and stays for their logs."""
        if self._batch_job is None or self._placement is None:
            return []
        spec = self._placement.spec
        keeps_job = (
            stops.is_final(spec, self._spec.max_restarts) and spec.reason != StopReason.RUNTIME_EXCEEDED
        )
        keeps_job = keeps_job or training_queue.is_deactivated(self._source, self._batch_job)
        return [] if keeps_job else [Delete(JOBS, self._batch_job)]

    def _upkeep(self) -> list[Request]:
        """A slow request can make a Job after its attempt has ended."""
        others = [
            each for each in self._batch_jobs if each is not self._batch_job and each is not self._ahead
        ]
        if self._placement is None:
            others = [each for each in others if training_queue.is_still_ahead(each, self._source.pods)]
        stray = [Delete(JOBS, each) for each in others]
        return [*stray, *(self._missing_service() if self._state is GangState.BOUND else ())]

    def _cleanup(self, has_ended: bool) -> Cleanup:
        placement, status, now = self._placement, self._job.status, self._source.around.now
        if placement and (
            self._state is GangState.ENDED or stops.is_final(placement.spec, self._spec.max_restarts)
        ):
            succeeded, since = placement.spec.reason == StopReason.COMPLETED, placement.since
        elif has_ended and "completionTime" in status:
            succeeded, since = status["phase"] == Phase.SUCCEEDED, seconds(status["completionTime"])
        else:
            return Cleanup()
        expiry = expire(self._job, self._spec.ttl_seconds_after_finished, now)
        if expiry.requests or self._batch_job is None or self._stop():
            return expiry
        sidecars = stop_sidecars(self._batch_job, self._pods, succeeded=succeeded, since=since, now=now)
        return sidecars._replace(wake_at=min(sidecars.wake_at, expiry.wake_at))

    def _has_succeeded(self, batch_job: Object) -> bool:
        awaited = self._parsed.worker_containers
        if names.SIDECARS_STAMP not in batch_job.annotations and not self._spec.worker_containers:
            awaited = frozenset(training_workers.container_names(self._spec.template))
        return batch_job.holds("Complete") or training_workers.succeeded_despite_sidecars(
            batch_job, self._pods, awaited, self._spec.workers
        )

    def _outcome(self) -> Stop | None:
        assert self._placement is not None
        batch_job, spec, bound = self._batch_job, self._spec, self._state is GangState.BOUND
        if batch_job and self._has_succeeded(batch_job):
            who = "Its worker" if spec.workers == 1 else f"All {spec.workers} workers"
            return Stop(StopReason.COMPLETED, f"{who} succeeded.")
        if spec.suspend:
            return Stop(StopReason.SUSPENDED, "It was suspended.")
        # Once its status says Running the API server refuses edits, so a new digest is only a new default.
        is_fixed = bound and self._job.status.get("phase") == Phase.RUNNING
        if self._placement.spec.digest != self._parsed.digest and not is_fixed:
            return Stop(StopReason.SPEC_CHANGED, "Its spec changed while it was starting.")
        if batch_job is None or batch_job.deleting:
            is_new = self._state is GangState.RESERVED and batch_job is None
            return None if is_new else Stop(StopReason.JOB_DELETED, "Its Job was deleted.")
        stop = self._failure(batch_job)
        if stop and set(stop.exit_codes) & set(spec.no_retry_exit_codes):
            return stop._replace(reason=StopReason.NO_RETRY_EXIT_CODE)
        return stop

    def _failure(self, batch_job: Object) -> Stop | None:
        pods = watched = self._as_their_workers_ended(self._pods)
        failed = batch_job.condition("FailureTarget") or batch_job.condition("Failed")
        if failed and not any(pod.failure for pod in pods):
            # The watch of Jobs can be ahead of the watch of pods, which have the cause.
            labels = f"batch.kubernetes.io/controller-uid={batch_job.uid}"
            listing = self._source.around.lookups.ask(ListPods(self._job.namespace, labels)).value
            if listing is None:
                return None
            pods = self._as_their_workers_ended(listing)
        if failed.get("reason") == "PodFailurePolicy" and not any(pod.disruption for pod in pods):
            return Stop(StopReason.DISRUPTED, failed["message"])
        stop = stops.disruption(watched, self._cluster.state.nodes, self._nodes_in_use())
        stop = stop or self._worker_failure(pods)
        is_replaced = self._state is GangState.BOUND and any(pod.gated and pod.active for pod in pods)
        if stop is None and (failed or is_replaced):
            return Stop(StopReason.WORKER_DELETED, "A worker's pod was deleted.")
        return stop

    def _as_their_workers_ended(self, pods: list[Pod]) -> list[Pod]:
        return [training_workers.as_its_worker_ended(pod, self._parsed.worker_containers) for pod in pods]

    def _worker_failure(self, pods: list[Pod]) -> Stop | None:
        workers, no_retry = self._parsed.worker_containers, self._spec.no_retry_exit_codes
        first = training_workers.first_failure(pods, workers, no_retry, self._attempt)
        if first is None:
            return stops.failure(pods)
        culprit, record = first
        stop = stops.failure(sorted(pods, key=lambda pod: pod is not culprit))
        return stop._replace(failure=record) if stop and stop.reason is StopReason.WORKER_FAILED else stop

    def _nodes_in_use(self) -> list[str]:
        """A rank that has finished can lose its node, and the rest run on."""
        assert self._placement is not None
        phases = {completion_index(pod)[1]: pod.phase for pod in sorted(self._pods, key=lambda p: p.created)}
        unseen = "Succeeded" if self._state is GangState.BOUND else "Pending"
        nodes = enumerate(self._placement.spec.nodes)
        return [node for rank, node in nodes if node and phases.get(rank, unseen) != "Succeeded"]
