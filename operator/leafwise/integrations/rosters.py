"""An owner's pod sets, as the pods that are made from them will reach Leafwise."""

from dataclasses import replace

from leafwise.integrations.base import Source
from leafwise.integrations.independent import says_independent
from leafwise.workload.default_class import with_default_class
from leafwise.workload.model import PodSet, Roster
from leafwise.workload.templates import marks_of


def as_admitted(source: Source, roster: Roster) -> Roster:
    return _with_default_class(source, _without_independent(source, roster))


def _without_independent(source: Source, roster: Roster) -> Roster:
    """The gang does not wait for pods that start by themselves."""
    alone = {each.name for each in roster.pod_sets if says_independent(marks_of(each.template or {})[1])}
    if not (alone and source.around.cluster.rules.may_narrow(source.ref.namespace)):
        return roster
    # Those that were placed as members stay members.
    alone -= {roster.position(pod)[0] for pod in source.pods if pod.active}
    return roster._replace(pod_sets=[each for each in roster.pod_sets if each.name not in alone])


def _with_default_class(source: Source, roster: Roster) -> Roster:
    """Labels the templates whose pods the webhook will label. Without that, a gang would not wait for the pod
    sets that have no pod yet."""
    cluster = source.around.cluster
    stated = cluster.rules.default_class(source.ref.namespace)
    if stated is None:
        return roster

    def labelled(pod_set: PodSet) -> PodSet:
        template = pod_set.template
        if template is None:
            return pod_set
        # The inputs are kept with the result, so that no other objects can take their ids.
        *_, made = source.around.memo.get(
            (with_default_class, id(template), stated, id(cluster.rules)),
            lambda: (
                template,
                cluster.rules,
                with_default_class(cluster.rules, source.ref.namespace, template),
            ),
        )
        return replace(pod_set, template=made)

    return roster._replace(pod_sets=[labelled(each) for each in roster.pod_sets])
