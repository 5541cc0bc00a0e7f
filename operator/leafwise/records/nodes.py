"""A Node, cut down to what placement needs."""

from collections.abc import Collection
from dataclasses import dataclass
from sys import intern
from typing import Self

from leafwise.api.base import Json
from leafwise.placement.fit.gpus import count_accelerators
from leafwise.placement.fit.requirements import Node, Taint
from leafwise.records.gpus import read_gpus
from leafwise.records.objects import Record, identity
from leafwise.records.requirements import amounts


def interned(strings: dict[str, str] | None) -> dict[str, str]:
    return {intern(key): intern(value) for key, value in (strings or {}).items()}


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeRecord(Record):
    node: Node
    addresses: tuple[str, ...] = ()

    @classmethod
    def read(cls, raw: Json, accelerators: Collection[str]) -> Self:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        allocatable = amounts(status.get("allocatable"))
        labels = interned(raw["metadata"].get("labels"))
        gpus = read_gpus(labels, allocatable, accelerators)
        taints = [
            Taint(each["key"], each.get("value", ""), each["effect"]) for each in spec.get("taints") or ()
        ]
        node = Node(
            name=intern(raw["metadata"]["name"]),
            allocatable=allocatable,
            accelerators=count_accelerators(allocatable, accelerators),
            gpu_type=gpus.type,
            gpu_sharing=gpus.sharing,
            miscounted=gpus.miscounted,
            labels=labels,
            taints=tuple(each for each in taints if each.effect != "PreferNoSchedule"),
            soft_taints=tuple(each for each in taints if each.effect == "PreferNoSchedule"),
            cordoned=spec.get("unschedulable", False),
            ready=all(c["status"] == "True" for c in status.get("conditions") or () if c["type"] == "Ready"),
        )
        addresses = tuple(each["address"] for each in status.get("addresses") or ())
        return cls(**identity(raw), node=node, addresses=addresses)
