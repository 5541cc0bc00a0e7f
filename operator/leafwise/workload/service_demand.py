"""What a service asks of the planner: nodes for the pods that wait, and reserved capacity for more."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.placement.demands import QuotaItem, Service
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.requirements import PodRequirements, Toleration
from leafwise.placement.queue.quota import quota_shortfall
from leafwise.placement.serving.forecast import Forecaster
from leafwise.placement.serving.peak import with_forecast
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse
from leafwise.placement.topology.aligned import with_use, within
from leafwise.records.constraints import identity_from
from leafwise.records.pods import Pod
from leafwise.records.requirements import full_requirements, volume_claims, with_node_affinity
from leafwise.records.resources import PODS
from leafwise.workload.alignment import aligned_grant, are_confined
from leafwise.workload.demand import SLOW_SECONDS, Demand, other_gates, refusal_by_policy
from leafwise.workload.expected import expect_pod, expected_environments, within_reach
from leafwise.workload.lookups import ReadObject
from leafwise.workload.model import Replicas
from leafwise.workload.observation import Observation
from leafwise.workload.rules import LABELLED, separation_of
from leafwise.workload.separation import Asked, Grant, grant
from leafwise.workload.surroundings import Surroundings
from leafwise.workload.templates import marks_of


def service_demand(seen: Observation, around: Surroundings, ahead: Forecaster | None) -> Demand:
    workload, replicas = seen.workload, seen.workload.replicas
    assert replicas is not None
    demand = Demand(held_back=workload.problem, unconfirmed=workload.unconfirmed)
    pods = [pod for pod in seen.active if pod.uid not in workload.invalid_pods]
    pods.sort(key=lambda pod: (pod.created, pod.name))
    newest = max(pods, key=lambda pod: (pod.awaits_us, pod.created, pod.name), default=None)
    if replicas.template:
        main = _from_template(demand, seen, around, newest)
    elif newest:
        main = _from_pod(demand, seen, around, newest)
    else:
        return demand
    if ahead and main.reserved:
        main, demand.forecast = with_forecast(main, ahead, seen.now)
        demand.wake(demand.forecast.changes_at)

    variants: dict[Service, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.gated and pod.awaits_us and not seen.cluster.is_assumed(pod):
            traffic_class, granted = _grant_for(seen, pod)
            requirements, unconfirmed = within_reach(
                around, seen.ref, pod.requirements, pod.gated.volume_claims
            )
            demand.unconfirmed = demand.unconfirmed or unconfirmed
            if not unconfirmed:
                variant = replace(main, requirements=requirements, traffic_class=traffic_class)
                variant = replace(variant, obstacle=granted.obstacle, rail_choices=granted.rail_choices)
                variants[with_use(variant, granted.use)].append(pod)
    running = tuple(each.node for each in seen.allocations if each.traffic_class is main.traffic_class)
    main = _with_constraints_of_pods(main, variants)
    waiting = variants.pop(main, [])
    unmade = 0
    if workload.is_what_if:
        unmade = _within_quota(demand, seen, around, main, max(replicas.wanted - len(pods), 0))
        running = running[: replicas.wanted]
    services = {
        replace(main, running=running, waiting=len(waiting) + unmade, closes_group=_why_wide(seen)): waiting
    }
    for number, (variant, waiting) in enumerate(variants.items(), 1):
        other = replace(variant, ref=seen.ref.with_variant(number), replicas=0, surge=0, reserved=0, rises=())
        services[replace(other, running=running, waiting=len(waiting), peak=None)] = waiting

    permitted = {}
    for service, waiting in services.items():
        refusal = None if demand.classifier else refusal_by_policy(seen, service.traffic_class)
        if refusal is None:
            service = _as_entitled(service, waiting)
            identities, charges = _identities(seen, waiting, newest), _charges(seen, around, service)
            permitted[replace(service, identities=identities, charges=charges)] = waiting
        elif service.waiting or replicas.template:
            demand.held_back = demand.held_back or refusal
    demand.services = permitted
    if not any(service.waiting for service in services):
        demand.held_back = demand.held_back or (None if replicas.template else other_gates(seen.gated))
    if demand.unconfirmed and seen.now < demand.unconfirmed.since + SLOW_SECONDS:
        demand.wake(demand.unconfirmed.since + SLOW_SECONDS)
    return demand


def _within_quota(
    demand: Demand, seen: Observation, around: Surroundings, service: Service, count: int
) -> int:
    """How many of `count` more pods its ResourceQuotas allow. It records the reason for the others."""
    charges, left = _charges(seen, around, service), seen.cluster.limits.quota_left()
    refusal = quota_shortfall(((item, amount * count) for item, amount in charges), left)
    demand.held_back = demand.held_back or refusal
    return min([count, *(max(left[item], 0) // amount for item, amount in charges)])


def _as_entitled(service: Service, waiting: Sequence[Pod]) -> Service:
    """The service with no more right to preempt than each of its waiting pods has, whatever its template."""
    if not waiting:
        return service
    priority, may_preempt = min(pod.priority for pod in waiting), all(pod.may_preempt for pod in waiting)
    return replace(service, priority=priority, may_preempt=may_preempt)


def _with_constraints_of_pods(main: Service, variants: Collection[Service]) -> Service:
    """The service with the constraints of its newest waiting pods, if they differ in nothing else.

    A template lacks the pod-template-hash that matchLabelKeys may name. Its pods must still count as the main
    ones, or they could not use their own reservation.
    """
    if main.requirements.constraints is None or main in variants:
        return main
    adopted = (
        replace(main, requirements=main.requirements._replace(constraints=each.requirements.constraints))
        for each in reversed(list(variants))
    )
    return next((each for each in adopted if each in variants), main)


def _identities(seen: Observation, waiting: Sequence[Pod], newest: Pod | None) -> tuple[PodIdentity, ...]:
    """What selectors see of the pods that wait, or else of the next one."""
    template = seen.workload.replicas.template if seen.workload.replicas else None
    if template and not waiting:
        return (identity_from(seen.ref.namespace, marks_of(template)[0]),)
    return tuple(pod.identity for pod in waiting or filter(None, [newest]))


def _charges(seen: Observation, around: Surroundings, service: Service) -> tuple[tuple[QuotaItem, int], ...]:
    if not seen.cluster.limits.has_quota(seen.ref.namespace):
        return ()
    template = seen.workload.replicas.template if seen.workload.replicas else None
    pod = expect_pod(around, seen.ref, template).pod if template else None
    return seen.cluster.limits.replica_charges(service, pod.spec if pod else None)


def _from_template(demand: Demand, seen: Observation, around: Surroundings, newest: Pod | None) -> Service:
    """The pods that its owner makes now. A dry run that is refused or missing does not end the reservation,
    which is then measured by a waiting pod or by the template."""
    options, replicas = seen.workload.options, seen.workload.replicas
    assert replicas is not None and replicas.template is not None
    pod, refusal, unconfirmed = expect_pod(around, seen.ref, replicas.template)
    requirements, claims = (pod.requirements, volume_claims(pod.spec)) if pod else (PodRequirements(()), ())
    priority = int(pod.spec.get("priority") or 0) if pod else 0
    if (refusal or unconfirmed) and newest and newest.gated:
        requirements, claims, priority = newest.requirements, newest.gated.volume_claims, newest.priority
    requirements, unread = within_reach(around, seen.ref, requirements, claims)
    demand.unconfirmed = demand.unconfirmed or unread
    traffic_class = LABELLED.get(options.stated_class, TrafficClass.LIGHT)
    environments = expected_environments(around, replicas.template, pod, hooked=seen.is_hooked) if pod else ()
    stated = NetworkUse.of(options.network, traffic_class)
    asked = Asked(seen.ref.namespace, traffic_class, stated, options.separation, is_gang=False)
    granted = aligned_grant(seen.cluster, asked, grant(seen.cluster, asked, environments), [requirements])
    service = _service(seen, traffic_class, granted, priority, requirements)
    if pod and pod.spec.get("preemptionPolicy") == "Never":
        service = replace(service, may_preempt=False)
    return _with_counts(service, replicas) if requirements.requests else service


def _with_counts(service: Service, replicas: Replicas) -> Service:
    return replace(service, replicas=replicas.wanted, surge=replicas.surge, reserved=replicas.reserved)


def _from_pod(demand: Demand, seen: Observation, around: Surroundings, newest: Pod) -> Service:
    rules, replicas = seen.cluster.rules, seen.workload.replicas
    assert replicas is not None
    demand.classifier = rules.classifier(newest)
    allocation = seen.cluster.allocation_of(newest)
    if newest.awaits_us or (allocation and are_confined([newest.requirements])):
        traffic_class, granted = _grant_for(seen, newest)
    elif allocation:
        traffic_class, granted = allocation.traffic_class, Grant(allocation.use)
    else:
        traffic_class, granted = TrafficClass.LIGHT, Grant(EVERY_FABRIC)
    requirements = newest.requirements
    if newest.gated:
        requirements, _ = within_reach(around, seen.ref, requirements, newest.gated.volume_claims)
    elif replicas.reserved or (demand.classifier and demand.classifier.reserved_replicas):
        requirements = _as_submitted(seen, around, newest)
    service = _service(seen, traffic_class, granted, newest.priority, requirements)
    return _with_counts(service, replicas) if traffic_class is TrafficClass.LATENCY else service


def _why_wide(seen: Observation) -> str:
    """Why a running replica takes whole leaves, if the partition offers it less."""
    for pod in seen.placed if seen.cluster.rules.spec.partition.is_set else ():
        allocation = seen.cluster.allocation_of(pod)
        if (
            allocation
            and allocation.traffic_class is TrafficClass.LATENCY
            and not allocation.use.is_partitioned
        ):
            granted = _grant_for(seen, pod)[1]
            if granted.obstacle:
                return granted.obstacle
            if granted.use.is_partitioned:
                return "its pods started under an earlier policy or Fabric: have them made again"
    return ""


def _grant_for(seen: Observation, pod: Pod) -> tuple[TrafficClass, Grant]:
    traffic_class, stated = seen.cluster.rules.stated(pod)
    asked = Asked(pod.namespace, traffic_class, stated, separation_of(pod), is_gang=False)
    granted = grant(seen.cluster, asked, pod.environments)
    return traffic_class, aligned_grant(seen.cluster, asked, granted, [pod.requirements])


def _service(
    seen: Observation,
    traffic_class: TrafficClass,
    granted: Grant,
    priority: int,
    requirements: PodRequirements,
) -> Service:
    workload, colocate = seen.workload, seen.workload.options.colocate
    assert workload.replicas is not None
    return Service(
        ref=seen.ref,
        traffic_class=traffic_class,
        use=granted.use,
        obstacle=granted.obstacle,
        rail_choices=granted.rail_choices,
        priority=priority,
        created=workload.created,
        requirements=within(requirements, granted.use),
        min_groups=workload.replicas.min_groups,
        colocate=colocate and f"{seen.ref.namespace}/{colocate}",
        near=seen.cluster.colocated(seen.ref.namespace, colocate) if colocate else (),
    )


def _as_submitted(seen: Observation, around: Surroundings, pod: Pod) -> PodRequirements:
    """A bound pod's whole requirements, to measure a reservation by. The cache keeps it without selectors and
    tolerations, so it is read again, and until then is taken to tolerate any taint."""
    found = around.lookups.ask(ReadObject((PODS,), pod.namespace, pod.name), pod.uid).value
    if found is None:
        return pod.requirements._replace(tolerations=(Toleration(operator="Exists"),))
    requirements = full_requirements(found.raw, seen.cluster.settings.accelerators)
    requirements = unpinned(requirements) if names.NODE_STAMP in pod.annotations else requirements
    return seen.cluster.claim_resolver.of_template(pod.namespace, pod.claims, requirements)


def unpinned(requirements: PodRequirements) -> PodRequirements:
    """The requirements without the affinity that Leafwise added."""
    terms = (
        term._replace(labels=tuple(each for each in term.labels if "leafwise.dev/" not in each.key), names=())
        for term in requirements.affinity or ()
    )
    requirements = requirements._replace(
        preferred=tuple(each for each in requirements.preferred if each.term.labels)
    )
    return with_node_affinity(requirements, tuple(term for term in terms if term.labels) or None)
