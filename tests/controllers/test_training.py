"""A TrainingJob's life."""

import socket

from leafwise.sandbox import ApiError
from tests.support.jobs import (
    condition,
    edit,
    event_reasons,
    inference_job,
    live_pods,
    nodes_of,
    reaches,
    running,
    says,
    training_job,
    waits,
    wire,
)
from tests.support.workloads import plain_pod

NO_VOLUME = {"name": "data", "persistentVolumeClaim": {"claimName": "nope"}}


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods]


def test_it_runs_to_its_end_and_the_next_starts_by_itself(cluster, operator):
    wire(cluster, 2)
    cluster.create(training_job("first", 2))
    workers = running(cluster, "first", 2)
    cluster.create(training_job("second", 2))
    waits(
        cluster,
        "second",
        "InsufficientCapacity",
        f"2 short of nvidia.com/gpu (TrainingJob {cluster.namespace}/first)",
    )
    placement = cluster.wait_for(
        lambda: (found := cluster.get("Placement", "first")["spec"])["state"] == "Bound" and found
    )
    assert (placement["class"], placement["nodes"]) == ("Bulk", nodes_of(workers))

    cluster.kubelet.succeed(*workers)
    assert condition(reaches(cluster, "first", "Succeeded"), "Complete")["status"] == "True"
    running(cluster, "second", 2)
    cluster.wait_for(lambda: cluster.find("Placement", "first") is None)
    assert event_reasons(cluster, "first") == ["Admitted", "Started", "Completed"]

    cluster.delete("TrainingJob", "first")
    cluster.delete("TrainingJob", "second")
    cluster.wait_for(lambda: not any(cluster.list(kind) for kind in ("Pod", "Job", "Service", "Placement")))


def test_a_failure_restarts_the_whole_gang_until_no_restart_is_left(cluster, operator):
    wire(cluster, 2, 2)
    cluster.create(training_job("train", 2, maxRestarts=1))
    first = running(cluster, "train", 2)
    cluster.kubelet.fail(first[1], exit_code=7)
    reaches(cluster, "train", "Running", attempt=2, restarts=1)
    second = running(cluster, "train", 2)
    assert nodes_of(second) == nodes_of(first)
    assert not set(uids(second)) & set(uids(first))

    cluster.kubelet.fail(second[0], exit_code=9)
    failed = condition(reaches(cluster, "train", "Failed", restarts=1), "Failed")
    assert (failed["reason"], "exited with code 9" in failed["message"]) == ("RestartsExhausted", True)
    assert live_pods(cluster, "train") == []
    assert cluster.find("Pod", second[0]["metadata"]["name"]), "the failed pod stays, for its log"


def test_an_exit_code_that_is_not_worth_a_retry_and_a_runtime_limit_end_it(cluster, operator):
    wire(cluster, 4)
    cluster.create(training_job("hopeless", 2, noRetryExitCodes=[42]))
    cluster.create(training_job("brief", 2, maxRuntimeSeconds=2))
    cluster.kubelet.fail(running(cluster, "hopeless", 2)[0], exit_code=42)
    assert (
        condition(reaches(cluster, "hopeless", "Failed", attempt=1), "Failed")["reason"] == "NoRetryExitCode"
    )
    assert condition(reaches(cluster, "brief", "Failed", attempt=1), "Failed")["reason"] == "RuntimeExceeded"
    assert live_pods(cluster, "brief") == []


def test_suspending_gives_the_nodes_back_and_allows_edits(cluster, operator):
    wire(cluster, 3)
    cluster.create(training_job("train", 3))
    cluster.kubelet.fail(running(cluster, "train", 3)[0])
    reaches(cluster, "train", "Running", restarts=1)
    edit(cluster, "TrainingJob", "train", suspend=True)
    reaches(cluster, "train", "Suspended")
    cluster.wait_for(lambda: not cluster.list("Pod") and not cluster.list("Placement"))

    operator.restart()
    edit(cluster, "TrainingJob", "train", suspend=False, workers=2)
    reaches(cluster, "train", "Running", attempt=3, restarts=1)
    running(cluster, "train", 2)


