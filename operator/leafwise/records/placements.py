"""A gang's Placement, as it is stored or is about to be."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from leafwise.api.placement import GangState, PlacementSpec
from leafwise.records.objects import Object, seconds

STARTING = (GangState.RESERVED, GangState.RELEASING)
ADMITTED = (*STARTING, GangState.BOUND)

_FIRST_BACKOFF_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 300


@dataclass(frozen=True)
class Placement:
    spec: PlacementSpec
    owner_uid: str = ""
    """Only a TrainingJob's has an owner."""
    stored: Object | None = None
    """None when it is not in the cluster: it is still being created, or someone has deleted it."""

    @classmethod
    def read(cls, stored: Object) -> Self:
        return cls(
            PlacementSpec.model_validate(stored.spec), stored.owner.uid if stored.owner else "", stored
        )

    @cached_property
    def since(self) -> float:
        return seconds(self.spec.since)

    @cached_property
    def deadline(self) -> float:
        return seconds(self.spec.deadline) if self.spec.deadline else math.inf

    @property
    def retry_at(self) -> float:
        """The end of its back-off. The first abort is retried at once, and each later one waits longer."""
        if self.spec.aborts < 2:
            return 0
        pause = _FIRST_BACKOFF_SECONDS * 2 ** min(self.spec.aborts - 2, 10)
        return self.since + float(min(pause, _LONGEST_BACKOFF_SECONDS))
