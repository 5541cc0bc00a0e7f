"""A ResourceSlice, kept by column.

Nodes of one model publish the same values but for a few serial numbers. So a column of values is stored once
for all of them, and a selector is evaluated once for the columns that it names.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import NamedTuple, Self, TypeVar

from leafwise.api.base import Json
from leafwise.placement.fit.requirements import Taint
from leafwise.records.objects import Record, identity

T = TypeVar("T")

Column = tuple[str, ...]
"""One value for each device: a letter for its type, and its text. It is "" for a device that has none."""

ATTRIBUTES, CAPACITY = "attributes", "capacity"
UNKNOWN_TYPE = "?"
_TYPES = {"string": "s", "int": "i", "bool": "b", "version": "v"}
# With any of these, a device is not simply free or allocated.
_NOT_COUNTED = {
    "consumesCounters": "is partitionable",
    "allowMultipleAllocations": "can be shared by capacity",
    "nodeAllocatableResources": "takes the node's CPU or memory",
    "nodeAllocatableResourceMappings": "takes the node's CPU or memory",
}


class Field(NamedTuple):
    """The name of a column, as a selector reaches it: `device.PART[DOMAIN].NAME`."""

    part: str
    domain: str
    name: str

    @classmethod
    def of(cls, qualified: str, driver: str = "", part: str = ATTRIBUTES) -> "Field":
        domain, _, name = qualified.rpartition("/")
        return _field(part, domain or driver, name)


_field = lru_cache(maxsize=4096)(Field)


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice(Record):
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    node: str
    """Empty if its devices are not those of one node."""
    names: tuple[str, ...]
    columns: Mapping[Field, Column]
    taints: tuple[tuple[int, Taint], ...]
    """Each with the index of its device."""
    not_counted: tuple[tuple[int, str], ...]
    """The index of each device that Leafwise cannot count, and why, worded to follow its name."""

    @classmethod
    def read(cls, raw: Json) -> Self:
        spec = raw["spec"]
        driver, devices, node = intern(spec["driver"]), spec.get("devices") or (), spec.get("nodeName", "")
        values: dict[Field, list[str]] = {}
        for index, device in enumerate(devices):
            for part in (ATTRIBUTES, CAPACITY):
                for name, value in (device.get(part) or {}).items():
                    column = values.setdefault(Field.of(name, driver, part), [""] * len(devices))
                    column[index] = "q" + str(value["value"]) if part == CAPACITY else _tagged(value)
        return cls(
            **identity(raw),
            driver=driver,
            pool=intern(spec["pool"]["name"]),
            generation=spec["pool"].get("generation", 0),
            slices_in_pool=spec["pool"]["resourceSliceCount"],
            node=intern(node),
            names=stored_once(tuple(each["name"] for each in devices)),
            columns={field: stored_once(tuple(column)) for field, column in values.items()},
            taints=tuple(
                (index, read_taint(each))
                for index, device in enumerate(devices)
                for each in device.get("taints") or ()
                if keeps_off(each)
            ),
            not_counted=tuple(
                (index, why)
                for index, device in enumerate(devices)
                for key, why in _NOT_COUNTED.items()
                if device.get(key)
            ),
        )

    def text(self, field: Field, index: int) -> str:
        """A device's value without its type, or ""."""
        column = self.columns.get(field)
        return column[index][1:] if column else ""


def keeps_off(taint: Json) -> bool:
    return taint.get("effect") in ("NoSchedule", "NoExecute")


def read_taint(raw: Json) -> Taint:
    return Taint(raw["key"], raw.get("value", ""), raw["effect"])


def _tagged(attribute: Json) -> str:
    return next((tag + str(attribute[key]) for key, tag in _TYPES.items() if key in attribute), UNKNOWN_TYPE)


def stored_once(value: T) -> T:
    """One object for all values that are equal."""
    known: T = _interned(value)  # type: ignore[assignment]
    return known


@lru_cache(maxsize=4096, typed=True)
def _interned(value: tuple[object, ...]) -> tuple[object, ...]:
    return value