def test_running_work_outlives_the_operator_and_its_placement(cluster, operator):
    wire(cluster, 2, 2)
    cluster.create(training_job("train", 2))
    cluster.create(inference_job("chat", 2))
    before = uids(running(cluster, "train", 2) + running(cluster, "chat", 2))
    started = reaches(cluster, "train", "Running")["status"]["startTime"]
    assert operator.stop() == 0
    cluster.delete("Placement", "train")

    operator.start()
    cluster.wait_for(lambda: cluster.get("Placement", "train")["spec"]["state"] == "Bound")
    cluster.create(training_job("later", 1, gpus=1))
    running(cluster, "later", 1)
    assert sorted(uids(live_pods(cluster, "train") + live_pods(cluster, "chat"))) == sorted(before)
    reaches(cluster, "train", "Running", attempt=1, startTime=started)


def test_what_happens_while_the_operator_is_down_is_counted_rightly(cluster, operator):
    wire(cluster, 4)
    cluster.create(training_job("crashes", 2))
    cluster.create(training_job("drained", 2))
    crashes, drained = running(cluster, "crashes", 2), running(cluster, "drained", 2)
    reaches(cluster, "crashes", "Running")
    reaches(cluster, "drained", "Running")
    operator.kill()
    cluster.kubelet.fail(crashes[0])
    cluster.kubectl("drain", nodes_of(drained)[0])
    cluster.kubectl("uncordon", nodes_of(drained)[0])
    cluster.wait_for(lambda: not live_pods(cluster, "crashes") and not live_pods(cluster, "drained"))

    operator.start()
    reaches(cluster, "crashes", "Running", attempt=2, restarts=1)
    reaches(cluster, "drained", "Running", attempt=2, restarts=0)


def test_a_job_made_again_under_its_name_starts_afresh(cluster, operator):
    wire(cluster, 2)
    cluster.create(training_job("train", 2))
    old = uids(running(cluster, "train", 2))
    cluster.delete("TrainingJob", "train")
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running", attempt=1, restarts=0)
    assert not set(uids(running(cluster, "train", 2))) & set(old)


def test_each_bad_job_says_what_is_wrong_and_the_others_go_on(cluster, operator):
    wire(cluster, 3)
    cluster.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "taken"}, "spec": {"clusterIP": "None"}}
    )
    bad = {
        "huge": (training_job("huge", 4), "NeverFits", "room for 3 even on an empty cluster"),
        "fat": (training_job("fat", 1, gpus=9), "NeverFits", "3 with too little nvidia.com/gpu"),
        "picky": (
            training_job("picky", 1, pod={"nodeSelector": {"gpu": "h100"}}),
            "NeverFits",
            "selector gpu",
        ),
        "typo": (training_job("typo", 1, pod={"nodeSelectr": {}}), "PodRefused", "nodeSelectr"),
        "garbled": (training_job("garbled", 1, gpus="many"), "PodRefused", "quantities must match"),
        "early": (training_job("early", 1, pod={"priorityClassName": "soon"}), "PodRefused", "soon"),
        "railed": (training_job("railed", 2, network={"rails": [5]}), "FabricMissing", "no rail 5"),
        "stores": (
            training_job("stores", 2, network={"roles": ["Storage"]}),
            "FabricMissing",
            "role Storage",
        ),
        "homeless": (training_job("homeless", 1, pod={"volumes": [NO_VOLUME]}), "VolumeMissing", "nope"),
        "taken": (training_job("taken", 1), "NameTaken", "Service named taken"),
    }
    for job, _, _ in bad.values():
        cluster.create(job)
    cluster.create(training_job("good", 2))
    running(cluster, "good", 2)
    for name, (_, reason, words) in bad.items():
        waits(cluster, name, reason, words)

    cluster.delete("TrainingJob", "taken")
    cluster.kubectl("create", "priorityclass", "soon", "--value=1")
    running(cluster, "early", 1)


