"""A PriorityClass, which gives a job its place in the queue until a dry run has shown its pod."""

from dataclasses import dataclass
from typing import Self

from leafwise.api.base import Json
from leafwise.records.objects import Record, identity


@dataclass(frozen=True, slots=True, kw_only=True)
class PriorityClass(Record):
    value: int
    is_default: bool

    @classmethod
    def read(cls, raw: Json) -> Self:
        return cls(**identity(raw), value=int(raw["value"]), is_default=bool(raw.get("globalDefault")))
