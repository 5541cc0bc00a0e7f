"""The LinkReport: what one node's agent sees at the far end of its cables. It is named after the Node."""

from pydantic import Field

from leafwise.api.base import Model
from leafwise.api.fabric import MAX_MESSAGE_LENGTH, MAX_NAME_LENGTH, Gbps, Name, Transport
from leafwise.api.fields import Timestamp

MAX_PORTS = 128
MAX_UPLINKS = 256


class Port(Model):
    """One cable, from the node's end."""

    device: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """The node's name for the port, such as `mlx5_0` or `ens1np0`."""
    transport: Transport
    """RoCE is an Ethernet port that has an RDMA device."""
    leaf: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """The switch's name, or its ID where it has none."""
    leaf_id: Name = ""
    """The switch's GUID or chassis ID, which distinguishes switches that have the same name."""
    gbps: Gbps | None = None
    """The link's rate."""
    lanes: int | None = Field(default=None, ge=1, le=64)
    """The link's width, on InfiniBand."""
    uplinks: tuple[Name, ...] | None = Field(default=None, max_length=MAX_UPLINKS)
    """The switches that the leaf is cabled to, on InfiniBand."""
    uplink_gbps: int | None = Field(default=None, ge=1, le=1_000_000_000)
    """The capacity of those cables together."""
    lost_at: Timestamp | None = None
    """Since when the port has shown no switch. The other fields are then the last known."""


class LinkReportSpec(Model):
    """What one node's agent sees."""

    ports: tuple[Port, ...] = Field(
        default=(),
        max_length=MAX_PORTS,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["device"]},
    )
    """The ports that are, or were, cabled to a switch."""
    problem: str | None = Field(default=None, max_length=MAX_MESSAGE_LENGTH)
    """What kept the agent from seeing more."""
    stale_at: Timestamp
    """A running agent writes again before this time."""
