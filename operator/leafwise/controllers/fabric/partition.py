"""Whether a partition can work on the Compute fabrics, and which one would.

The statuses, `explain` and `advise` all ask here, so that none suggests what another would call broken.
"""

from collections.abc import Iterator, Sequence

from leafwise.api.fabric import Transport
from leafwise.api.network import Role
from leafwise.api.partition import LaneMarks, Lanes, Partition, Separation
from leafwise.fabric.devices import DeviceKind, compute_devices, device_kind, lane_problem
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.kinds import host_kinds
from leafwise.placement.pending.reasons import counted, listed, rails_in_words
from leafwise.workload.conditions import Condition

PARTITIONED = "Partitioned"

# Unmarked traffic has service level 0, so that goes to bulk. The traffic classes are DSCP 34 and 26, with an
# ECN bit.
USUAL_LANES = Lanes(
    latency=LaneMarks(service_level=1, traffic_class=138), bulk=LaneMarks(service_level=0, traffic_class=106)
)
_NO_FABRIC = Condition(
    PARTITIONED,
    False,
    "FabricMissing",
    "There is no Compute fabric that is Ready: fix it, or apply the output of `leafwise discover`.",
)


def compute_graphs(graphs: Sequence[FabricGraph]) -> list[FabricGraph]:
    return [graph for graph in graphs if graph.role is Role.COMPUTE]


def partitioned(graphs: Sequence[FabricGraph], partition: Partition) -> Condition | None:
    """The PlacementPolicy's condition, which holds if all of the partition works. None without one."""
    found = list(verdicts(graphs, partition).values())
    failing = [each for each in found if each.holds is False] or [each for each in found if not each.holds]
    if failing:
        return failing[0]._replace(message=" ".join(dict.fromkeys(each.message for each in failing)))
    return found[-1]._replace(message=" ".join(each.message for each in found)) if found else None


def verdicts(graphs: Sequence[FabricGraph], partition: Partition) -> dict[Separation, Condition]:
    """For each means that the partition sets up, whether it works on every Compute fabric."""
    compute, found = compute_graphs(graphs), {}
    if partition.latency_rails:
        found[Separation.RAIL] = _of_rails(compute, partition) if compute else _NO_FABRIC
    if partition.lanes:
        found[Separation.LANE] = _of_lanes(compute, partition.lanes) if compute else _NO_FABRIC
    return found


def proposals(graphs: Sequence[FabricGraph]) -> dict[Separation, tuple[Partition, Condition]]:
    """For each means, the partition that suits these fabrics best, and whether even that works."""
    compute = compute_graphs(graphs)
    partitions = {
        Separation.RAIL: Partition(latency_rails=_fewest_rails(compute)),
        Separation.LANE: Partition(lanes=_lanes_for(compute)),
    }
    found = {means: (each, verdicts(compute, each)[means]) for means, each in partitions.items()}
    if compute and compute_devices(compute).rails == 1:
        one_rail = Condition(PARTITIONED, False, "NoRailLeft", "The Compute fabric has only one rail.")
        found[Separation.RAIL] = (partitions[Separation.RAIL], one_rail)
    return found


def _of_rails(compute: Sequence[FabricGraph], partition: Partition) -> Condition:
    def broken(reason: str, text: str) -> Condition:
        return Condition(PARTITIONED, False, reason, text)

    devices = compute_devices(compute)
    latency, bulk = partition.split(devices.rails)
    has = f"the Compute fabric has {counted(devices.rails, 'rail')}, counted from 0"
    fix = f"set it to {list(_fewest_rails(compute))}" if devices.rails > 1 else "use partition.lanes instead"
    if min(partition.latency_rails) >= devices.rails:
        return broken("UnknownRail", f"partition.latencyRails names no rail that exists, as {has}: {fix}.")
    if not latency:
        return broken("NoRailLeft", f"partition.latencyRails leaves bulk gangs no rail, as {has}: {fix}.")
    for graph in compute:
        cablings = _cablings(graph)
        for leaves in cablings:
            both = _on(leaves, latency) & _on(leaves, bulk)
            if both:
                better = _fewest_rails(compute)
                works = not any(_on(each, better) & _off(each, better) for each in cablings)
                fix = f"set partition.latencyRails to {list(better)}" if works else "use partition.lanes"
                return broken(
                    "RailsShareLeaves",
                    f"On Fabric {graph.name}, leaf {min(both)} carries {rails_in_words(latency)} and other "
                    f"rails too, as a top-of-rack switch does, so rails keep nothing apart: {fix}.",
                )
        if not any(_on(leaves, latency) for leaves in cablings):
            text = f"Fabric {graph.name} has no cable on {rails_in_words(latency)}"
            return broken("UnknownRail", f"{text}: name another in partition.latencyRails.")
    if devices.problem:
        return broken("DevicesUnnamed", f"Pods cannot be kept to their rails, because {devices.problem}.")
    text = f"New replicas keep to {rails_in_words(latency)}, and bulk gangs beside them to the others."
    unknown = sorted(set(partition.latency_rails) - set(latency))
    if unknown:
        text += f" There is no {rails_in_words(unknown)}."
    return Condition(PARTITIONED, True, "ByRail", text)


