"""The base of all cached records, a generic record for whole objects, and helpers for object metadata."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

import orjson

from leafwise.api.base import Json
from leafwise.records.bounds import LAST_MOMENT, is_too_deep, pruned
from leafwise.records.resources import Resource

Key = tuple[str, str]
"""Namespace and name."""

_MOST_SHARED_BYTES = 16_384


class OwnerReference(NamedTuple):
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """The identity and resourceVersion of a cached Kubernetes object."""

    namespace: str
    name: str
    uid: str
    version: int

    @property
    def key(self) -> Key:
        return (self.namespace, self.name)


def identity(raw: Json) -> Json:
    """The constructor arguments that every Record takes, from an object's metadata."""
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
    """An object with its whole spec and status, for kinds that are few enough."""

    generation: int
    created: float
    deleting: bool
    owner: OwnerReference | None
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Json
    status: Json
    too_deep: bool = False
    """Whether its spec was nested deeper than the limit, and has been cut off there."""

    @classmethod
    def read(cls, raw: Json) -> Self:
        metadata = raw["metadata"]
        annotations = metadata.get("annotations") or {}
        spec = raw.get("spec") or {}
        too_deep = is_too_deep(spec)
        return cls(
            **identity(raw),
            generation=metadata.get("generation", 0),
            created=seconds(metadata["creationTimestamp"]),
            deleting="deletionTimestamp" in metadata,
            owner=controller_of(metadata),
            labels=metadata.get("labels") or {},
            annotations={key: value for key, value in annotations.items() if "leafwise.dev/" in key},
            spec=pruned(spec) if too_deep else spec,
            too_deep=too_deep,
            status=raw.get("status") or {},
        )

    @classmethod
    def read_sharing(cls, raw: Json) -> Self:
        """For a kind of which thousands are alike. Equal fields of their specs and statuses are kept once."""
        parts = {part: raw.get(part) or {} for part in ("spec", "status")}
        return cls.read(
            raw | {part: {key: _shared(value) for key, value in its.items()} for part, its in parts.items()}
        )

    def owns(self, other: "Object") -> bool:
        return other.owner is not None and other.owner.uid == self.uid

    def condition(self, kind: str) -> Json:
        """The status condition of this type, or an empty dict."""
        return next((each for each in self.status.get("conditions") or () if each.get("type") == kind), {})

    def holds(self, kind: str) -> bool:
        """Whether the status condition of this type is True."""
        return self.condition(kind).get("status") == "True"


def _shared(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:  # It is too deep.
        return value
    return _decoded(text.decode()) if len(text) <= _MOST_SHARED_BYTES else value


@lru_cache(maxsize=1024)
def _decoded(text: str) -> Any:
    """It is keyed by a string, since the bytes from orjson take kilobytes however short they are."""
    return orjson.loads(text)


def reference(resource: Resource, record: Record) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind, "name": record.name, "uid": record.uid}


def owned_metadata(resource: Resource, owner: Record, name: str) -> Json:
    """The metadata of a new object in the owner's namespace, with `owner` as its controller."""
    controller = {**reference(resource, owner), "controller": True, "blockOwnerDeletion": True}
    return {"namespace": owner.namespace, "name": name, "ownerReferences": [controller]}


def digest(value: object) -> str:
    """A short hash of some JSON. It is stored on objects, so it must never change."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def seconds(timestamp: str) -> float:
    """Parses a timestamp to seconds since the epoch.

    A five-digit year, which a long grace period can give a pod's deletion, counts as LAST_MOMENT.
    """
    year = timestamp.partition("-")[0]
    if len(year) > 4 and year.isdecimal():
        return LAST_MOMENT
    return datetime.fromisoformat(timestamp).timestamp()


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(min(max(moment, 0), LAST_MOMENT), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
