"""A gang that Kueue manages, of whatever kind: it asks for nodes only while it has quota.

With Leafwise's AdmissionCheck it is placed from its templates, and passing the check is what makes its pods.
Without, its pods come first and wait gated, like any other's.
"""

from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason, StopReason
from leafwise.integrations.base import Source
from leafwise.placement.result import PendingReason
from leafwise.records.kueue import KueueWorkload
from leafwise.records.objects import digest
from leafwise.records.placements import ADMITTED
from leafwise.workload.actions import Request
from leafwise.workload.kueue import Kueue, set_active
from leafwise.workload.model import PodSet, Workload
from leafwise.workload.stops import Stop, is_final

_LOST_PODS = (StopReason.WORKER_DELETED, StopReason.DISRUPTED)


def why_queued(queued: KueueWorkload) -> PendingReason:
    if not queued.is_wanted:
        text = f"Its Kueue Workload {queued.name} is deactivated. Set its spec.active to true to run it."
        reason, _, message = queued.inactive_because.partition(": ")
        if reason == StopReason.RUNTIME_EXCEEDED:
            return PendingReason(StopReason.RUNTIME_EXCEEDED, f"{message} {text}")
    elif queued.has_quota:
        awaited = ", ".join(each["name"] for each in queued.checks if each["state"] != "Ready")
        text = f"It has its Kueue quota, and waits for the admission check {awaited}." if awaited else ""
    else:
        text = f"It waits for quota in the Kueue LocalQueue {queued.queue}{_quoting(queued)}"
    return PendingReason(Reason.QUEUED, text or "Kueue is about to admit it.")


def needs_nodes(kueue: Kueue, queued: KueueWorkload) -> bool:
    """Whether it is Leafwise that the job waits for, and not Kueue."""
    return kueue.is_asked(queued) or queued.is_giving_back or kueue.retry_message(queued) is not None


def _quoting(queued: KueueWorkload) -> str:
    """Ends a sentence with Kueue's own words."""
    return f": {queued.message.rstrip('.')}." if queued.message else "."


def with_admission(source: Source, gang: Workload, queued: KueueWorkload) -> Workload:
    """Adds whether Kueue lets the gang start, and ends an attempt that has lost its quota."""
    kueue, placement = source.around.cluster.kueue, gang.placement
    state = placement.spec.state if placement else None
    gang = replace(gang, queued_since=min(gang.queued_since, queued.created))
    if queued.finished:
        return gang
    if not queued.has_quota and state not in ADMITTED and needs_nodes(kueue, queued):
        note = f"It has given its Kueue quota back until it fits. {kueue.note_on_flavors(queued)}".strip()
        return replace(_as_assigned(source, gang, queued), awaits_check=True, lacks_quota=True, note=note)
    if not queued.has_quota:
        # Its pods are being deleted, which is no failure of theirs.
        is_running = state in ADMITTED and (gang.outcome is None or gang.outcome.reason in _LOST_PODS)
        evicted = Stop(StopReason.SUSPENDED, f"Kueue has evicted it{_quoting(queued)}")
        return replace(
            gang,
            queued=why_queued(queued),
            lacks_quota=queued.refused,
            outcome=evicted if is_running else gang.outcome,
        )
    if queued.has_topology:
        # Only its pods will tell which nodes Kueue has chosen.
        return gang if any(pod.active for pod in gang.pods) else replace(gang, queued=why_queued(queued))
    gang = _as_assigned(source, gang, queued)
    if kueue.is_asked(queued):
        message = "Leafwise has reserved its nodes."
        passed = kueue.answer(queued, "Ready", message, source.around.now)
        start = passed if state is GangState.RESERVED else None
        return replace(gang, awaits_check=True, note=kueue.note_on_flavors(queued), start=start)
    return gang if queued.admitted else replace(gang, queued=why_queued(queued))


def managed_by_kueue(source: Source, gang: Workload, queued: KueueWorkload) -> Workload:
    """A gang of another kind. It is stopped by deactivating its Workload, and never by its suspend flag."""
    gang, placement = with_admission(source, gang, queued), gang.placement
    if queued.finished or (gang.problem and gang.problem.reason is Reason.OWNER_MISSING):
        return gang
    is_aborting = placement is not None and placement.spec.state is GangState.ABORTING
    stop: list[Request] = []
    if placement and is_final(placement.spec, None):
        # It stays inactive, as if by its owner, who alone may activate it.
        because = f"{placement.spec.reason}: {placement.spec.message}"
        stop = [set_active(queued, active=False, because=because)] if queued.is_wanted else []
    elif placement and queued.has_quota and queued.admitted and placement.spec.reason != StopReason.SUSPENDED:
        stop = [set_active(queued, active=False, marked=True)]
    # Activated too soon, Kueue would never act on the deactivation, and the job would keep its quota.
    is_seen = not queued.admitted or queued.active
    resume = [set_active(queued, active=True)] if queued.stopped_by_us and is_seen and not is_aborting else []
    wants_pods = queued.is_wanted
    is_stale = placement is not None and gang.subject is not None and placement.spec.digest != gang.digest
    is_idle = not (wants_pods or (is_aborting and stop) or any(not pod.ended for pod in gang.pods))
    return replace(
        gang,
        wants_pods=wants_pods,
        is_over=is_stale or is_idle,
        stop=stop,
        counts_evictions=True,
        upkeep=resume,
    )


def _as_assigned(source: Source, gang: Workload, queued: KueueWorkload) -> Workload:
    """The gang with the templates and the counts that it will have once Kueue has started it."""
    if gang.roster is None:
        return gang
    assignments = {each.name: each for each in queued.assignments}

    def assigned(pod_set: PodSet) -> PodSet:
        is_only = len(assignments) == 1 and not pod_set.name
        given = queued.assignments[0] if is_only else assignments.get(_kueue_name(pod_set))
        if given is None or pod_set.template is None:
            return pod_set
        template, additions = pod_set.template, source.around.cluster.kueue.additions(queued, given.name)
        # The template is kept with the result, so that no other object can take its id.
        key = (_with_additions, id(template), digest(additions))
        merged = source.around.memo.get(key, lambda: (template, _with_additions(template, additions)))[1]
        # Partial admission lowers a Job's parallelism.
        count = min(pod_set.count, given.pods or pod_set.count) if is_only else pod_set.count
        return replace(pod_set, template=merged, count=count)

    if any(pod.active for pod in gang.pods) and not gang.makes_pods:
        return gang  # Its owner has them by now.
    return replace(gang, roster=gang.roster._replace(pod_sets=list(map(assigned, gang.roster.pod_sets))))


def _kueue_name(pod_set: PodSet) -> str:
    """Kueue has one pod set for all the Jobs of a replicated job, and calls Ray's head `head`."""
    return pod_set.name.partition("/")[0].lower().removesuffix("groupspec")


def _with_additions(template: Json, additions: Json) -> Json:
    spec = template["spec"]
    selector = (spec.get("nodeSelector") or {}) | additions["nodeSelector"]
    own = spec.get("tolerations") or []
    tolerations = [*own, *(each for each in additions["tolerations"] if each not in own)]
    return template | {"spec": spec | {"nodeSelector": selector, "tolerations": tolerations}}
