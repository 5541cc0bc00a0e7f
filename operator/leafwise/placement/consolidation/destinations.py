"""Where movers go. They take only room that is free now, as each needs it before it leaves its own."""

from collections.abc import Sequence
from functools import partial

from leafwise.api.network import TrafficClass
from leafwise.placement.consolidation.movers import Mover, allocations_of, terminated
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang, Service
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.serving.replicas import place_replicas
from leafwise.placement.snapshot.allocations import (
    FOR_RESERVATIONS,
    HELD,
    NOMINATED,
    PRESENT,
    TERMINATING,
    AllocationMask,
)
from leafwise.placement.topology.gangs import Nodes, fits, place_gang
from leafwise.placement.topology.gpu_kinds import adds_a_kind
from leafwise.placement.topology.preferences import preferences

# Reservations are left out, since they are laid out afresh around whatever moves.
_FREE: AllocationMask = (PRESENT | NOMINATED | HELD,)

Destinations = dict[Mover, Nodes]


def filter_after_moves(cycle: CycleState, gang: Gang) -> NodeFilter:
    """The filter for a gang that moves make room for."""
    return cycle.node_filter(gang, gang.main.requirements, _FREE).once_gone(TERMINATING)


def find_destinations(
    cycle: CycleState, movers: Sequence[Mover], waiting: Gang | None = None
) -> Destinations:
    """New nodes for as many movers as fit, clear of those that the `waiting` gang gets. The largest first."""
    trial = cycle.fork()
    trial.snapshot = terminated(cycle.snapshot, allocations_of(movers), cycle.now)
    if waiting and not _nominate(trial, waiting, filter_after_moves(trial, waiting)):
        return {}
    by_demand: dict[str, list[Mover]] = {}
    for mover in sorted(
        movers, key=lambda each: -sum(pod.requirements.accelerators for pod in each.allocations)
    ):
        by_demand.setdefault(mover.demand.ref, []).append(mover)
    found: Destinations = {}
    for alike in by_demand.values():
        demand = alike[0].demand
        if isinstance(demand, Service):
            found |= _for_replicas(trial, demand, alike)
            continue
        # A job starts again only once its own pods are gone, so it may keep some of their nodes.
        own = [each._replace(kind=TERMINATING, ends_at=cycle.now) for each in alike[0].allocations]
        trial.snapshot = trial.snapshot.changed(removed=own)
        nodes = _nominate(trial, demand, trial.node_filter(demand, demand.main.requirements, _FREE))
        trial.snapshot = trial.snapshot.changed(own)
        # No job is moved onto mixed GPUs for the sake of another.
        if nodes and not adds_a_kind(trial.snapshot, demand, nodes):
            found[alike[0]] = nodes
    return found


def _nominate(trial: CycleState, gang: Gang, node_filter: NodeFilter) -> Nodes | None:
    snapshot = trial.snapshot
    if not fits(snapshot, gang, node_filter):
        return None
    preferred = preferences(snapshot, gang, trial.near(gang))
    nodes = place_gang(snapshot, gang, node_filter, preferred, trial.inputs.uplink_load)
    if nodes:
        trial.allocate(partial(gang.allocations, nodes, NOMINATED))
    return nodes


def _for_replicas(trial: CycleState, service: Service, movers: Sequence[Mover]) -> Destinations:
    """None at all, if the service would be left on fewer groups than it has and asks for."""

    def without(moved: Sequence[Mover]) -> list[str]:
        nodes = list(service.running)
        for each in allocations_of(moved):
            nodes.remove(each.node)
        return nodes

    def spread(nodes: Sequence[str]) -> int:
        return min(len(trial.snapshot.wiring.count_by_group(nodes, service.use)), service.min_groups)

    mask = _FREE if service.traffic_class is TrafficClass.LATENCY else (*_FREE, *FOR_RESERVATIONS)
    nodes = place_replicas(
        trial.snapshot,
        trial.node_filter(service, service.requirements, mask),
        len(movers),
        beside=without(movers),
        min_groups=service.min_groups,
        max_serving_groups=trial.max_serving_groups(service),
        near=trial.near(service),
    )
    if spread([*without(movers[: len(nodes)]), *nodes]) < spread(service.running):
        return {}
    trial.allocate(partial(service.allocations, nodes))
    return {mover: (node,) for mover, node in zip(movers, nodes, strict=False)}
