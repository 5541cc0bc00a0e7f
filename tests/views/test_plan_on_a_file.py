"""`plan` with no cluster, on three leaf groups of four nodes. Groups 1 and 2 share a spine."""

import json
import shlex
from copy import deepcopy

import pytest
import yaml

from leafwise.fabric.synthetic import rail_optimised
from tests.integrations import builders as labelled
from tests.integrations.ray import ray, ray_spec, worker_group
from tests.support.constraints import HOST, ZONE, spread
from tests.support.jobs import custom, inference_job, policy, priority_class, training_job
from tests.support.paths import SELENE
from tests.views.commands import Commands, advice_of

QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "gpus"},
    "spec": {"hard": {"requests.nvidia.com/gpu": "24"}},
}


@pytest.fixture
def offline(tmp_path):
    fabric = tmp_path / "fabric.yaml"
    fabric.write_text(yaml.safe_dump(custom("Fabric", "compute", rail_optimised(3, 4, 2, 2).to_json())))
    return Commands(tmp_path / "no-kubeconfig", "--fabric", fabric, "-f", "-")


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    changed = {key: merged(target.get(key, {}), value) for key, value in patch.items()}
    return {key: value for key, value in (target | changed).items() if value is not None}


def test_nodes_from_a_file_are_taken_to_be_in_one_zone(offline):
    spreads = [spread(ZONE, "chat"), spread(HOST, "chat")]
    text = offline.text("plan", given=[inference_job("chat", 3, pod={"topologySpreadConstraints": spreads})])
    assert "would start now 3 pods on 3 nodes" in text


def test_training_lands_away_from_inference(offline):
    given = [training_job("big", 8), inference_job("chat", 3, reservedReplicas=10)]
    big, chat = offline.json("plan", given=given)["workloads"]
    assert (big["outcome"], big["class"], chat["outcome"], chat["reservedReplicas"]) == (
        "Starts",
        "Bulk",
        "Starts",
        7,
    )
    groups = [{group["name"] for group in each["placement"]["groups"]} for each in (big, chat)]
    assert [len(each) for each in groups] == [2, 1] and not groups[0] & groups[1]
    assert "big (bulk) would start now 8 pods on 8 nodes, in 2 leaf groups" in offline.text(
        "plan", given=given
    )


@pytest.mark.parametrize(
    ("given", "reason", "words"),
    [
        ([training_job("j", 13)], "NeverFits", {"FewerWorkers": "12 workers fit now"}),
        (
            [training_job("j", 6, topology={"required": "Leaf"})],
            "NeverFits",
            {"FewerWorkers": "4 workers", "LooserTopology": "required Spine"},
        ),
        (
            [training_job("j", 12, topology={"required": "Spine", "segmentSize": 3})],
            "NeverFits",
            {"FewerWorkers": "6 workers", "LooserTopology": "required and spec.topology.segmentSize"},
        ),
        (
            [inference_job("chat", 1, reservedReplicas=40), training_job("j", 8)],
            "RoomReserved",
            {
                "FewerWorkers": "4 workers",
                "Preemptible": "borrows",
                "LessReserved": "32 replicas, not 40. That service may then have to wait for room",
            },
        ),
        (
            [policy(closedLeaves=["leaf-01-r0"]), training_job("j", 12)],
            "LeavesClosed",
            {"FewerWorkers": "8 workers", "OpenLeaves": "leaf-01-r0"},
        ),
        (
            [QUOTA, training_job("j", 4)],
            "QuotaExceeded",
            {"FewerWorkers": "3 workers", "MoreQuota": "8 more"},
        ),
        (
            [training_job("a", 8), training_job("b", 2), training_job("j", 3)],
            "InsufficientCapacity",
            {
                "FewerWorkers": "2 workers",
                "HigherPriority": "above 0",
                "WaitForEnd": "when TrainingJob default/b ends",
            },
        ),
        (
            [policy(latency={"maxLeafGroups": 1}), inference_job("j", 40)],
            "LeafGroupLimit",
            {"MoreServingGroups": "from 1"},
        ),
        (
            [inference_job("chat", 1), training_job("j", 10)],
            "IsolationConflict",
            {
                "FewerWorkers": "8 workers",
                "PartitionByRail": "rail 1",
                "PartitionByLane": "",
                "ShareLeaves": "Preferred",
            },
        ),
        ([training_job("j", 2, gpus=9)], "NeverFits", {}),
        ([training_job("j", 2, pod={"priorityClassName": "nope"})], "PodRefused", {}),
    ],
)
def test_advice_is_what_fits_and_each_command_starts_the_job(offline, given, reason, words):
    job = offline.json("plan", given=given)["workloads"][-1]
    advice = advice_of(job)
    assert (job["wait"]["reason"], advice.keys()) == (reason, words.keys())
    assert all(words[change] in advice[change]["text"] for change in words), advice
    assert reason in offline.text("plan", given=given)
    for command in filter(None, (each["command"] for each in advice.values())):
        words = shlex.split(command.partition(" && ")[0])
        if words[0] == "echo":
            edited = [json.loads(words[1]), *given]
        else:
            *_, name, _, _, patch = words
            edited = [
                merged(each, json.loads(patch)) if each["metadata"]["name"] == name else each
                for each in given
            ]
        assert offline.json("plan", given=edited)["workloads"][-1]["outcome"] == "Starts", command


