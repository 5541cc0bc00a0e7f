"""The words that fabrics and workloads share."""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from leafwise.api.base import Model, rules

MAX_RAILS = 64


class Role(StrEnum):
    COMPUTE = "Compute"
    STORAGE = "Storage"
    FRONTEND = "Frontend"


class TrafficClass(StrEnum):
    LATENCY = "Latency"
    BULK = "Bulk"
    LIGHT = "Light"


class Network(Model):
    """The fabrics and rails that a workload's traffic uses."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.rails) || !has(self.roles) || 'Compute' in self.roles",
                "rails are those of the Compute fabric, so roles must include Compute",
            )
        )
    )

    roles: tuple[Role, ...] | None = Field(
        default=None, min_length=1, max_length=3, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """The fabrics, by role. Training defaults to Compute, inference to every fabric that its node is on."""
    rails: tuple[Annotated[int, Field(ge=0, lt=MAX_RAILS)], ...] | None = Field(
        default=None, min_length=1, max_length=MAX_RAILS, json_schema_extra={"x-kubernetes-list-type": "set"}
    )
    """Rails of the Compute fabric, counted from 0. The default is all of them."""
