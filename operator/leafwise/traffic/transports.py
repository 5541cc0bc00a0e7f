"""What is assumed of each transport until a Fabric says otherwise. docs/traffic.md gives the sources."""

import math
from typing import NamedTuple

from leafwise.api.fabric import Transport
from leafwise.api.traffic import Routing

BYTES_PER_GIGABIT = 1e9 / 8


class Assumptions(NamedTuple):
    efficiency: float
    """The share of a link's rate that is payload."""
    port_ceiling_gbps: float
    """What the host can push through one port, however fast that is."""
    hop_microseconds: float
    routing: Routing


ASSUMED = {
    Transport.INFINIBAND: Assumptions(0.93, math.inf, 18, Routing.ADAPTIVE),
    Transport.ROCE: Assumptions(0.90, math.inf, 18, Routing.ECMP),
    Transport.ETHERNET: Assumptions(0.95, 25, 40, Routing.ECMP),
}
