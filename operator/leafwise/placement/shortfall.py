"""How many more nodes would end a wait. A gated pod wakes no autoscaler, so a person has to be told."""

from leafwise.api.network import TrafficClass
from leafwise.placement.access import Access
from leafwise.placement.claims import EMPTY_CLUSTER
from leafwise.placement.occupancy import Occupancy

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"

_WITHOUT = {TrafficClass.BULK: "inference", TrafficClass.LATENCY: "bulk training"}


def more_nodes(occupancy: Occupancy, access: Access, pods: int, where: str = "") -> str:
    """Such as "2 more nodes like gpu-01", or "" if no node of the cluster would take such a pod."""
    offers = access._replace(view=EMPTY_CLUSTER, closed=0, only_groups=None).offers(occupancy)
    if pods <= 0 or not offers:
        return ""
    roomiest = max(offers, key=lambda offer: offer.total)
    each_takes = roomiest.slots[-1][0]
    name = next(node for room, node in roomiest.slots if room == each_takes)
    kind = occupancy.cells[roomiest.key].nodes[name].node.labels.get(INSTANCE_TYPE_LABEL)
    count = -(-pods // each_takes)
    words = [f"{count} more node{'s' * (count > 1)}", f"of type {kind}" if kind else f"like {name}", where]
    if access.fence(occupancy):
        words.append(f"on leaves without {_WITHOUT[access.traffic_class]}")
    return " ".join(filter(None, words))
