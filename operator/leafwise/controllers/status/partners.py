"""Whether workloads with one `colocate` key are in the same leaf groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from leafwise.api.ref import WorkloadRef
from leafwise.controllers.tracked import Tracked
from leafwise.placement.pending.reasons import listed
from leafwise.workload.conditions import Condition
from leafwise.workload.service_conditions import leaf_groups

_COLOCATED = "Colocated"


class Partners:
    """Keeps the condition Colocated of each such workload, which also changes with the others' pods."""

    def __init__(self, tracked: Mapping[WorkloadRef, Tracked]) -> None:
        self._tracked = tracked
        self._homes: dict[WorkloadRef, tuple[str, frozenset[str]]] = {}
        self.conditions: dict[WorkloadRef, Condition] = {}

    def refresh(self, observed: Iterable[WorkloadRef]) -> set[WorkloadRef]:
        """Returns the workloads whose condition has changed."""
        homes = {ref: its for ref, its in self._homes.items() if ref in self._tracked}
        for ref in observed:
            seen = self._tracked[ref].assessment.seen
            homes.pop(ref, None)
            if seen.workload.options.colocate and (groups := leaf_groups(seen)):
                homes[ref] = (seen.workload.options.colocate, frozenset(groups))
        if homes == self._homes:
            return set()
        before, self._homes, self.conditions = self.conditions, homes, colocation(homes)
        return {ref for ref, _ in before.items() ^ self.conditions.items()}


def colocation(homes: Mapping[WorkloadRef, tuple[str, frozenset[str]]]) -> dict[WorkloadRef, Condition]:
    """From the key and the leaf groups of each workload. The gangs of one owner are not partners."""
    by_owner: dict[tuple[str, str], dict[object, set[str]]] = defaultdict(lambda: defaultdict(set))
    for ref, (key, groups) in homes.items():
        by_owner[ref.namespace, key][ref.kind, ref.name] |= groups
    conditions = {}
    for ref, (key, groups) in homes.items():
        others = [its for owner, its in by_owner[ref.namespace, key].items() if owner != (ref.kind, ref.name)]
        conditions[ref] = _condition(key, groups, set[str]().union(*others))
    return conditions


def _condition(key: str, own: frozenset[str], partners: set[str]) -> Condition:
    if not partners:
        return Condition(_COLOCATED, True, "NoPartners", f"No other workload with the key {key} has a node.")
    if own <= partners:
        return Condition(_COLOCATED, True, "Together", f"Each of its leaf groups has a partner in {key}.")
    text = f"Its pods in {listed(sorted(own - partners))} have no partner in {key} on their leaves."
    return Condition(_COLOCATED, False, "Apart", f"{text} The partners are in {listed(sorted(partners))}.")
