"""The views under a partition, and the advice to set one up."""

import subprocess

import pytest
import yaml

from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox.demo.webhook import gates_pods, register_webhook
from leafwise.sandbox.operator_process import OperatorProcess
from leafwise.views.explain_text import command_lines
from tests.integrations import builders as labelled
from tests.support.jobs import (
    budget,
    custom,
    edit,
    inference_job,
    policy,
    running,
    says,
    training_job,
    waits,
    wire,
)
from tests.views.commands import Commands, account, advice_of

RAILS = {"latencyRails": [7]}
LANES = {"lanes": {"latency": {"serviceLevel": 0}, "bulk": {"serviceLevel": 1}}}
SEPARATING = {"PartitionByRail", "PartitionByLane", "WeakerSeparation", "RestartPods"}
TOP_OF_RACK = {"wiring": [{"nodes": "gpu-[1-4]", "leaves": ["tor"] * 8}], "switches": None}
READ_ALL = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]


@pytest.fixture
def on(tmp_path):
    """Makes `plan` on one group of four nodes with eight rails, and these changes to its Fabric."""

    def commands(**changes):
        spec = rail_optimised(1, 4, 8, 1).to_json() | changes
        (tmp_path / "fabric.yaml").write_text(yaml.safe_dump(custom("Fabric", "compute", spec)))
        return Commands(tmp_path / "no-kubeconfig", "--fabric", tmp_path / "fabric.yaml", "-f", "-")

    return commands


