"""`plan` for exclusive topology with no cluster, on leaf groups of one, two, three and six nodes."""

import pytest
import yaml

from tests.integrations.builders import (
    disaggregated_set,
    leader_worker_set,
    replicated_job,
    template,
    workload,
)
from tests.integrations.simulated_exclusive import OF_GROUPS, OF_JOBS
from tests.support.constraints import ZONE
from tests.support.jobs import custom
from tests.views.commands import Commands

LEAF = "leafwise.dev/leaf"


@pytest.fixture
def plan(tmp_path):
    sizes = {"a": 1, "b": 2, "c": 3, "d": 6}
    wiring = [{"nodes": f"{leaf}[1-{size}]", "leaves": [f"leaf-{leaf}"]} for leaf, size in sizes.items()]
    fabric = tmp_path / "fabric.yaml"
    fabric.write_text(yaml.safe_dump(custom("Fabric", "compute", {"rails": ["mlx5_0"], "wiring": wiring})))
    commands = Commands(tmp_path / "no-kubeconfig", "--fabric", fabric, "-f", "-")
    return lambda *given: commands.json("plan", given=list(given))["workloads"]


def leaves(workloads):
    return ["".join(node[0] for node in each.get("nodes", ())) for each in workloads]


def job_set(jobs, pods, key=LEAF):
    made = workload("JobSet", "g", replicatedJobs=[replicated_job("w", pods, template("g"), replicas=jobs)])
    made["metadata"]["annotations"] = {OF_JOBS: key}
    return made


def test_each_job_and_each_group_has_a_leaf(plan):
    groups = leader_worker_set("llm", 2, template("llm"), replicas=4)
    groups["metadata"]["annotations"] = {OF_GROUPS: LEAF}
    assert leaves(plan(job_set(2, 3))) == ["cccddd"]
    assert leaves(plan(groups)) == ["bb", "cc", "dd", ""]


def test_it_says_how_many_domains_are_large_enough(plan):
    (found,) = plan(job_set(3, 3))
    assert found["wait"]["reason"] == "PodConstraintsNotMet"
    assert (
        "found 2 with that room on an empty cluster, 2 with room for at most 2." in found["wait"]["message"]
    )


def test_nodes_from_a_file_are_one_domain_of_any_other_key(plan):
    assert leaves(plan(job_set(1, 2, ZONE))) == ["bb"]


@pytest.mark.parametrize(
    ("kind", "of_next"), [("ExclusiveSlice", ["d", "dd"]), ("ExclusiveTopology", ["", ""])]
)
def test_the_first_group_of_a_slice_chooses_a_leaf_that_holds_all(plan, kind, of_next):
    first = disaggregated_set("llm", kind, LEAF, template("llm", "latency"), slices=2)
    found = plan(first, disaggregated_set("next", kind, LEAF, template("next", "latency")))
    assert leaves(found) == ["c", "cc", "d", "dd", *of_next]
    for each in (each for each in found if each["wait"]):
        assert f"Its slice of 3 pods must share one domain of {LEAF}" in each["wait"]["message"]


def test_without_a_policy_the_groups_of_a_slice_go_where_they_fit_best(plan):
    assert leaves(plan(disaggregated_set("llm", "None", "", template("llm", "bulk")))) == ["a", "bb"]
