"""Whether a partition works on a fabric, and the warning that one is needed."""

from dataclasses import replace

import pytest

from leafwise.api.fabric import FabricSpec
from leafwise.api.partition import Partition, Separation
from leafwise.api.policy import PlacementPolicySpec
from leafwise.controllers.fabric.affordability import affordability
from leafwise.controllers.fabric.partition import partitioned, proposals
from leafwise.fabric.graph import build_graph
from tests.support.jobs import edit, policy, says, wire

LEVELS = {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}
CLASSES = {"latency": {"trafficClass": 138}, "bulk": {"trafficClass": 106}}
ONE_LEVEL = {name: marks | {"serviceLevel": 3} for name, marks in CLASSES.items()}
ONE_DSCP = {
    "latency": {"serviceLevel": 0, "trafficClass": 104},
    "bulk": {"serviceLevel": 1, "trafficClass": 106},
}


def fabric(leaves="0123", groups="a", **spec):
    """Groups of four nodes. Rails with the same character in `leaves` share a leaf."""
    wiring = [{"nodes": f"{each}[1-4]", "leaves": [each + leaf for leaf in leaves]} for each in groups]
    rails = [f"mlx5_{rail}" for rail in range(len(leaves))]
    spec = {"transport": "InfiniBand", "rails": rails, "wiring": wiring} | spec
    return build_graph("compute", FabricSpec.model_validate(spec))


@pytest.mark.parametrize(
    ("graph", "partition", "holds", "reason", "words"),
    [
        (fabric(), {"latencyRails": [3]}, True, "ByRail", "keep to rail 3"),
        (fabric(), {"latencyRails": [3, 9]}, True, "ByRail", "no rail 9"),
        (fabric(), {"latencyRails": [7]}, False, "UnknownRail", "set it to [3]"),
        (fabric(), {"latencyRails": [0, 1, 2, 3]}, False, "NoRailLeft", "set it to [3]"),
        (fabric("0"), {"latencyRails": [0]}, False, "NoRailLeft", "use partition.lanes"),
        (fabric(rails=None), {"latencyRails": [3]}, False, "DevicesUnnamed", "spec.rails"),
        (fabric("0000"), {"latencyRails": [3]}, False, "RailsShareLeaves", "use partition.lanes"),
        (fabric("0011"), {"latencyRails": [3]}, False, "RailsShareLeaves", "latencyRails to [2, 3]"),
        (fabric("0011"), {"latencyRails": [2, 3]}, True, "ByRail", "rails 2, 3"),
        (fabric(role="Storage"), {"latencyRails": [3]}, False, "FabricMissing", "leafwise discover"),
        (fabric(), {"lanes": LEVELS}, True, "ByLane", "cannot set or check a switch"),
        (fabric(), {"lanes": CLASSES}, False, "MarkMissing", "serviceLevel"),
        (fabric(), {"lanes": ONE_LEVEL}, False, "MarksAlike", "serviceLevel"),
        (fabric(transport="RoCE"), {"lanes": ONE_LEVEL}, True, "ByLane", ""),
        (fabric(transport="RoCE"), {"lanes": LEVELS}, False, "MarkMissing", "trafficClass"),
        (fabric(transport="RoCE"), {"lanes": ONE_DSCP}, False, "MarksAlike", "upper six bits"),
        (fabric(transport="Ethernet"), {"lanes": CLASSES}, False, "NoRdma", "InfiniBand or RoCE"),
        (fabric(transport=None), {"lanes": LEVELS}, True, "ByLane", "Set spec.transport"),
        (fabric(transport=None, rails=None), {"lanes": LEVELS}, None, "TransportUnknown", "spec.transport"),
        (fabric(), {"latencyRails": [3], "lanes": CLASSES}, False, "MarkMissing", ""),
    ],
)
def test_a_partition_that_cannot_work_says_why_and_what_would(graph, partition, holds, reason, words):
    found = partitioned([graph], Partition.model_validate(partition))
    assert (found.holds, found.reason) == (holds, reason) and words in found.message, found


