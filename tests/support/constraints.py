"""Spread constraints and inter-pod affinity as a manifest has them, kept short for tests."""

from collections.abc import Sequence
from typing import Any

from leafwise.sandbox import Json

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def term(key: str, app: str, **fields: Any) -> Json:
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def spread(key: str, app: str, **fields: Any) -> Json:
    return term(key, app, **{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields})


def affinity(near: Sequence[Json] = (), anti: Sequence[Json] = ()) -> Json:
    kinds = {"podAffinity": near, "podAntiAffinity": anti}
    return {kind: {REQUIRED: list(terms)} for kind, terms in kinds.items() if terms}
