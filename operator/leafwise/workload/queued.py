"""Short cuts for gangs that only wait and have nothing made for them yet, of which there can be thousands."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from leafwise.api.ref import WorkloadRef
from leafwise.records.constraints import identity_from
from leafwise.workload.assessment import Assessment
from leafwise.workload.model import Workload
from leafwise.workload.observation import Memory, Observation
from leafwise.workload.ranks import Rank
from leafwise.workload.templates import marks_of

_OWN = ("ref", "created", "queued_since", "subject", "placement_metadata", "empty_since")
_FROM_THE_SPEC = ("options", "roster")
_WORKLOAD, _MEMORY = (
    attrgetter(*(each.name for each in fields(kind) if each.name not in (*_OWN, *_FROM_THE_SPEC)))
    for kind in (Workload, Memory)
)


class _NeededRanks(Sequence[Rank]):
    """They are worked out again if they are ever used."""

    __slots__ = ("_seen",)

    def __init__(self, seen: Observation) -> None:
        self._seen = seen

    def __len__(self) -> int:
        return len(self._seen.needed)

    def __getitem__(self, index: Any) -> Any:
        return self._seen.needed[index]


def without_ranks(assessment: Assessment) -> Assessment:
    """The same assessment in less memory, if its gang only waits. The ranks are most of it."""
    seen, demand = assessment.seen, assessment.demand
    if seen.workload.spec_key is None or demand.gang is None:
        return assessment
    seen = replace(seen)  # Without its cached properties.
    demand.ranks = _NeededRanks(seen)
    return replace(assessment, seen=seen)


class _Original(NamedTuple):
    given: object
    assessment: Assessment


class Twins:
    """Assesses waiting gangs by copying from one that differs only in its name and age.

    It does not notice changes in the cache or in the look-ups' answers, so it must not outlive either.
    """

    def __init__(self) -> None:
        self._originals: dict[Hashable, _Original] = {}

    def offer(self, assessment: Assessment, memory: Memory) -> None:
        """`memory` is what it was assessed with."""
        seen, demand = assessment.seen, assessment.demand
        is_settled = demand.gang and not demand.unconfirmed and demand.wake_at == math.inf
        if is_settled and _can_have_twins(seen):
            self._originals[_key(seen)] = _Original(_given(seen, memory), assessment)

    def original_of(self, seen: Observation, memory: Memory) -> WorkloadRef | None:
        original = self._originals.get(_key(seen)) if _can_have_twins(seen) else None
        return original.assessment.seen.ref if original and original.given == _given(seen, memory) else None

    def assess(self, seen: Observation, memory: Memory) -> Assessment:
        """For a gang that has an original."""
        original, workload = self._originals[_key(seen)].assessment, seen.workload
        assert original.demand.gang is not None
        assert workload.roster is not None
        (pods,) = workload.roster.pod_sets
        identity = identity_from(seen.ref.namespace, marks_of(pods.template or {})[0])
        gang = replace(
            original.demand.gang,
            ref=seen.ref,
            created=workload.created,
            waiting_since=max(workload.queued_since, 0),
            identities=(identity,) * original.demand.gang.size,
        )
        demand = replace(original.demand, gang=gang, ranks=_NeededRanks(seen))
        memory = replace(original.memory, empty_since=min(memory.empty_since, seen.now))
        return replace(original, seen=seen, demand=demand, memory=memory)


def _can_have_twins(seen: Observation) -> bool:
    return seen.workload.spec_key is not None and not seen.cluster.avoided_by(seen.ref)


def _key(seen: Observation) -> Hashable:
    return seen.ref.namespace, seen.workload.spec_key, seen.workload.has_queued


def _given(seen: Observation, memory: Memory) -> object:
    return _WORKLOAD(seen.workload), _MEMORY(memory)
