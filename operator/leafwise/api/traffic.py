"""What a job sends, how fast a fabric carries it, and what the traffic model makes of the two."""

from enum import StrEnum

from pydantic import Field

from leafwise.api.base import Model


class Collective(StrEnum):
    ALL_REDUCE = "AllReduce"
    ALL_GATHER = "AllGather"
    REDUCE_SCATTER = "ReduceScatter"
    ALL_TO_ALL = "AllToAll"


class Routing(StrEnum):
    ADAPTIVE = "Adaptive"
    ECMP = "ECMP"


class Performance(Model):
    """What the traffic model needs beyond the wiring. What is left out is assumed from the transport."""

    node_gbps: float | None = Field(default=None, ge=0.001, le=100_000_000)
    """What one node achieves in a collective over all its rails, in Gb/s. `leafwise calibrate` fits it."""
    hop_microseconds: float | None = Field(default=None, ge=0, le=10_000_000)
    """The latency of one step of a collective from node to node. `leafwise calibrate` fits it."""
    routing: Routing | None = None
    """Adaptive spreads traffic evenly over a switch's uplinks; ECMP hashes each flow onto one. The default is
    Adaptive on InfiniBand and ECMP elsewhere."""
    in_network_reduction: bool | None = None
    """The switches sum an all-reduce themselves, as with SHARP."""
