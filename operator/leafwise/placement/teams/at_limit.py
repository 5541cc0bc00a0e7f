"""Preemption for a gang whose team is at its limit: the victims must free both nodes and the limit."""

from collections.abc import Callable

from leafwise.api.reasons import StopReason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.preemption.priority import may_preempt, outranked_gangs, without_outranked
from leafwise.placement.preemption.victims import choose_victims, lowest_and_smallest
from leafwise.placement.result import Eviction
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.teams.model import Teams, beyond_limit
from leafwise.placement.teams.shares import shares_in
from leafwise.placement.topology.gangs import Nodes, fits


def preempt_at_limit(
    cycle: CycleState,
    teams: Teams,
    gang: Gang,
    node_filter: NodeFilter,
    place: Callable[[Gang, NodeFilter], Nodes | None],
) -> Nodes | None:
    """Records the evictions, and returns the nodes for the gang. None if no eviction would make room."""
    team, asked = teams.name_of(gang.ref), teams.asked_by(gang.pod_sets)
    soon = node_filter.once_gone(TERMINATING)

    def enough(snapshot: Snapshot) -> bool:
        left = shares_in(snapshot, teams).limit_left(team)
        return not beyond_limit(asked, left) and fits(snapshot, gang, soon)

    emptied = without_outranked(cycle, gang) if gang.ready and may_preempt(cycle, gang) else None
    if emptied is None or not enough(emptied):
        return None
    candidates = outranked_gangs(cycle, gang)
    victims = choose_victims(
        cycle.snapshot,
        candidates,
        enough,
        lowest_and_smallest(cycle.snapshot.wiring),
        cycle.disruptions_allowed,
    )
    if not victims:
        return None
    with cycle.as_if_gone(victims):
        nodes = place(gang, node_filter)
    if nodes:
        cycle.evict(victims, Eviction(StopReason.PREEMPTED, gang.ref))
    return nodes
