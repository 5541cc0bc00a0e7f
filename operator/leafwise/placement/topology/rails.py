"""Whether a bulk gang keeps every rail, or leaves the latency rails to inference.

The planner works with the gang's narrowed footprint, which fits in the most places. It prefers nodes where
the gang can keep every rail, and settles the footprint last, from the nodes that were chosen.
"""

from functools import reduce
from operator import or_

from leafwise.api.network import TrafficClass
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.snapshot.allocations import HELD, PRESENT, SERVING, Kinds
from leafwise.placement.snapshot.wiring import Footprint, NetworkUse
from leafwise.placement.topology.gangs import Nodes

# Even a preemptible gang leaves reserved rails free, or one more replica anywhere in its groups would evict
# it.
_NEEDING_RAILS = PRESENT | SERVING | HELD


def with_every_rail(cycle: CycleState, gang: Gang, node_filter: NodeFilter) -> NodeFilter | None:
    """The filter for the nodes where the gang need give up no rail. None if that makes no difference."""
    if gang.every_rail is None:
        return None
    needed = cycle.snapshot.fence(TrafficClass.LATENCY, reduce(or_, node_filter.mask, SERVING | HELD))
    needed |= _kept_open(cycle, gang)
    if not (needed or node_filter.closed):
        return None
    return node_filter._replace(use=gang.every_rail, closed=node_filter.closed | needed)


def rails_on(cycle: CycleState, gang: Gang, nodes: Nodes, ignoring: Kinds = 0) -> NetworkUse:
    """The gang's footprint on these nodes: narrowed only if that keeps it off a leaf that it must avoid."""
    assert gang.every_rail is not None
    snapshot = cycle.snapshot
    avoided = snapshot.fence(TrafficClass.LATENCY, _NEEDING_RAILS & ~ignoring) | cycle.closed
    avoided |= _kept_open(cycle, gang)
    workers = (node for pods, node in zip(gang.ranks(), nodes, strict=True) if not pods.auxiliary)
    for site in {snapshot.wiring.site(node) for node in workers}:
        if site.reach(gang.every_rail).footprint & ~site.reach(gang.use).footprint & avoided:
            return gang.use
    return gang.every_rail


def _kept_open(cycle: CycleState, gang: Gang) -> Footprint:
    """The leaves that a service may have to grow onto before this gang has ended or can be evicted."""
    if gang.preemptible:
        return 0
    return reduce(or_, (leaves for notice, leaves in cycle.open_rails if gang.longest_run > notice), 0)
