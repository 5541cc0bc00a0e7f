"""What a job sends, how fast a fabric carries it, and what the traffic model makes of the two."""

import re
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from leafwise.api.base import Model, rules
from leafwise.api.fields import Duration

_BYTES = r"^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i|[eE][+]?[0-9]{1,2})?$"
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}

ByteCount = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 32,
            "pattern": _BYTES,
            **rules(
                (
                    "isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1'))"
                    " && !quantity(string(self)).isGreaterThan(quantity('1Pi'))",
                    "must be a number of bytes from 1 to 1Pi, such as 28Gi",
                )
            ),
        }
    ),
]


class Collective(StrEnum):
    ALL_REDUCE = "AllReduce"
    ALL_GATHER = "AllGather"
    REDUCE_SCATTER = "ReduceScatter"
    ALL_TO_ALL = "AllToAll"


class Communicators(StrEnum):
    PER_JOB = "PerJob"
    PER_GPU = "PerGPU"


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
    nvlink_gbps: float | None = Field(default=None, ge=0.001, le=100_000_000)
    """What one GPU achieves in a collective inside an NVLink domain, in Gb/s. The default is that of an NVL72
    rack. `leafwise calibrate` fits it."""
    nvlink_hop_microseconds: float | None = Field(default=None, ge=0, le=10_000_000)
    """The latency of one step of a collective inside an NVLink domain. `leafwise calibrate` fits it."""


class Traffic(Model):
    """What the job sends."""

    traffic_class: Literal["Auto", "Bulk"] = Field(default="Auto", alias="class")
    """Auto makes a gang of two or more workers bulk when it asks for enough accelerators in all."""
    collective: Collective | None = None
    """What the workers do with their data in each step. The default is AllReduce."""
    communicators: Communicators | None = None
    """PerJob, the default, is one collective over all of a node's GPUs. PerGPU is one for each GPU of a node,
    as with tensor parallelism inside it. A PerGPU job slows down far more when it gives up a rail."""
    bytes_per_step: ByteCount | None = None
    """One rank's whole buffer, as nccl-tests counts its size: for data parallelism, the gradients. With it,
    the status shows a prediction."""
    compute_per_step: Duration | None = None
    """The time of a step that is not spent on the collective. Without it, the job counts as always
    sending."""


class Prediction(Model):
    """The traffic model's estimate for the nodes that the job has. It is not a measurement."""

    collective_time: str
    """The time of one collective, if those of the jobs that share its links run at the same moment."""
    best_collective_time: str
    """Its time on as many fully cabled nodes of one leaf group, with no link shared. They are split evenly
    over as many NVLink domains as the job has."""
    slowdown_percent: int
    """How much longer collectiveTime is than bestCollectiveTime."""
    step_time: str
    """collectiveTime plus computePerStep."""


def duration_seconds(duration: str) -> float:
    parts = re.findall(r"([0-9.]+)(ns|us|ms|s|m|h)", duration)
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)


def duration_text(seconds: float) -> str:
    """Three significant digits, so that a status is not written again for a change that nobody would see."""
    rounded = float(f"{seconds:.3g}")
    unit = next((unit for unit in ("s", "ms", "us") if rounded >= _SECONDS_IN[unit]), "s")
    return f"{rounded / _SECONDS_IN[unit]:.2f}".rstrip("0").rstrip(".") + unit
