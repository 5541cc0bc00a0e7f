"""The leaf groups that a serving gang may use while the policy's limit leaves some to spare.

Replicas take groups one at a time, but a gang takes several at once. Choosing them first lets everything
else, from fitting to preempting and explaining, treat the limit as a plain set of groups.
"""

from collections import Counter

from leafwise.api.network import TrafficClass
from leafwise.placement.access import ALL_LEAVES, Access
from leafwise.placement.claims import HELD, LEAVING, PASSING, SERVING
from leafwise.placement.compact import split
from leafwise.placement.demands import Gang
from leafwise.placement.gangs import Nodes, fits, layout_of
from leafwise.placement.occupancy import Occupancy


def groups_to_serve_on(
    occupancy: Occupancy, gang: Gang, access: Access, wish: Nodes, limit: int, may_share: bool
) -> frozenset[str]:
    """Those of the nodes in `wish` if they keep to the limit, or else the roomiest that will do soonest."""
    serving = occupancy.groups(TrafficClass.LATENCY, SERVING)
    wished = serving | _groups_of(occupancy, gang, wish)
    if wish and len(wished) <= limit:
        return wished
    loosest = access._replace(shareable=ALL_LEAVES) if may_share else access
    for outlook in dict.fromkeys(
        (access, loosest, loosest.once_gone(LEAVING), loosest.once_gone(PASSING | HELD))
    ):
        for offers in split(outlook.offers(occupancy), layout_of(gang).domain).values():
            room = Counter[str]()
            for offer in offers:
                if offer.reach.group not in serving:
                    room[offer.reach.group] += offer.total
            groups = serving | {group for group, _ in room.most_common(limit - len(serving))}
            if fits(occupancy, gang, outlook._replace(only_groups=groups)):
                return groups
    return serving


def within_group_limit(occupancy: Occupancy, gangs: list[Gang], limit: int | None) -> list[Gang]:
    """The gangs that may go back to their kept nodes: the limit may have been lowered since."""
    if limit is None:
        return gangs
    serving = occupancy.groups(TrafficClass.LATENCY, SERVING)
    allowed = []
    for gang in gangs:
        if gang.traffic_class is TrafficClass.LATENCY:
            wished = serving | _groups_of(occupancy, gang, gang.kept)
            if len(wished) > max(limit, len(serving)):
                continue
            serving = wished
        allowed.append(gang)
    return allowed


def _groups_of(occupancy: Occupancy, gang: Gang, nodes: Nodes) -> set[str]:
    serving = (node for pods, node in zip(gang.ranks(), nodes, strict=False) if not pods.bystander)
    return {occupancy.wiring.site(node).reach(gang.use).group for node in serving} - {""}
