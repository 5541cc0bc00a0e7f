"""Teams in the simulator: from a trace's column to each team's figures."""

import json

import pytest
import yaml

from leafwise.fabric.synthetic import rail_optimised
from tests.support.jobs import custom, policy, team
from tests.views.commands import invoke

FLOOD = ["0,7200,16,big"] * 6


@pytest.fixture
def simulate(tmp_path):
    def run(jobs, teams, *flags):
        files = {
            "fabric": yaml.safe_dump(custom("Fabric", "compute", rail_optimised(2, 2, 2, 2).to_json())),
            "trace": "\n".join(["submit,duration,gpus,Account", *jobs]),
            "placement-policy": yaml.safe_dump(policy(teams=teams)),
        }
        for flag, text in files.items():
            (tmp_path / flag).write_text(text)
        arguments = [f"--{flag}={tmp_path / flag}" for flag in files]
        arguments += ["--serving", 0, 0, "--preemptible=0", "--policy=leafwise", "--policy=kueue", *flags]
        result = invoke("simulate", *arguments, kubeconfig="")
        assert result.exit_code == 0, result.stderr
        return result

    return run


def test_a_team_waits_only_for_an_eviction_where_one_queue_leaves_it_behind_a_flood(simulate):
    teams = [team("big", 8, weight=3), team("small", 16)]
    policies = json.loads(simulate([*FLOOD, "100,600,16,small"], teams, "-o", "json").stdout)["policies"]
    ours, theirs = (policies[name]["teams"] for name in ("leafwise", "kueue"))
    assert (ours["small"]["p95GuaranteedWaitSeconds"], ours["big"]["evictions"]) == (30, 1)
    assert theirs["small"]["p95GuaranteedWaitSeconds"] == pytest.approx(3 * 7200 - 100)
    assert ours["small"]["gpuHours"] == pytest.approx(16 / 6)
    assert (ours["big"]["share"], ours["small"]["share"]) == ((8 + 6) / 32, (16 + 2) / 32)


def test_a_team_that_the_policy_lacks_is_named(simulate):
    result = simulate([*FLOOD, "0,600,8,sma11"], [team("big"), team("small")])
    assert "the jobs of 'sma11' are in no team of the policy" in result.stderr
    assert "TEAMS: leafwise" in result.stdout and "(no team)" in result.stdout


def test_with_no_teams_in_the_policy_those_of_the_trace_are_reported(simulate):
    found = json.loads(simulate([*FLOOD, "0,600,8,small"], [], "-o", "json").stdout)["policies"]["leafwise"]
    assert {name: (each["jobs"], each["share"]) for name, each in found["teams"].items()} == {
        "big": (6, None),
        "small": (1, None),
    }
