"""Which containers of a TrainingJob's pod are its worker, and what their exits mean.

A pod's phase stays Running while any ordinary container runs, so it cannot say how a worker with a sidecar
has ended. Only the job's own template names workers: a container that a webhook injects is never one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.failure import MAX_LOG_LENGTH, WorkerFailure
from leafwise.api.reasons import Reason
from leafwise.api.training import TrainingJobSpec
from leafwise.integrations.job import completion_index
from leafwise.placement.pending.reasons import listed
from leafwise.placement.result import PendingReason
from leafwise.records.exits import Exit, Failure
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.templates import marks_of

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def container_names(template: Json) -> list[str]:
    """Empty for a template that is no valid pod, whose dry run says what is wrong."""
    try:
        return [str(each["name"]) for each in template["spec"]["containers"]]
    except BAD_INPUT:
        return []


def worker_containers(spec: TrainingJobSpec, accelerators: Collection[str]) -> frozenset[str]:
    """Those that the job names, or else those with devices, or else the one that `kubectl logs` shows."""
    known = container_names(spec.template)
    try:
        containers = spec.template["spec"]["containers"]
        with_devices = [each["name"] for each in containers if _has_devices(each, accelerators)]
        default = [marks_of(spec.template)[1].get(_DEFAULT_CONTAINER)]
    except BAD_INPUT:
        return frozenset(known)
    for choice in (spec.worker_containers or (), with_devices, default):
        chosen = frozenset(name for name in known if name in choice)
        if chosen:
            return chosen
    return frozenset(known[:1])


def unknown_workers(spec: TrainingJobSpec) -> PendingReason | None:
    known = container_names(spec.template)
    unknown = [name for name in spec.worker_containers or () if name not in known]
    if not (known and unknown):
        return None
    text = f"spec.workerContainers names {listed(unknown)}, but the template has only {listed(known)}."
    return PendingReason(Reason.POD_REFUSED, text)


def as_its_worker_ended(pod: Pod, workers: Collection[str]) -> Pod:
    """The pod with its worker's failure in place of its own. A sidecar's exit code is never the worker's.

    Once every container has ended the phase is waited for, as it comes with the news of any eviction.
    """
    if not (pod.failure or pod.exits.others_run):
        return pod
    failed = _failed(pod, workers)
    codes = tuple(each.code for each in failed)
    if failed and (pod.failure is None or pod.failure.by_container):
        return replace(pod, failure=Failure(codes, str(failed[0]), rejected=False, by_container=True))
    return replace(pod, failure=pod.failure._replace(exit_codes=codes)) if pod.failure else pod


def succeeded_despite_sidecars(job: Object, pods: Sequence[Pod], workers: Collection[str], size: int) -> bool:
    """Whether every worker has succeeded, though a sidecar keeps the Job from saying so."""
    held_up = [pod for pod in pods if pod.exits.others_run or (pod.failure and pod.failure.by_container)]
    if not (workers and held_up):
        return False
    # A worker that exits with 0 because it was told to stop has not done its work.
    undisturbed = (pod for pod in pods if not (pod.terminating or pod.disruption))
    done = {completion_index(pod)[1] for pod in undisturbed if _has_succeeded(pod, workers)}
    return done.union(_completed_indexes(job)).issuperset(range(size))


def first_failure(
    pods: Sequence[Pod], workers: Collection[str], no_retry: Collection[int], attempt: int
) -> tuple[Pod, WorkerFailure] | None:
    """The failure that the others followed from, of pods that `as_its_worker_ended` has given."""

    def cause_of(pod: Pod) -> Exit | None:
        exits = _failed(pod, workers) or [each for each in pod.exits.ended if each.code]
        return min(exits, key=lambda each: each.code not in no_retry, default=None)

    def order(pod: Pod) -> tuple[bool, str, int]:
        cause, is_fatal = cause_of(pod), pod.failure and set(pod.failure.exit_codes) & set(no_retry)
        return not is_fatal, cause.finished if cause else "", completion_index(pod)[1] or 0

    pod = min((pod for pod in pods if pod.failure and not pod.terminating), key=order, default=None)
    if pod is None or pod.failure is None:
        return None
    cause = cause_of(pod)
    return pod, WorkerFailure(
        attempt=attempt,
        rank=completion_index(pod)[1],
        node=pod.node,
        pod=pod.name,
        container=cause.container if cause else None,
        exit_code=cause.code if cause else None,
        reason=cause.reason if cause and cause.reason else None,
        message=cause.log if cause and cause.log else pod.failure.message[:MAX_LOG_LENGTH],
    )


def _has_devices(container: Json, accelerators: Collection[str]) -> bool:
    resources = container.get("resources") or {}
    asked = (resources.get("requests") or {}) | (resources.get("limits") or {})
    names = (name for name, count in asked.items() if str(count) != "0")
    return bool(resources.get("claims")) or any(
        name in accelerators or name.startswith("nvidia.com/mig-") for name in names
    )


def _failed(pod: Pod, workers: Collection[str]) -> list[Exit]:
    failed = (each for each in pod.exits.ended if each.code and (each.is_init or each.container in workers))
    return sorted(failed, key=lambda each: each.finished)


def _has_succeeded(pod: Pod, workers: Collection[str]) -> bool:
    if pod.failure and not pod.failure.by_container:
        return False
    return {each.container for each in pod.exits.ended if not each.code}.issuperset(workers)


def _completed_indexes(job: Object) -> Iterator[int]:
    """The Job remembers them when their pods are gone. It writes them as "1,3-5"."""
    for run in filter(None, job.status.get("completedIndexes", "").split(",")):
        first, _, last = run.partition("-")
        yield from range(int(first), int(last or first) + 1)
