"""The Fabric: how nodes are cabled to switches.

The schema refuses what one entry or one list can show to be wrong. What needs the hostlists expanded or the
switches walked is beyond CEL's budget, and is checked by ``leafwise.fabric.graph``.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from leafwise.api.base import Condition, Model, conditions_field, rules
from leafwise.api.network import MAX_RAILS, Role
from leafwise.api.traffic import Performance

MAX_NAME_LENGTH = 253
MAX_HOSTLIST_LENGTH = 65_536
MAX_WIRING_ENTRIES = 10_000
MAX_SWITCHES = 20_000
MAX_UNMATCHED_LISTED = 20
MAX_FINDINGS_LISTED = 50
MAX_RATIOS_LISTED = 10
MAX_MESSAGE_LENGTH = 1024

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Gbps = Annotated[int, Field(ge=0, le=1_000_000)]
LabelKey = Annotated[
    str,
    Field(
        max_length=317,
        pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$",
    ),
]


class Transport(StrEnum):
    INFINIBAND = "InfiniBand"
    ROCE = "RoCE"
    ETHERNET = "Ethernet"


class WiringEntry(Model):
    """Nodes that are cabled alike."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.leaves.exists(leaf, size(leaf) > 0)", "at least one port must be cabled to a leaf"),
            (
                "!has(self.rails) || size(self.rails) == size(self.leaves)",
                "leaves must have one item for each of this entry's rails",
            ),
            (
                "!has(self.portGbps) || size(self.portGbps) == size(self.leaves)",
                "portGbps must have one item for each leaf",
            ),
        )
    )

    nodes: str = Field(min_length=1, max_length=MAX_HOSTLIST_LENGTH)
    """A hostlist, such as `gpu-[01-04,07],login`. A host matches a Node whatever its letter case, and with
    or without its domain."""
    leaves: tuple[Name, ...] = Field(min_length=1, max_length=MAX_RAILS)
    """The switch on each rail, in order. An empty string is a port that is not cabled."""
    rails: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=MAX_RAILS)
    """These nodes' device on each rail, where it differs from the Fabric's `rails`."""
    port_gbps: tuple[Gbps, ...] | None = Field(default=None, min_length=1, max_length=MAX_RAILS)
    """These nodes' rate on each rail, where it differs from `linkGbps`. 0 means unknown or not cabled."""


class SwitchSpec(Model):
    """A switch, or a group of equal-cost switches, and what lies above it."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.parent) || self.parent != self.name", "a switch cannot be its own parent")
        )
    )

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """A leaf of the wiring, or the parent of another switch."""
    parent: str | None = Field(default=None, min_length=1, max_length=MAX_NAME_LENGTH)
    """The next tier up. One name stands for a whole group of equal-cost switches."""
    uplink_gbps: int | None = Field(default=None, ge=1, le=1_000_000_000)
    """The capacity of all links to the parent together, in Gb/s. Unset means not oversubscribed."""


class Preset(StrEnum):
    TOPOGRAPH = "topograph"
    GKE = "gke"
    EKS = "eks"
    AKS = "aks"
    OCI = "oci"
    COREWEAVE = "coreweave"
    NEBIUS = "nebius"


class NodeLabels(Model):
    """Topology labels that the nodes have already."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.preset) != has(self.leaf)", "give either a preset or the leaf's label key"),
            ("!has(self.spine) || has(self.leaf)", "spine goes with leaf, not with a preset"),
        )
    )

    preset: Preset | None = None
    """The cloud or tool that sets the labels."""
    leaf: LabelKey | None = None
    """The key of the label that names a node's leaf."""
    spine: LabelKey | None = None
    """The key of the label that names the tier above."""


class Agent(Model):
    """The LinkReports that `leafwise agent` writes."""

    devices: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=MAX_RAILS)
    """The ports that are on this fabric, as shell patterns such as `mlx5_[0-3]`. The default is those in
    `rails`, or else every port of the Fabric's `transport`."""


