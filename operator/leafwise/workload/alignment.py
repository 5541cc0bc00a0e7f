"""The footprint of a workload whose pods can reach only the NICs that Leafwise chooses for them."""

from collections.abc import Collection

from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Separation
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.workload.separation import Asked, Grant
from leafwise.workload.surroundings import ClusterView


def are_confined(workers: Collection[PodRequirements]) -> bool:
    return bool(workers) and all(each.claims and each.claims.confines for each in workers)


def aligned_grant(
    cluster: ClusterView, asked: Asked, granted: Grant, workers: Collection[PodRequirements]
) -> Grant:
    """Such pods need no variables to keep to their rails, so what their environment says does not count."""
    is_trusted = asked.traffic_class is not TrafficClass.BULK or cluster.rules.may_narrow(asked.namespace)
    wants_all = asked.separation is Separation.LEAF_GROUP or not asked.stated.sends_on(Role.COMPUTE)
    if not (are_confined(workers) and is_trusted) or wants_all:
        return granted
    use = asked.stated._replace(lane=granted.use.lane)
    if use.rails:
        return Grant(use)
    count = cluster.state.wiring.devices.rails
    latency, bulk = cluster.rules.spec.partition.split(count)
    is_latency = asked.traffic_class is TrafficClass.LATENCY
    own = latency if is_latency else bulk
    if own and len(own) >= max(each.claims.nics for each in workers if each.claims):
        return Grant(use.narrowed_to(own), rail_choices=own)
    # The two classes start from opposite ends, so that they meet last.
    return Grant(use, rail_choices=tuple(sorted(range(count), reverse=is_latency)))


def on_recorded_rails(granted: Grant, recorded: NetworkUse) -> Grant:
    """For a gang that has nodes set aside, on the rails that were chosen with them."""
    is_kept = recorded.narrowed and set(recorded.rails) <= set(granted.rail_choices)
    return granted._replace(use=granted.use.narrowed_to(recorded.rails)) if is_kept else granted
