"""Simulates each way of keeping the classes apart on one fabric, against no isolation.

The planner's time grows with the nodes and with the days, so a small fabric gets several seeds, a large one
fewer days, and a very large one is cut down to its first leaf groups.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from leafwise.api.base import Json
from leafwise.api.partition import Partition, Separation
from leafwise.fabric.graph import FabricGraph
from leafwise.placement.inputs import Policy
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.parallel import Progress, Simulation, run_all
from leafwise.simulation.policies import KUEUE, LEAFWISE, Setting, replay, rough_seconds
from leafwise.simulation.scores import Scores, score
from leafwise.simulation.workload import DAY, Mix, Workload, gpus_taken, reference
from leafwise.views.errors import ViewError

MONTH_HOURS = 30 * 24
MOST_NODES = 512
_MOST_SEEDS = 5
_NODES_OF_ALL_SEEDS = 160
_DAYS = 14
_FEWEST_DAYS = 3
_MOST_NODE_DAYS = 128 * _DAYS


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """What the user says of the site, since no cluster records it."""

    load: float
    gpu_hour_cost: float
    days: float | None = None


def simulate(
    graph: FabricGraph,
    gpus_per_node: int,
    partitions: Mapping[Separation, Partition],
    policy: Policy,
    assumed: Assumptions,
    progress: Progress,
) -> Json:
    """The figures of no isolation, and then of each of these separations."""
    whole = Cluster(graph, gpus_per_node)
    cluster = _first_groups(whole)
    days = assumed.days or min(_DAYS, max(_MOST_NODE_DAYS // cluster.size, _FEWEST_DAYS))
    seeds = range(1, min(max(_NODES_OF_ALL_SEEDS // cluster.size, 1), _MOST_SEEDS) + 1)
    mix = Mix(load=assumed.load, days=days)
    compared = {Separation.NONE: Partition(), **partitions}
    try:
        workloads = {seed: reference(cluster, mix, seed) for seed in seeds}
        simulations = []
        for means, partition in compared.items():
            setting = Setting(cluster=cluster, policy=policy, partition=partition)
            name = KUEUE if means is Separation.NONE else LEAFWISE
            simulations += [
                Simulation(partial(_run, name, setting, workload, seed), rough_seconds(name, workload))
                for seed, workload in workloads.items()
            ]
        scores = iter(run_all(simulations, progress))
    except SimulationError as error:
        raise ViewError(str(error)) from None
    runs = {means: [next(scores) for _ in seeds] for means in compared}
    return {
        "fabric": graph.name,
        "nodes": cluster.size,
        "nodesLeftOut": whole.size - cluster.size,
        "leafGroups": len(cluster.groups),
        "days": days,
        "seeds": list(seeds),
        "load": assumed.load,
        "serving": list(mix.serving),
        "preemptible": mix.preemptible,
        "results": {means: _figures(own, runs[Separation.NONE], assumed) for means, own in runs.items()},
    }


def _first_groups(cluster: Cluster) -> Cluster:
    if cluster.size <= MOST_NODES:
        return cluster
    # A single group that is larger than the limit is cut, too.
    count = cluster.group_of.index(cluster.group_of[MOST_NODES]) or MOST_NODES
    kept = {name: cluster.graph.attachments[name] for name in cluster.names[:count]}
    return Cluster(replace(cluster.graph, attachments=kept), cluster.gpus_per_node)


def _run(name: str, setting: Setting, workload: Workload, seed: int, progress: Progress) -> Scores:
    outcome = replay(name, setting, workload, seed, progress)
    undone = sum(each.remaining * gpus_taken(each.job, setting.cluster) for each in outcome.records)
    return score(outcome, setting.cluster, workload, 0) | {"undone": undone / 3600 * 30 * DAY / workload.end}


def _figures(runs: list[Scores], unisolated: list[Scores], assumed: Assumptions) -> Json:
    """Money is put on the training that is not done, and not on idle GPUs: a slower job keeps them busier."""

    def mean(of: list[Scores], name: str) -> float | None:
        known = [value for each in of if (value := each[name]) is not None]
        return fmean(known) if known else None

    jct, least = mean(runs, "meanBulkJctSeconds"), mean(unisolated, "meanBulkJctSeconds")
    lost = max((mean(runs, "undone") or 0) - (mean(unisolated, "undone") or 0), 0)
    names = ("meanBulkJctSeconds", "meanBulkWaitSeconds", "exposure", "laneShared", "unserved")
    return {name: mean(runs, name) for name in names} | {
        "bulkJctRatio": jct / least if jct and least else None,
        "lostGpuHoursPerMonth": round(lost),
        "lostCostPerMonth": round(lost * assumed.gpu_hour_cost),
    }
