"""A pod's hard constraints on other pods: topology spread, and required affinity and anti-affinity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from leafwise.placement.fit.requirements import AffinityTerm, PodRequirements, Requirement

Labels = Mapping[str, str]
Namespaces = Mapping[str, Labels]
"""The labels of each namespace."""


@dataclass(frozen=True, slots=True)
class PodIdentity:
    """What a selector sees of a pod. It shares the labels of the pod's record, so it costs little memory."""

    namespace: str
    labels: Labels = field(hash=False)


class PodSelector(NamedTuple):
    """The pods that a constraint is about."""

    labels: tuple[Requirement, ...] | None
    """None selects no pod, and no requirement selects all."""
    namespaces: frozenset[str]
    namespace_labels: tuple[Requirement, ...] | None = None
    """Selects more namespaces, unless it is None."""

    def covers(self, namespace: str, known: Namespaces) -> bool:
        return namespace in self.namespaces or accepted(self.namespace_labels, known.get(namespace, {}))

    def selects(self, pod: PodIdentity, known: Namespaces) -> bool:
        return accepted(self.labels, pod.labels) and self.covers(pod.namespace, known)


class PodTerm(NamedTuple):
    """One term of a required pod affinity or anti-affinity."""

    key: str
    """The node label whose values are the topology domains."""
    selector: PodSelector


class OwnDomain(NamedTuple):
    """Exclusive topology: the pod shares one domain with the rest of its subgroup, and none with a rival."""

    members: PodTerm
    """Its first requirement names the subgroup."""
    rivals: PodTerm
    """It is among the pod's anti-affinity terms too."""
    noun: str
    """What the controller calls such a subgroup."""

    @property
    def key(self) -> str:
        return self.members.key

    @property
    def label(self) -> str:
        return self._name.key

    @property
    def value(self) -> str:
        return self._name.values[0]

    @property
    def _name(self) -> Requirement:
        assert self.members.selector.labels
        return self.members.selector.labels[0]


class Spread(NamedTuple):
    """One topology spread constraint with DoNotSchedule."""

    key: str
    selector: PodSelector
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class PodConstraints(NamedTuple):
    """Everything about other pods that decides where one pod may run."""

    own: PodIdentity = PodIdentity("", {})
    """The pod with only the labels that its own selectors read, so that the pods of a template are equal."""
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    node_selector: tuple[Requirement, ...] = ()
    node_affinity: tuple[AffinityTerm, ...] | None = None
    """These two decide which nodes a spread counts. They are the pod's own, before Leafwise narrows them."""
    repelled_by: frozenset[PodTerm] = frozenset()
    """The anti-affinity terms of other pods that select this one. Each cycle fills it in."""
    too_large: bool = False
    """Whether a part is past the limits on input and has been left out. Such a pod gets no node."""
    exclusive: tuple[OwnDomain, ...] = ()
    """The widest first. Unlike affinity terms, each holds by itself."""
    slice: tuple[tuple[int, PodRequirements], ...] = ()
    """The pods, with their counts, that its last affinity term will draw to one domain. It is one of them."""

    @property
    def asks_only_for_domains(self) -> bool:
        """Whether it asks nothing of other pods beyond any exclusive topology."""
        return not (self.spreads or self.affinity or len(self.anti_affinity) > len(self.exclusive))


def accepted(requirements: tuple[Requirement, ...] | None, labels: Labels) -> bool:
    """Whether the labels meet every requirement. None accepts nothing."""
    if requirements is None:
        return False
    return all(each.accepts(labels.get(each.key)) for each in requirements)
