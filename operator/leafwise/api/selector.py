"""A Kubernetes label selector."""

from collections.abc import Mapping
from typing import Literal

from pydantic import ConfigDict, Field

from leafwise.api.base import Model, rules


class Expression(Model):
    """One test of a label."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values, and Exists and DoesNotExist take none",
            )
        )
    )

    key: str
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """The test."""
    values: tuple[str, ...] | None = None
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    """All of its parts must hold. An empty one selects everything."""

    match_labels: dict[str, str] | None = None
    """Labels that must have these values."""
    match_expressions: tuple[Expression, ...] | None = Field(default=None, json_schema_extra={"maxItems": 64})
    """Tests that must pass."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in (self.match_labels or {}).items()) and all(
            each.matches(labels) for each in self.match_expressions or ()
        )
