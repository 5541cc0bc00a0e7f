"""The Isolated condition: whether the promise holds for one workload, and on which fabrics."""

from collections.abc import Sequence

from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane, Separation
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.placement.snapshot.wiring import Reach
from leafwise.placement.topology.sharing import Shared, who_is_kept_apart, who_shares
from leafwise.workload.conditions import ISOLATED, Condition

_STRONGEST_FIRST = list(Separation)


class Isolation:
    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self.shared: dict[str, Shared] = {}
        self.apart: dict[str, Separation] = {}
        """The workloads that have the other class beside them, and what lies between."""

    def refresh(self) -> set[str]:
        """Returns the workloads for which sharing, or what prevents it, has changed."""
        snapshot = self._cluster_state.snapshot()
        before, self.shared = self.shared, snapshot.remember(who_shares, lambda: who_shares(snapshot))
        was_apart = self.apart
        self.apart = snapshot.remember(who_is_kept_apart, lambda: who_is_kept_apart(snapshot))
        return {
            ref
            for ref, _ in (*(before.items() ^ self.shared.items()), *(was_apart.items() ^ self.apart.items()))
        }

    def _reaches(self, allocations: Sequence[Allocation]) -> dict[str, Reach]:
        """By node."""
        snapshot = self._cluster_state.snapshot()
        return {
            allocation.node: (snapshot.cell(allocation.node) or snapshot.wiring.site(allocation.node)).reach(
                allocation.use
            )
            for allocation in allocations
        }

    def condition(
        self,
        ref: str,
        allocations: Sequence[Allocation],
        accepts: Separation | None,
        breach: Condition | None = None,
    ) -> Condition:
        """`breach` is what telemetry has measured, which overrules what the footprints promise."""
        wiring = self._cluster_state.wiring
        if shared := self.shared.get(ref):
            leaves = wiring.leaves(shared.leaves)
            names = listed(f"{leaf.fabric}/{leaf.name}" for leaf in leaves)
            what = f"{counted(len(leaves), 'leaf', 'leaves')} ({names})"
            return Condition(
                ISOLATED, False, "LeafShared", f"Shares {what} with {listed(sorted(shared.others))}."
            )
        if not allocations:
            return Condition(ISOLATED, None, "NotPlaced", "No pod has a node.")
        if breach:
            return breach
        classed = [
            allocation for allocation in allocations if allocation.traffic_class is not TrafficClass.LIGHT
        ]
        has, least = self.apart.get(ref), accepts or Separation.LANE
        serves = any(each.traffic_class is TrafficClass.LATENCY for each in classed)
        if serves and has and _STRONGEST_FIRST.index(has) > _STRONGEST_FIRST.index(least):
            text = f"It accepts no less than {least}, but pods from before that was set have only {has}."
            return Condition(ISOLATED, False, "OlderPods", f"{text} That lasts until they are replaced.")
        if classed and all(each.use.lane is Lane.UNPROTECTED for each in classed):
            return Condition(
                ISOLATED, True, "NoneRequired", "Its separation is None, so it may share any leaf."
            )
        reaches = self._reaches(classed or allocations)
        if unknown := sorted(node for node, reach in reaches.items() if reach.gap):
            where = f"{counted(len(unknown), 'node')} {reaches[unknown[0]].gap} ({listed(unknown)})"
            return Condition(ISOLATED, None, "WiringUnknown", f"Runs on {where}.")
        if not classed:
            return Condition(ISOLATED, True, "Light", "Light work may run beside either class.")
        footprint = 0
        for reach in reaches.values():
            footprint |= reach.footprint
        fabrics = sorted({leaf.fabric for leaf in wiring.leaves(footprint)})
        other = "a latency" if classed[0].traffic_class is TrafficClass.BULK else "a bulk"
        on = f"on fabric{'s' * (len(fabrics) > 1)} {listed(fabrics)}"
        if self.apart.get(ref) is Separation.LANE:
            text = (
                f"It shares leaves with {other} pod, {on}. The lanes of the PlacementPolicy keep them apart."
            )
            return Condition(ISOLATED, True, "ByLane", text)
        if self.apart.get(ref) is Separation.RAIL:
            rails = sorted({rail for each in classed for rail in each.use.rails})
            text = f"It keeps to {rails_in_words(rails)}, and so shares no leaf with {other} pod, {on}."
            return Condition(ISOLATED, True, "ByRail", text)
        return Condition(ISOLATED, True, "NoSharedLeaf", f"No leaf is shared with {other} pod, {on}.")
