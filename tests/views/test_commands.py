"""`map`, `explain` and `plan` on the real control plane, beside the real operator."""

import re
import shlex
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import yaml

from leafwise.cli.viewing import complete_workload
from leafwise.fabric.hostlist import expand
from leafwise.fabric.synthetic import rail_optimised
from leafwise.records.objects import seconds
from leafwise.sandbox.control_plane import free_ports
from tests.integrations import builders as labelled
from tests.support.jobs import (
    custom,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    priority_class,
    reaches,
    running,
    training_job,
    waits,
    wire,
)
from tests.support.paths import ROOT
from tests.views.commands import Commands, account, advice_of


@pytest.fixture
def admin(cluster):
    return Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)


def test_from_a_job_that_waits_to_a_job_that_runs(cluster, operator, admin, monkeypatch):
    ns = cluster.namespace
    wire(cluster, 4, 4, 2)
    cluster.apply(priority_class("urgent", 10))
    cluster.apply(inference_job("chat", 2, reservedReplicas=6))
    assert {node[0] for node in nodes_of(running(cluster, "chat", 2))} == {"c"}
    cluster.apply(training_job("first", 5, maxRuntimeSeconds=3600))
    first = nodes_of(running(cluster, "first", 5))
    reaches(cluster, "first", "Running")
    created = seconds(cluster.apply(training_job("second", 6))["metadata"]["creationTimestamp"])
    cluster.wait_for(lambda: time.time() > created + 1)  # A place in line goes by whole seconds.
    cluster.apply(labelled.job("theirs", 4))
    told = waits(cluster, "second", "InsufficientCapacity")["message"]
    labelled.told(cluster, "theirs", "IsolationConflict")

    found = admin.json("map")
    assert found["gpus"] == {
        "serving": 2,
        "training": 40,
        "light": 0,
        "reserved": 4,
        "held": 0,
        "free": 34,
        "unavailable": 0,
    }
    assert found["largestGang"]["workers"] == 3
    assert "leaf-c0 * 2 2 - - 4 10 " in admin.text("map")
    assert "* 10 free GPUs on leaves kept for inference" in admin.text("map")
    assert admin.text("map").count("*") == 2
    (spine,) = admin.json("map", "first")["fabrics"][0]["spines"]
    assert {node["name"] for group in spine["groups"] for node in group["nodes"]} == set(first)
    assert f"On this leaf: InferenceJob {ns}/chat" in admin.text("map", "leaf-c1")
    assert f"TrainingJob {ns}/first" in admin.text("map", f"node/{first[0]}")
    assert "did you mean leaf-c0?" in admin.error("map", "group/laef-c0")
    assert "did you mean compute?" in admin.error("map", "--fabric", "compte")

    line = f"1 TrainingJob {ns}/second: InsufficientCapacity 2 Job {ns}/theirs: IsolationConflict"
    assert line in admin.text("explain")
    assert "Nothing waits in namespace default" in admin.text("explain", "-n", "default")
    assert "No placement is tighter" in admin.text("explain", "first")
    assert "Room is reserved for 4 more replicas" in admin.text("explain", "inferencejob/chat")
    assert "3 workers fit now" in admin.text("explain", "job/theirs")
    second = admin.json("explain", "second")
    assert second["wait"]["message"] == told
    assert advice_of(second)["WaitForEnd"]["workloads"] == [f"TrainingJob {ns}/first"]
    assert "did you mean second?" in admin.error("explain", "secnod")
    assert f"add -n {ns}" in admin.error("explain", "second", "-n", "default")
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
    assert complete_workload(SimpleNamespace(params={"namespace": ns}), None, "s") == ["second"]

    own = [{"apiGroups": ["", "leafwise.dev"], "resources": ["*"], "verbs": ["list"]}]
    researcher = Commands(account(cluster, "researcher", "Role", own))
    cluster.wait_for(
        lambda: researcher.json("explain", "second")["wait"]["causes"] == second["wait"]["causes"]
    )
    assert "is Waiting: IsolationConflict" in researcher.text("explain", "theirs")
    second_hand = researcher.text("explain", "second")
    assert "what the operator last wrote" in second_hand and "room for 3 then." in second_hand
    assert "last wrote" not in admin.text("explain", "second")
    assert f"{ns}/second: InsufficientCapacity" in researcher.text("explain")
    assert "is Running" in researcher.text("explain", "first")
    assert "ask an administrator" in researcher.error("map")
    assert "name your own with -n" in researcher.error("explain", "second", "-n", "default")
    manual = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "seeing.md").read_text(), re.DOTALL)
    viewer = Commands(account(cluster, "viewer", "ClusterRole", yaml.safe_load(manual[1])["rules"]))
    cluster.wait_for(lambda: advice_of(viewer.json("explain", "second")).keys() == advice_of(second).keys())

    def effects(commands, *given):
        found = commands.json("plan", "-f", "-", given=list(given))["effects"]
        return {(each["effect"], each["workload"].rpartition("/")[2]) for each in found}

    urgent = training_job("urgent", 8, pod={"priorityClassName": "urgent"})
    assert effects(admin, urgent) == {("Delayed", "second"), ("Delayed", "theirs")}
    assert ("Delayed", "second") in effects(admin, training_job("filler", 3))
    assert effects(admin, training_job("last", 8)) == set()
    for commands in (admin, viewer):
        assert ("Evicted", "first") in effects(commands, urgent, policy(preemption="LowerPriority"))
    assert effects(admin, policy(isolation="Preferred")) >= {("Starts", "theirs"), ("SharesLeaves", "chat")}
    assert len(admin.json("plan", "-f", "-", given=[inference_job("chat", 5)])["workloads"][0]["nodes"]) == 3
    assert "only while the job is Pending" in admin.error("plan", "-f", "-", given=[training_job("first", 2)])
    assert "no namespace nope" in admin.error("plan", "-f", "-", "-n", "nope", given=[urgent])
    assert len(cluster.list("TrainingJob")) == 2 and not cluster.list("PlacementPolicy")
    assert cluster.get("InferenceJob", "chat")["spec"]["replicas"] == 2

    cluster.apply(policy(holdAfterSeconds=0))
    cluster.apply(training_job("short", 2))
    waits(cluster, "short", "NodesHeld")
    assert admin.json("map")["gpus"]["held"] == 24
    cluster.kubectl(*shlex.split(advice_of(admin.json("explain", "short"))["RuntimeLimit"]["command"])[1:])
    running(cluster, "short", 2)
    cluster.delete("TrainingJob", "short")

    def printed_command():
        return re.search(r"kubectl .*?\"workers\":3}}'", admin.run("explain", "second").stdout, re.DOTALL)

    subprocess.run(
        ["sh", "-c", cluster.wait_for(printed_command)[0]], env=cluster.plane.environment(), check=True
    )
    running(cluster, "second", 3)


