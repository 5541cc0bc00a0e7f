"""Teams and quotas with the real operator, and the agreement of everything that reports on them."""

import json
from random import Random

import pytest

from leafwise.cluster.server import ApiServer
from leafwise.sandbox.control_plane import free_ports
from leafwise.sandbox.pod_status import now
from leafwise.views.dashboard.live import Live
from tests.placement.builders import GPU
from tests.support.jobs import (
    condition,
    edit,
    event_reasons,
    inference_job,
    live_pods,
    policy,
    reaches,
    running,
    says,
    team,
    training_job,
    waits,
    wire,
)
from tests.support.workloads import plain_job
from tests.telemetry.test_operator import scrape
from tests.views.commands import Commands, advice_of


def quota(gpus):
    spec = {"hard": {f"requests.{GPU}": str(gpus)}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec}


def in_status(cluster, figure):
    rows = cluster.get("PlacementPolicy", "default")["status"]["teams"]
    return {row["name"]: row[figure][GPU] for row in rows}


def test_a_team_gets_its_guarantee_back_and_the_borrower_loses_no_retry(cluster, stopped_operator, harsh):
    (port,) = free_ports(1)
    stopped_operator.start("--listen-address=127.0.0.1", f"--metrics-port={port}")
    wire(cluster, 2, 2)
    lender, borrower = cluster.new_namespace({"team": "lender"}), cluster.namespace
    cluster.apply(policy(teams=[team("lender", "16"), team("borrower", 16)]))
    cluster.apply(training_job("first", 2, maxRestarts=0))
    says(cluster, "TrainingJob", "first", "Borrowed", "NoTeam")
    cluster.patch("Namespace", borrower, {"metadata": {"labels": {"team": "borrower"}}})
    says(cluster, "TrainingJob", "first", "Borrowed", "WithinGuarantee")
    # Age is in whole seconds, and the second job must be the younger.
    reaches(cluster, "first", "Running")
    started = now()
    cluster.wait_for(lambda: now() > started)
    labelled = plain_job("second", 2, 8, backoffLimit=0, completionMode="Indexed")
    labelled["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "leafwise.dev/placement"}]
    labelled["spec"]["template"]["metadata"] = {"labels": {"app": "second", "leafwise.dev/class": "bulk"}}
    cluster.apply(labelled)
    running(cluster, "second", 2)
    cluster.wait_for(
        lambda: condition(live_pods(cluster, "second")[0], "leafwise.dev/Borrowed")["status"] == "True"
    )
    cluster.wait_for(lambda: in_status(cluster, "borrowed")["borrower"] == 16)
    first = running(cluster, "first", 2)

    cluster.namespace = lender
    cluster.apply(training_job("owed", 2))
    reaches(cluster, "owed", "Running")
    cluster.apply(training_job("extra", 1))
    waits(cluster, "extra", "InsufficientCapacity", "beyond team lender's guarantee")
    cluster.wait_for(lambda: in_status(cluster, "used")["lender"] == 16)
    metrics = scrape(port)
    assert (
        metrics[f"team_used_accelerators {GPU} lender"]
        == metrics[f"team_used_accelerators {GPU} borrower"]
        == 16
    )
    assert metrics[f"team_waiting_accelerators {GPU} lender"] == 8
    assert "team_accelerator_seconds_total lender" in metrics
    for name in ("extra", "owed"):
        cluster.delete("TrainingJob", name)

    cluster.namespace = borrower
    running(cluster, "second", 2)
    assert not cluster.get("Job", "second")["status"].get("failed")
    assert "GuaranteeReclaimed" in event_reasons(cluster, "second")
    assert [pod["metadata"]["uid"] for pod in live_pods(cluster, "first")] == [
        pod["metadata"]["uid"] for pod in first
    ]


def test_plan_starts_no_more_replicas_than_a_quota_allows(cluster, operator, tmp_path):
    wire(cluster, 2, 2)
    cluster.apply(quota(16))
    (tmp_path / "chat.yaml").write_text(json.dumps(inference_job("chat", 3, 8)))
    commands = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    [chat] = commands.json("plan", "-f", str(tmp_path / "chat.yaml"))["workloads"]
    assert (chat["outcome"], chat["wait"]["reason"], len(chat["nodes"])) == (
        "StartsInPart",
        "QuotaExceeded",
        2,
    )


def test_a_quota_bounds_a_reservation_and_a_limit_a_job(cluster, operator):
    wire(cluster, 2, 2)
    commands = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    cluster.apply(quota(8))
    cluster.apply(inference_job("hog", 1, 8, reservedReplicas=64))
    says(cluster, "InferenceJob", "hog", "Reserved", "LimitedByQuota", "at most 1 of 64", "hard limit is 8")
    edit(cluster, "InferenceJob", "hog", replicas=64, reservedReplicas=0)
    cluster.wait_for(lambda: commands.json("map")["gpus"]["free"] == 24)
    says(cluster, "InferenceJob", "hog", "Admitted", "QuotaExceeded")
    assert [each["wait"]["reason"] for each in commands.json("explain")["waiting"]] == ["QuotaExceeded"]

    cluster.namespace = cluster.new_namespace({"team": "small"})
    cluster.apply(policy(teams=[team("small", limit={GPU: 8, "cpu": 1})]))
    says(cluster, "PlacementPolicy", "default", "Ready", "UnknownResource", "small names cpu")
    cluster.apply(training_job("train", 2))
    waits(cluster, "train", "TeamLimitReached", "more than team small's limit of 8")
    found = Commands(cluster.plane.kubeconfig, "-n", cluster.namespace).json("explain", "train")
    assert f"a limit of 16 of {GPU}" in advice_of(found)["HigherTeamLimit"]["text"]
    cluster.apply(policy(teams=[team("smal", 8), team("small", limit={GPU: 8})]))
    says(
        cluster,
        "PlacementPolicy",
        "default",
        "GuaranteesFit",
        "WithinCapacity",
        "No namespace belongs to smal:",
    )
    cluster.apply(policy(teams=[team("small", 40)]))
    reaches(cluster, "train", "Running")
    says(cluster, "PlacementPolicy", "default", "GuaranteesFit", "Oversubscribed", "40", "32")


class Story:
    """Random events in two teams' namespaces. After each, every report must come to say the same."""

    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, Random(seed)
        self.namespaces = [cluster.new_namespace({"team": name}) for name in "ab"]
        self.page = Live(ApiServer.connect(), [GPU])

    def commands(self, *always):
        return Commands(self.cluster.plane.kubeconfig, *always)

    def play(self, events):
        self.share_out()
        for number in range(events):
            self.cluster.namespace = self.random.choice(self.namespaces)
            self.cluster.wait_for(self.agree, "agreement")
            self.random.choice([self.submit] * 4 + [self.serve, self.serve, self.set_quota, self.end])(number)
        self.cluster.wait_for(self.agree)

    def share_out(self):
        self.cluster.apply(policy(teams=[team("a", 16, limit={GPU: 32}), team("b", 16)]))

    def submit(self, number):
        cluster, job = self.cluster, training_job(f"job-{number}", self.random.randint(1, 3))
        (planned,) = self.commands("-n", cluster.namespace).json("plan", "-f", "-", given=[job])["workloads"]
        cluster.apply(job)
        if planned["outcome"] == "Waits":
            waits(cluster, f"job-{number}", planned["wait"]["reason"])
        else:
            reaches(cluster, f"job-{number}", "Running")

    def serve(self, _):
        pick = self.random.choice
        self.cluster.apply(inference_job("chat", pick([0, 1]), 8, reservedReplicas=pick([2, 6])))

    def set_quota(self, _):
        self.cluster.apply(quota(self.random.choice([8, 24])))

    def end(self, _):
        for job in self.cluster.list("TrainingJob")[:1]:
            self.cluster.delete("TrainingJob", job["metadata"]["name"])

    def agree(self):
        whole = self.commands().json("map")
        shown = {each["name"]: each for each in whole["workloads"]}
        assert not [each for each in shown.values() if each["state"] == "Starting"]
        assert not [
            pod for pod in self.cluster.list("Pod", namespace="*") if "deletionTimestamp" in pod["metadata"]
        ]
        for job in self.cluster.list("TrainingJob", namespace="*"):
            self.check_job(job, shown)
        services = [each["status"] for each in self.cluster.list("InferenceJob", namespace="*")]
        assert all(status["observedGeneration"] for status in services)
        assert whole["gpus"]["reserved"] >= 8 * sum(status["spareReplicas"] for status in services)
        for figure in ("used", "reserved", "borrowed", "waiting"):
            assert {row["name"]: row[figure][GPU] for row in whole["teams"]} == in_status(
                self.cluster, figure
            )
        assert sum(row["reserved"][GPU] for row in whole["teams"]) >= whole["gpus"]["reserved"]
        assert self.commands().json("teams")["teams"] == whole["teams"]
        page = json.loads(self.page.document)
        for key in ("gpus", "workloads", "teams", "fencing"):
            assert page[key] == whole[key]
        return True

    def check_job(self, job, shown):
        namespace, name, status = job["metadata"]["namespace"], job["metadata"]["name"], job["status"]
        wait = shown[f"TrainingJob {namespace}/{name}"]["wait"]
        if status["phase"] == "Running":
            assert wait is None
            return
        assert wait and wait["reason"] != "PodsTerminating"
        assert (condition(job, "Admitted")["reason"], status.get("queuePosition")) == (
            wait["reason"],
            wait["position"],
        )
        assert self.commands("-n", namespace).json("explain", name)["wait"] == wait


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_the_status_the_commands_and_the_page_agree(cluster, operator, monkeypatch, seed):
    monkeypatch.setenv("KUBECONFIG", str(cluster.plane.kubeconfig))
    wire(cluster, 2, 2, 2)
    story = Story(cluster, seed)
    story.page.start()
    try:
        story.play(events=12)
    finally:
        story.page.stop()
