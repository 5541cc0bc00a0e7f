"""The final check of a placement before its pods are ungated, which cannot be undone."""

from collections import Counter
from collections.abc import Sequence

from leafwise.placement.fit.domains import broken_constraint
from leafwise.placement.fit.repulsion import repelled
from leafwise.placement.fit.requirements import refusal
from leafwise.placement.pending.reasons import listed
from leafwise.placement.snapshot.allocations import AS_IT_IS, OPPOSITE, PRESENT, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot


def obstacle(snapshot: Snapshot, allocations: Sequence[Allocation], *, isolated: bool) -> str | None:
    """Why these allocations cannot start now, or None. The snapshot must not contain them yet."""
    for allocation, pods in Counter(allocations).items():
        state = snapshot.state(allocation.node)
        if state is None:
            return f"node {allocation.node} is gone"
        if refused := refusal(state.node, allocation.requirements):
            return f"node {allocation.node} is {refused.replace('with ', 'left with ', 1)}"
        if state.slots(allocation.requirements, AS_IT_IS) < pods:
            others = listed(
                sorted({each.ref for each in state.allocations if each.requirements.accelerators})
            )
            return f"node {allocation.node} has no room left" + (f" beside {others}" if others else "")
        if isolated and (other := OPPOSITE.get(allocation.traffic_class)):
            leaves = snapshot.wiring.site(allocation.node).reach(allocation.use).footprint
            if leaves & snapshot.fence(other, PRESENT):
                refs = {ref for reach, ref in snapshot.users(other, PRESENT) if reach.footprint & leaves}
                return f"node {allocation.node} shares a leaf with {listed(sorted(refs))}"
    return None


def unmet_constraint(snapshot: Snapshot, allocations: Sequence[Allocation]) -> str | None:
    """The spread constraint or inter-pod affinity that these allocations would break together, or None."""
    return broken_constraint(snapshot, repelled(snapshot, allocations), AS_IT_IS) or None
