"""What every record has, and a record that keeps a whole object."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Self

from leafwise.api.base import Json
from leafwise.records.resources import Resource

Key = tuple[str, str]
"""Namespace and name."""


class OwnerReference(NamedTuple):
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    namespace: str
    name: str
    uid: str
    version: int

    @property
    def key(self) -> Key:
        return (self.namespace, self.name)


def identity(raw: Json) -> Json:
    """The arguments that every Record takes."""
    metadata = raw["metadata"]
    return {
        "namespace": metadata.get("namespace", ""),
        "name": metadata["name"],
        "uid": metadata["uid"],
        "version": int(metadata["resourceVersion"]),
    }


def controller_of(metadata: Json) -> OwnerReference | None:
    for each in metadata.get("ownerReferences") or ():
        if each.get("controller"):
            return OwnerReference(each["kind"], each["name"], each["uid"])
    return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Object(Record):
    """For kinds that are few enough to keep whole."""

    generation: int
    created: float
    deleting: bool
    owner: OwnerReference | None
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Json
    status: Json

    @classmethod
    def read(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        annotations = metadata.get("annotations") or {}
        return cls(
            **identity(raw),
            generation=metadata.get("generation", 0),
            created=seconds(metadata["creationTimestamp"]),
            deleting="deletionTimestamp" in metadata,
            owner=controller_of(metadata),
            labels=metadata.get("labels") or {},
            annotations={key: value for key, value in annotations.items() if "leafwise.dev/" in key},
            spec=raw.get("spec") or {},
            status=raw.get("status") or {},
        )

    def owns(self, other: "Object") -> bool:
        return other.owner is not None and other.owner.uid == self.uid

    def condition(self, kind: str) -> Json:
        """Empty when there is none."""
        return next((each for each in self.status.get("conditions", ()) if each["type"] == kind), {})

    def holds(self, kind: str) -> bool:
        return self.condition(kind).get("status") == "True"


def reference(resource: Resource, record: Record) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind, "name": record.name, "uid": record.uid}


def owned_metadata(resource: Resource, owner: Record, name: str) -> Json:
    controller = {**reference(resource, owner), "controller": True, "blockOwnerDeletion": True}
    return {"namespace": owner.namespace, "name": name, "ownerReferences": [controller]}


def work_name(kind: str, key: Key) -> str:
    return f"{kind} {key[0]}/{key[1]}"


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
