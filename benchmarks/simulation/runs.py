"""Which simulations are reported, and running those that have not been run on this code yet."""

import hashlib
import json
import os
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import leafwise
from leafwise.api.partition import LaneMarks, Lanes, Partition
from leafwise.cli.progress import progress_bar
from leafwise.discovery.load import load_fabric
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.simulation import parallel
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.demand import days_to_measure, read_demand
from leafwise.simulation.policies import KUEUE, LEAFWISE, NAMES, STATIC_SPLIT, TIGHT_SPLIT, Setting, replay
from leafwise.simulation.scores import Scores, score
from leafwise.simulation.traces import read_trace
from leafwise.simulation.workload import SCALE_SECONDS, Mix, from_trace, reference

# Placement is tuned on seeds from 101 up, and never on these.
SEEDS = (1, 2, 3, 4, 5)
GPU_HOUR_COST = 2
PACKED = "anti-affinity-packed"
RAILS, LANES = "rails", "lanes"
"""Leafwise under these partitions."""
_PARTITIONS = {
    RAILS: Partition(latency_rails=(7,)),
    LANES: Partition(lanes=Lanes(latency=LaneMarks(service_level=1), bulk=LaneMarks(service_level=0))),
}
_RIVALS = (LEAFWISE, KUEUE, STATIC_SPLIT)
_ISOLATING = (*_RIVALS, TIGHT_SPLIT, PACKED)


class Case(NamedTuple):
    title: str
    load: float | None
    """None is the Philly trace as it stands."""
    oversubscription: float | None = None
    preemptible: float = 0.5
    policies: tuple[str, ...] = _RIVALS
    seeds: tuple[int, ...] = SEEDS
    leaf_groups: int = 0
    """Of 32 eight-rail nodes each. 0 is Selene."""
    reserve_ahead: float | None = None
    demand: str = ""
    """RECORDED or SPIKES. The default is the daily wave."""


BUSY = Case("85%, as cabled", 0.85, policies=_ISOLATING)
BUSY_CUT = Case("85%, 3:1", 0.85, 3, policies=NAMES)
CALM = Case("70%, as cabled", 0.70)
CALM_CUT = Case("70%, 3:1", 0.70, 3)
FIRM = Case("85%, as cabled, none preemptible", 0.85, preemptible=0, policies=_ISOLATING)
FIRM_CUT = Case("85%, 3:1, none preemptible", 0.85, 3, preemptible=0)
PHILLY = Case("Philly", None, policies=(LEAFWISE, KUEUE, PACKED, STATIC_SPLIT), seeds=(1,))
CASES = (BUSY, BUSY_CUT, CALM, CALM_CUT, FIRM, PHILLY, FIRM_CUT)
_MEANS = (KUEUE, LEAFWISE, RAILS, LANES)
BY_SIZE = (
    *(Case(f"{32 * groups} in {groups}", 0.75, policies=_MEANS, leaf_groups=groups) for groups in (1, 2, 4)),
    Case("458 in 25 (Selene)", 0.85, policies=_MEANS),
)
RECORDED, SPIKES = "recorded", "spikes"
_TWO_HOURS = 7200
_FIRM_BY_SIZE = [case._replace(preemptible=0) for case in BY_SIZE]
_FIRM_BY_SIZE += (
    _FIRM_BY_SIZE[1]._replace(title=f"64 in 2, {demand}", demand=demand) for demand in (RECORDED, SPIKES)
)
AHEAD = tuple(case._replace(reserve_ahead=_TWO_HOURS) for case in _FIRM_BY_SIZE)
AN_HOUR_AHEAD = {
    case: case._replace(reserve_ahead=3600, policies=(LANES,)) for case in AHEAD if case.leaf_groups
}
AT_THE_PEAK = tuple(case._replace(policies=(LANES,)) for case in _FIRM_BY_SIZE)

Results = dict[Case, dict[str, list[Scores]]]


class Inputs(NamedTuple):
    """The public files."""

    selene: Path
    philly: Path
    genai: Path