def test_nodes_are_chosen_for_the_pod_that_admission_makes(cluster, operator):
    """Only a4 and a5 have room for the memory that the LimitRange adds, are untainted and have the port."""
    wire(cluster, 5)
    limits = [{"type": "Container", "defaultRequest": {"memory": "1200Gi"}}]
    hog = plain_pod("hog", nodeName="a1")
    hog["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Ti"}}
    listener = plain_pod("listener", nodeName="a3")
    listener["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 29500}]
    cluster.create(hog)
    cluster.create(listener)
    cluster.create(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": limits}}
    )
    cluster.kubectl("taint", "node", "a2", "example.com/broken=yes:NoSchedule")
    terms = [
        {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["a5"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a5"]}]},
    ]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    job = training_job("train", 2, gpus=1, pod={"hostNetwork": True, "affinity": affinity})
    job["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 29500}]
    cluster.wait_for(
        lambda: "1200Gi" in cluster.kubectl("run", "x", "--image=x", "--dry-run=server", "-o=json")
    )
    cluster.create(job)
    assert nodes_of(running(cluster, "train", 2)) == ["a4", "a5"]
    reaches(cluster, "train", "Running", attempt=1)


def test_another_controllers_gate_is_left_alone(cluster, operator):
    wire(cluster, 2)
    cluster.create(training_job("train", 2, pod={"schedulingGates": [{"name": "example.com/quota"}]}))
    pods = cluster.wait_for(lambda: len(found := live_pods(cluster, "train")) == 2 and found)
    says(cluster, "TrainingJob", "train", "Admitted", "Starting")
    for pod in pods:
        assert len(cluster.get("Pod", pod["metadata"]["name"])["spec"]["schedulingGates"]) == 2
    for pod in pods:
        patch = {"spec": {"schedulingGates": [{"name": "example.com/quota", "$patch": "delete"}]}}
        cluster.patch("Pod", pod["metadata"]["name"], patch, style="strategic")
    running(cluster, "train", 2)


def test_a_webhook_that_hangs_for_one_job_is_named_and_stops_no_other(cluster, operator):
    wire(cluster, 4)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = {
            "name": "silent.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "objectSelector": {"matchLabels": {"app": "stuck"}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 4,
        }
        kind = "ValidatingWebhookConfiguration"
        api_version = "admissionregistration.k8s.io/v1"
        cluster.create(
            {"apiVersion": api_version, "kind": kind, "metadata": {"name": "silent"}, "webhooks": [hook]}
        )
        try:
            cluster.wait_for(lambda: _is_refused(cluster, "stuck"))
            cluster.create(training_job("stuck", 2))
            cluster.create(training_job("fine", 2))
            running(cluster, "fine", 2)
            waits(cluster, "stuck", "PodRefused", "silent.example.com")
        finally:
            cluster.delete(kind, "silent")
    running(cluster, "stuck", 2)


def _is_refused(cluster, app):
    probe = plain_pod("probe") | {"metadata": {"name": "probe", "labels": {"app": app}}}
    try:
        cluster.request("POST", cluster.path("Pod"), probe, query={"dryRun": "All"})
    except ApiError:
        return True
    return False


def test_a_running_gang_survives_a_release_that_reads_its_spec_differently(cluster, operator):
    """A new default in the CRD changes the digest of a spec that nobody has edited."""
    wire(cluster, 3)
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    cluster.patch("Placement", "train", {"spec": {"digest": "of-an-older-release"}})
    operator.restart()
    cluster.create(training_job("later", 1))
    reaches(cluster, "later", "Running")
    reaches(cluster, "train", "Running", attempt=1)


def test_a_deleted_service_comes_back_and_an_orphaned_job_is_named(cluster, operator):
    wire(cluster, 4)
    cluster.create(training_job("train", 2))
    reaches(cluster, "train", "Running")
    cluster.delete("Service", "train")
    cluster.wait_for(lambda: cluster.find("Service", "train"), timeout=30)

    cluster.kubectl("delete", "trainingjob", "train", "--cascade=orphan")
    cluster.create(training_job("train", 2))
    waits(cluster, "train", "NameTaken", "Job train-1")
    cluster.kubectl("delete", "job/train-1", "service/train")
    reaches(cluster, "train", "Running")
