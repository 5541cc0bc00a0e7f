"""Carries out the evictions of single pods, which have no Placement and may belong to no workload of ours.

Nothing is stored. A pod that is terminating is the record of its eviction, and after a crash the next plan
counts on those pods and evicts the rest.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from leafwise.api.ref import WorkloadRef
from leafwise.cluster.errors import ApiError
from leafwise.controllers.executor import Executor, Pool, Task
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.events import Events
from leafwise.integrations.registry import ref_of
from leafwise.placement.result import Eviction
from leafwise.placement.snapshot.allocations import Removal
from leafwise.records.objects import Record
from leafwise.records.pods import Pod
from leafwise.records.resources import PODS, REPLICA_SETS
from leafwise.workload.actions import Evict
from leafwise.workload.stops import evicted
from leafwise.workload.transitions import Event

# How long an eviction that gets no answer is sent again for.
_TRY_SECONDS = 30
# How long a pod is no candidate after its eviction was refused or given up.
_SPARED_SECONDS = 60
# Where kube-scheduler cannot be left to preempt, a replacement may take the node back each time. After this
# many evictions of one owner's pods from one node for one workload, the next pod is left there for a while.
_MOST_ROUNDS = 3
_TRUCE_SECONDS = 600


@dataclass
class _Batch:
    """The pods that one workload needs gone. None is evicted until a dry run has passed for each."""

    eviction: Eviction
    pods: list[Pod]
    gives_up_at: float
    passed: set[str] = field(default_factory=set)
    given_up: set[str] = field(default_factory=set)
    is_off: bool = False


class Evictor:
    def __init__(self, scheduler: Scheduler, executor: Executor, events: Events) -> None:
        self._scheduler = scheduler
        self._cache = scheduler.cache
        self._executor = executor
        self._events = events
        self._rounds: dict[tuple[str, str, str], list[float]] = {}
        """By owner, node and preemptor, the times of the evictions that may have been in vain."""

    def carry_out(self) -> None:
        """Acts on the last plan."""
        result, batches = self._scheduler.result, defaultdict(list)
        for ref, eviction in result.evictions.items():
            pod = self._single_pod(WorkloadRef.of(ref))
            if pod and ref not in result.displaced:
                batches[eviction].append(pod)
            elif pod and pod.node in result.starts.get(eviction.for_ref, ()):
                text = f"It is about to be preempted for {eviction.for_ref}, which has a higher priority."
                self._tell(pod, Event(eviction.reason, text, warning=True))
        for eviction, pods in batches.items():
            returned = [pod for pod in pods if self._keeps_coming_back(pod, eviction)]
            for pod in returned:
                self._keep(pod, _TRUCE_SECONDS)
            if returned:
                self._scheduler.observer.changes.revisit([WorkloadRef.of(eviction.for_ref).with_variant(0)])
                continue
            batch = _Batch(eviction, pods, self._cache.clock() + _TRY_SECONDS)
            self._note_round(batch)
            for pod in pods:
                self._cache.mark_evicted(pod)
                self._revisit(pod)
                self._send(batch, pod, dry_run=len(pods) > 1)

    def _keeps_coming_back(self, pod: Pod, eviction: Eviction) -> bool:
        times = self._rounds.get(_round_of(pod, eviction), ())
        return sum(self._cache.clock() < at + _TRUCE_SECONDS for at in times) >= _MOST_ROUNDS

    def _note_round(self, batch: _Batch) -> None:
        now = self._cache.clock()
        self._rounds = {key: its for key, its in self._rounds.items() if now < its[-1] + _TRUCE_SECONDS}
        for key in {_round_of(pod, batch.eviction) for pod in batch.pods if not pod.asks_for_placement}:
            self._rounds[key] = [*self._rounds.get(key, [])[-_MOST_ROUNDS:], now]

    def _single_pod(self, ref: WorkloadRef) -> Pod | None:
        pod = self._cache.pods.get(ref.key) if ref.kind == PODS.kind else None
        allocation = self._cache.allocation_of(pod) if pod else None
        is_single = allocation and allocation.standing and allocation.standing.removal is not Removal.NEVER
        return pod if is_single else None

    def _send(self, batch: _Batch, pod: Pod, *, dry_run: bool) -> None:
        if not self._cache.rules.policy.preempts:
            batch.is_off = True
            for each in batch.pods:
                self._keep(each, 0)
            return
        task = Task(
            key=(Evictor, id(batch), pod.uid),
            pool=Pool.GANGS,
            namespace=pod.namespace,
            request=Evict(pod, dry_run),
            about=batch.eviction.for_ref,
            done=partial(self._done, batch, pod, dry_run),
            failed=partial(self._failed, batch, pod, dry_run),
            retry=partial(self._retry, batch, pod, dry_run),
        )
        self._executor.submit(task)

    def _done(self, batch: _Batch, pod: Pod, dry_run: bool, results: Sequence[object]) -> None:
        if not dry_run:
            stop = evicted(batch.eviction)
            self._tell(pod, Event(stop.reason, stop.message, warning=True))
            return
        batch.passed.add(pod.uid)
        if len(batch.passed) == len(batch.pods) and not batch.is_off:
            for each in batch.pods:
                self._send(batch, each, dry_run=False)

    def _failed(self, batch: _Batch, pod: Pod, dry_run: bool, error: ApiError) -> None:
        """A request with no answer may have landed, so the pod counts as evicted while it is sent again."""
        if not batch.is_off and (error.refused or error.overtaken):
            self._give_up(batch, pod, dry_run)

    def _give_up(self, batch: _Batch, pod: Pod, dry_run: bool) -> None:
        batch.given_up.add(pod.uid)
        batch.is_off = dry_run
        for each in batch.pods if dry_run else [pod]:
            self._keep(each, _SPARED_SECONDS if each is pod else 0)

    def _retry(self, batch: _Batch, pod: Pod, dry_run: bool) -> None:
        if batch.is_off or pod.uid in batch.given_up:
            return
        if self._cache.clock() < batch.gives_up_at:
            self._send(batch, pod, dry_run=dry_run)
        else:
            self._give_up(batch, pod, dry_run)

    def _keep(self, pod: Pod, seconds: float) -> None:
        self._cache.spare(pod, self._cache.clock() + seconds)
        self._revisit(pod)

    def _revisit(self, pod: Pod) -> None:
        """The assessment of a replica's service holds its allocation, which has changed."""
        if ref_of(pod) in self._scheduler.observer.tracked:
            self._scheduler.observer.changes.revisit([ref_of(pod)])

    def _tell(self, pod: Pod, event: Event) -> None:
        """The pod is soon gone, so a ReplicaSet, which lasts, is told as well."""
        self._events.about(PODS, pod, event)
        if pod.owner and pod.owner.kind == REPLICA_SETS.kind:
            owner = Record(namespace=pod.namespace, name=pod.owner.name, uid=pod.owner.uid, version=0)
            self._events.about(
                REPLICA_SETS, owner, event._replace(message=f"Pod {pod.name}: {event.message}")
            )


def _round_of(pod: Pod, eviction: Eviction) -> tuple[str, str, str]:
    return (pod.owner.uid if pod.owner else pod.uid, pod.node, eviction.for_ref)
