"""The metrics computed from a simulation's outcome. Their names are the keys of the JSON report."""

import math
from collections.abc import Sequence
from statistics import fmean

from leafwise.simulation.cluster import Cluster
from leafwise.simulation.engine import JobHistory, Outcome
from leafwise.simulation.workload import Workload

Scores = dict[str, float | None]
"""Metrics by name. A value is None where there is nothing to take a mean of."""


def score(outcome: Outcome, cluster: Cluster, workload: Workload, gpu_hour_cost: float) -> Scores:
    """The metrics of one run.

    An unfinished job counts as if it ran on at full pace from the end, which is the least time it could take.
    """

    def jct(record: JobHistory) -> float:
        return _last_seen(record, workload) + record.remaining - record.job.submitted

    jobs = [record for record in outcome.records if record.job.submitted >= workload.start]
    bulk = [record for record in jobs if record.task.kind.bulk]
    most = max(map(gpus_of, jobs), default=0)
    largest = [record for record in jobs if gpus_of(record) == most]
    capacity = cluster.gpus * (workload.end - workload.start)
    idle_hours = (capacity - outcome.busy_gpu_seconds) / 3600
    served, wanted = outcome.served_replica_seconds, outcome.wanted_replica_seconds
    scores: Scores = {
        "exposure": outcome.exposed_replica_seconds / served if served else 0,
        "laneShared": outcome.lane_shared_replica_seconds / served if served else 0,
        "unserved": (wanted - served) / wanted if wanted else 0,
    }
    for name, records in (("", jobs), ("Bulk", bulk), ("Largest", largest)):
        for figure, values in (
            ("Jct", list(map(jct, records))),
            ("Wait", [wait_of(each, workload) for each in records]),
        ):
            scores[f"mean{name}{figure}Seconds"] = mean(values)
            scores[f"p95{name}{figure}Seconds"] = p95(values)
    weights = [gpus_of(record) * record.job.duration for record in bulk]
    return scores | {
        "weightedBulkJctSeconds": fmean(map(jct, bulk), weights) if any(weights) else None,
        "leafGroupsPerGang": mean([record.leaf_groups for record in bulk if record.leaf_groups]),
        "narrowedGangs": mean([bool(record.rails) for record in bulk if record.leaf_groups]),
        "utilisation": outcome.busy_gpu_seconds / capacity,
        "idleGpuHours": idle_hours,
        "idleCost": idle_hours * gpu_hour_cost,
        "jobs": len(jobs),
        "unfinishedJobs": sum(record.finished is None for record in jobs),
        "evictions": sum(record.evictions for record in jobs),
    }


def wait_of(record: JobHistory, workload: Workload) -> float:
    """All the time that it did not run, before its first start and after any eviction."""
    return max(_last_seen(record, workload) - record.job.submitted - record.ran, 0)


def _last_seen(record: JobHistory, workload: Workload) -> float:
    return workload.end if record.finished is None else record.finished


def gpus_of(record: JobHistory) -> int:
    return record.task.kind.pods * record.task.kind.gpus


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def p95(values: Sequence[float]) -> float | None:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1] if values else None
