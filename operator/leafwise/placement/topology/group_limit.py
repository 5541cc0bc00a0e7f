"""The leaf groups that a serving gang may use while the policy's limit leaves some to spare.

Replicas take groups one at a time, but a gang takes several at once. Choosing them first lets everything
else, from fitting to preempting and explaining, treat the limit as a plain set of groups.
"""

from collections import Counter

from leafwise.api.network import TrafficClass
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import ALL_LEAVES, NodeFilter
from leafwise.placement.snapshot.allocations import HELD, PASSING, SERVING, TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.topology.compact import split
from leafwise.placement.topology.gangs import Nodes, fits, layout_of


def groups_to_serve_on(
    snapshot: Snapshot, gang: Gang, node_filter: NodeFilter, preferred: Nodes, limit: int, may_share: bool
) -> frozenset[str]:
    """The leaf groups that the gang may use: those that serve already, and more up to `limit`.

    It adds the groups of the `preferred` nodes if they keep to the limit, or else those with the most
    capacity among the groups that can take the gang soonest.
    """
    serving = snapshot.groups(TrafficClass.LATENCY, SERVING)
    needed = serving | _groups_of(snapshot, gang, preferred)
    if preferred and len(needed) <= limit:
        return needed
    loosest = node_filter._replace(shareable=ALL_LEAVES) if may_share else node_filter
    for outlook in dict.fromkeys(
        (node_filter, loosest, loosest.once_gone(TERMINATING), loosest.once_gone(PASSING | HELD))
    ):
        for offers in split(outlook.offers(snapshot), layout_of(gang).domain).values():
            capacity = Counter[str]()
            for offer in offers:
                if offer.reach.group not in serving:
                    capacity[offer.reach.group] += offer.total
            groups = serving | {group for group, _ in capacity.most_common(limit - len(serving))}
            if fits(snapshot, gang, outlook._replace(only_groups=groups)):
                return groups
    return serving


def within_group_limit(snapshot: Snapshot, gangs: list[Gang], limit: int | None) -> list[Gang]:
    """The gangs whose nominated nodes keep to the leaf group limit, which may have been lowered since."""
    if limit is None:
        return gangs
    serving = snapshot.groups(TrafficClass.LATENCY, SERVING)
    allowed = []
    for gang in gangs:
        if gang.traffic_class is TrafficClass.LATENCY:
            needed = serving | _groups_of(snapshot, gang, gang.nominated)
            if len(needed) > max(limit, len(serving)):
                continue
            serving = needed
        allowed.append(gang)
    return allowed


def _groups_of(snapshot: Snapshot, gang: Gang, nodes: Nodes) -> set[str]:
    serving = (node for pods, node in zip(gang.ranks(), nodes, strict=False) if not pods.auxiliary)
    return {snapshot.wiring.site(node).reach(gang.use).group for node in serving} - {""}
