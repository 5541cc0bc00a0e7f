"""Budgeted isolation: the classes share a leaf only while its uplinks stay under a ceiling.

A group's load is the larger of what is measured and what is predicted, plus what this plan adds. A group with
no fresh measurement is never shared.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from leafwise.placement.access import Access
from leafwise.placement.demands import Gang
from leafwise.placement.draft import Draft
from leafwise.placement.gangs import Nodes
from leafwise.placement.reasons import hinted
from leafwise.placement.sharing import least_sharing
from leafwise.placement.wiring import Footprint, Leaf


def affordable_leaves(draft: Draft, newcomer: Mapping[str, float] | None = None) -> Footprint:
    budget, wiring = draft.agenda.budget, draft.occupancy.wiring
    if budget is None or not budget.measured:
        return 0
    added = Counter(newcomer)
    for gang in draft.agenda.gangs:
        if nodes := draft.plan.starts.get(gang.work) or draft.plan.keeps.get(gang.work):
            added.update(budget.load_of(gang, nodes))
    under = over = 0
    for site in {key.site for key in draft.occupancy.cells}:
        for graph, attachment in site.ports.values():
            group = f"{graph.name}/{attachment.group}"
            leaves = wiring.footprint(Leaf(graph.name, leaf) for leaf in attachment.leaves if leaf)
            load = max(budget.measured.get(group, 1), budget.predicted.get(group, 0)) + added[group]
            if load < budget.ceiling:
                under |= leaves
            else:
                over |= leaves
    # A stray cable puts one leaf in two groups, and then both must have room.
    return under & ~over


def place_within_budget(
    draft: Draft, gang: Gang, access: Access, place: Callable[[Access], Nodes | None]
) -> Nodes | None:
    """What a gang sends depends on where it goes, so leaves are given up until the rest can afford it."""
    budget, occupancy = draft.agenda.budget, draft.occupancy
    if budget is None:
        return None
    fence = access.fence(occupancy)
    allowed = affordable_leaves(draft) & fence
    while allowed:
        sharing = least_sharing(occupancy, gang, access._replace(closed=access.closed | (fence & ~allowed)))
        nodes = place(sharing) if sharing and sharing.wired == access.wired else None
        if not nodes:
            return None
        footprint = 0
        for node in {claim.node for claim in gang.claims(nodes) if claim.traffic_class is gang.traffic_class}:
            footprint |= occupancy.wiring.site(node).reach(gang.use).footprint
        too_full = footprint & allowed & ~affordable_leaves(draft, budget.load_of(gang, nodes))
        if not too_full:
            return nodes
        allowed &= ~too_full
    return None


def explain_budget(draft: Draft) -> None:
    """Adds why sharing was no way out. It has no measured number, which would change at every poll."""
    if (budget := draft.agenda.budget) is None:
        return
    if budget.measured:
        why = f"Sharing needs uplinks that are measured, and under {budget.ceiling:.0%} with this work added."
    else:
        why = "Budgeted is as Strict while Prometheus gives no fresh uplink load."
    for work, wait in draft.plan.waits.items():
        if wait.reason == "IsolationConflict":
            draft.plan.waits[work] = hinted(wait, why)
