"""The capacity that only preemptible jobs use, which is the cheapest to reserve.

Under a partition, bulk gangs run beside a service and compete with its reservation node by node. A
reservation on an idle node keeps a non-preemptible gang waiting, and one under a preemptible job does not.
"""

import math
from collections import defaultdict

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Service
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.preemption.victims import within_budgets
from leafwise.placement.snapshot.allocations import IGNORING_HOLDS, PREEMPTIBLE, SERVING, STAYING
from leafwise.placement.snapshot.cells import CellKey, Offer, probe


def borrowed_capacity(cycle: CycleState, reservable: NodeFilter, count: int) -> list[Offer]:
    """Capacity for about `count` replicas that can be reserved, and is in use now.

    It lies under the jobs that started first, because the head of the queue can evict only later ones. A
    service that keeps to its rails takes only what is on leaves that serve already, since any other would
    cost more gangs a rail. One that closes whole leaf groups gets none.
    """
    snapshot, use = cycle.snapshot, reservable.use
    if count <= 0 or not use.is_partitioned or not snapshot.has(PREEMPTIBLE):
        return []
    serving = snapshot.fence(TrafficClass.LATENCY, SERVING)
    offers = {
        each.key: each
        for each in reservable.offers(snapshot)
        if use.lane or not each.reach.footprint & ~serving
    }
    borrowers = sorted(
        cycle.evictable(lambda each: each.gang.preemptible), key=lambda each: (each.started, each.gang.ref)
    )
    later, now = (probe(reservable.requirements, use, mask) for mask in (reservable.mask, IGNORING_HOLDS))
    slots: dict[CellKey, list[tuple[int, str]]] = defaultdict(list)
    for node in dict.fromkeys(allocation.node for each in borrowers for allocation in each.allocations):
        cell = snapshot.cell(node)
        if cell and cell.key in offers:
            state = cell.nodes[node]
            in_use = state.capacity(later)[0] - state.capacity(now)[0]
            if in_use:
                slots[cell.key].append((in_use, node))
                count -= in_use
            if count <= 0:
                break
    return [
        offers[key]._replace(slots=tuple(sorted(each)), total=sum(pods for pods, _ in each))
        for key, each in slots.items()
    ]


def idle_capacity(
    cycle: CycleState, service: Service, groups: frozenset[str] | None = None
) -> dict[str, float] | None:
    """The unused capacity of these leaf groups, or of all, so that the least idle can be reserved.

    Reserving capacity that preemptible jobs use costs non-preemptible jobs nothing, so that comes first,
    unless a disruption budget would stop it from being reclaimed.
    """
    # Under a limit on groups, the reservation decides where others may serve, so it must not move.
    if not cycle.snapshot.has(PREEMPTIBLE) or cycle.max_serving_groups(service) is not None:
        return None
    idle: dict[str, float] = defaultdict(float)
    unused = cycle.node_filter(service, service.requirements, (STAYING,))
    for offer in unused._replace(shareable=ALL_LEAVES, only_groups=groups).offers(cycle.snapshot):
        idle[offer.reach.group] += offer.total
    for each in cycle.inputs.running:
        if each.budgets and each.gang.preemptible and not within_budgets([each], cycle.disruptions_allowed):
            nodes = [allocation.node for allocation in each.allocations]
            idle |= dict.fromkeys(cycle.snapshot.wiring.count_by_group(nodes, service.use), math.inf)
    return idle
