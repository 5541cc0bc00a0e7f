"""Pods that name a PodGroup or a Kueue pod group, and whose owner no other integration knows.

The group's minimum starts as a gang, and any further pod joins it.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.labelled import LabelledGang, index_label, of_size, with_roster
from leafwise.integrations.newer_gangs import is_service_replica
from leafwise.integrations.replicas import read_replicas
from leafwise.placement.result import PendingReason
from leafwise.records.groups import Group, GroupApi, group_of
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.lookups import Answer, Found, ReadObject
from leafwise.workload.model import PodSet, Roster, Subject, Unconfirmed, Workload

RESOURCES = {
    GroupApi.KUBERNETES: tuple(
        Resource(f"scheduling.k8s.io/{version}", "PodGroup", "podgroups")
        for version in ("v1beta1", "v1alpha3", "v1alpha2")
    ),
    GroupApi.WORKLOAD: (Resource("scheduling.k8s.io/v1alpha1", "Workload", "workloads"),),
    GroupApi.SCHEDULER_PLUGINS: (Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),),
    GroupApi.VOLCANO: (Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),),
}
_TASK_LABEL = "volcano.sh/task-spec"
_INDEX_LABELS = ("kueue.x-k8s.io/pod-group-pod-index", "volcano.sh/task-index", names.RANK_LABEL)
# While its pods wait, the group may still be made or edited.
_POLL_SECONDS = 5
_EMPTY_POLL_SECONDS = 2


class NamedGroup(LabelledGang):
    kind = "PodGroup"

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        """A pod that was placed as something else stays that, whether an earlier release placed it or its
        scheduler has only since given it a group."""
        if pod.group is None or is_service_replica(pod):
            return None
        ref = workload_ref(self.kind, pod.namespace, *pod.group.key)
        return ref if pod.annotations.get(names.WORK_STAMP, ref) == ref else None

    def read(self, source: Source) -> Workload | None:
        group, answer = _group(source), _ask(source)
        if group and answer and answer.value and _is_no_gang(group, answer.value):
            return read_replicas(source, source.pods)
        return super().read(source)

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        if source.placement and not (source.what_if or any(map(_counts, gang.pods))):
            return _between_attempts(source, gang)
        gang = _sized(source, gang)
        # An owner that Leafwise does not know may count an eviction as a failure.
        is_bare = all(pod.owner is None or pod.owner.kind == "Pod" for pod in gang.pods)
        return replace(gang, is_evictable=is_bare or gang.options.preemptible)


def _group(source: Source) -> Group | None:
    newest = max(source.pods, key=lambda pod: (pod.active, pod.created, pod.name), default=None)
    if newest is None and source.what_if:
        return group_of({"metadata": {}, **(source.what_if[0].template or {})})
    return newest.group if newest else None


def _ask(source: Source) -> Answer[Found | None] | None:
    group = _group(source)
    if group is None or group.api not in RESOURCES:
        return None
    query = ReadObject(RESOURCES[group.api], source.ref.namespace, group.name)
    pods = frozenset(pod.uid for pod in source.pods)
    if any(pod.active and pod.gated for pod in source.pods):
        return source.around.lookups.ask(query, pods, _POLL_SECONDS)
    return source.around.lookups.ask(query, pods)


def _between_attempts(source: Source, gang: Workload) -> Workload:
    """A restart deletes every pod before it makes new ones. While the old ones exit or the group's object
    exists, the gang keeps its nodes for a while, although nothing says what its pods will be like."""
    resources = tuple(each for its in RESOURCES.values() for each in its)
    query = ReadObject(resources, source.ref.namespace, source.ref.name)
    answer = source.around.lookups.ask(query, frozenset(), _EMPTY_POLL_SECONDS, urgent=True)
    is_exiting = any(pod.terminating and pod.node and not pod.ended for pod in gang.pods)
    if answer.known and (answer.value is None or answer.value.object.deleting) and not is_exiting:
        return gang
    waiting = PendingReason(Reason.GANG_INCOMPLETE, f"{source.ref} has no pods.")
    return replace(gang, is_over=False, unconfirmed=Unconfirmed(waiting, source.memory.empty_since))


def _sized(source: Source, gang: Workload) -> Workload:
    group, answer = _group(source), _ask(source)
    active = [pod for pod in gang.pods if pod.active]
    if group is None:
        return gang
    if answer is None:
        sizes = sorted({pod.group.size for pod in active if pod.group} or {group.size})
        if len(sizes) > 1 or not sizes[0].isdecimal():
            text = "Each pod of a Kueue pod group needs the same number in the annotation "
            text += f"kueue.x-k8s.io/pod-group-total-count, and these have {', '.join(map(repr, sizes[:4]))}."
            reason = Reason.MEMBERS_DISAGREE if len(sizes) > 1 else Reason.INVALID_ANNOTATION
            return replace(gang, problem=PendingReason(reason, text))
        return _with_members(source, gang, group, int(sizes[0]), {})
    resource = RESOURCES[group.api][0]
    # An answer from before all its pods may be about an earlier group of this name.
    asked_with = answer.version if isinstance(answer.version, frozenset) else frozenset()
    if not answer.known or (
        active and not answer.current and asked_with.isdisjoint(pod.uid for pod in active)
    ):
        waiting = PendingReason(Reason.CHECKING, f"Its {resource.kind} has not been read yet.")
        gang = replace(gang, unconfirmed=Unconfirmed(answer.failure or waiting, answer.pending_since))
        return with_roster(gang, of_size(len(active))) if active else gang
    if answer.value is None:
        text = f"Its pods name the {resource.kind} {group.name} of {resource.api_version.partition('/')[0]},"
        text += " which does not exist. Create it, or take that name off the pods."
        return replace(gang, problem=PendingReason(Reason.OWNER_MISSING, text))
    gang = replace(gang, subject=Subject(answer.value.resource, answer.value.object))
    try:
        spec = answer.value.object.spec
        tasks = {task: int(count) for task, count in (spec.get("minTaskMember") or {}).items()}
        return _with_members(source, gang, group, _minimum(group, spec), tasks)
    except BAD_INPUT as error:
        cause = f"lacks the field {error}" if isinstance(error, KeyError) else f"is invalid: {error}"
        return replace(
            gang, problem=PendingReason(Reason.OWNER_INVALID, f"{resource.kind} {group.name} {cause}.")
        )


def _minimum(group: Group, spec: Json) -> int:
    """0 for a group whose pods need not start together."""
    if group.api is GroupApi.WORKLOAD:
        policy = {each["name"]: each["policy"] for each in spec["podGroups"]}[group.part]
    elif group.api is GroupApi.KUBERNETES:
        policy = spec["schedulingPolicy"]
    else:
        return int(spec.get("minMember") or 0)
    return int(policy["gang"]["minCount"]) if policy.get("gang") else 0


def _is_no_gang(group: Group, found: Found) -> bool:
    try:
        return _minimum(group, found.object.spec) <= 0 and not found.object.spec.get("minTaskMember")
    except BAD_INPUT:
        return False


def _with_members(
    source: Source, gang: Workload, group: Group, minimum: int, tasks: dict[str, int]
) -> Workload:
    """The minimum also counts the group's pods that Leafwise does not place with these, such as a launcher
    without the label."""
    own = {pod.uid for pod in gang.pods}
    everyone = source.around.cluster.pods_in_group(source.ref.namespace, group.key)
    others = [pod for pod in everyone if pod.uid not in own and _counts(pod)]
    members = [pod for pod in gang.pods if _counts(pod)]
    least = Counter(tasks) - Counter(map(_task, others))
    roster = _roster(members, max(minimum - len(others), 0), least, source.what_if)
    return with_roster(
        replace(gang, unlabelled=[pod for pod in others if not pod.asks_for_placement]), roster
    )


def _roster(pods: Sequence[Pod], minimum: int, least: Counter[str], planned: Sequence[PodSet]) -> Roster:
    """A pod set for each of Volcano's tasks, or else one for all. The minimum is made up of each task's own,
    and then of whichever pods there are, in rank order."""
    present = defaultdict(int, Counter(map(_task, pods)))
    spare = max(minimum - least.total(), 0)
    pod_sets = []
    for task in sorted({*present, *least}, key=lambda task: (task == "worker", task)):
        more = min(max(present[task] - least[task], 0), spare)
        spare -= more
        pod_sets.append(PodSet(task, max(present[task], least[task]), min_count=least[task] + more))
    for number, each in enumerate(planned):
        pod_sets.append(replace(each, name=f"/{number}", min_count=min(each.count, spare)))
        spare -= min(each.count, spare)
    if spare and pod_sets and not planned:
        last = pod_sets.pop()
        pod_sets.append(replace(last, count=last.count + spare, min_count=last.count + spare))
    elif spare:
        pod_sets.append(PodSet("", spare, min_count=spare))
    return Roster(pod_sets, _position)


def _counts(pod: Pod) -> bool:
    return pod.active or (pod.phase == "Succeeded" and not pod.terminating)


def _task(pod: Pod) -> str:
    return pod.labels.get(_TASK_LABEL, "")


def _position(pod: Pod) -> tuple[str, int | None]:
    label = next((each for each in _INDEX_LABELS if each in pod.labels), "")
    return _task(pod), index_label(pod, label)
