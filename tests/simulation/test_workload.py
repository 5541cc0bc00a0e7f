from collections import Counter
from dataclasses import replace
from statistics import fmean, median

import pytest

from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.traces import read_trace
from leafwise.simulation.workload import DAY, MEAN_DURATION, Job, Mix, from_trace, reference
from tests.placement.builders import fabric
from tests.support.paths import PUBLIC_DATA

LARGE = Cluster(build_graph("compute", rail_optimised(25, 20, 1, 5)))
PHILLY = PUBLIC_DATA / "traces" / "philly" / "philly.csv"


def test_the_reference_workload_is_as_documented():
    workload = reference(LARGE, Mix(load=0.7, days=150), seed=1)
    assert workload.offered_load(LARGE) == pytest.approx(0.7, abs=0.02)
    time_by_size = Counter()
    for job in workload.jobs:
        time_by_size[job.gpus // 8] += job.gpus * job.duration
    shares = {size: time / time_by_size.total() for size, time in time_by_size.items()}
    assert shares == pytest.approx(dict.fromkeys([1, 2, 4, 8, 16, 32, 64], 1 / 7), abs=0.03)
    durations = [job.duration for job in workload.jobs]
    assert (round(min(durations)), max(durations)) == (600, DAY)
    assert fmean(job.preemptible for job in workload.jobs) == pytest.approx(0.5, abs=0.01)
    assert max(workload.replicas) == workload.reserved == 125
    assert fmean(workload.replicas[::288]) == pytest.approx(50, abs=1)


def test_a_seed_decides_the_workload():
    mix = Mix(days=1)
    assert reference(LARGE, mix, 1) == reference(LARGE, mix, 1) != reference(LARGE, mix, 2)


@pytest.mark.skipif(not PHILLY.exists(), reason="the public Philly trace is not here")
def test_durations_are_shaped_like_phillys():
    real = [min(job.duration, DAY) for job in read_trace(PHILLY).jobs if job.duration >= 600]
    made = [job.duration for job in reference(LARGE, Mix(), 1).jobs]
    assert fmean(real) == pytest.approx(MEAN_DURATION, rel=0.03)
    assert median(made) == pytest.approx(median(real), rel=0.03)


def test_a_trace_keeps_its_spacing_unless_a_load_is_asked_for():
    trace = [Job(5000 + 3600 * hour, 7200, 512, preemptible=hour == 0 or None) for hour in range(2000)]
    mix = Mix(preemptible=0)
    as_it_is = from_trace(trace[::-1], LARGE, mix, 1).jobs
    assert [(job.submitted, job.preemptible) for job in as_it_is[:2]] == [(0, True), (3600, False)]
    assert from_trace(trace, LARGE, replace(mix, load=0.9), 1).offered_load(LARGE) == pytest.approx(
        0.9, abs=0.01
    )


@pytest.mark.parametrize(
    ("submitted", "mix", "message"),
    [
        ((0, 0), Mix(load=0.8), "all arrive at once"),
        ((0, 9), Mix(load=0.1), "serving alone offers 0.175"),
        ((0, 1.7e9), Mix(), "at most 1000 can be simulated"),
    ],
)
def test_what_cannot_be_replayed_is_refused(submitted, mix, message):
    with pytest.raises(SimulationError, match=message):
        from_trace([Job(each, 60, 8) for each in submitted], LARGE, mix, 1)


def test_hosts_with_few_ports_are_not_gpu_nodes_and_a_stray_cable_makes_neighbours():
    machines = Cluster(fabric("aa bb", {"login": "a-r0 -", "b2": "b-r0 a-r1"}))
    assert machines.names == ["a1", "a2", "b1", "b2"]
    assert machines.around(0b0001) == 0b1011
