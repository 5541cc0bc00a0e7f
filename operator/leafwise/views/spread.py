"""How a set of pods is spread over the fabric, and how that compares with the best placement."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.training import Level, TrainingJobSpec
from leafwise.fabric.hostlist import compress
from leafwise.placement.demands import Gang, PodSet
from leafwise.placement.snapshot.allocations import EMPTY_CLUSTER, FOR_NON_PREEMPTIBLE, FOR_PREEMPTIBLE
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.placement.topology.gangs import place_gang
from leafwise.records.requirements import full_requirements
from leafwise.views.report import Report, WorkloadReport
from leafwise.workload.nvlink import splits_evenly


def spread(report: Report, nodes: Sequence[str], use: NetworkUse) -> Json:
    """The pods' leaf groups, spines and ring crossings.

    `nodes` has one entry for each pod, in rank order where they have ranks.
    """
    reaches = [report.wiring.site(node).reach(use) for node in nodes]
    members: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node, reach in zip(nodes, reaches, strict=True):
        members[reach.spine, reach.group].append(node)
    ring = [reach.group for reach in reaches if reach.group]
    return {
        "pods": len(nodes),
        "nodes": len(set(nodes)),
        "leafGroups": len(set(ring)),
        "spines": len({reach.spine for reach in reaches if reach.spine}),
        "ringCrossings": sum(a != b for a, b in pairwise(ring + ring[:1])),
        "groups": [
            {
                "name": group.partition("/")[2] or None,
                "spine": spine.partition("/")[2] or None,
                "pods": len(own),
                "nodes": compress(dict.fromkeys(own)),
            }
            for (spine, group), own in members.items()
        ],
    }


def alternatives(report: Report, workload: WorkloadReport) -> Json:
    """The spread that a running gang would have on an empty cluster, and if it were restarted now."""
    running = next((each for each in report.inputs.running if each.gang.ref == workload.name), None)
    if running is None:
        return {}
    gang = _as_asked(report, workload, running.gang)
    node_filter = report.cycle.node_filter(
        gang, gang.main.requirements, FOR_PREEMPTIBLE if gang.preemptible else FOR_NON_PREEMPTIBLE
    )
    best = place_gang(
        report.snapshot, gang, node_filter._replace(mask=EMPTY_CLUSTER, closed=0, only_groups=None)
    )
    # A bound pod is cached without its selectors, so only our own kind is known well enough to place again.
    left = (
        report.cycle.snapshot.changed(removed=workload.allocations)
        if workload.job and not report.plan.evictions
        else None
    )
    again = left and place_gang(left, gang, node_filter)
    found = {"onAnEmptyCluster": best, "ifRestartedNow": again}
    return {key: spread(report, workers(gang, nodes), gang.use) for key, nodes in found.items() if nodes}


def workers(gang: Gang, nodes: Sequence[str]) -> list[str]:
    """The nodes of the gang's ranks that are not auxiliary."""
    return [node for pods, node in zip(gang.ranks(), nodes, strict=True) if not pods.auxiliary]


def use_of(workload: WorkloadReport) -> NetworkUse:
    classed = (
        allocation
        for allocation in workload.allocations
        if allocation.traffic_class is not TrafficClass.LIGHT
    )
    return next(classed, workload.allocations[0]).use


def _as_asked(report: Report, workload: WorkloadReport, gang: Gang) -> Gang:
    if workload.job is None:
        return gang
    spec = TrainingJobSpec.model_validate(workload.job.spec)
    metadata = {**(spec.template.get("metadata") or {}), "namespace": workload.job.namespace}
    asked = full_requirements(spec.template | {"metadata": metadata}, report.cache.settings.accelerators)
    has = gang.main.requirements
    asked = asked._replace(
        requests=has.requests, accelerators=has.accelerators, claims=has.claims, claimed=has.claimed
    )
    return replace(
        gang,
        pod_sets=(PodSet(spec.workers, asked),),
        required=spec.topology.required,
        segment_size=spec.topology.segment_size or 1,
        segment_level=Level(spec.topology.segment_level or Level.LEAF),
        splits_evenly=workload.name in report.seen and splits_evenly(report.seen[workload.name].workload),
    )
