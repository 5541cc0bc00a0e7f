"""The PlacementPolicy, as answers to the questions that are asked of it about a workload."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from leafwise.api import names, policy
from leafwise.api.network import Network, Role, TrafficClass
from leafwise.api.partition import Lane, Separation
from leafwise.api.policy import Classifier
from leafwise.api.reasons import Reason
from leafwise.api.selector import LabelSelector
from leafwise.api.teams import NO_TEAM
from leafwise.placement.fit.gpus import Amount
from leafwise.placement.inputs import Policy
from leafwise.placement.result import PendingReason
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.placement.teams.model import Team, Teams
from leafwise.records.objects import OwnerReference
from leafwise.records.pods import Pod
from leafwise.records.stamps import parse_use
from leafwise.records.standing import PART_OF_THE_NODE
from leafwise.records.stores import Stores

LABELLED = {"latency": TrafficClass.LATENCY, "bulk": TrafficClass.BULK}
_UNSTATED = Network()
_SEPARATIONS = {each.lower(): each for each in Separation}


def planner_policy(spec: policy.PlacementPolicySpec, teams: Teams | None = None) -> Policy:
    return Policy(
        may_share=spec.isolation == "Preferred",
        preempts=spec.preemption == "LowerPriority",
        hold_after=spec.hold_after_seconds,
        closed_leaves=frozenset(spec.closed_leaves),
        max_serving_groups=spec.latency.max_leaf_groups,
        headroom_percent=spec.latency.headroom_percent,
        moves_replicas=spec.consolidation != "Never",
        moves_jobs=spec.consolidation == "ReplicasAndPreemptible",
        move_cooldown=spec.move_cooldown_seconds,
        teams=teams,
    )


def planner_teams(
    spec: policy.PlacementPolicySpec, of_namespace: Mapping[str, str], accelerators: frozenset[str]
) -> Teams | None:
    """A resource that is no accelerator is left out. The policy's status names it."""

    def shared(amounts: Mapping[str, int]) -> dict[str, int]:
        return {resource: amount for resource, amount in amounts.items() if resource in accelerators}

    listed = (
        Team(each.name, shared(each.guaranteed), shared(each.limit), each.weight) for each in spec.teams
    )
    return Teams(tuple(listed), of_namespace, accelerators) if spec.teams else None


def separation_of(pod: Pod) -> Separation | None:
    return _SEPARATIONS.get(pod.annotations.get(names.SEPARATION_ANNOTATION, "").strip().lower())


@dataclass(frozen=True)
class Rules:
    stores: Stores
    spec: policy.PlacementPolicySpec

    @classmethod
    def read(cls, stores: Stores) -> "Rules":
        found = stores.policies.get(("", policy.NAME))
        return cls(stores, policy.PlacementPolicySpec.model_validate(found.spec if found else {}))

    @cached_property
    def policy(self) -> Policy:
        namespaces = self.stores.namespaces if self.spec.teams else ()
        teams = {each.name: self.team_for(each.labels) for each in namespaces}
        return planner_policy(self.spec, planner_teams(self.spec, teams, self.stores.accelerators))

    def team_for(self, labels: Mapping[str, str]) -> str:
        """The team of a namespace with these labels."""
        return next(
            (each.name for each in self.spec.teams if each.namespace_selector.matches(labels)), NO_TEAM
        )

    def forbids(self, namespace: str, traffic_class: TrafficClass) -> PendingReason | None:
        selector = self.spec.latency.namespace_selector
        if traffic_class is not TrafficClass.LATENCY or self._selects(selector, namespace):
            return None
        return PendingReason(
            Reason.NOT_PERMITTED,
            f"Namespace {namespace} may not fence off leaves: the PlacementPolicy's "
            "latency.namespaceSelector does not select it. Ask an administrator, or run it as light work.",
        )

    def classifier(self, pod: Pod) -> Classifier | None:
        return self._classifier(pod.namespace, pod.labels)

    def default_class(self, namespace: str) -> str | None:
        """What the namespace's label says, if that is a class."""
        found = self.stores.namespaces.get(("", namespace))
        stated = found.labels.get(names.DEFAULT_CLASS_LABEL) if found else None
        return stated if stated in names.CLASSES else None

    def inherited_class(
        self, namespace: str, labels: Mapping[str, str], accelerators: Amount, owner: OwnerReference | None
    ) -> str | None:
        """The namespace's default, for a pod with accelerators that nothing else gives a class."""
        stated = self.default_class(namespace) if accelerators else None
        if stated is None or names.CLASS_LABEL in labels or (owner and owner.kind in PART_OF_THE_NODE):
            return None
        return None if self._classifier(namespace, labels) else stated

    def class_inherited_by(self, pod: Pod) -> str | None:
        if pod.asks_for_placement:
            return None
        return self.inherited_class(pod.namespace, pod.labels, pod.stated.accelerators, pod.owner)

    def declared(self, pod: Pod, auto: TrafficClass = TrafficClass.LIGHT) -> tuple[TrafficClass, NetworkUse]:
        """The class and network of a pod that runs with no stamp."""
        traffic_class, stated = self.stated(pod, auto)
        use = self.use(pod.namespace, traffic_class, stated)
        if traffic_class is TrafficClass.LATENCY and separation_of(pod) is Separation.NONE:
            return traffic_class, use._replace(lane=Lane.UNPROTECTED)
        return traffic_class, use

    def stated(self, pod: Pod, auto: TrafficClass = TrafficClass.LIGHT) -> tuple[TrafficClass, NetworkUse]:
        """The class and network that a pod says it has. Annotations that make no sense narrow nothing."""
        if classifier := self.classifier(pod):
            traffic_class = TrafficClass(classifier.traffic_class)
        else:
            label = pod.labels.get(names.CLASS_LABEL) or self.class_inherited_by(pod)
            traffic_class = LABELLED.get(
                label or "", auto if label or pod.asks_for_placement else TrafficClass.LIGHT
            )
        words = (pod.annotations.get(key, "") for key in (names.ROLES_ANNOTATION, names.RAILS_ANNOTATION))
        try:
            network = parse_use(",".join(words)).as_network() if pod.annotations else _UNSTATED
        except ValueError:
            network = _UNSTATED
        return traffic_class, NetworkUse.of(network, traffic_class)

    def use(self, namespace: str, traffic_class: TrafficClass, stated: NetworkUse) -> NetworkUse:
        """What a workload is taken to use, given what it says it uses."""
        if traffic_class is not TrafficClass.BULK or self.may_narrow(namespace):
            return stated
        return NetworkUse(tuple(role for role in Role if role is Role.COMPUTE or role in stated.roles))

    def may_narrow(self, namespace: str) -> bool:
        return self._selects(self.spec.narrowing.namespace_selector, namespace)

    def _classifier(self, namespace: str, labels: Mapping[str, str]) -> Classifier | None:
        for each in self.spec.classify:
            if each.namespace == namespace and each.pod_selector.matches(labels):
                return each
        return None

    def _selects(self, selector: LabelSelector | None, namespace: str) -> bool:
        found = self.stores.namespaces.get(("", namespace))
        return selector is None or (found is not None and selector.matches(found.labels))