def with_own_devices(job):
    job["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "NCCL_IB_HCA", "value": "mlx5"}]
    return job


def paste(cluster, command):
    """Runs it as `explain` prints it."""
    lines = list(command_lines(command, " " * 5))
    assert max(map(len, lines)) <= 80, lines
    subprocess.run(["sh", "-ec", "\n".join(lines)], env=cluster.plane.environment(), check=True)


@pytest.mark.parametrize(
    ("fabric", "given", "words"),
    [
        ({}, [inference_job("chat", 1)], {"PartitionByRail": "4% longer", "PartitionByLane": "cannot do"}),
        (TOP_OF_RACK, [inference_job("chat", 1)], {"PartitionByLane": "leafwise lanes"}),
        ({"rails": None}, [inference_job("chat", 1)], {"PartitionByLane": ""}),
        ({}, [with_own_devices(inference_job("chat", 1))], {"PartitionByLane": ""}),
        (
            TOP_OF_RACK | {"transport": "Ethernet"},
            [inference_job("chat", 1)],
            {"WeakerSeparation": "accepts separation None. Nothing then shields"},
        ),
        (
            {},
            [inference_job("chat", 1, separation="LeafGroup")],
            {"PartitionByRail": "accepts separation Rail", "PartitionByLane": "accepts separation Lane"},
        ),
        (
            {},
            [policy(partition=RAILS | LANES), inference_job("chat", 1, separation="LeafGroup")],
            {"WeakerSeparation": "InferenceJob default/chat accepts separation Rail"},
        ),
        ({}, [inference_job("chat", 2, gpus=8)], {}),
    ],
)
def test_only_a_separation_that_works_and_starts_the_job_is_offered(on, fabric, given, words):
    job = on(**fabric).json("plan", given=[*given, training_job("j", 3)])["workloads"][-1]
    offered = {change: each["text"] for change, each in advice_of(job).items() if change in SEPARATING}
    assert offered.keys() == words.keys() and all(words[each] in offered[each] for each in words), offered


def test_a_patch_takes_out_what_does_not_work_and_leaves_the_rest(on):
    given = [policy(partition={"latencyRails": [9]}, holdAfterSeconds=5), inference_job("chat", 1)]
    advice = advice_of(on().json("plan", given=[*given, training_job("j", 3)])["workloads"][-1])
    patch = "kubectl patch placementpolicy default --type=merge -p "
    assert advice["PartitionByRail"]["command"].startswith(
        patch + """'{"spec":{"partition":{"latencyRails":[7]}}}'"""
    )
    assert '"latencyRails":null' in advice["PartitionByLane"]["command"]


def test_plan_gives_the_footprint_that_is_granted_and_its_price(on):
    def placement(*given):
        return on().json("plan", given=list(given))["workloads"][-1]["placement"]

    rails, chat, job = policy(partition=RAILS), inference_job("chat", 1), training_job("j", 3)
    assert placement(rails, job)["narrowed"] is None
    assert placement(rails, chat)["narrowed"] == {"rails": [7], "givenUp": [0, 1, 2, 3, 4, 5, 6]}
    spread = placement(rails, chat, job)["narrowed"]
    assert (spread["givenUp"], spread["longerPercent"]) == ([7], 3.6)
    doubled = placement(rails, chat, training_job("j", 3, traffic={"collective": "AllToAll"}))["narrowed"]
    assert doubled["longerPercent"] == 25
    alone = training_job("j", 1, traffic={"class": "Bulk"})
    assert placement(rails, chat, alone)["narrowed"]["longerPercent"] == 0
    assert "It leaves rail 7 to inference" in on().text("plan", given=[rails, chat, job])
    by_lane = placement(policy(partition=RAILS | LANES), chat, job)
    assert (by_lane["lane"], by_lane["narrowed"]) == ("Bulk", None)


def test_a_gang_that_waits_to_keep_its_rails_is_told_until_when(on):
    given = [
        policy(partition=RAILS),
        inference_job("chat", 1),
        training_job("short", 4, maxRuntimeSeconds=120),
        training_job("long", 3, maxRuntimeSeconds=86400),
    ]
    told = on(**rail_optimised(2, 4, 8, 2).to_json()).text("plan", given=given)
    assert "long (bulk) would wait: AwaitingRails It could start now without rail 7" in told
    assert "It starts by 20" in told and "It fits when TrainingJob default/short ends" in told


def test_the_commands_that_are_offered_split_a_group_by_rail(cluster, operator):
    admin, ns = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace), cluster.namespace
    wire(cluster, 4)
    cluster.apply(policy(holdAfterSeconds=5))
    cluster.apply(inference_job("chat", 1))
    running(cluster, "chat", 1)
    cluster.apply(training_job("first", 2))
    waits(cluster, "first", "IsolationConflict")

    found = Commands(cluster.plane.kubeconfig).json("advise", "--days", 0.1, "--gpu-hour-cost", 1)
    assert (found["now"]["fencedGpus"], found["now"]["fencedCostPerMonth"]) == (30, 30 * 720)
    assert [(each["name"], each["gpus"]) for each in found["now"]["waiting"]] == [
        (f"TrainingJob {ns}/first", 16)
    ]
    assert [each["set"] for each in found["withoutRdma"]] == ["spec.separation to None"]
    assert [each["name"] for each in found["restart"]] == [f"InferenceJob {ns}/chat"]
    cluster.plane.run("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump(found["policy"]))
    spec = cluster.get("PlacementPolicy", "default")["spec"]
    assert (spec["holdAfterSeconds"], spec["partition"]) == (5, {"latencyRails": [1]})
    assert found["policy"]["spec"] == spec

    says(cluster, "PlacementPolicy", "default", "Partitioned", "ByRail")
    assert "closes its whole leaf group" in admin.text("explain", "chat")
    assert "* 30 free GPUs on leaves kept for inference" in admin.text("map")
    paste(cluster, advice_of(admin.json("explain", "first"))["RestartPods"]["command"])
    running(cluster, "first", 2)
    told = admin.text("explain", "first")
    assert "It leaves rail 1 to inference, and so by the traffic model runs about 25% longer" in told
    assert [leaf["name"] for leaf in admin.json("explain", "first")["placement"]["leaves"]] == ["leaf-a0"]
    whole = admin.json("map")
    (group,) = whole["fabrics"][0]["spines"][0]["groups"]
    assert (group["splitBy"], group["latencyRails"]) == (["Rail"], [1])
    assert (whole["largestGang"]["workers"], whole["largestGang"]["withEveryRail"]) == (1, 0)
    assert "1 group split by rail: inference keeps to rail 1" in admin.text("map")
    assert "kept for inference" not in admin.text("map")


@pytest.fixture
def hooked(cluster):
    """An operator that serves the webhook."""
    process = OperatorProcess(cluster.plane)
    try:
        process.start(*register_webhook(cluster.plane))
        cluster.wait_for(lambda: gates_pods(cluster.plane))
        yield process
    finally:
        cluster.delete("MutatingWebhookConfiguration", "leafwise-demo")
        process.kill()
        for name in ("tls.crt", "tls.key"):
            (cluster.plane.folder / name).unlink()


def test_lanes_with_the_webhook_as_seen_by_someone_who_may_only_read(cluster, hooked):
    kubeconfig = account(cluster, "viewer", "ClusterRole", READ_ALL)
    viewer = Commands(kubeconfig, "-n", cluster.namespace)
    wire(cluster, 4)
    edit(cluster, "Fabric", "compute", transport="InfiniBand")
    cluster.apply(inference_job("chat", 1, reservedReplicas=4))
    cluster.apply(labelled.deployment("embed", 1))
    running(cluster, "chat", 1)
    running(cluster, "embed", 1)
    cluster.apply(training_job("first", 2))
    waits(cluster, "first", "IsolationConflict")

    advice = advice_of(viewer.json("explain", "first"))["PartitionByLane"]
    assert len(advice["workloads"]) == 2
    paste(cluster, advice["command"])
    running(cluster, "first", 2)
    fabric = viewer.json("map")["fabrics"][0]
    assert fabric["spines"][0]["groups"][0]["splitBy"] == ["Lane"]
    assert [(leaf["shared"], leaf["sharedByLane"]) for leaf in fabric["leaves"]] == [(False, True)] * 2
    told = viewer.text("explain", "first")
    assert "It sends in the bulk lane" in told and "keeps off the leaves" not in told


@pytest.mark.parametrize(
    ("strategy", "least", "words"),
    [
        ({"type": "Recreate"}, 0, "would take InferenceJob"),
        ({"rollingUpdate": {"maxUnavailable": 2}}, 3, "2 replicas of InferenceJob"),
    ],
    ids=["all at once", "against its budget"],
)
def test_no_command_is_given_for_a_rollout_that_would_harm_a_service(
    cluster, operator, strategy, least, words
):
    wire(cluster, 3)
    admin = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    cluster.create(budget("chat", least))
    cluster.create(inference_job("chat", 4, strategy=strategy))
    running(cluster, "chat", 4)
    cluster.create(training_job("big", 2))
    waits(cluster, "big", "IsolationConflict")
    offered = [
        each for change, each in advice_of(admin.json("explain", "big")).items() if change in SEPARATING
    ]
    assert offered and all(
        words in each["text"] and "chat" not in (each["command"] or "") for each in offered
    )


def test_a_policy_with_a_typo_or_another_name_does_not_pass_in_silence(on, tmp_path):
    def warning(rails):
        return on().run("plan", given=[policy(partition={"latencyRails": rails})]).stderr

    assert "Partitioned=False (UnknownRail)" in warning([8]) and "set it to [7]" in warning([8])
    assert "rail 8" in warning([7, 8]) and warning([7]) == ""
    mine = custom("PlacementPolicy", "mine", {"partition": LANES})
    assert "named default" in on().error("plan", given=[mine])
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(mine))
    assert "named default" in Commands("none").error(
        "lanes", "--for", "opensm", "--placement-policy", tmp_path / "mine.yaml"
    )


@pytest.mark.parametrize(
    ("chat", "job", "words"),
    [
        (inference_job("chat", 1), with_own_devices(training_job("j", 3)), "j leaves NCCL_IB_HCA for"),
        (with_own_devices(inference_job("chat", 1)), training_job("j", 3), "chat leaves NCCL_IB_HCA for"),
        (inference_job("chat", 1), training_job("j", 3, network={"rails": [6, 7]}), "spec.network.rails"),
    ],
)
def test_a_setting_in_the_way_is_dropped_before_any_protection(on, chat, job, words):
    advice = on().json("plan", given=[policy(partition=RAILS), chat, job])["workloads"][-1]["advice"]
    first, *others = (each for each in advice if each["change"] in {*SEPARATING, "DropOwnSettings"})
    assert first["change"] == "DropOwnSettings" and words in first["text"] and first["command"]
    assert "WeakerSeparation" not in [each["change"] for each in others]
