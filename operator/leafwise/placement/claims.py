"""A claim is what one pod, real or foreseen, takes of its node and its leaves.

Its tenure says for how long, and a view says which tenures an asker must respect. Reserved room, borrowing,
holds and "will it fit once those have gone?" are all that one mechanism.
"""

import math
from functools import cache
from typing import NamedTuple

from leafwise.api.network import TrafficClass
from leafwise.placement.fit import Shape
from leafwise.placement.wiring import EVERY_FABRIC, NetworkUse

# Tenures are plain bits, because enum.Flag is slow on the hottest path.
Tenures = int
STANDING = 1  # runs with no end in sight, like a server
FIRM = 2  # a job, which will end
BORROWED = 4  # a preemptible job
LEAVING = 8  # terminating
RESERVED = 16  # room for inference, which preemptible work may borrow
KEPT = 32  # promised to work that is about to start
HELD = 64  # gathered for the first gang in line
OWN = 128  # pods of the gang that is being placed, which count under every view

STAYING = STANDING | FIRM | BORROWED
PRESENT = STAYING | LEAVING
PASSING = FIRM | BORROWED | LEAVING
SERVING = STANDING | RESERVED | KEPT

# A pod fits under a view when it fits beside each of its sets of tenures. A borrower and the room that it
# borrows never stand in one set, since they never need the node at the same time.
View = tuple[Tenures, ...]
EMPTY_CLUSTER: View = (0,)
AS_IT_IS: View = (PRESENT,)
FOR_BORROWERS: View = (PRESENT, STAYING | KEPT)
FOR_ROOM: View = (STANDING | FIRM | RESERVED | KEPT,)
IGNORING_HOLDS: View = (*FOR_BORROWERS, *FOR_ROOM)
FOR_FIRM_WORK: View = (*FOR_BORROWERS, FOR_ROOM[0] | HELD)


@cache
def without(view: View, tenures: Tenures) -> View:
    """The view once claims of these tenures have gone. A set that another contains adds nothing."""
    sets = dict.fromkeys(each & ~tenures for each in view)
    return tuple(each for each in sets if not any(each != other and each & other == each for other in sets))


class Claim(NamedTuple):
    node: str
    shape: Shape
    work: str
    """Whose it is, as a person would name it: `TrainingJob team/pretrain`."""
    tenure: Tenures = FIRM
    traffic_class: TrafficClass = TrafficClass.LIGHT
    use: NetworkUse = EVERY_FABRIC
    ends_at: float = math.inf


OPPOSITE = {TrafficClass.BULK: TrafficClass.LATENCY, TrafficClass.LATENCY: TrafficClass.BULK}
