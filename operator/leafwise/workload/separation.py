"""The footprint that a workload is granted, by the policy's partition and the separation that it accepts."""

from typing import NamedTuple

from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane, Partition, Separation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.environment import real_use
from leafwise.records.variables import Environments
from leafwise.workload.surroundings import ClusterView

_ACCEPTS_A_LANE = (None, Separation.LANE)
_NO_SUCH_RAILS = "partition.latencyRails does not split the Fabric: see the PlacementPolicy's status"
_NOT_TRUSTED = (
    "the PlacementPolicy's narrowing.namespaceSelector leaves its namespace out: ask an administrator"
)


class Asked(NamedTuple):
    """What a workload says of its traffic."""

    namespace: str
    traffic_class: TrafficClass
    stated: NetworkUse
    separation: Separation | None
    is_gang: bool


class Grant(NamedTuple):
    use: NetworkUse
    """The least that it can do with."""
    every_rail: NetworkUse | None = None
    """What a bulk gang gets instead, wherever giving up rails is not needed."""
    obstacle: str = ""
    rail_choices: tuple[int, ...] = ()


def grant(cluster: ClusterView, asked: Asked, environments: Environments) -> Grant:
    """The footprint of a workload that is not admitted yet, whose pods have these environments."""
    partition, rail_count = cluster.rules.spec.partition, cluster.state.wiring.devices.rails
    wanted = ideal_grant(asked, partition, rail_count)
    if asked.traffic_class is TrafficClass.BULK and not cluster.rules.may_narrow(asked.namespace):
        whole = cluster.rules.use(asked.namespace, asked.traffic_class, asked.stated)
        real = as_granted(cluster, whole._replace(lane=wanted.use.lane), environments)
        return real._replace(obstacle=_NOT_TRUSTED) if wanted.every_rail else real
    if asked.traffic_class is TrafficClass.LIGHT:
        return wanted
    real = as_granted(cluster, wanted.use, environments)
    if partition.latency_rails and rail_count and not (partition.split(rail_count)[0] or real.use.lane):
        return real._replace(obstacle=_NO_SUCH_RAILS)
    if wanted.every_rail and real.use.narrowed:
        return real._replace(every_rail=wanted.every_rail._replace(lane=real.use.lane))
    return real


def ideal_grant(asked: Asked, partition: Partition, rail_count: int) -> Grant:
    """The footprint that a workload gets if nothing keeps its pods from following it."""
    stated = asked.stated
    if asked.traffic_class is TrafficClass.LATENCY and asked.separation is Separation.NONE:
        return Grant(stated._replace(lane=Lane.UNPROTECTED))
    if asked.traffic_class is TrafficClass.LIGHT or not stated.sends_on(Role.COMPUTE):
        return Grant(stated)
    whole = stated._replace(lane=_lane(asked, partition))
    rails = () if stated.rails else _rails(asked, partition, rail_count)
    if not rails:
        return Grant(whole)
    return Grant(whole.narrowed_to(rails), whole if asked.traffic_class is TrafficClass.BULK else None)


def as_granted(cluster: ClusterView, use: NetworkUse, environments: Environments) -> Grant:
    """The footprint that pods with these environments really have, when they are granted `use`."""
    real = real_use(use, environments, cluster.rules.spec.partition, cluster.state.wiring.devices)
    return Grant(real.use, None, real.obstacle)


def _lane(asked: Asked, partition: Partition) -> Lane | None:
    if not partition.lanes:
        return None
    if asked.traffic_class is TrafficClass.BULK:
        return Lane.BULK
    return Lane.LATENCY if asked.separation in _ACCEPTS_A_LANE else None


def _rails(asked: Asked, partition: Partition, rail_count: int) -> tuple[int, ...]:
    """The rails that it can keep to. Empty if it is not narrowed."""
    latency, bulk = partition.split(rail_count)
    if asked.traffic_class is TrafficClass.BULK:
        return bulk
    # A latency gang talks across nodes, so it gives up bandwidth only if it says so.
    accepts = asked.separation is Separation.RAIL or (
        not asked.is_gang and asked.separation in _ACCEPTS_A_LANE
    )
    return latency if accepts else ()
