"""The ways to keep the classes apart inside one leaf group, and how much of that a service needs."""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field, model_validator

from leafwise.api.base import Model, rules
from leafwise.api.network import MAX_RAILS

_ONE_MARK = "give a serviceLevel, a trafficClass or both"
_SAME_MARKS = "latency and bulk must set the same fields"
_TOLD_APART = "latency and bulk must differ in serviceLevel, or in the upper six bits of trafficClass"


class Separation(StrEnum):
    """How far a service is kept from bulk traffic, strongest first."""

    LEAF_GROUP = "LeafGroup"
    RAIL = "Rail"
    LANE = "Lane"
    NONE = "None"


class Lane(StrEnum):
    """The part of each Compute leaf that a pod keeps to. A pod that has none takes the whole leaf."""

    BULK = "Bulk"
    LATENCY = "Latency"
    UNPROTECTED = "Unprotected"


class LaneMarks(Model):
    """What the packets of one class carry, so that the switches can tell them apart."""

    model_config = ConfigDict(
        json_schema_extra=rules(("has(self.serviceLevel) || has(self.trafficClass)", _ONE_MARK))
    )

    service_level: int | None = Field(default=None, ge=0, le=15)
    """For InfiniBand."""
    traffic_class: int | None = Field(default=None, ge=0, le=255)
    """For RoCE: the whole byte, which is four times the DSCP plus the two ECN bits."""

    @property
    def dscp(self) -> int | None:
        return None if self.traffic_class is None else self.traffic_class >> 2


class Lanes(Model):
    """The packet marks by which the switches forward `latency` traffic ahead of `bulk`. Leafwise cannot
    configure or check the switches. `leafwise lanes` prints the settings that they need."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.latency.serviceLevel) == has(self.bulk.serviceLevel)"
                " && has(self.latency.trafficClass) == has(self.bulk.trafficClass)",
                _SAME_MARKS,
            ),
            (
                "(has(self.latency.serviceLevel) && has(self.bulk.serviceLevel)"
                " && self.latency.serviceLevel != self.bulk.serviceLevel)"
                " || (has(self.latency.trafficClass) && has(self.bulk.trafficClass)"
                " && self.latency.trafficClass / 4 != self.bulk.trafficClass / 4)",
                _TOLD_APART,
            ),
        )
    )

    latency: LaneMarks
    """The marks of latency pods."""
    bulk: LaneMarks
    """The marks of bulk and light pods."""

    @model_validator(mode="after")
    def _can_be_told_apart(self) -> "Lanes":
        """Repeats the CRD's rules, for a policy that is read from a file."""
        latency, bulk = ((each.service_level, each.dscp) for each in (self.latency, self.bulk))
        if (None, None) in (latency, bulk):
            raise ValueError(_ONE_MARK)
        if [mark is None for mark in latency] != [mark is None for mark in bulk]:
            raise ValueError(_SAME_MARKS)
        if latency == bulk:
            raise ValueError(_TOLD_APART)
        return self


class Partition(Model):
    """Ways to keep the classes apart inside one leaf group. They apply to new pods only."""

    latency_rails: tuple[Annotated[int, Field(ge=0, lt=MAX_RAILS)], ...] = Field(
        default=(), max_length=MAX_RAILS, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """Latency replicas use only these rails of the Compute fabric, counted from 0. A bulk gang in the same
    leaf group uses only the other rails."""
    lanes: Lanes | None = None

    @property
    def is_set(self) -> bool:
        return bool(self.latency_rails or self.lanes)

    def split(self, rail_count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The rails of replicas, and those of the gangs beside them. Both are empty unless each gets some."""
        latency = tuple(rail for rail in range(rail_count) if rail in self.latency_rails)
        bulk = tuple(rail for rail in range(rail_count) if rail not in self.latency_rails)
        return (latency, bulk) if latency and bulk else ((), ())
