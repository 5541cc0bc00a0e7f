"""The states of a gang, the moves between them, and the Step that describes one move.

    (none) -> Waiting -> Reserved -> Releasing -> Bound -> Ended
                 ^          |            |          |        ^
                 +------ Aborting <------+----------+--------+

A gang whose pods exist before it is admitted has nothing to wait for in Reserved, and skips it. One whose
pods are all created pinned has nothing to ungate, and skips Releasing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState, PlacementSpec
from leafwise.placement.pending.reasons import clipped
from leafwise.placement.result import Eviction, Move
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import timestamp
from leafwise.workload.actions import Action, Request
from leafwise.workload.observation import Observation

WAITING, RESERVED, RELEASING = GangState.WAITING, GangState.RESERVED, GangState.RELEASING
BOUND, ABORTING, ENDED = GangState.BOUND, GangState.ABORTING, GangState.ENDED

TRANSITIONS: Mapping[GangState | None, tuple[GangState, ...]] = {
    None: (WAITING, RESERVED, RELEASING, BOUND, ABORTING),
    WAITING: (RESERVED, RELEASING, BOUND),
    RESERVED: (RELEASING, BOUND, ABORTING, ENDED),
    RELEASING: (BOUND, ABORTING, ENDED),
    BOUND: (WAITING, ABORTING, ENDED),
    ABORTING: (WAITING, ENDED),
    ENDED: (WAITING,),
}
"""From each state, the others that a gang can go to. None stands for having no Placement."""


class Decision(NamedTuple):
    """What the last plan says of one workload."""

    start: tuple[str, ...] = ()
    """A node for each rank that asked."""
    nominated: tuple[str, ...] | None = None
    """The nodes to keep for it, where they differ from those that it has on record."""
    eviction: Eviction | None = None
    footprint: NetworkUse | None = None
    """What goes with `start` or `nominated`, for a gang that could have had either every rail or fewer."""
    replicas: Mapping[str, tuple[str, ...]] = {}
    """For each template of a service, the nodes of the replicas that can start."""
    footprints: Mapping[str, NetworkUse] = {}
    """For each of those whose NICs Leafwise chooses, the rails that the planner has chosen."""
    moves: Sequence[Move] = ()
    called_off: Sequence[str] = ()
    """The leaving replicas that are to stay after all."""
    overtakes: str | None = None
    """With `start` or `nominated`, the gang of another team that it must give way to."""
    joiner: int = 0
    """Which of the demand's `joiners` all this is about, counted from 1. With 0 it is about its `gang`."""
    is_held_back: bool = False
    """Whether an admitted gang's pods are not to be made yet, because too many others are on their way."""
    is_moving: bool = False
    """Whether pods are still being made or bound for a starting gang, or for those ahead of it."""


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True, kw_only=True)
class Step:
    """What to do for one workload now.

    It has a change of the Placement or actions, never both: an action follows only from a Placement that is
    already stored. So a decision is durable before its first pod is ungated, and the operator can die
    between any two writes.
    """

    save: PlacementSpec | None = None
    only_if: Request | None = None
    """The Placement is saved only once this has succeeded."""
    discard: bool = False
    """Delete the Placement."""
    actions: Sequence[Action] = ()
    events: Sequence[Event] = ()
    """With `save`, they are sent once it is stored."""
    avoid: frozenset[str] = field(default_factory=frozenset)
    """Nodes on which kube-scheduler refused its pods, to keep it from for a while."""
    bound_after: float | None = None
    """Seconds from its admission, when it has just been bound whole."""
    wake_at: float = math.inf


def changed(seen: Observation, now: float, **changes: Any) -> PlacementSpec:
    """The gang's Placement with these changes. One that it does not have yet starts from its counters."""
    workload = seen.workload
    if seen.placement:
        spec = seen.placement.spec
    else:
        spec = PlacementSpec(
            state=WAITING,
            traffic_class=TrafficClass.LIGHT,
            since=timestamp(workload.queued_since),
            digest=workload.digest,
            attempt=workload.counters.attempt,
            restarts=workload.counters.restarts,
            runtime_seconds=workload.counters.runtime_seconds,
        )
    state = changes.get("state", spec.state)
    if state is not spec.state:
        assert state in TRANSITIONS[seen.state], f"{seen.state} to {state}"
        changes.setdefault("since", timestamp(now))
        if state in (WAITING, ENDED):
            changes["pins"] = None
    if changes.get("nodes", spec.nodes) != spec.nodes:
        changes.setdefault("pins", None)
    if "message" in changes:
        changes["message"] = clipped(changes["message"])
    return spec.model_copy(update=changes)
