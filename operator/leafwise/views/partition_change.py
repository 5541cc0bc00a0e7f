"""The partition to advise on a cluster whose running pods may rely on the one that they started under."""

from leafwise.api.network import TrafficClass
from leafwise.api.partition import Lane, Partition, Separation
from leafwise.controllers.fabric.partition import partitioned, proposals, verdicts
from leafwise.placement.pending.reasons import rails_in_words
from leafwise.views.report import Report


def with_means(report: Report, means: Separation) -> Partition:
    """The policy's partition with this means set up. Of the other, only what cannot work is taken out."""
    graphs, current = report.wiring.graphs, report.partition
    broken = {each for each, verdict in verdicts(graphs, current).items() if verdict.holds is False}
    rails = _rails_in_use(report) or (() if Separation.RAIL in broken else current.latency_rails)
    lanes = None if Separation.LANE in broken else current.lanes
    proposed = proposals(graphs)[means][0]
    return Partition(latency_rails=rails or proposed.latency_rails, lanes=lanes or proposed.lanes)


def has_pods_in_lanes(report: Report) -> bool:
    return any(
        allocation.use.lane in (Lane.BULK, Lane.LATENCY)
        for workload in report.workloads.values()
        for allocation in workload.allocations
    )


def partition_problem(report: Report) -> str | None:
    """Sentences on what is wrong with the policy's partition, if anything is."""
    condition = partitioned(report.wiring.graphs, report.partition)
    if condition and not condition.holds:
        status = "Unknown" if condition.holds is None else "False"
        return f"The PlacementPolicy has Partitioned={status} ({condition.reason}): {condition.message}"
    unknown = sorted(rail for rail in report.partition.latency_rails if rail >= report.wiring.devices.rails)
    if unknown:
        return f"The policy's partition.latencyRails has {rails_in_words(unknown)}, which no Fabric has."
    return None


def _rails_in_use(report: Report) -> tuple[int, ...]:
    """The latency rails that the narrowed pods started under. Empty unless all agree, and those can work."""
    count = report.wiring.devices.rails
    found = {
        each.use.rails if each.traffic_class is TrafficClass.LATENCY else each.use.given_up(count)
        for workload in report.workloads.values()
        for each in workload.allocations
        if each.use.narrowed and each.traffic_class is not TrafficClass.LIGHT
    }
    if len(found) != 1:
        return ()
    rails = found.pop()
    verdict = partitioned(report.wiring.graphs, Partition(latency_rails=rails))
    return rails if verdict and verdict.holds else ()
