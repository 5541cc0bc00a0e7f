"""Adopted pods that start one by one, such as a Deployment's, and pods that the policy classifies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.policy import Classifier
from leafwise.cluster.membership import Membership, colocation
from leafwise.controllers.adopted.members import Members
from leafwise.controllers.adopted.notices import Notices, other_gates
from leafwise.controllers.adopted.wishes import Unplaceable, read_wishes
from leafwise.controllers.context import Context, Requests
from leafwise.controllers.family import Family
from leafwise.controllers.replicas import Replicas
from leafwise.placement.demands import Eviction, PendingReason, SchedulingResult, Service
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.wiring import EVERY_FABRIC
from leafwise.records.objects import Key
from leafwise.records.pods import Pod
from leafwise.records.requirements import full_requirements
from leafwise.records.resources import PODS


@dataclass(kw_only=True)
class _Tracked:
    member: Membership
    replicas: Replicas | None = None
    wait: PendingReason | None = None
    classifier: Classifier | None = None
    example: tuple[Key, PodRequirements] | None = None
    """A running pod whose whole shape has been read, as the measure of reserved room."""


class AdoptedServices(Family[Membership, _Tracked]):
    def __init__(self, context: Context) -> None:
        super().__init__(context, lambda tracked: tracked.member, lambda member: member.ref)
        self._members = Members(context, self._queue.add, gangs=False)
        self._notices = Notices(context)

    def reconcile(self, *, act: bool) -> None:
        now = self._context.clock()
        for member in self._queue.take(now):
            with self._queue.retrying(member, member.ref, now):
                tracked = self._observe(member)
                if act and tracked and tracked.replicas:
                    self._tend(member, tracked.replicas)

    def request(self, requests: Requests) -> None:
        """A classifier's reservation is for all its pods together, and is measured in the first's shape."""
        pods_of: dict[int, int] = {}
        for tracked in self._tracked.values():
            if tracked.classifier and tracked.replicas:
                key = id(tracked.classifier)
                pods_of[key] = pods_of.get(key, 0) + len(tracked.replicas.pods)
        for ref, tracked in sorted(self._tracked.items()):
            if tracked.wait:
                requests.held_back[ref] = tracked.wait
            for service in self._services(tracked):
                if tracked.classifier and tracked.replicas and id(tracked.classifier) in pods_of:
                    others = pods_of.pop(id(tracked.classifier)) - len(tracked.replicas.pods)
                    service = replace(service, reserved=max(tracked.classifier.reserved_replicas - others, 0))
                if service.waiting or service.reserved:
                    requests.services.append(service)

    def carry_out(self, plan: SchedulingResult) -> bool:
        owners = {service.ref: each for each in self._tracked.values() for service in self._services(each)}
        for ref in owners.keys() & self._waits.update(plan, owners):
            self._untold.add(owners[ref].member)
        for tracked in self._tracked.values():
            if tracked.replicas and tracked.replicas.release(plan):
                self._queue.add(tracked.member)
        return True

    def evict(self, ref: str, eviction: Eviction) -> None:
        """Replicas are never evicted."""

    def report(self) -> None:
        now = self._context.clock()
        for member in self._untold.take(now):
            if tracked := self._tracked.get(member.ref):
                with self._untold.retrying(member, member.ref, now):
                    waits = (self._waits.get(service.ref) for service in self._services(tracked))
                    pods = [pod for pod in self._members[member] if pod.active]
                    wait = tracked.wait or next(filter(None, waits), None) or other_gates(pods)
                    self._notices.tell(member.ref, pods, None, wait, partial(self._untold.add, member))

    def _services(self, tracked: _Tracked) -> Iterator[Service]:
        for service in tracked.replicas.services if tracked.replicas else ():
            if tracked.classifier or not self._context.refuses(
                tracked.member.namespace, service.traffic_class
            ):
                yield service

    def _observe(self, member: Membership) -> _Tracked | None:
        context, ref = self._context, member.ref
        pods = [pod for pod in self._members[member] if pod.active]
        if not pods:
            self._tracked.pop(ref, None)
            self._notices.forget(ref)
            return None
        tracked = self._tracked.setdefault(ref, _Tracked(member=member))
        tracked.replicas = tracked.wait = None
        self._untold.add(member)
        valid = [pod for pod in pods if not pod.gated or self._is_valid(tracked, pod)]
        if not valid:
            return tracked
        newest = max(valid, key=lambda pod: (pod.awaits_us, pod.created, pod.name))
        tracked.classifier = context.ledger.rules.classifier(newest)
        if newest.awaits_us:
            traffic_class, use = context.ledger.rules.declared(newest)
            tracked.wait = tracked.wait or (
                None if tracked.classifier else context.refuses(member.namespace, traffic_class)
            )
        else:
            allocation = context.ledger.allocation_of(newest)
            traffic_class, use = (
                (allocation.traffic_class, allocation.use)
                if allocation
                else (TrafficClass.LIGHT, EVERY_FABRIC)
            )
        colocate = colocation(newest) or ""
        wanted = Service(
            ref=ref,
            traffic_class=traffic_class,
            use=use,
            priority=newest.priority,
            created=min(pod.created for pod in pods),
            requirements=self._requirements(tracked, newest),
            colocate=colocate,
            near=context.colocated(colocate),
        )
        tracked.replicas = Replicas(context, valid, wanted)
        return tracked

    def _is_valid(self, tracked: _Tracked, pod: Pod) -> bool:
        try:
            read_wishes([(pod.labels, pod.annotations)])
        except Unplaceable as error:
            tracked.wait = error.wait
            return False
        return True

    def _requirements(self, tracked: _Tracked, pod: Pod) -> PodRequirements:
        """A pod that has its node is cached without its selectors, so for a reservation it is read again."""
        if pod.gated:
            return self._context.constraints.of_pod(tracked.member.ref, pod)
        if not (tracked.classifier and tracked.classifier.reserved_replicas):
            return pod.requirements
        if tracked.example is None or tracked.example[0] != pod.key:
            raw = self._context.client.get(PODS, *pod.key)
            requirements = (
                full_requirements(raw, self._context.settings.accelerators) if raw else pod.requirements
            )
            tracked.example = (
                pod.key,
                _unpinned(requirements) if names.NODE_STAMP in pod.annotations else requirements,
            )
        return tracked.example[1]

    def _tend(self, member: Membership, replicas: Replicas) -> None:
        again = partial(self._queue.add, member)
        replicas.replace_hopeless(
            lambda pod, text: self._notices.event([pod], None, "NodeTaken", text, warning=True), again
        )
        ours = all(names.NODE_STAMP in pod.annotations for pod in replicas.pods)
        if ours and member.kind == "Deployment" and replicas.main.traffic_class is TrafficClass.LATENCY:
            replicas.steer_scale_down(again)


def _unpinned(requirements: PodRequirements) -> PodRequirements:
    terms = (
        term._replace(labels=tuple(each for each in term.labels if "leafwise.dev/" not in each.key), names=())
        for term in requirements.affinity or ()
    )
    return requirements._replace(affinity=tuple(term for term in terms if term.labels) or None)
