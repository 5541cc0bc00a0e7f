"""Allocations: what one pod, existing or planned, takes of its node and its leaves.

An allocation's kind says how long it lasts, and an allocation mask says which kinds a pod being placed must
respect. That one mechanism gives reservations, their use by preemptible jobs, holds, and the check "will it
fit once those pods are gone?".
"""

import math
from enum import IntEnum
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.fit.constraints import PodIdentity
from leafwise.placement.fit.devices import Held
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse

# Allocation kinds are plain bits, because enum.Flag is slow on the hottest path.
Kinds = int
SERVICE = 1  # runs with no end in sight, like a server
NON_PREEMPTIBLE = 2  # a job that will end, and cannot be evicted for a reservation
PREEMPTIBLE = 4  # a preemptible job
TERMINATING = 8  # a pod that is being deleted or evicted
RESERVED = 16  # capacity reserved for inference, which preemptible jobs may use meanwhile
NOMINATED = 32  # set aside for a workload that is about to start
HELD = 64  # held for the gang at the head of the queue
OWN = 128  # pods of the gang that is being placed, which count under every mask

STAYING = SERVICE | NON_PREEMPTIBLE | PREEMPTIBLE
PRESENT = STAYING | TERMINATING
PASSING = NON_PREEMPTIBLE | PREEMPTIBLE | TERMINATING
SERVING = SERVICE | RESERVED | NOMINATED

# A mask is a tuple of sets of kinds, and a pod must fit beside the allocations of each set. Preemptible jobs
# and reservations are never in the same set, since they never need the node at the same time.
AllocationMask = tuple[Kinds, ...]
EMPTY_CLUSTER: AllocationMask = (0,)
AS_IT_IS: AllocationMask = (PRESENT,)
FOR_PREEMPTIBLE: AllocationMask = (PRESENT, STAYING | NOMINATED)
FOR_RESERVATIONS: AllocationMask = (SERVICE | NON_PREEMPTIBLE | RESERVED | NOMINATED,)
IGNORING_HOLDS: AllocationMask = (*FOR_PREEMPTIBLE, *FOR_RESERVATIONS)
FOR_NON_PREEMPTIBLE: AllocationMask = (*FOR_PREEMPTIBLE, FOR_RESERVATIONS[0] | HELD)


@cache
def without(mask: AllocationMask, kinds: Kinds) -> AllocationMask:
    """The mask that ignores allocations of these kinds.

    Sets contained in another are dropped as redundant.
    """
    sets = dict.fromkeys(each & ~kinds for each in mask)
    return tuple(each for each in sets if not any(each != other and each & other == each for other in sets))


@cache
def any_kind(mask: AllocationMask) -> Kinds:
    """The kinds that are in any of its sets."""
    return reduce(or_, mask)


class Removal(IntEnum):
    """Whether a pod can be evicted by itself, and what then becomes of its replacement."""

    NEVER = 0
    REPLICA = 1
    """Its replacement waits at Leafwise's gate."""
    UNPLACED = 2
    """Leafwise did not place it, and its replacement goes straight to kube-scheduler."""


class Standing(NamedTuple):
    """What preemption needs to know of a pod that exists."""

    name: str
    priority: int
    removal: Removal
    started: float = 0
    is_ready: bool = True
    grace_seconds: float = 0


class Allocation(NamedTuple):
    """The resources and leaves that one pod, existing or planned, takes on one node."""

    node: str
    requirements: PodRequirements
    ref: str
    """The readable name of the workload that owns it: `TrainingJob team/pretrain`."""
    kind: Kinds = NON_PREEMPTIBLE
    traffic_class: TrafficClass = TrafficClass.LIGHT
    use: NetworkUse = EVERY_FABRIC
    ends_at: float = math.inf
    pod: PodIdentity | None = None
    """What the selectors of other pods see of it."""
    is_deleted: bool = False
    """Whether its pod has a deletionTimestamp. One that is stuck like that is not of the kind TERMINATING."""
    standing: Standing | None = None
    held: Held | None = None
    """Its DRA devices, once it has them. Until then it may get any that suit it."""


OPPOSITE = {TrafficClass.BULK: TrafficClass.LATENCY, TrafficClass.LATENCY: TrafficClass.BULK}