class Run(NamedTuple):
    case: Case
    policy: str
    seed: int


@cache
def cluster_of(selene: Path, leaf_groups: int = 0) -> Cluster:
    if leaf_groups:
        return Cluster(build_graph("compute", rail_optimised(leaf_groups, 32, 8, groups_per_spine=4)))
    return Cluster(build_graph(*load_fabric(selene)))


def run_all(cases: Sequence[Case], inputs: Inputs, folder: Path, workers: int | None) -> Results:
    folder = folder / _digest(inputs)
    folder.mkdir(parents=True, exist_ok=True)
    runs = [Run(case, policy, seed) for case in cases for policy in case.policies for seed in case.seeds]
    results: Results = {case: {policy: [] for policy in case.policies} for case in cases}
    simulations = [
        parallel.Simulation(partial(_recall_or_run, inputs, folder, run), _rough_seconds(run)) for run in runs
    ]
    with progress_bar() as progress:
        for run, scores in zip(runs, parallel.run_all(simulations, progress, workers), strict=True):
            results[run.case][run.policy].append(scores)
    return results


def _rough_seconds(run: Run) -> float:
    return 20 if run.policy in (LEAFWISE, *_PARTITIONS) else 3


def _digest(inputs: Inputs) -> str:
    package = Path(leafwise.__file__).parent
    parts = ("placement", "simulation", "traffic")
    sources = sorted(path for part in parts for path in (package / part).rglob("*.py"))
    graph = cluster_of(inputs.selene).graph
    wiring = repr((graph.attachments, graph.switches)).encode()
    return hashlib.sha256(
        wiring + b"".join(path.read_bytes() for path in (*inputs[1:], *sources))
    ).hexdigest()[:12]


def _recall_or_run(inputs: Inputs, folder: Path, run: Run, progress: parallel.Progress) -> Scores:
    case = run.case
    parts = (
        case.leaf_groups,
        case.load,
        case.oversubscription,
        case.preemptible,
        case.reserve_ahead,
        case.demand,
        run.policy,
        run.seed,
    )
    path = folder / f"{'-'.join(map(str, parts))}.json"
    if not path.exists():
        scores = _run(cluster_of(inputs.selene, case.leaf_groups), inputs, run, progress)
        # Renamed once whole, since an interrupt ends this process at any point.
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(scores))
        unfinished.replace(path)
    return json.loads(path.read_text())


def _spikes(seed: int) -> list[float]:
    """A steady 40% of the peak. About every third day it leaps to the peak for an hour, with no warning."""
    chance = random.Random(f"spikes {seed}")
    hours = [1 if chance.random() < 1 / 72 else 0.4 for _ in range(33 * 24)]
    return [load for load in hours for _ in range(3600 // SCALE_SECONDS)]


def _run(cluster: Cluster, inputs: Inputs, run: Run, progress: parallel.Progress) -> Scores:
    mix = Mix(load=run.case.load, preemptible=run.case.preemptible)
    if run.case.demand:
        demand = read_demand(inputs.genai) if run.case.demand == RECORDED else _spikes(run.seed)
        mix = replace(mix, demand=demand, days=days_to_measure(demand), serving=(0, mix.serving[1]))
    make = reference if run.case.load else partial(from_trace, read_trace(inputs.philly).jobs)
    workload = make(cluster, mix, run.seed)
    partition = _PARTITIONS.get(run.policy, Partition())
    setting = Setting(
        cluster=cluster,
        partition=partition,
        reserve_ahead=run.case.reserve_ahead,
        oversubscription=run.case.oversubscription,
    )
    outcome = replay(LEAFWISE if partition.is_set else run.policy, setting, workload, run.seed, progress)
    bulk = [
        each.job for each in outcome.records if each.task.kind.bulk and each.job.submitted >= workload.start
    ]
    return score(outcome, cluster, workload, GPU_HOUR_COST) | {
        "realisedLoad": workload.offered_load(cluster),
        "meanBulkDurationSeconds": fmean(job.duration for job in bulk),
    }
