"""What all gangs of other kinds have in common. Their pods ask for placement with a label, exist before the
gang is admitted, and are replaced by their own controller."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.placement import GangState
from leafwise.api.reasons import Reason
from leafwise.integrations.base import Integration, Source
from leafwise.integrations.kueue import managed_by_kueue, needs_nodes, why_queued
from leafwise.integrations.replicas import read_replicas
from leafwise.records.kueue import KueueWorkload
from leafwise.records.pods import Pod
from leafwise.workload.annotations import read_options
from leafwise.workload.model import Options, PodSet, Roster, Unplaceable, Workload
from leafwise.workload.templates import asks_for_placement, grace_seconds, marks_of


class LabelledGang(Integration):
    def forms_gang(self, labels: dict[str, str]) -> bool:
        """Whether a pod with these labels is part of a gang. Otherwise it starts by itself."""
        return True

    @abstractmethod
    def read_gang(self, source: Source, gang: Workload) -> Workload:
        """Adds what is particular to the kind to what every labelled gang has."""

    def read(self, source: Source) -> Workload | None:
        asking = [pod for pod in source.pods if pod.asks_for_placement]
        members = [pod for pod in asking if self.forms_gang(pod.labels)]
        if not self._is_gang(source, asking):
            uids = {pod.uid for pod in members}
            return read_replicas(source, [pod for pod in source.pods if pod.uid not in uids])
        queued = self._queued(source)
        if not (members or source.placement or source.what_if):
            if queued is None or queued.admitted or queued.finished:
                return None
            if not needs_nodes(source.around.cluster.kueue, queued):
                # Thousands may wait for quota, so their owners are not read.
                return Workload(ref=source.ref, created=queued.created, problem=why_queued(queued))
        active = [pod for pod in members if pod.active]
        first_created = min((pod.created for pod in active), default=source.first_seen)
        admitted = names.CONDITION_PREFIX + "Admitted"
        told = (pod.condition(admitted) for pod in active[:1])
        gang = Workload(
            ref=source.ref,
            created=first_created,
            pods=members,
            placement=source.placement,
            placement_metadata=self.placement_metadata(source.ref),
            queued_since=first_created,
            has_queued=any(each and each.reason != Reason.CHECKING for each in told),
            is_what_if=bool(source.what_if),
            wants_pods=bool(active or source.what_if),
            is_over=not (active or source.what_if or is_aborting(source)),
        )
        gang = self.read_gang(source, gang)
        above = gang.subject.object.owner if gang.subject and self.queued_as and not gang.is_what_if else None
        if above and queued is None:
            queued = source.around.cluster.kueue.workload_of(above.kind, source.ref.namespace, above.name)
        return managed_by_kueue(source, gang, queued) if queued else gang

    def _queued(self, source: Source) -> KueueWorkload | None:
        found = (source.around.cluster.kueue.workload_of(kind, *source.ref.key) for kind in self.queued_as)
        return None if source.what_if else next(filter(None, found), None)

    def _is_gang(self, source: Source, asking: Sequence[Pod]) -> bool:
        """While a rollout changes the class, the pod that waits decides, or else the newest."""
        if source.what_if:
            return self.forms_gang(marks_of(source.what_if[0].template or {})[0])
        newest = max(asking, key=lambda pod: (pod.awaits_us, pod.active, pod.created), default=None)
        if newest is None:
            return source.placement is not None or not source.pods
        return self.forms_gang(newest.labels)


def is_aborting(source: Source) -> bool:
    return source.placement is not None and source.placement.spec.state is GangState.ABORTING


def with_roster(gang: Workload, roster: Roster) -> Workload:
    """The gang with its ranks and options, or with the reason why it can have none."""
    try:
        if sum(max(each.count, 0) for each in roster.pod_sets) > MAX_GANG_SIZE:
            raise Unplaceable(
                Reason.GANG_TOO_LARGE, f"It has more than {MAX_GANG_SIZE} pods, which is the limit."
            )
        return replace(gang, roster=roster, options=_options(gang, roster))
    except Unplaceable as error:
        return replace(gang, problem=error.pending)


def of_size(size: int) -> Roster:
    """For pods that no owner describes."""
    return Roster([PodSet("", size)], lambda pod: ("", index_label(pod, names.RANK_LABEL)))


def index_label(pod: Pod, label: str, first: int = 0) -> int | None:
    text = pod.labels.get(label, "")
    return int(text) - first if text.isdecimal() else None


def _options(gang: Workload, roster: Roster) -> Options:
    """What its pods ask for, and the templates of the pod sets that have none yet.

    The pods of one template differ only while an edit is rolled out, so there the newest speaks for all.
    So it does for all templates while the whole gang is being replaced.
    """
    pods = [pod for pod in gang.pods if pod.active]
    in_order = sorted(pods, key=lambda pod: (pod.gated is not None, pod.created, pod.name))
    if gang.is_being_replaced:
        in_order = in_order[-1:]
    template_of = {each.name: id(each.template) for each in roster.pod_sets if each.template}
    newest = {template_of.get(roster.position(pod)[0], pod.uid): pod for pod in in_order}
    templates: dict[int, Json] = {}
    unmade: dict[int, Json] = {}
    for each in roster.pod_sets:
        if each.template and asks_for_placement(each.template):
            templates[id(each.template)] = each.template
            is_due = (each.at_once < each.count and each.expected != 0) or gang.is_what_if or not pods
            if is_due and id(each.template) not in newest:
                unmade[id(each.template)] = each.template
    marks = [(pod.labels, pod.annotations) for pod in newest.values() or (() if unmade else gang.pods)]
    options = read_options([*marks, *map(marks_of, unmade.values())])
    grace = max(map(grace_seconds, templates.values()), default=options.grace_seconds)
    return replace(options, grace_seconds=grace)
