"""The record of a replica's move, which is on its pods alone."""

import math
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.placement.inputs import Gain
from leafwise.records.objects import seconds
from leafwise.records.pods import Pod

MOVABLE_KINDS = ("InferenceJob", "Deployment")


class Replacement(NamedTuple):
    """What a pod that was made for a move says of it."""

    replaces: str
    """The uid of the replica that goes."""
    gain: Gain
    for_ref: str

    def annotations(self) -> dict[str, str]:
        purpose = f"{self.gain} {self.for_ref}".strip()
        return {names.REPLACES_ANNOTATION: self.replaces, names.PURPOSE_ANNOTATION: purpose}


def replacement_of(pod: Pod) -> Replacement | None:
    gain, _, for_ref = pod.annotations.get(names.PURPOSE_ANNOTATION, "").partition(" ")
    try:
        return Replacement(pod.annotations[names.REPLACES_ANNOTATION], Gain(gain), for_ref)
    except (KeyError, ValueError):
        return None


def stands_in_for(pod: Pod) -> WorkloadRef | None:
    """The service of a replacement that no ReplicaSet has yet. It is always of the pod's own namespace."""
    if pod.owner or names.STAND_IN_ANNOTATION not in pod.annotations:
        return None
    kind, _, name = pod.annotations[names.STAND_IN_ANNOTATION].partition("/")
    return workload_ref(kind, pod.namespace, name) if kind in MOVABLE_KINDS and name else None


def moved_at(pod: Pod) -> float:
    """When it came by a move, or when a move of it was last given up."""
    try:
        return seconds(pod.annotations[names.MOVED_AT_ANNOTATION])
    except (KeyError, OverflowError, ValueError):
        return -math.inf
