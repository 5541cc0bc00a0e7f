"""How much of a cluster one replica closes to bulk training, and the Fabric's condition that warns of it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from leafwise.api.partition import Separation
from leafwise.api.policy import PlacementPolicySpec
from leafwise.controllers.fabric.partition import proposals, verdicts
from leafwise.fabric.graph import FabricGraph
from leafwise.workload.conditions import Condition

AFFORDABLE = "IsolationAffordable"


class Closure(NamedTuple):
    """The GPUs that share a leaf with one replica on every rail, where that is the most."""

    gpus: int
    of: int
    group: str

    @property
    def is_large(self) -> bool:
        return 4 * self.gpus >= self.of


def closure(graph: FabricGraph, gpus: Mapping[str, int]) -> Closure | None:
    """`gpus` has every node of the cluster. None if no node on this fabric has any."""
    behind = Counter[tuple[str, ...]]()
    for node, count in gpus.items():
        attachment = graph.find(node) if count else None
        if attachment:
            behind[attachment.leaves] += count
    on_leaf: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for leaves in behind:
        for leaf in filter(None, leaves):
            on_leaf[leaf].add(leaves)
    # A miscabled node reaches further, but that is the audit's matter.
    usual = {leaves: group for group, leaves in graph.group_leaves.items() if leaves in behind}
    closed = [
        Closure(
            sum(behind[each] for each in {each for leaf in leaves for each in on_leaf.get(leaf, ())}),
            sum(gpus.values()),
            group,
        )
        for leaves, group in usual.items()
    ]
    return max(closed, key=lambda each: each.gpus, default=None)


def affordability(
    graph: FabricGraph, gpus: Mapping[str, int], policy: PlacementPolicySpec
) -> Condition | None:
    """The condition of a Compute fabric. It is False when one replica would close a quarter or more."""
    closed = closure(graph, gpus)
    if closed is None:
        return None
    if any(each.holds for each in verdicts([graph], policy.partition).values()):
        text = "The PlacementPolicy's partition lets bulk gangs run beside new replicas."
        return Condition(AFFORDABLE, True, "Partitioned", text)
    if policy.isolation == "Preferred":
        text = "The PlacementPolicy's isolation is Preferred, so a replica closes no leaf."
        return Condition(AFFORDABLE, True, "SharingAllowed", text)
    share = f"{closed.gpus} of the cluster's {closed.of} GPUs ({closed.gpus / closed.of:.0%})"
    if not closed.is_large:
        text = f"One replica would close at most {share} to bulk training."
        return Condition(AFFORDABLE, True, "SmallLeafGroups", text)
    text = f"One replica in leaf group {closed.group} would close {share} to bulk training."
    return Condition(AFFORDABLE, False, "LargeLeafGroup", f"{text} {_fix(graph, policy)}")


def _fix(graph: FabricGraph, policy: PlacementPolicySpec) -> str:
    if policy.partition.is_set:
        cause = next(iter(verdicts([graph], policy.partition).values())).message
        return f"The PlacementPolicy's partition does not help here. {cause}"
    proposed = proposals([graph])
    fields = {
        Separation.RAIL: f"partition.latencyRails to {list(proposed[Separation.RAIL][0].latency_rails)}",
        Separation.LANE: "partition.lanes",
    }
    working = [fields[means] for means, (_, verdict) in proposed.items() if verdict.holds]
    if working:
        return f"Set the PlacementPolicy's {', or '.join(working)}. `leafwise advise` simulates the gain."
    return (
        "A partition in the PlacementPolicy would fix that, but none works yet: `leafwise advise` says why."
    )
