"""The teams of a policy, as the planner is given them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from leafwise.api.ref import WorkloadRef
from leafwise.api.teams import NO_TEAM
from leafwise.placement.fit.requirements import Requests

if TYPE_CHECKING:
    from leafwise.placement.demands import PodSet

Amounts = Mapping[str, int]
"""Accelerators by resource."""


@dataclass(frozen=True)
class Team:
    name: str
    guaranteed: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    weight: int = 1


@dataclass(frozen=True, eq=False)
class Teams:
    """It hashes by identity, so that a cell can cache what each team has on its nodes."""

    listed: tuple[Team, ...]
    of_namespace: Mapping[str, str]
    resources: frozenset[str]
    """The accelerator resources. No other is shared out."""

    @cached_property
    def by_name(self) -> Mapping[str, Team]:
        """With the namespaces that no team selects as one more, which has no guarantee and no limit."""
        return {team.name: team for team in (*self.listed, Team(NO_TEAM))}

    def name_of(self, ref: str) -> str:
        """The team of a workload."""
        return self.of_namespace.get(WorkloadRef.of(ref).namespace, NO_TEAM)

    def compares_priority(self, ref: str, victim: str) -> bool:
        """Whether a workload may evict another for its priority. Any team could give itself the highest, so
        that counts only against its own work and that of no team."""
        return self.name_of(victim) in (self.name_of(ref), NO_TEAM)

    def accelerators_in(self, requests: Requests) -> Requests:
        return tuple(each for each in requests if each[1] and each[0] in self.resources)

    def asked_by(self, pod_sets: "tuple[PodSet, ...]") -> Requests:
        """The accelerators of all these pods."""
        return _asked(pod_sets, self.resources)


@lru_cache(maxsize=4096)
def _asked(pod_sets: "tuple[PodSet, ...]", resources: frozenset[str]) -> Requests:
    total = Counter[str]()
    for pods in pod_sets:
        for name, each in pods.requirements.taken:
            total[name] += pods.size * each if name in resources else 0
    return tuple(sorted((+total).items()))


def is_within(asked: Requests, left: Amounts) -> bool:
    """Whether a guarantee has this much left. It has none of a resource that it does not name."""
    return all(amount <= left.get(resource, 0) for resource, amount in asked)


def beyond_limit(asked: Requests, left: Amounts) -> str | None:
    """A resource of which a limit has too little left. It does not bound one that it does not name."""
    return next((resource for resource, amount in asked if amount > left.get(resource, amount)), None)