def test_moving_replicas_and_mending_nodes_as_advised_starts_the_job(cluster, operator, admin):
    def close(*leaves):
        cluster.apply(policy(isolation="Strict", closedLeaves=list(leaves)))

        def closed():
            status = cluster.get("PlacementPolicy", "default")["status"]
            return tuple(each["name"] for each in status.get("closedLeaves", ()))

        cluster.wait_for(lambda: closed() == leaves)

    wire(cluster, 2, 2)
    for name, node, other in (("chat", "a1", "b"), ("embed", "b1", "a")):
        close(f"leaf-{other}0")
        cluster.apply(inference_job(name, 1))
        assert nodes_of(running(cluster, name, 1)) == [node]
    close()
    cluster.apply(training_job("big", 2))
    waits(cluster, "big", "IsolationConflict")
    move = advice_of(admin.json("explain", "big"))["MoveReplicas"]
    assert all(words in move["text"] for words in ("Moving 1 replica", "off a1 "))
    assert "delete" not in move["command"]

    cluster.kubelet.hold_termination()
    cluster.kubectl(*shlex.split(move["command"])[1:])
    cluster.wait_for(lambda: nodes_of(running(cluster, "chat", 1)) == ["b1"])
    close("leaf-a0", "leaf-a1")
    assert "# 2 closed leaves" in admin.text("map")
    cluster.kubectl("cordon", "a2")
    close()
    cluster.kubelet.resume_termination()
    cluster.wait_for(lambda: "(a2)" in advice_of(admin.json("explain", "big"))["NodesBack"]["text"])
    cluster.kubectl("uncordon", "a2")
    assert nodes_of(running(cluster, "big", 2)) == ["a1", "a2"]


def test_work_that_no_operator_or_no_webhook_has_seen_is_told_so(cluster, stopped_operator, admin):
    spec = rail_optimised(groups=1, nodes_per_group=4, rails=2, groups_per_spine=1)
    cluster.add_nodes(node for each in spec.wiring for node in expand(each.nodes))
    cluster.apply(custom("Fabric", "compute", spec.to_json()))
    cluster.apply(training_job("late", 2))
    cluster.apply(labelled.job("gated", 1))
    cluster.apply(labelled.job("ungated", 1, labelled.template("ungated", gpus=1, schedulingGates=[])))
    running(cluster, "ungated", 1)
    cluster.wait_for(lambda: live_pods(cluster, "gated"))
    for name in ("late", "gated"):
        text = admin.text("explain", name)
        assert "it waits for an operator" in text and "No operator has acted on it" in text
        assert "is Starting" not in text and "`leafwise run`" in text

    stopped_operator.start()
    reaches(cluster, "late", "Running")
    running(cluster, "gated", 1)
    for name in ("late", "gated"):
        text = admin.text("explain", name)
        assert "is Running" in text and "operator" not in text and "webhook" not in text
    text = admin.run("explain", "ungated").stdout
    assert "webhook" in text and "\nschedulingGates: [{name: leafwise.dev/placement}]\n" in text