def test_one_stray_cable_does_not_fail_the_rails():
    wiring = [{"nodes": "a[1-3]", "leaves": ["a0", "a1"]}, {"nodes": "a4", "leaves": ["a1", "a0"]}]
    assert partitioned([fabric("01", wiring=wiring)], Partition(latency_rails=(1,))).holds


@pytest.mark.parametrize(
    ("leaves", "rails"), [("0123", (3,)), ("0122", (1,)), ("0101", (1, 3)), ("00", None)]
)
def test_the_proposal_is_the_fewest_rails_with_leaves_of_their_own(leaves, rails):
    partition, verdict = proposals([fabric(leaves)])[Separation.RAIL]
    assert (partition.latency_rails if verdict.holds else None) == rails


@pytest.mark.parametrize(
    ("graph", "spec", "reason", "words"),
    [
        (fabric(groups="abcd"), {}, "LargeLeafGroup", "32 of the cluster's 128 GPUs (25%)"),
        (fabric(groups="abcde"), {}, "SmallLeafGroups", "20%"),
        (fabric(), {}, "LargeLeafGroup", "partition.latencyRails to [3], or partition.lanes"),
        (fabric("00"), {}, "LargeLeafGroup", "Set the PlacementPolicy's partition.lanes."),
        (fabric("00", transport="Ethernet"), {}, "LargeLeafGroup", "none works"),
        (fabric("00"), {"partition": {"latencyRails": [1]}}, "LargeLeafGroup", "top-of-rack"),
        (fabric("00"), {"partition": {"lanes": LEVELS}}, "Partitioned", ""),
        (fabric(), {"isolation": "Preferred"}, "SharingAllowed", ""),
    ],
)
def test_the_warning_starts_at_a_quarter_and_names_a_fix_that_works(graph, spec, reason, words):
    gpus = dict.fromkeys(graph.attachments, 8) | {"cpu": 0}
    found = affordability(graph, gpus, PlacementPolicySpec.model_validate(spec))
    assert (found.holds, found.reason) == (reason != "LargeLeafGroup", reason) and words in found.message, (
        found
    )


def test_both_conditions_follow_the_policy_and_the_fabric(cluster, operator):
    def shows(affordable, reason):
        says(cluster, "Fabric", "compute", "IsolationAffordable", affordable)
        says(cluster, "PlacementPolicy", "default", "Partitioned", reason)

    wire(cluster, 2, 2)
    says(cluster, "Fabric", "compute", "IsolationAffordable", "LargeLeafGroup", "16 of the cluster's 32")
    cluster.apply(policy(partition={"latencyRails": [1]}))
    shows("Partitioned", "ByRail")
    edit(cluster, "Fabric", "compute", rails=None)
    shows("LargeLeafGroup", "DevicesUnnamed")
    cluster.wait_for(lambda: cluster.list("Event", namespace="default", fields="reason=DevicesUnnamed"))
    edit(cluster, "Fabric", "compute", transport="RoCE")
    edit(cluster, "PlacementPolicy", "default", partition={"latencyRails": None, "lanes": CLASSES})
    shows("Partitioned", "ByLane")
    edit(cluster, "Fabric", "compute", transport="InfiniBand")
    shows("LargeLeafGroup", "MarkMissing")

    edit(cluster, "PlacementPolicy", "default", partition=None)
    cluster.wait_for(
        lambda: (
            {each["type"] for each in cluster.get("PlacementPolicy", "default")["status"]["conditions"]}
            == {"Ready", "Isolated"}
        )
    )
    cluster.add_nodes(["elsewhere"], gpus=64)
    says(cluster, "Fabric", "compute", "IsolationAffordable", "SmallLeafGroups")


def test_unnamed_devices_get_only_the_fix_that_applies():
    def fix(graph):
        return partitioned([graph], Partition(latency_rails=(1,))).message.partition("on each rail: ")[2]

    own = [{"nodes": "a[1-4]", "leaves": ["a0", "a1"], "rails": ["HCA-1", "HCA-2"]}]
    assert fix(fabric(rails=None)) == "list them in its spec.rails, such as mlx5_0."
    assert fix(fabric("01", wiring=own)).startswith("list them in the rails of each entry")
    assert fix(replace(fabric(rails=None), is_discovered=True)).startswith("write out its spec.wiring")
