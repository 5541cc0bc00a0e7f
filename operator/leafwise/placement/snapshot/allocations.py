"""A claim is what one pod, real or foreseen, takes of its node and its leaves.

Its tenure says for how long, and a view says which tenures an asker must respect. Reserved room, borrowing,
holds and "will it fit once those have gone?" are all that one mechanism.
"""

import math
from functools import cache
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.wiring import EVERY_FABRIC, NetworkUse

# Tenures are plain bits, because enum.Flag is slow on the hottest path.
Kinds = int
SERVICE = 1  # runs with no end in sight, like a server
NON_PREEMPTIBLE = 2  # a job, which will end
PREEMPTIBLE = 4  # a preemptible job
TERMINATING = 8  # terminating
RESERVED = 16  # room for inference, which preemptible work may borrow
NOMINATED = 32  # promised to work that is about to start
HELD = 64  # gathered for the first gang in line
OWN = 128  # pods of the gang that is being placed, which count under every view

STAYING = SERVICE | NON_PREEMPTIBLE | PREEMPTIBLE
PRESENT = STAYING | TERMINATING
PASSING = NON_PREEMPTIBLE | PREEMPTIBLE | TERMINATING
SERVING = SERVICE | RESERVED | NOMINATED

# A pod fits under a view when it fits beside each of its sets of tenures. A borrower and the room that it
# borrows never stand in one set, since they never need the node at the same time.
AllocationMask = tuple[Kinds, ...]
EMPTY_CLUSTER: AllocationMask = (0,)
AS_IT_IS: AllocationMask = (PRESENT,)
FOR_PREEMPTIBLE: AllocationMask = (PRESENT, STAYING | NOMINATED)
FOR_RESERVATIONS: AllocationMask = (SERVICE | NON_PREEMPTIBLE | RESERVED | NOMINATED,)
IGNORING_HOLDS: AllocationMask = (*FOR_PREEMPTIBLE, *FOR_RESERVATIONS)
FOR_NON_PREEMPTIBLE: AllocationMask = (*FOR_PREEMPTIBLE, FOR_RESERVATIONS[0] | HELD)


@cache
def without(mask: AllocationMask, kinds: Kinds) -> AllocationMask:
    """The view once claims of these tenures have gone. A set that another contains adds nothing."""
    sets = dict.fromkeys(each & ~kinds for each in mask)
    return tuple(each for each in sets if not any(each != other and each & other == each for other in sets))


class Allocation(NamedTuple):
    node: str
    requirements: PodRequirements
    ref: str
    """Whose it is, as a person would name it: `TrainingJob team/pretrain`."""
    kind: Kinds = NON_PREEMPTIBLE
    traffic_class: TrafficClass = TrafficClass.LIGHT
    use: NetworkUse = EVERY_FABRIC
    ends_at: float = math.inf


OPPOSITE = {TrafficClass.BULK: TrafficClass.LATENCY, TrafficClass.LATENCY: TrafficClass.BULK}