def test_advice_on_an_annotation_says_where_it_goes_and_how(offline):
    def outcome(job):
        given = [inference_job("chat", 1, reservedReplicas=40), job]
        return offline.json("plan", given=given)["workloads"][-1]

    text = advice_of(outcome(labelled.job("j", 8)))["Preemptible"]["text"]
    assert 'leafwise.dev/preemptible: "true"' in text
    assert "spec.template.metadata.annotations, then delete the Job and apply it again" in text
    annotated = labelled.template("j", notes={"preemptible": "true"})
    assert outcome(labelled.job("j", 8, annotated))["outcome"] == "Starts"


def test_causes_count_the_nodes_and_name_who_is_in_the_way(offline):
    given = [priority_class("high", 5), training_job("j", 6), inference_job("chat", 1)]
    given.append(training_job("first", 4, pod={"priorityClassName": "high"}))
    wait = offline.json("plan", given=given)["workloads"][0]["wait"]
    assert {(each["nodes"], each["cause"], *each["inTheWay"]) for each in wait["causes"]} == {
        (4, "on leaves that serve inference", "InferenceJob default/chat"),
        (4, "short of nvidia.com/gpu", "TrainingJob default/first"),
    }
    assert wait["nodes"] == 12 and "Of 12" not in wait["summary"]


WORKER, LAUNCHER = labelled.template("w"), labelled.template("w", gpus=0)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ([labelled.job("w", 5)], [5]),
        ([labelled.deployment("w", 3)], [3]),
        ([labelled.replicated("StatefulSet", "w", 3, WORKER)], [3]),
        (
            [
                labelled.workload(
                    "JobSet", "w", replicatedJobs=[labelled.replicated_job("a", 2, WORKER, replicas=2)]
                )
            ],
            [4],
        ),
        (
            [
                labelled.workload(
                    "PyTorchJob",
                    "w",
                    pytorchReplicaSpecs=labelled.replica_specs(Master=(1, WORKER), Worker=(3, WORKER)),
                )
            ],
            [4],
        ),
        (
            [
                labelled.workload(
                    "MPIJob",
                    "w",
                    mpiReplicaSpecs=labelled.replica_specs(Launcher=(1, LAUNCHER), Worker=(3, WORKER)),
                )
            ],
            [4],
        ),
        ([labelled.leader_worker_set("w", 2, WORKER, replicas=2)], [2, 2]),
        ([labelled.gang_member("w", number, 2) for number in range(2)], [2]),
    ],
    ids=lambda value: value[0]["kind"] if isinstance(value[0], dict) else "",
)
def test_other_kinds_are_planned_by_their_integrations(offline, given, sizes):
    found = offline.json("plan", given=deepcopy(given))["workloads"]
    assert [(each["outcome"], len(each["nodes"])) for each in found] == [("Starts", size) for size in sizes]


@pytest.mark.parametrize(("stated", "planned"), [("bulk", "Bulk"), ("latency", "Latency"), ("auto", "Light")])
def test_a_deployment_is_planned_in_the_class_of_its_label(offline, stated, planned):
    given = [labelled.deployment("w", 2, labelled.template("w", stated))]
    assert [each["class"] for each in offline.json("plan", given=given)["workloads"]] == [planned]


def test_half_a_gang_is_called_incomplete(offline):
    (found,) = offline.json("plan", given=[labelled.gang_member("w", n, 4) for n in range(2)])["workloads"]
    assert found["wait"]["reason"] == "GangIncomplete" and "2 of the 4" in found["wait"]["message"]


def test_a_misspelt_key_and_a_suspended_job_are_warned_of(offline):
    misspelt = labelled.job("a", 2, labelled.template("a", notes={"max-runtime": "5"}))
    warnings = offline.run("plan", given=[misspelt, labelled.job("b", 2, suspend=True)]).stderr
    assert (
        "leafwise.dev/max-runtime-seconds?" in warnings and "Job b is left out: it is suspended" in warnings
    )


