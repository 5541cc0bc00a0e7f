"""The leaf groups that a partition splits between inference and training, for `map` and the page."""

from collections import defaultdict

from leafwise.api.base import Json
from leafwise.api.network import Role, TrafficClass
from leafwise.api.partition import Lane, Separation
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.snapshot.allocations import PRESENT, SERVING
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY, Leaf, NetworkUse, Reach
from leafwise.records.environment import real_use
from leafwise.views.report import Report


def least_bulk_use(report: Report) -> NetworkUse:
    """The smallest footprint that a new bulk gang can have under the policy's partition."""
    partition, devices = report.cache.rules.spec.partition, report.wiring.devices
    _, rails = partition.split(devices.rails)
    use = COMPUTE_ONLY._replace(lane=Lane.BULK if partition.lanes else None)
    return real_use(use.narrowed_to(rails) if rails else use, (), partition, devices).use


def split_groups(report: Report, graph: FabricGraph) -> dict[str, Json]:
    """By name, the groups that inference runs in or has reserved, and that a bulk gang can use even so."""
    if graph.role is not Role.COMPUTE:
        return {}
    snapshot, least = report.cycle.snapshot, least_bulk_use(report)
    fence = snapshot.fence(TrafficClass.LATENCY, PRESENT | SERVING)
    open_groups = {reach.group for _, reach in snapshot.reaches(least) if not reach.footprint & fence}
    serving: dict[str, set[Reach]] = defaultdict(set)
    for reach, _ in snapshot.users(TrafficClass.LATENCY, PRESENT | SERVING):
        if reach.fabric == graph.name and reach.group in open_groups and reach.lane is not Lane.UNPROTECTED:
            serving[reach.group.partition("/")[2]].add(reach)
    found: dict[str, Json] = {}
    for group, reaches in serving.items():
        by_rail = [reach for reach in reaches if reach.lane is not Lane.LATENCY]
        kept = {leaf.name for reach in by_rail for leaf in report.leaves(reach.footprint)}
        found[group] = {
            "splitBy": [Separation.RAIL] * bool(by_rail) + [Separation.LANE] * (len(by_rail) < len(reaches)),
            "latencyRails": [rail for rail, leaf in enumerate(graph.group_leaves[group]) if leaf in kept],
        }
    return found


def leaves_shared_by_lane(report: Report) -> set[Leaf]:
    """The leaves that carry bulk traffic, and inference in the latency lane."""
    users = report.snapshot.users(TrafficClass.LATENCY, PRESENT)
    in_lane = {reach.footprint for reach, _ in users if reach.lane is Lane.LATENCY}
    training = report.leaves(report.snapshot.fence(TrafficClass.BULK, PRESENT))
    return {leaf for footprint in in_lane for leaf in report.leaves(footprint)}.intersection(training)
