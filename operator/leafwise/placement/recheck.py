"""The last look before pods are released, which cannot be undone."""

from collections import Counter
from collections.abc import Sequence

from leafwise.placement.claims import AS_IT_IS, OPPOSITE, PRESENT, Claim
from leafwise.placement.fit import refusal
from leafwise.placement.occupancy import Occupancy
from leafwise.placement.reasons import listed


def obstacle(occupancy: Occupancy, claims: Sequence[Claim], *, isolated: bool) -> str | None:
    """What stops these claims, which the occupancy must not hold yet, from starting now."""
    for claim, pods in Counter(claims).items():
        state = occupancy.state(claim.node)
        if state is None:
            return f"node {claim.node} is gone"
        if refused := refusal(state.node, claim.shape):
            return f"node {claim.node} is {refused.replace('with ', 'left with ', 1)}"
        if state.slots(claim.shape, AS_IT_IS) < pods:
            others = listed(sorted({each.work for each in state.claims if each.shape.accelerators}))
            return f"node {claim.node} has no room left" + (f" beside {others}" if others else "")
        if isolated and (other := OPPOSITE.get(claim.traffic_class)):
            leaves = occupancy.wiring.site(claim.node).reach(claim.use).footprint
            if leaves & occupancy.fence(other, PRESENT):
                works = {work for reach, work in occupancy.users(other, PRESENT) if reach.footprint & leaves}
                return f"node {claim.node} shares a leaf with {listed(sorted(works))}"
    return None
