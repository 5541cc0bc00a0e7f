"""Which nodes a gang prefers, among placements that are equally compact."""

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, PRESENT, RESERVED, SERVING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.gangs import Filter
from leafwise.placement.topology.nearness import Near


def preferences(snapshot: Snapshot, gang: Gang, near: Near) -> list[Filter]:
    """Filters for the gang's preferred nodes, to try in order.

    Light workloads fill the leaves that Bulk ones cannot use, and no gang uses reserved capacity without
    need.
    """
    serving = snapshot.fence(TrafficClass.LATENCY, PRESENT)
    reserved = snapshot.fence(TrafficClass.LATENCY, RESERVED) if gang.preemptible else 0
    filters: list[Filter] = []
    if near.groups:
        filters.append(lambda offer: near.distance(offer.reach) == 0)
        filters.append(lambda offer: near.distance(offer.reach) < 2)
    if not gang.main.requirements.accelerators:
        filters.append(lambda offer: not offer.key.accelerated)
    if serving and gang.traffic_class is not TrafficClass.BULK:
        filters.append(lambda offer: bool(offer.reach.footprint & serving & ~reserved))
    if gang.kind == NON_PREEMPTIBLE and gang.traffic_class is TrafficClass.LIGHT:
        beside_reserved = snapshot.fence(TrafficClass.LATENCY, SERVING)
        filters.append(lambda offer: bool(offer.reach.footprint & beside_reserved))
    if serving and gang.traffic_class is TrafficClass.LIGHT:
        # There it loses nothing, and elsewhere it would take nodes on which a bulk gang keeps every rail.
        users = snapshot.users(TrafficClass.LATENCY, SERVING)
        split = {reach.group for reach, _ in users if reach.narrowed and not reach.lane}
        filters += [lambda offer: offer.reach.group in split] if split else []
    if reserved:
        filters.append(lambda offer: not offer.reach.footprint & reserved)
    return filters
