"""Exclusive topology: each Job, group or subgroup of a gang has a topology domain to itself.

Its controller says so only on the first pod of each, and makes the others once that one has a node. So every
rank is given the whole rule here, whether or not its pod exists, and the planner finds room for all of them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from leafwise.api.base import Json
from leafwise.placement.fit.constraints import (
    Labels,
    OwnDomain,
    PodConstraints,
    PodIdentity,
    PodSelector,
    PodTerm,
    accepted,
)
from leafwise.placement.fit.requirements import PodRequirements, Requirement
from leafwise.records.pods import Pod
from leafwise.workload.model import PodSet, Subgroup
from leafwise.workload.observation import Observation
from leafwise.workload.ranks import Rank


class Subgroups:
    """The subgroups of one gang, as far as its pods show them."""

    def __init__(self, seen: Observation, name: str, priority_of: Callable[[Json], int]) -> None:
        """`name` makes up the labels of subgroups that have no pod. `priority_of` is that of a template."""
        self._seen = seen
        self._name = name
        self._priority_of = priority_of

    def labels(self, pod_set: PodSet, sibling: Pod | None) -> dict[str, str]:
        """What the controller will add to the template's labels. `sibling` is any pod of that template."""
        labels = {}
        for each in pod_set.subgroups:
            labels[each.label] = self._values.get(each) or f"({self._name} {each.name})"
            if each.priority_label and sibling and each.priority_label in sibling.labels:
                labels[each.priority_label] = sibling.labels[each.priority_label]
            elif each.priority_label and not sibling and pod_set.template:
                labels[each.priority_label] = str(self._priority_of(pod_set.template))
        return labels

    def applied(self, rank: Rank, requirements: PodRequirements, labels: Labels) -> PodRequirements:
        """The rank's requirements with the rule of each subgroup. `labels` are those of its pod.

        Once a subgroup has a pod on a node, its domain is settled, and the pods that follow say all that they
        need. A rank that has none still keeps rivals out of that domain.
        """
        exclusive = [each for each in rank.pod_set.subgroups if each.key]
        rules = {each: _rule(each, self._seen.ref.namespace, labels) for each in exclusive}
        unsettled = tuple(rule for each, rule in rules.items() if each not in self._settled)
        rivals = [rule.rivals for rule in (unsettled if rank.pod else rules.values())]
        if not rivals:
            return requirements
        constraints = requirements.constraints or PodConstraints()
        affinity = tuple(t for t in constraints.affinity if all(t != rule.members for rule in unsettled))
        if not all(accepted(term.selector.labels, labels) for term in affinity):
            affinity = constraints.affinity  # kube-scheduler looks for one pod that all the terms select.
        anti_affinity = (*(term for term in constraints.anti_affinity if term not in rivals), *rivals)
        keys = {each.key for term in (*affinity, *anti_affinity) for each in term.selector.labels or ()}
        keys.update(each.key for spread in constraints.spreads for each in spread.selector.labels or ())
        own = PodIdentity(self._seen.ref.namespace, {key: labels[key] for key in keys & labels.keys()})
        return requirements._replace(
            constraints=constraints._replace(
                own=own, affinity=affinity, anti_affinity=anti_affinity, exclusive=unsettled
            )
        )

    def of_missing(
        self, pod_set: PodSet, requirements: PodRequirements, sibling: Pod | None
    ) -> PodRequirements:
        """What a missing pod will ask for, from the requirements of its template or of a sibling. What the
        controller gave that sibling for another subgroup is left out."""
        theirs = self._subgroups_of(sibling) if sibling else ()
        foreign = [each for each in theirs if each not in pod_set.subgroups]
        stated = ((pod_set.template or {}).get("spec") or {}).get("nodeSelector") or {}
        keys = {each.key for each in foreign if each.key not in stated} | {
            each.key for each in pod_set.selector
        }
        selector = sorted(
            [*(each for each in requirements.selector if each.key not in keys), *pod_set.selector]
        )
        tolerations = tuple(dict.fromkeys((*requirements.tolerations, *pod_set.tolerations)))
        named = {(each.label, (sibling.labels.get(each.label),)) for each in foreign if sibling}

        def own(terms: Sequence[PodTerm]) -> tuple[PodTerm, ...]:
            return tuple(
                term
                for term in terms
                if named.isdisjoint((each.key, each.values) for each in term.selector.labels or ())
            )

        constraints = requirements.constraints and requirements.constraints._replace(
            affinity=own(requirements.constraints.affinity),
            anti_affinity=own(requirements.constraints.anti_affinity),
        )
        return requirements._replace(
            selector=tuple(selector), tolerations=tolerations, constraints=constraints
        )

    def joining(self) -> list[Rank]:
        """The ranks that wait to join a running gang, with the missing ones that must share their domain."""
        waiting = {rank.number for rank in self._seen.waiting}
        unsettled = {each for rank in self._seen.waiting for each in rank.pod_set.subgroups if each.key}
        unsettled -= self._settled
        return [
            rank
            for rank in self._seen.needed
            if rank.number in waiting or not (rank.pod or unsettled.isdisjoint(rank.pod_set.subgroups))
        ]

    def _subgroups_of(self, pod: Pod) -> Sequence[Subgroup]:
        roster = self._seen.workload.roster
        assert roster is not None
        return self._by_pod_set.get(roster.position(pod)[0], ())

    @cached_property
    def _by_pod_set(self) -> Mapping[str, Sequence[Subgroup]]:
        roster = self._seen.workload.roster
        assert roster is not None
        return {each.name: each.subgroups for each in roster.pod_sets}

    @cached_property
    def _values(self) -> Mapping[Subgroup, str]:
        """The value of each subgroup's label, where it has a pod."""
        pods = self._seen.workload.pods
        return {
            each: pod.labels[each.label]
            for pod in pods
            for each in self._subgroups_of(pod)
            if each.label in pod.labels
        }

    @cached_property
    def _settled(self) -> set[Subgroup]:
        staying = () if self._seen.doomed else self._seen.placed
        return {each for pod in staying for each in self._subgroups_of(pod)}


def _rule(subgroup: Subgroup, namespace: str, labels: Labels) -> OwnDomain:
    """The terms are equal to those that JobSet and LeaderWorkerSet write."""

    def term(*requirements: Requirement) -> PodTerm:
        where = (frozenset[str](), ()) if subgroup.any_namespace else (frozenset([namespace]), None)
        return PodTerm(subgroup.key, PodSelector(tuple(sorted(requirements)), *where))

    label, value = subgroup.label, (labels[subgroup.label],)
    others = [Requirement(label, "Exists"), Requirement(label, "NotIn", value)]
    if subgroup.priority_label in labels:
        others.append(Requirement(subgroup.priority_label, "In", (labels[subgroup.priority_label],)))
    return OwnDomain(term(Requirement(label, "In", value)), term(*others), subgroup.noun)
