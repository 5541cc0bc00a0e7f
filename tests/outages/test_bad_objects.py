"""No object stops another: whatever the API server lets one tenant store, everyone else is still placed."""

import json

import pytest

from tests.integrations.builders import ADMITTED, gang_member, job
from tests.outages.tenants import PROMPTLY, assert_others_are_placed
from tests.support.jobs import condition, live_pods, training_job, wire
from tests.support.workloads import plain_pod

AGES = 999_999_999_999
# What a job waits for if the operator has simply bounded its bad value.
ORDINARY_WAITS = ("NeverFits", "PodRefused")


def assert_runs_or_is_told_why_not(cluster, operator, name):
    """Either the bad value is bounded, or the job has a condition of its own and its name is in the log.

    It is read through kubectl, which copes with objects that are too deep for Python's parsers.
    """
    path = "jsonpath={.status.conditions[?(@.type=='Admitted')]}"

    def check():
        admitted = json.loads(cluster.kubectl("get", "trainingjob", name, "--output", path) or "{}")
        if admitted["reason"] == "Placed":
            return True
        assert admitted["status"] == "False" and admitted["message"], admitted
        assert admitted["reason"] in ORDINARY_WAITS or name in operator.log()
        return True

    cluster.wait_for(check, f"{name} to run, or be told why not", timeout=PROMPTLY)


@pytest.fixture
def create_nested(cluster):
    """The tests' own client cannot parse such a job either, so it travels as text and is deleted unread."""

    def create(name, depth):
        text = json.dumps(training_job(name, 1, pod={"unknown": "HERE"}))
        body = text.replace('"HERE"', "[" * depth + "]" * depth).encode()
        headers = {"Content-Type": "application/json"}
        cluster.open("POST", cluster.path("TrainingJob"), body, headers=headers).drain_conn()

    yield create
    cluster.open("DELETE", cluster.path("TrainingJob")).drain_conn()


def test_a_deeply_nested_template_stops_neither_the_operator_nor_its_restart(
    cluster, operator, create_nested
):
    wire(cluster, 3)
    create_nested("deep", 1100)
    assert_others_are_placed(cluster)
    assert_runs_or_is_told_why_not(cluster, operator, "deep")

    operator.restart()
    assert_others_are_placed(cluster)
    assert_runs_or_is_told_why_not(cluster, operator, "deep")


def test_a_job_that_asks_for_more_memory_than_a_float_holds(cluster, operator):
    wire(cluster, 2)
    greedy = training_job("greedy", 1)
    greedy["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1e400"
    cluster.create(greedy)
    assert_others_are_placed(cluster)
    assert_runs_or_is_told_why_not(cluster, operator, "greedy")
    assert_others_are_placed(cluster)


def test_unlabelled_pods_whose_memory_has_900000_digits(cluster, operator):
    """Several amounts, so that not even a fast machine gets through the arithmetic in time."""
    wire(cluster, 2)
    for digit in range(1, 4):
        stranger = plain_pod(f"stranger-{digit}")
        stranger["spec"]["containers"][0]["resources"] = {"requests": {"memory": f"{digit}e900000"}}
        cluster.create(stranger)
    assert_others_are_placed(cluster)


@pytest.mark.parametrize(
    "workload",
    [
        job("patient", 2, activeDeadlineSeconds=AGES),
        training_job("patient", 2, maxRuntimeSeconds=3600, pod={"terminationGracePeriodSeconds": AGES}),
    ],
    ids=["deadline", "grace period"],
)
def test_a_job_that_would_end_after_the_year_9999_runs_or_holds_nothing(cluster, operator, workload):
    wire(cluster, 3)
    cluster.create(workload)

    def outcome():
        pods = live_pods(cluster, "patient")
        if [pod["status"]["phase"] for pod in pods] == ["Running"] * 2:
            return "runs"
        if workload["kind"] == "Job":
            admitted = condition(pods[0], ADMITTED)
        else:
            admitted = condition(cluster.get("TrainingJob", "patient"), "Admitted")
        assert admitted["status"] == "False" and admitted["message"] and "patient" in operator.log(), admitted
        return "refused"

    free = 1 if cluster.wait_for(outcome, "it to run, or be told why not", timeout=PROMPTLY) == "runs" else 3
    assert_others_are_placed(cluster, workers=free)


def test_a_half_bound_gang_gives_its_nodes_back_though_a_newcomer_disagrees_on_its_size(
    cluster, stopped_operator
):
    deadline = 4
    wire(cluster, 2)
    stopped_operator.start(f"--gang-deadline={deadline}")
    never_bound = gang_member("team", 1, 2)
    never_bound["spec"]["schedulerName"] = "absent"
    cluster.create(gang_member("team", 0, 2))
    cluster.create(never_bound)
    cluster.wait_for(lambda: cluster.get("Pod", "team-0")["spec"]["nodeName"])
    cluster.create(gang_member("team", 2, 3))

    def has_given_back():
        assert not [
            pod["metadata"]["name"]
            for pod in live_pods(cluster, "team")
            if not pod["spec"].get("schedulingGates")
        ]
        return True

    cluster.wait_for(has_given_back, "the gang to give its nodes back", timeout=deadline + PROMPTLY)
    assert_others_are_placed(cluster, workers=2)
