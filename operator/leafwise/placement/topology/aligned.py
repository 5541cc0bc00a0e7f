"""Chooses the rails of a workload whose NICs Leafwise chooses: as few as hold it, and the same for its pods.

It tries blocks of neighbouring rails, each size twice the last, so a choice costs few surveys of the cluster.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

from leafwise.placement.demands import Gang, GangService, Service
from leafwise.placement.fit.devices import on_rails
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.snapshot.allocations import (
    EMPTY_CLUSTER,
    FOR_NON_PREEMPTIBLE,
    FOR_RESERVATIONS,
    IGNORING_HOLDS,
    SERVICE,
    AllocationMask,
)
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse
from leafwise.placement.topology.gangs import fits

D = TypeVar("D", Gang, Service)
Rails = tuple[int, ...]


def with_use(demand: D, use: NetworkUse) -> D:
    """The demand with this footprint, and its NICs on those rails."""
    pod_sets = tuple(pods._replace(requirements=within(pods.requirements, use)) for pods in demand.pod_sets)
    pods: dict[str, Any] = (
        {"pod_sets": pod_sets} if isinstance(demand, Gang) else {"requirements": pod_sets[0].requirements}
    )
    return replace(demand, use=use, **pods)


def within(requirements: PodRequirements, use: NetworkUse) -> PodRequirements:
    claims = requirements.claims
    return (
        requirements._replace(claims=on_rails(claims, use.rails)) if claims and claims.nics else requirements
    )


def with_rails(
    snapshot: Snapshot, inputs: SchedulingInput, policy: Policy
) -> tuple[SchedulingInput, dict[str, NetworkUse]]:
    """The input with rails chosen for every aligned demand, and their footprints by workload."""
    if not any(each.rail_choices for each in (*inputs.gangs, *inputs.services)):
        return inputs, {}
    closed, needed = snapshot.wiring.named(policy.closed_leaves), Counter[int]()
    chosen: dict[str, Service] = {}
    for service in sorted(inputs.services, key=lambda each: each.queue_order):
        if service.rail_choices and not isinstance(service, GangService):
            chosen[service.ref] = _service_on_rails(snapshot, service, closed, needed)
    services = [chosen.get(each.ref, each) for each in inputs.services]
    gangs = [
        gang_on_rails(snapshot, each, closed, FOR_NON_PREEMPTIBLE) if not each.nominated else each
        for each in inputs.gangs
    ]
    footprints = {each.ref: each.use for each in (*chosen.values(), *gangs) if each.rail_choices}
    return replace(inputs, gangs=gangs, services=services), footprints


def gang_on_rails(snapshot: Snapshot, gang: Gang, closed: Footprint, mask: AllocationMask) -> Gang:
    """A busy cluster does not spread a gang over more rails: it takes as many as it would on an empty one."""
    if not gang.rail_choices:
        return gang

    def holds(variant: Gang, mask: AllocationMask) -> bool:
        return fits(snapshot, variant, _filter(variant, variant.main.requirements, mask, closed))

    def cost(variant: Gang) -> tuple[int, int]:
        node_filter = _filter(variant, variant.main.requirements, mask, closed)
        if not holds(variant, mask):
            return 1, -node_filter.capacity(snapshot)
        groups = Counter[str]()
        for offer in node_filter.offers(snapshot):
            groups[offer.reach.group] += offer.total
        return 0, sum(pods < gang.main.size for pods in accumulate(sorted(groups.values(), reverse=True)))

    def best() -> NetworkUse:
        variants: list[Gang] = []
        for blocks in _blocks(gang.rail_choices, gang.main.requirements):
            variants = [with_use(gang, gang.use.narrowed_to(each)) for each in blocks]
            variants = [each for each in variants if holds(each, EMPTY_CLUSTER)]
            if variants:
                break
        return min(variants, key=cost).use if variants else gang.use

    rules = (gang.required, gang.segment_size, gang.segment_level, gang.traffic_class, gang.rail_choices)
    return with_use(gang, snapshot.remember((gang.pod_sets, gang.use, rules, closed, mask), best))


def _service_on_rails(
    snapshot: Snapshot, service: Service, closed: Footprint, needed: Counter[int]
) -> Service:
    """It stays on the rails of its running replicas while they have room, and takes more only if it must.

    `needed` has how many pods the services before it are to add on each rail.
    """
    more = max(service.most - len(service.running), 0)
    used = 0
    for reach, ref in snapshot.users(service.traffic_class, SERVICE):
        used |= reach.footprint if ref == service.ref else 0

    def merit(variant: Service) -> tuple[int, int, bool]:
        taken = sum(needed[rail] for rail in variant.use.rails)
        filters = (
            _filter(variant, variant.requirements, m, closed) for m in (FOR_RESERVATIONS, IGNORING_HOLDS)
        )
        in_time, at_once = (max(each.capacity(snapshot) - taken, 0) for each in filters)
        reaches = (snapshot.wiring.site(node).reach(variant.use) for node in service.running)
        return min(in_time, more), min(at_once, service.waiting), any(r.footprint & used for r in reaches)

    best = service
    for index, blocks in enumerate(_blocks(service.rail_choices, service.requirements)):
        variant = max((with_use(service, service.use.narrowed_to(each)) for each in blocks), key=merit)
        best = variant if not index or merit(variant)[0] > merit(best)[0] else best
        if merit(best)[0] == more:
            break
    needed.update(dict.fromkeys(best.use.rails, -(-more // len(best.use.rails))))
    return best


def _blocks(rails: Sequence[int], requirements: PodRequirements) -> Iterator[list[Rails]]:
    """For each size, the blocks in the order of `rails`."""
    size = max(requirements.claims.nics if requirements.claims else 1, 1)
    while size < len(rails):
        starts = dict.fromkeys(min(start, len(rails) - size) for start in range(0, len(rails), size))
        yield [tuple(sorted(rails[start : start + size])) for start in starts]
        size *= 2
    yield [tuple(sorted(rails))]


def _filter(
    demand: Gang | Service, requirements: PodRequirements, mask: AllocationMask, closed: Footprint
) -> NodeFilter:
    return NodeFilter(requirements, demand.traffic_class, demand.use, mask, True, closed)
