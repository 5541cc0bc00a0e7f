"""How far a pod's spread constraints and inter-pod affinity let it get, and which of them stop the rest."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from leafwise.placement.fit.constraints import PodTerm
from leafwise.placement.fit.domains import Candidates, Domains
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.fit.requirements import PodRequirements, Requirement
from leafwise.placement.snapshot.snapshot import Snapshot


class Progress(NamedTuple):
    """The outcome of placing pods one at a time."""

    pods: int
    """How many of the pods find a node, ignoring the gang's own topology rules."""
    ruled_out: Counter[str]
    """By constraint, the nodes that have capacity for the next one and may not take it."""


def within_constraints(snapshot: Snapshot, node_filter: NodeFilter, wanted: int) -> Progress:
    """Places up to `wanted` pods that have constraints, one at a time, and says what stops the next."""
    domains = Domains(snapshot, node_filter.requirements, node_filter.mask)
    slots = [slot for offer in node_filter.unconstrained().offers(snapshot) for slot in offer.slots]
    candidates = Candidates(domains, slots)
    pods = 0
    while pods < wanted and candidates.take():
        pods += 1
    if pods == wanted:
        return Progress(pods, Counter())
    refusals = (domains.refusal(domains.node(name)) for name, left in candidates.left.items() if left)
    return Progress(pods, Counter(refusal.constraint for refusal in refusals if refusal))


def named_constraints(requirements: PodRequirements) -> list[str]:
    """Each constraint of a pod, with its key. What its exclusive topology implies is left out."""
    constraints = requirements.constraints
    if constraints is None:
        return []
    implied = {(each.key, Requirement(each.label, "Exists")) for each in constraints.exclusive}

    def stated(terms: Iterable[PodTerm]) -> list[PodTerm]:
        return [t for t in terms if implied.isdisjoint((t.key, each) for each in t.selector.labels or ())]

    return [
        *(f"its topology spread constraint on {each.key}" for each in constraints.spreads),
        *(f"its pod affinity on {each.key}" for each in constraints.affinity),
        *(f"its pod anti-affinity on {each.key}" for each in stated(constraints.anti_affinity)),
        *sorted(
            f"another pod's anti-affinity on {each.key}"
            for each in stated(constraints.repelled_by.difference(constraints.anti_affinity))
        ),
    ]