def test_25_groups_fit_one_screen_and_degraded_links_keep_gangs_away(cluster, admin):
    assert "has no Fabric" in admin.text("map")
    spec = rail_optimised(groups=25, nodes_per_group=1, rails=2, groups_per_spine=7)
    cluster.add_nodes(node for each in spec.wiring for node in expand(each.nodes))
    cluster.apply(custom("Fabric", "compute", spec.to_json()))
    links = [
        {"node": "gpu-001", "port": "mlx5_0", "leaf": "leaf-01-r0", "reason": "Down", "avoided": True},
        {"port": "7", "leaf": "leaf-02-r1", "reason": "Errors", "avoided": True},
    ]
    cluster.patch("Fabric", "compute", {"status": {"degradedLinks": links}}, subresource="status")
    text = admin.text("map")
    assert all(f"leaf-{group:02}-r0" in text for group in range(1, 26))
    assert "~ 2 degraded leaves" in text and "16 unavailable" in text and "now: 23 workers" in text
    assert len(admin.run("map").stdout.splitlines()) <= 23


@pytest.mark.parametrize(
    "arguments", [["map"], ["explain", "j"], ["plan", "-f", "-"], ["dashboard"]], ids=str
)
def test_no_cluster_gets_one_line(arguments, tmp_path):
    config, given = tmp_path / "config", [training_job("j", 2)]
    assert "set KUBECONFIG" in Commands(config).error(*arguments, given=given)
    nobody = {"server": f"http://127.0.0.1:{free_ports(1)[0]}"}
    contexts = [{"name": "c", "context": {"cluster": "c"}}]
    config.write_text(
        yaml.safe_dump(
            {"clusters": [{"name": "c", "cluster": nobody}], "contexts": contexts, "current-context": "c"}
        )
    )
    assert "is the cluster up?" in Commands(config).error(*arguments, given=given)


def test_help_imports_nothing_heavy():
    modules = ", ".join(f"leafwise.cli.{name}" for name in ("map", "explain", "plan", "dashboard"))
    code = f"import sys, {modules}; print(*{{'kubernetes', 'pydantic', 'kopf', 'yaml'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_only_what_leafwise_placed_is_called_so_or_offered_for_a_move(cluster, operator, admin):
    """The scheduler alone would place an unlabelled replica's successor, perhaps on the last clean leaves."""
    wire(cluster, 2, 2, 2)
    for node in ("a1", "b1"):
        cluster.kubectl("label", "node", node, "serves=yes")
    unlabelled = labelled.template("bare", None, 5, nodeSelector={"serves": "yes"})
    cluster.create(labelled.deployment("bare", 2, unlabelled))
    running(cluster, "bare", 2)
    cluster.kubectl("label", "node", "a2", "serves=yes")
    selected = {"namespace": cluster.namespace, "podSelector": {"matchLabels": {"app": "bare"}}}
    cluster.apply(policy(classify=[{"class": "Latency", **selected, "reservedReplicas": 2}]))
    cluster.wait_for(lambda: cluster.get("PlacementPolicy", "default")["status"])
    cluster.apply(labelled.job("theirs", 1, labelled.template("theirs", gpus=1)))
    running(cluster, "theirs", 1)
    cluster.apply(training_job("train", 3))
    waits(cluster, "train", "IsolationConflict")

    assert "did not place it" not in admin.text("explain", "theirs")
    assert "did not place it" in admin.text("explain", "bare")
    assert "MoveReplicas" not in advice_of(admin.json("explain", "train"))


def test_adopted_work_is_found_by_its_pods_and_told_of_sharing_and_how_to_shrink(cluster, operator, admin):
    wire(cluster, 3)
    ranks = labelled.replicated(
        "StatefulSet", "set", 4, labelled.template("set"), podManagementPolicy="Parallel"
    )
    for made in (labelled.job("wide", 5), ranks):
        name = cluster.apply(made)["metadata"]["name"]
        labelled.told(cluster, name, "NeverFits")
        pod = live_pods(cluster, name)[0]["metadata"]["name"]
        found = admin.json("explain", pod)
        assert found["name"] == admin.json("explain", f"pod/{pod}")["name"]
        cluster.kubectl(*shlex.split(advice_of(found)["FewerWorkers"]["command"])[1:])
        running(cluster, name, 3)
        cluster.kubectl("delete", made["kind"], name)

    for number in range(2):
        cluster.create(labelled.gang_member("pair", number, 2))
    running(cluster, "pair", 2)
    cluster.create(labelled.gang_member("pair", 2, 2))
    cluster.wait_for(lambda: "is Running, with 1 pod too many: GangFull" in admin.text("explain", "pair"))

    cluster.create(labelled.deployment("bare", 1, labelled.template("bare", None, 1)))
    running(cluster, "bare", 1)
    selected = {"namespace": cluster.namespace, "podSelector": {"matchLabels": {"app": "bare"}}}
    cluster.apply(policy(classify=[{"class": "Latency", **selected}]))
    assert "Isolated is False: Shares 2 leaves" in admin.text("explain", "bare")
