"""The Isolated condition: whether the promise holds for one workload, and on which fabrics."""

from collections.abc import Sequence

from leafwise.api.network import TrafficClass
from leafwise.controllers.reporting import Verdict
from leafwise.placement.claims import Claim
from leafwise.placement.reasons import counted, listed
from leafwise.placement.sharing import Shared, who_shares
from leafwise.placement.snapshot import Snapshot
from leafwise.placement.wiring import Reach

ISOLATED = "Isolated"


class Isolation:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.shared: dict[str, Shared] = {}

    def refresh(self) -> set[str]:
        """Returns the work for which sharing has changed."""
        occupancy = self._snapshot.occupancy()
        before, self.shared = self.shared, occupancy.remember(who_shares, lambda: who_shares(occupancy))
        return {work for work, _ in before.items() ^ self.shared.items()}

    def reaches(self, claims: Sequence[Claim]) -> dict[str, Reach]:
        """By node."""
        occupancy = self._snapshot.occupancy()
        return {
            claim.node: (occupancy.cell(claim.node) or occupancy.wiring.site(claim.node)).reach(claim.use)
            for claim in claims
        }

    def verdict(self, work: str, claims: Sequence[Claim]) -> Verdict:
        wiring = self._snapshot.wiring
        if shared := self.shared.get(work):
            leaves = wiring.leaves(shared.leaves)
            names = listed(f"{leaf.fabric}/{leaf.name}" for leaf in leaves)
            what = f"{counted(len(leaves), 'leaf', 'leaves')} ({names})"
            return Verdict(
                ISOLATED, False, "LeafShared", f"Shares {what} with {listed(sorted(shared.others))}."
            )
        if not claims:
            return Verdict(ISOLATED, None, "NotPlaced", "No pod has a node.")
        classed = [claim for claim in claims if claim.traffic_class is not TrafficClass.LIGHT]
        reaches = self.reaches(classed or claims)
        if unknown := sorted(node for node, reach in reaches.items() if reach.gap):
            where = f"{counted(len(unknown), 'node')} {reaches[unknown[0]].gap} ({listed(unknown)})"
            return Verdict(ISOLATED, None, "WiringUnknown", f"Runs on {where}.")
        if not classed:
            return Verdict(ISOLATED, True, "Light", "Light work may run beside either class.")
        footprint = 0
        for reach in reaches.values():
            footprint |= reach.footprint
        fabrics = sorted({leaf.fabric for leaf in wiring.leaves(footprint)})
        other = "a latency" if classed[0].traffic_class is TrafficClass.BULK else "a bulk"
        on = f"fabric{'s' * (len(fabrics) > 1)} {listed(fabrics)}"
        return Verdict(ISOLATED, True, "NoSharedLeaf", f"No leaf is shared with {other} pod, on {on}.")
