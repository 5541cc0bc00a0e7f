"""Scores nodes by the rules that a pod may break: PreferNoSchedule taints and preferred node affinity.

kube-scheduler never weighs them for a pod that is pinned, so the planner does.
"""

from collections.abc import Mapping, Sequence

from leafwise.placement.fit.requirements import Node, PodRequirements, matches_term, tolerates
from leafwise.placement.snapshot.cells import Cell
from leafwise.placement.snapshot.snapshot import Snapshot

# More than all the weights of a pod. In kube-scheduler's default profile, too, taints outweigh affinity.
_PER_TAINT = 1 << 16


def has_soft_rules(snapshot: Snapshot, requirements: PodRequirements) -> bool:
    """False if every node is sure to score the same."""
    return snapshot.variety.has_soft_taints or bool(requirements.preferred)


def penalties(cell: Cell, requirements: PodRequirements) -> Mapping[str, int]:
    """By node, how far it is from what the pod prefers. 0 is best."""
    return cell.remember_of_nodes(
        (penalties, requirements.preferred, requirements.tolerations),
        lambda: {name: _penalty(state.node, requirements) for name, state in cell.nodes.items()},
    )


def penalty_on(snapshot: Snapshot, node: str, requirements: PodRequirements) -> int:
    cell = snapshot.cell(node)
    return penalties(cell, requirements)[node] if cell else 0


def total_penalty(snapshot: Snapshot, nodes: Sequence[str], requirements: PodRequirements) -> int:
    """Of one such pod on each of these nodes."""
    if not has_soft_rules(snapshot, requirements):
        return 0
    return sum(
        sum(map(penalties(cell, requirements).__getitem__, its)) for cell, its in snapshot.by_cell(nodes)
    )


def _penalty(node: Node, requirements: PodRequirements) -> int:
    taints = sum(not tolerates(requirements, taint) for taint in node.soft_taints)
    unmet = sum(each.weight for each in requirements.preferred if not matches_term(each.term, node))
    return taints * _PER_TAINT + unmet