def _of_lanes(compute: Sequence[FabricGraph], lanes: Lanes) -> Condition:
    for graph in compute:
        problem = lane_problem(lanes, graph.transport) if graph.transport else None
        if problem:
            return Condition(PARTITIONED, False, problem[0], f"Fabric {graph.name} {problem[1]}.")
    unstated = [graph for graph in compute if graph.transport is None]
    if any(device_kind(graph) is not DeviceKind.RDMA for graph in unstated):
        text = (
            f"Lanes need InfiniBand or RoCE, and Fabric {listed(graph.name for graph in unstated)} does not "
            "say what it is: set its spec.transport."
        )
        return Condition(PARTITIONED, None, "TransportUnknown", text)
    text = (
        "New pods get the marks of their lanes. Leafwise cannot set or check a switch: `leafwise lanes` "
        "prints the settings that it assumes."
    )
    if unstated and any(lane_problem(lanes, each) for each in (Transport.INFINIBAND, Transport.ROCE)):
        text += f" Set spec.transport of Fabric {unstated[0].name}, to have it checked that they suit it."
    return Condition(PARTITIONED, True, "ByLane", text)


def _cablings(graph: FabricGraph) -> list[Sequence[str]]:
    """How the leaf groups of compute nodes are meant to be cabled. One stray cable is the audit's matter."""
    regular = host_kinds(graph.attachments.values()).regular
    groups = {each.group for each in graph.attachments.values() if each.host in regular}
    return [graph.group_leaves[group] for group in sorted(groups)]


def _on(leaves: Sequence[str], rails: Sequence[int]) -> set[str]:
    return {leaf for rail, leaf in enumerate(leaves) if leaf and rail in rails}


def _off(leaves: Sequence[str], rails: Sequence[int]) -> set[str]:
    return {leaf for rail, leaf in enumerate(leaves) if leaf and rail not in rails}


def _fewest_rails(compute: Sequence[FabricGraph]) -> tuple[int, ...]:
    """The fewest rails that have their leaves to themselves, in as many groups as can be. Else the last."""
    cablings = [leaves for graph in compute for leaves in _cablings(graph)]
    count = max(map(len, cablings), default=1)
    bundles = {rail: frozenset({rail}) for rail in range(count)}
    for rails in set(_rails_of_each_leaf(cablings)):
        joined = frozenset().union(*(bundles[rail] for rail in rails))
        bundles |= dict.fromkeys(joined, joined)
    choices = {tuple(sorted(each)) for each in bundles.values()}
    choices = {rails for rails in choices if any(_off(leaves, rails) for leaves in cablings)}

    def cost(rails: tuple[int, ...]) -> tuple[int, int, int]:
        return sum(not _on(leaves, rails) for leaves in cablings), len(rails), -rails[-1]

    return min(choices, key=cost, default=(count - 1,))


def _rails_of_each_leaf(cablings: Sequence[Sequence[str]]) -> Iterator[tuple[int, ...]]:
    for leaves in cablings:
        for name in set(leaves) - {""}:
            yield tuple(rail for rail, leaf in enumerate(leaves) if leaf == name)


def _lanes_for(compute: Sequence[FabricGraph]) -> Lanes:
    """The usual marks, without those that no fabric's transport goes by."""
    unused = {
        frozenset({Transport.INFINIBAND}): {"traffic_class": None},
        frozenset({Transport.ROCE}): {"service_level": None},
    }
    transports = {graph.transport for graph in compute}
    update = next((fields for only, fields in unused.items() if only == transports), {})
    return Lanes(
        latency=USUAL_LANES.latency.model_copy(update=update), bulk=USUAL_LANES.bulk.model_copy(update=update)
    )
