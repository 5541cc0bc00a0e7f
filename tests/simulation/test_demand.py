"""A recorded demand, and reserving ahead of it."""

import pytest

from leafwise.api.partition import LaneMarks, Lanes, Partition
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.simulation.cluster import Cluster
from leafwise.simulation.demand import read_demand
from leafwise.simulation.errors import SimulationError
from leafwise.simulation.policies import LEAFWISE, Setting, replay
from leafwise.simulation.scores import score
from leafwise.simulation.workload import Mix, reference


def read(tmp_path, text):
    (tmp_path / "demand.csv").write_text(text)
    return read_demand(tmp_path / "demand.csv")


@pytest.mark.parametrize(
    "text",
    [
        "hour,requests\n2026-01-05T08:00,10\n2026-01-05T08:30,40\n",
        '\ufeff"time";"load"\r\n1800;40\r\n0;10\r\n;\r\n',
        "0\t2.5\n1800\t10",
        "0;2,5\n1800;10",
    ],
)
def test_a_load_holds_until_the_next_as_a_share_of_the_highest(tmp_path, text):
    assert read(tmp_path, text) == (0.25,) * 6 + (1,) * 6


def test_of_several_loads_in_one_period_the_highest_counts(tmp_path):
    assert read(tmp_path, "0,1\n100,4\n200,1\n300,2\n3600,2")[:2] == (1, 0.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,load\n0,1\n300,many", "line 3"),
        ("0,1\n300,-1", "line 2"),
        ("0,1,2\n300,1,2", "line 1"),
        ("0;1.200\n300;1.500", "could be 1200"),
        ("46027.25,1\n46047.5,2", "under an hour"),
        ("0,1", "two or more lines"),
        ("0,0\n300,0", "not all of them 0"),
        ("0,1\n999999999,1", "at most 1000"),
    ],
)
def test_a_bad_recording_is_refused_with_its_place(tmp_path, text, words):
    with pytest.raises(SimulationError, match=words):
        read(tmp_path, text)


def test_reserving_ahead_gives_the_night_to_jobs_that_cannot_borrow():
    cluster = Cluster(build_graph("compute", rail_optimised(1, 16, 8, 1)))
    workload = reference(cluster, Mix(load=0.75, days=4, preemptible=0, serving=(0.1, 0.5)), seed=101)
    lanes = Partition(lanes=Lanes(latency=LaneMarks(service_level=1), bulk=LaneMarks(service_level=0)))

    def run(ahead):
        setting = Setting(cluster=cluster, partition=lanes, reserve_ahead=ahead)
        return score(replay(LEAFWISE, setting, workload, 101), cluster, workload, 2)

    peak, ahead = run(None), run(7200)
    assert peak["unserved"] == 0
    assert ahead["meanWaitSeconds"] < 0.7 * peak["meanWaitSeconds"]


@pytest.mark.parametrize("partition", [Partition(latency_rails=(7,)), Partition()], ids=["rails", "groups"])
def test_long_gangs_do_not_close_the_leaves_that_the_peak_needs(partition):
    cluster = Cluster(build_graph("compute", rail_optimised(4, 8, 8, 4)))
    workload = reference(cluster, Mix(load=0.75, days=4, preemptible=0), seed=101)
    setting = Setting(cluster=cluster, partition=partition, reserve_ahead=7200)
    assert score(replay(LEAFWISE, setting, workload, 101), cluster, workload, 2)["unserved"] <= 0.001
