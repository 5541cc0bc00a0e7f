"""What a service that reserves ahead keeps for its peak, while only its GPUs follow the forecast.

GPUs come back a few at a time, as jobs end anywhere. A leaf comes back only when the last bulk gang on it has
ended, which no look-ahead of a few hours can count on. So what is kept depends on the service's separation:

- With a lane, no gang can close a leaf to it, and nothing more is kept.
- With rails, the latency rails stay open wherever it may have to grow.
- With whole leaf groups, a gang cannot use a node without closing its group, so it keeps its peak.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from leafwise.api.inference import Basis
from leafwise.api.network import Role, TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Peak, Service
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.queue.start_estimate import delay_for_replicas
from leafwise.placement.serving.forecast import Forecast, Forecaster
from leafwise.placement.serving.replicas import place_replicas
from leafwise.placement.snapshot.allocations import FOR_RESERVATIONS, PASSING, RESERVED

PEAKS_OF_OPEN_RAILS = 3
"""The latency rails stay open over this many times the peak's capacity, since long jobs will be on most of
it when the demand comes."""
_NO_RESOURCES = PodRequirements(())

S = TypeVar("S", bound=Service)
Placed = Sequence[tuple[Service, Sequence[str]]]
"""Services, each with the nodes of its replicas and of its reservation."""


def with_forecast(service: S, forecaster: Forecaster, now: float) -> tuple[S, Forecast]:
    """A service that reserves its peak, changed to reserve what is forecast, and that forecast."""
    forecast, use = forecaster.forecast(now), service.use
    if (
        service.traffic_class is TrafficClass.LATENCY
        and use.sends_on(Role.COMPUTE)
        and not use.is_partitioned
    ):
        return service, Forecast(Basis.WHOLE_GROUPS, service.reserved, (), forecast.changes_at)
    peak = None if use.lane else Peak(service.reserved, forecaster.ahead)
    return replace(service, reserved=forecast.replicas, rises=forecast.rises, peak=peak), forecast


def keep_leaves_for_peaks(cycle: CycleState, placed: Placed) -> None:
    """Closes the peak's own leaves to bulk gangs, and has those that can give up rails keep off more.

    A gang that cannot is kept off no more leaves than if the peak were reserved, or it might never start.
    """
    placed = [(service, nodes) for service, nodes in placed if service.peak]
    if not placed:
        return
    site = cycle.snapshot.wiring.site
    for service, peak, nodes in _lay_out(cycle.fork(), placed, PEAKS_OF_OPEN_RAILS):
        for each in dict.fromkeys(map(site, nodes)):
            cycle.open_rails += ((peak.ahead, each.reach(service.use).footprint),)
    for service, peak, nodes in _lay_out(cycle.fork(), placed, 1):
        one_of_each_site = list({site(node): node for node in nodes}.values())
        leaves = [
            each._replace(requirements=_NO_RESOURCES, pod=None)
            for each in service.allocations(one_of_each_site, RESERVED)
        ]
        cycle.allocate(leaves.copy)
        cycle.needed_later += tuple((cycle.now + peak.ahead, each) for each in leaves)


def _lay_out(trial: CycleState, placed: Placed, peaks: int) -> Iterator[tuple[Service, Peak, list[str]]]:
    """For each service, the further nodes that this many times its peak would take once jobs have ended."""
    for service, nodes in placed:
        assert service.peak is not None
        pods = service.peak.replicas * sum(each.size for each in service.pod_sets)
        found = _further_nodes(trial, service, nodes, peaks * pods - len(nodes))
        trial.allocate(partial(service.allocations, found, RESERVED))
        yield service, service.peak, found


def _further_nodes(cycle: CycleState, service: Service, beside: Sequence[str], count: int) -> list[str]:
    """Nodes on leaves that are open to the service now, and then on those that will be soonest."""
    if count <= 0:
        return []
    snapshot, now = cycle.snapshot, cycle.node_filter(service, service.requirements, FOR_RESERVATIONS)
    eventual, closed = now.once_gone(PASSING), now.fence(snapshot)
    place = partial(
        place_replicas,
        snapshot,
        eventual,
        min_groups=service.min_groups,
        max_serving_groups=cycle.max_serving_groups(service),
        near=cycle.near(service),
    )
    offers = eventual.offers(snapshot)
    found = place(count, beside=beside, offers=[each for each in offers if not each.reach.footprint & closed])
    later = [each for each in offers if each.reach.footprint & closed]
    if len(found) < count and later:
        delay = delay_for_replicas(snapshot, eventual, cycle.ends())
        found += place(count - len(found), beside=[*beside, *found], offers=later, delay=delay)
    return found
