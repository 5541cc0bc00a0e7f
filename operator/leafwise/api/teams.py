"""Teams: how the PlacementPolicy shares the accelerators out, and what its status says of each team."""

from typing import Annotated

from pydantic import ConfigDict, Field, WithJsonSchema

from leafwise.api.base import Model, rules
from leafwise.api.fields import Timestamp
from leafwise.api.selector import LabelSelector

MAX_TEAMS = 200
MAX_RESOURCES = 16
NO_TEAM = "(no team)"
"""The name under which the namespaces that no team selects are counted. No team can have it."""

# A string is accepted because ResourceQuotas and pods are written that way.
_Count = Annotated[
    int,
    Field(ge=0),
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 9,
            "pattern": "^[0-9]+$",
            **rules(("int(self) >= 0 && int(self) < 1000000000", "must be a number of accelerators")),
        }
    ),
]


class Team(Model):
    """Namespaces that share one part of the accelerators."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.limit) || !has(self.guaranteed) || self.limit.all(name,"
                " !(name in self.guaranteed) || int(self.guaranteed[name]) <= int(self.limit[name]))",
                "limit must be at least guaranteed",
            )
        )
    )

    name: str = Field(max_length=63, pattern=r"^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$")
    """The team's name in statuses, reports and metrics."""
    namespace_selector: LabelSelector
    """The team's namespaces. A namespace that several teams select belongs to the first."""
    guaranteed: dict[str, _Count] = Field(default_factory=dict, max_length=MAX_RESOURCES)
    """The accelerators that the team can always reclaim, by resource, such as nvidia.com/gpu."""
    limit: dict[str, _Count] = Field(default_factory=dict, max_length=MAX_RESOURCES)
    """The most that the team may use and reserve. A resource that is left out has no limit."""
    weight: int = Field(default=1, ge=1, le=1_000_000)
    """The team's relative share of the accelerators that are not in use under a guarantee."""


class TeamStatus(Model):
    """What one team has, and has had. Amounts are accelerators by resource."""

    name: str
    """The team, or "(no team)" for the namespaces that none selects."""
    guaranteed: dict[str, int] | None = None
    """Its guarantee. It is less than the spec's while the guarantees add up to more than the cluster has."""
    used: dict[str, int] | None = None
    """What its pods have or are about to get, and what is reserved for its services."""
    reserved: dict[str, int] | None = None
    """The part of `used` that is reserved."""
    borrowed: dict[str, int] | None = None
    """The part of `used` that is beyond its guarantee."""
    waiting: dict[str, int] | None = None
    """What its waiting work asks for."""
    waiting_workloads: int = 0
    """How many of its workloads wait for accelerators."""
    waiting_since: Timestamp | None = None
    """When its longest-waiting job began to wait."""
    accelerator_hours: float = 0
    """`used`, summed over the time that an operator has run since the team was added."""
    borrowed_hours: float = 0
    """`borrowed`, summed likewise."""
    waiting_hours: float = 0
    """`waitingWorkloads`, summed likewise."""
    recently_borrowed: float = 0
    """The average of `borrowed`, with a half-life of 6 hours. It affects the queue order."""
