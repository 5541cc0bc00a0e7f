"""Tells each pod that is to be placed which anti-affinity terms of other pods select it.

A pod's labels are no part of its requirements, or no two ranks would be alike. So only a pod that some term
selects is changed, and all the others are planned as if there were no such terms.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.fit.constraints import PodConstraints, PodIdentity
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import SchedulingInput
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.peers import TermIndex
from leafwise.placement.snapshot.snapshot import Snapshot


class _Repulsion:
    """The anti-affinity terms of the pods in a snapshot, and of those that are about to join them."""

    def __init__(self, snapshot: Snapshot, coming: Iterable[PodRequirements]) -> None:
        terms = {term for each in coming if each.constraints for term in each.constraints.anti_affinity}
        self.indexes = [index for index in (snapshot.anti_affinity, TermIndex(terms)) if index]
        self._namespaces = snapshot.namespaces

    def applied(self, requirements: PodRequirements, pods: Sequence[PodIdentity]) -> PodRequirements:
        """The requirements that these pods share, with every term that selects any of them."""
        if not pods and requirements.constraints:
            pods = (requirements.constraints.own,)
        terms = frozenset(
            term
            for index in self.indexes
            if pods and index.may_select_in(pods[0].namespace)
            for pod in {id(each): each for each in pods}.values()
            for term in index.selecting(pod, self._namespaces)
        )
        if not terms:
            return requirements
        constraints = requirements.constraints or PodConstraints()
        return requirements._replace(constraints=constraints._replace(repelled_by=terms))

    def of_gang(self, gang: Gang) -> Gang:
        pod_sets, first = [], 0
        for pods in gang.pod_sets:
            requirements = self.applied(pods.requirements, gang.identities[first : first + pods.size])
            pod_sets.append(pods._replace(requirements=requirements))
            first += pods.size
        return gang if tuple(pod_sets) == gang.pod_sets else replace(gang, pod_sets=tuple(pod_sets))

    def of_service(self, service: Service) -> Service:
        if isinstance(service, GangService):
            gang = self.of_gang(service.gang)
            return replace(service, gang=gang, requirements=gang.main.requirements)
        requirements = self.applied(service.requirements, service.identities)
        return (
            service if requirements is service.requirements else replace(service, requirements=requirements)
        )


def with_repulsion(snapshot: Snapshot, inputs: SchedulingInput) -> SchedulingInput:
    """The input with `repelled_by` filled in for every gang and service, and for what may be moved."""
    demands: list[Gang | Service] = [*inputs.gangs, *inputs.services]
    repulsion = _Repulsion(snapshot, (pods.requirements for each in demands for pods in each.pod_sets))
    if not repulsion.indexes:
        return inputs
    gangs, services = map(repulsion.of_gang, inputs.gangs), map(repulsion.of_service, inputs.services)
    movable = [each._replace(service=repulsion.of_service(each.service)) for each in inputs.movable]
    running = [
        replace(each, again=repulsion.of_gang(each.again)) if each.again else each for each in inputs.running
    ]
    return replace(inputs, gangs=list(gangs), services=list(services), movable=movable, running=running)


def repelled(snapshot: Snapshot, allocations: Sequence[Allocation]) -> Sequence[Allocation]:
    """The same for pods that have their nodes."""
    repulsion = _Repulsion(snapshot, (each.requirements for each in allocations))
    if not repulsion.indexes:
        return allocations
    return [
        each._replace(requirements=repulsion.applied(each.requirements, [each.pod] if each.pod else []))
        for each in allocations
    ]
