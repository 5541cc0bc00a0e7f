"""The NVL72 example, in the simulator and in `plan`."""

import json

import pytest
from click.testing import CliRunner

from leafwise.cli.main import main
from leafwise.fabric.racks import racks, short_racks
from tests.placement.builders import fabric
from tests.support.jobs import training_job
from tests.support.paths import ROOT
from tests.views.commands import Commands

NVL72 = ("--fabric", str(ROOT / "examples/nvl72.yaml"), "--gpus-per-node", "4")
RACKS = ("--nvlink-domain-size", "18")


def test_racks_are_runs_of_nodes_within_a_leaf_group():
    graph = fabric("a" * 10 + " bbbbbb")
    domains = racks(graph, graph.attachments, 5)
    assert [int(domains[host][-1]) for host in ("a1", "a5", "a6", "a10", "b1", "b6")] == [1, 1, 2, 2, 3, 4]
    assert short_racks(domains, 5).endswith(": 1")
    assert not short_racks(racks(graph, graph.attachments, 2), 2)


def test_an_all_to_all_job_runs_at_full_pace_only_if_it_is_split_evenly(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("submit,duration,gpus,collective\n0,1000,96,AllToAll\n5000,60,4,AllReduce\n")

    def times(*flags):
        words = ["simulate", *NVL72, *flags, "--trace", str(trace), "--serving", "0", "0", "-o", "json"]
        found = json.loads(CliRunner().invoke(main, [*words, "--policy=leafwise", "--policy=kueue"]).stdout)
        return found["fabric"]["nvlinkDomains"], *(
            its["meanBulkJctSeconds"] for its in found["policies"].values()
        )

    # Split 18 and 6, its collective is half as long again, and that is a quarter of a step.
    assert times(*RACKS) == (8, pytest.approx(1000), pytest.approx(1125, rel=0.01))
    assert times() == (0, pytest.approx(1000), pytest.approx(1000))


def test_plan_on_the_example(tmp_path):
    commands = Commands(tmp_path / "no-kubeconfig", *NVL72, "-f", "-")
    given = [
        training_job("experts", 24, gpus=4, traffic={"collective": "AllToAll"}),
        training_job("one-rack", 18, gpus=4, topology={"required": "NVLinkDomain"}),
    ]
    workloads = commands.json("plan", *RACKS, given=given)["workloads"]
    assert [[group["pods"] for group in each["placement"]["groups"]] for each in workloads] == [
        [12, 12],
        [18],
    ]
    assert "goes with --fabric" in Commands(tmp_path / "none", "-f", "-").run("plan", *RACKS).stderr
