"""Budgeted isolation: the classes share a leaf only while its uplinks stay under a ceiling.

A group's load is the larger of what is measured and what is predicted, plus what this cycle adds. A group
with no fresh measurement is never shared.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from leafwise.api.reasons import Reason
from leafwise.placement.cycle import CycleState
from leafwise.placement.demands import Gang
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import hinted
from leafwise.placement.snapshot.wiring import Footprint, Leaf
from leafwise.placement.topology.gangs import Nodes
from leafwise.placement.topology.sharing import least_sharing


def affordable_leaves(cycle: CycleState, newcomer: Mapping[str, float] | None = None) -> Footprint:
    """The leaves whose uplinks stay under the ceiling, with the `newcomer` load by group added."""
    budget, wiring = cycle.inputs.budget, cycle.snapshot.wiring
    if budget is None or not budget.measured:
        return 0
    added = Counter(newcomer)
    for gang in cycle.inputs.gangs:
        if nodes := cycle.result.starts.get(gang.ref) or cycle.result.nominations.get(gang.ref):
            added.update(budget.load_of(gang, nodes))
    under = over = 0
    for site in {key.site for key in cycle.snapshot.cells}:
        for graph, attachment in site.ports.values():
            group = f"{graph.name}/{attachment.group}"
            leaves = wiring.footprint(Leaf(graph.name, leaf) for leaf in attachment.leaves if leaf)
            load = max(budget.measured.get(group, 1), budget.predicted.get(group, 0)) + added[group]
            if load < budget.ceiling:
                under |= leaves
            else:
                over |= leaves
    # A stray cable puts one leaf in two groups, and then both must be under the ceiling.
    return under & ~over


def place_within_budget(
    cycle: CycleState, gang: Gang, node_filter: NodeFilter, place: Callable[[NodeFilter], Nodes | None]
) -> Nodes | None:
    """Nodes for a gang on shared leaves whose uplinks stay under the ceiling, or None.

    A gang's load depends on its placement, so overloaded leaves are dropped and it is placed again until none
    is.
    """
    budget, snapshot = cycle.inputs.budget, cycle.snapshot
    if budget is None:
        return None
    fence = node_filter.fence(snapshot)
    allowed = affordable_leaves(cycle) & fence
    while allowed:
        sharing = least_sharing(
            snapshot, gang, node_filter._replace(closed=node_filter.closed | (fence & ~allowed))
        )
        nodes = place(sharing) if sharing and sharing.wired == node_filter.wired else None
        if not nodes:
            return None
        footprint = 0
        for node in {
            allocation.node
            for allocation in gang.allocations(nodes)
            if allocation.traffic_class is gang.traffic_class
        }:
            footprint |= snapshot.wiring.site(node).reach(gang.use).footprint
        too_full = footprint & allowed & ~affordable_leaves(cycle, budget.load_of(gang, nodes))
        if not too_full:
            return nodes
        allowed &= ~too_full
    return None


def explain_budget(cycle: CycleState) -> None:
    """Adds to each isolation conflict why leaves could not be shared.

    It quotes no measurement, which would change the message at every poll.
    """
    if (budget := cycle.inputs.budget) is None:
        return
    if budget.measured:
        why = f"Sharing needs uplinks that are measured, and under {budget.ceiling:.0%} with this work added."
    else:
        why = "Budgeted is as Strict while Prometheus gives no fresh uplink load."
    for ref, pending in cycle.result.pending.items():
        if pending.reason is Reason.ISOLATION_CONFLICT:
            cycle.result.pending[ref] = hinted(pending, why)