class Discovery(Model):
    """Where the operator learns the wiring."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.nodeLabels) != has(self.agent)", "give either nodeLabels or agent")
        )
    )

    node_labels: NodeLabels | None = None
    agent: Agent | None = None


class FabricSpec(Model):
    """How one network is cabled."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.wiring) != has(self.discovery)", "give either wiring or discovery"),
            (
                "!has(self.rails) || !has(self.wiring) || "
                "self.wiring.all(w, has(w.rails) || size(w.leaves) == size(self.rails))",
                'each wiring entry needs one leaf for each rail: write "" for a port that is not cabled, '
                "and repeat a top-of-rack switch",
            ),
        )
    )

    role: Role = Role.COMPUTE
    """What the network carries. A node is on at most one Fabric of each role."""
    transport: Transport | None = None
    """The link technology."""
    link_gbps: int | None = Field(default=None, ge=1, le=1_000_000)
    """The rate of one node port, in Gb/s."""
    rails: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=MAX_RAILS)
    """The usual device on each rail, in order, such as `mlx5_0`."""
    rail_gpus: tuple[Name, ...] | None = Field(default=None, min_length=1, max_length=MAX_RAILS)
    """The GPU beside each rail's NIC, in order, by its PCI bus ID or its name in the ResourceSlice.
    `align-devices` needs it on nodes where the GPU and the NIC have different PCIe roots."""
    wiring: tuple[WiringEntry, ...] = Field(default=(), min_length=1, max_length=MAX_WIRING_ENTRIES)
    """Which nodes are cabled to which leaves. A node appears in one entry only."""
    discovery: Discovery | None = None
    """A source from which the operator learns the wiring, in place of `wiring`. The operator never writes to
    `spec`."""
    switches: tuple[SwitchSpec, ...] | None = Field(
        default=None,
        max_length=MAX_SWITCHES,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """The tiers above the leaves. A leaf that is not listed is under one common spine, and is not
    oversubscribed. With `discovery`, an item here replaces what was discovered of that switch."""
    performance: Performance | None = None
    """How fast collectives run on this fabric, for the traffic model."""


class Finding(Model):
    """Something in the wiring that is probably a mistake."""

    type: str
    """SwappedRails, WrongGroup, WrongLeaf, MissingPort, SlowLink, NarrowLink, ShortOfUplinks or
    AmbiguousHost."""
    host: Name | None = None
    """The host, unless the finding is about a switch."""
    port: Name | None = None
    """The host's device, or `rail N` where the wiring names none."""
    leaf: Name | None = None
    """The switch that the port is on, or that the finding is about."""
    expected_leaf: Name | None = None
    """The leaf on which the host's neighbours have this port."""
    message: str = Field(max_length=MAX_MESSAGE_LENGTH)
    """A human-readable description of the finding."""


class Oversubscription(Model):
    """The leaves that are oversubscribed alike."""

    ratio: str
    """Host capacity to uplink capacity, such as `2:1`."""
    leaf_count: int
    """How many leaves have this ratio."""
    leaves: tuple[Name, ...] = Field(max_length=MAX_UNMATCHED_LISTED)
    """The first 20 of them."""


class DegradedLink(Model):
    """A port that Prometheus shows to be unwell."""

    node: Name | None = None
    """The node whose port it is. Unset for a leaf's uplink."""
    port: Name
    """The node's device, or the leaf's port."""
    leaf: Name | None = None
    """The leaf that it is cabled to or belongs to, where that is known."""
    reason: str
    """Down, Flapping, Errors or BelowRate."""
    avoided: bool
    """Whether new pods avoid the link's nodes. It is false for further links once a quarter of the nodes are
    avoided."""


class FabricStatus(Model):
    """What the operator made of the wiring."""

    hosts: int | None = None
    """How many hosts the wiring names."""
    nodes: int | None = None
    """How many Nodes match a host."""
    leaf_groups: int | None = None
    """How many leaf groups the wiring has."""
    leaves: int | None = None
    """How many switches have a host cabled to them."""
    rails: int | None = None
    """How many rails the fabric has."""
    unmatched_host_count: int | None = None
    """How many hosts match no Node."""
    unmatched_hosts: tuple[Name, ...] | None = Field(default=None, max_length=MAX_UNMATCHED_LISTED)
    """The first 20 hosts that match no Node."""
    unmatched_node_count: int | None = None
    """How many Nodes match no host."""
    unmatched_nodes: tuple[Name, ...] | None = Field(default=None, max_length=MAX_UNMATCHED_LISTED)
    """The first 20 Nodes that match no host."""
    finding_count: int | None = None
    """How many findings the audit has."""
    findings: tuple[Finding, ...] | None = Field(default=None, max_length=MAX_FINDINGS_LISTED)
    """Up to 50 findings, with some of every type."""
    oversubscription: tuple[Oversubscription, ...] | None = Field(default=None, max_length=MAX_RATIOS_LISTED)
    """The 10 worst ratios above 1:1."""
    degraded_link_count: int | None = None
    """How many links are degraded. Unset without Prometheus."""
    degraded_links: tuple[DegradedLink, ...] | None = Field(default=None, max_length=MAX_UNMATCHED_LISTED)
    """The first 20 of them."""
    conditions: tuple[Condition, ...] = conditions_field()
    """`Ready`: the wiring is valid and in use. `WellCabled`: the audit has no finding. `Current`, with
    `discovery`: the source still reports every node. `IsolationAffordable`, on a Compute fabric: one replica
    would close less than a quarter of the cluster's GPUs to bulk training."""
