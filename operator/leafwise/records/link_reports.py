"""A LinkReport, as the operator keeps it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import orjson

from leafwise.api.base import Json
from leafwise.api.link_report import Port
from leafwise.records.objects import Record, identity, seconds


@lru_cache(maxsize=8192)
def _port(text: bytes) -> Port:
    """The nodes of a leaf report it alike, with all its uplinks, so they share one copy."""
    return Port.model_validate_json(text)


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkReport(Record):
    ports: tuple[Port, ...]
    problem: str
    stale_at: float

    @classmethod
    def read(cls, raw: Json) -> Self:
        spec = raw["spec"]
        return cls(
            **identity(raw),
            ports=tuple(_port(orjson.dumps(port)) for port in spec.get("ports") or ()),
            problem=spec.get("problem", ""),
            stale_at=seconds(spec["staleAt"]),
        )