def test_advice_to_drop_segments_names_their_level_too(offline):
    notes = {"segment-size": "2", "segment-level": "NVLinkDomain"}
    (found,) = offline.json("plan", given=[labelled.job("j", 4, labelled.template("j", notes=notes))])[
        "workloads"
    ]
    assert "segment-size and leafwise.dev/segment-level" in advice_of(found)["LooserTopology"]["text"]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("", "stdin is empty"),
        ("# nothing", "has no manifest"),
        ("a: [", "not valid YAML"),
        (ALIASES, "more than 500000 values"),
        ("- 1", "document 1 is not a manifest"),
        ("{apiVersion: v1, kind: Pod}", "has no valid metadata.name"),
        ([training_job("j", "2")], "spec.workers is text"),
        ([training_job("j", 0)], "TrainingJob j: spec.workers"),
        (
            [training_job("j", 2, topology={"requierd": "Leaf"})],
            "spec.topology.requierd: did you mean required?",
        ),
        ([custom("TrainingJob", "j", {"worker": 2})], "unknown field spec.worker: did you mean workers?"),
        ([custom("TrainingJob", "j", {"suspend": True})], "spec.workers: Field required"),
        ([custom("TrainigJob", "j", {})], "did you mean TrainingJob?"),
        ([training_job("j", 2, gpus="many")], "TrainingJob j cannot be read"),
        ([labelled.workload("Job", "j")], "Job j: the field 'template' is missing"),
        ([labelled.job("j", 2, labelled.template("j", None))], "nothing to plan"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(offline, given, words):
    assert words in offline.error("plan", given=given)


@pytest.mark.skipif(not SELENE.exists(), reason="the public Selene dump is not beside the checkout")
def test_a_dump_gives_its_gpu_hosts_and_not_its_management_nodes(tmp_path):
    selene = Commands(tmp_path / "no-kubeconfig", "--fabric", SELENE, "-f", "-")
    assert "458 workers fit now" in selene.text("plan", given=[training_job("all", 500)])


def test_another_accelerator_decides_the_class_and_the_size_of_nodes(offline):
    given = yaml.safe_dump(training_job("j", 24, gpus=2)).replace("nvidia.com/gpu", "example.com/npu")
    (job,) = offline.json("plan", "--accelerator=example.com/npu", "--gpus-per-node=4", given=given)[
        "workloads"
    ]
    assert (job["class"], job["placement"]["nodes"]) == ("Bulk", 12)


def test_nodes_are_taken_to_have_the_labels_and_volumes_that_are_asked_for(offline):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    job = training_job("j", 2, pod={"volumes": [volume], "nodeSelector": {"gpu": "h100"}})
    result = offline.run("plan", given=[job])
    assert "would start now" in result.stdout and "labels gpu=h100" in result.stderr


def test_a_train_job_is_left_out_with_what_to_give_instead(offline):
    result = offline.run("plan", given=[labelled.workload("TrainJob", "tune"), training_job("j", 2)])
    assert "TrainJob tune is left out" in result.stderr and "Give it the JobSet" in result.stderr


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
@pytest.mark.parametrize(("autoscales", "words"), [(True, "would start now 4 pods"), (False, "would wait")])
def test_ray_is_planned_as_the_gang_that_it_starts_with(offline, kind, autoscales, words):
    workers = worker_group("gpu", 8, labelled.template("ray"), minReplicas=2, numOfHosts=2)
    spec = ray_spec(labelled.template("ray", gpus=0), workers, enableInTreeAutoscaling=autoscales)
    assert words in offline.text("plan", given=[ray(kind, "ray", spec)])


@pytest.mark.parametrize(("count", "words"), [(3, "would start now 3 pods"), (2, "Only 2 of the 3 pods")])
def test_a_pod_group_is_read_from_the_same_file(offline, count, words):
    pods = [
        labelled.pod(f"p{n}", labelled.template("p"), {"scheduling.x-k8s.io/pod-group": "g"})
        for n in range(count)
    ]
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
    assert words in offline.text("plan", given=[*pods, group | {"spec": {"minMember": 3}}])


@pytest.mark.parametrize(("gpus", "warns"), [(8, True), (0, False)])
def test_an_unlabelled_template_is_warned_of_if_it_has_accelerators(offline, gpus, warns):
    specs = labelled.replica_specs(
        Chief=(1, labelled.template("tf", None, gpus)), Worker=(2, labelled.template("tf"))
    )
    result = offline.run("plan", given=[labelled.workload("TFJob", "tf", tfReplicaSpecs=specs)])
    assert ("Its pod template chief has accelerators" in " ".join(result.output.split())) == warns
