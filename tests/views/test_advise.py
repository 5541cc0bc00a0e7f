"""`advise` with no cluster. tests/views/test_partition.py runs it on one."""

import pytest
import yaml

from leafwise.api.policy import PlacementPolicySpec
from leafwise.fabric.synthetic import rail_optimised
from leafwise.views.advise.rdma import may_reach_rdma
from tests.support.jobs import custom, policy
from tests.views.commands import Commands

TOP_OF_RACK = {"wiring": [{"nodes": "gpu-[1-8]", "leaves": ["tor"] * 8}], "switches": None}


@pytest.fixture
def on(tmp_path):
    def commands(groups=1, nodes=8, days=2, **changes):
        spec = rail_optimised(groups, nodes, 8, 4).to_json() | changes
        (tmp_path / "fabric.yaml").write_text(yaml.safe_dump(custom("Fabric", "compute", spec)))
        return Commands(tmp_path / "no-kubeconfig", "--fabric", tmp_path / "fabric.yaml", "--days", days)

    return commands


def test_one_group_is_told_its_cost_and_given_a_policy(on):
    found = on().json("advise")
    none, whole, rails, lanes = found["simulated"]["results"].values()
    assert (found["gpusClosedByOneReplica"], found["gpus"], found["now"]) == (64, 64, None)
    assert whole["bulkJctRatio"] > 2 * max(rails["bulkJctRatio"], lanes["bulkJctRatio"])
    assert whole["lostCostPerMonth"] > 3 * rails["lostCostPerMonth"]
    assert none["exposure"] > 0 == rails["exposure"] == lanes["exposure"] < lanes["laneShared"]
    assert found["policy"]["spec"] == {"partition": {"latencyRails": [7]}}


def test_the_text_ends_in_a_policy(on):
    result = on(days=0.1, transport="RoCE").run("advise", "--separation", "Lane")
    text, _, manifest = result.stdout.partition("\n---\n")
    assert "Simulated" in text and max(map(len, text.splitlines())) <= 80
    lanes = PlacementPolicySpec.model_validate(yaml.safe_load(manifest)["spec"]).partition.lanes
    assert (lanes.latency.traffic_class, lanes.latency.service_level) == (138, None)


def test_the_command_that_it_gives_keeps_the_other_fields_of_a_policy(on, cluster, tmp_path):
    cluster.plane.run("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump(policy(holdAfterSeconds=5)))
    text, _, manifest = on(days=0.1).run("advise").stdout.partition("\n---\n")
    (tmp_path / "policy.yaml").write_text(manifest)
    cluster.plane.run(*text.splitlines()[-1].split()[:-1], tmp_path / "policy.yaml")
    spec = cluster.get("PlacementPolicy", "default")["spec"]
    assert (spec["holdAfterSeconds"], spec["partition"]) == (5, {"latencyRails": [7]})


@pytest.mark.parametrize(
    ("changes", "recommended", "unavailable"),
    [
        (TOP_OF_RACK, "Lane", {"Rail"}),
        ({"rails": None}, "Lane", {"Rail"}),
        ({"transport": "Ethernet", "rails": [f"eth{rail}" for rail in range(8)]}, "Rail", {"Lane"}),
        (TOP_OF_RACK | {"transport": "Ethernet"}, "LeafGroup", {"Rail", "Lane"}),
    ],
)
def test_what_cannot_work_is_neither_simulated_nor_advised(on, changes, recommended, unavailable):
    commands = on(days=0.1, **changes)
    found = commands.json("advise")
    assert (found["recommended"], found["unavailable"].keys()) == (recommended, unavailable)
    assert unavailable.isdisjoint(found["simulated"]["results"])
    assert (found["policy"] is None) == (recommended == "LeafGroup")
    for means in unavailable:
        assert "cannot work here" in commands.error("advise", "--separation", means)


def test_a_large_fabric_is_cut_to_whole_groups(on, monkeypatch):
    monkeypatch.setattr("leafwise.views.advise.alternatives.MOST_NODES", 10)
    run = on(groups=5, nodes=4, days=0.1).json("advise")["simulated"]
    assert (run["nodes"], run["leafGroups"], run["nodesLeftOut"]) == (8, 2, 12)


def test_one_node_has_no_bulk_job_to_measure(on):
    assert "no isolation - - -" in on(nodes=1, days=0.1).text("advise")


def container(**fields):
    return {"containers": [{"name": "main", **fields}]}


@pytest.mark.parametrize(
    ("spec", "annotations", "may"),
    [
        (container(resources={"limits": {"nvidia.com/gpu": 1, "cpu": 4, "hugepages-2Mi": "1Gi"}}), {}, False),
        (container(resources={"limits": {"nvidia.com/mig-1g.5gb": 1}}), {}, False),
        ({"volumes": [{"hostPath": {"path": "/dev/shm"}}, {"emptyDir": {}}]}, {}, False),
        (container(resources={"limits": {"rdma/ib": 1}}), {}, True),
        (container(resources={"requests": {"nvidia.com/hostdev": 1}}), {}, True),
        (container(securityContext={"privileged": True}), {}, True),
        ({"resourceClaims": [{"name": "nic"}]}, {}, True),
        ({"hostNetwork": True}, {}, True),
        ({"volumes": [{"hostPath": {"path": "/dev/infiniband/"}}]}, {}, True),
        ({"volumes": [{"hostPath": {"path": "/dev"}}]}, {}, True),
        ({}, {"k8s.v1.cni.cncf.io/networks": "ib0"}, True),
    ],
)
def test_the_ways_to_an_rdma_device(spec, annotations, may):
    pod = {"metadata": {"annotations": annotations}, "spec": container() | spec}
    assert may_reach_rdma(pod, ["nvidia.com/gpu"]) is may


def test_money_has_a_currency(on):
    assert "at 2 a GPU-hour, in the currency of --gpu-hour-cost." in on(days=0.1).text("advise")
