"""Gangs of the built-in kinds, made by the real controllers, and of bare pods."""

import time

import pytest

from tests.integrations.builders import (
    REQUIRED,
    assert_in_rank_order,
    by_name,
    deployment,
    event,
    gang_member,
    job,
    on_node,
    pod,
    replicated,
    stamped_classes,
    template,
    told,
    uids,
)
from tests.support.auditor import Auditor
from tests.support.jobs import (
    edit,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    priority_class,
    running,
    wire,
)


def state(cluster, placement):
    return cluster.get("Placement", placement)["spec"]["state"]


def test_a_job_waits_whole_for_a_deployments_leaves(cluster, operator):
    auditor = Auditor(cluster, wire(cluster, 2, 2), {"chat": "latency", "train": "bulk"})
    cluster.create(deployment("chat", 2))
    assert len(groups_of(running(cluster, "chat", 2))) == 1
    cluster.create(job("train", 3))
    blocker = f"Deployment {cluster.namespace}/chat"
    assert len(told(cluster, "train", "IsolationConflict", blocker, "1 more node like")) == 3
    assert blocker in event(cluster, "train", "IsolationConflict")

    cluster.delete("Deployment", "chat")
    workers = running(cluster, "train", 3)
    assert_in_rank_order(cluster, "job.train", workers)
    cluster.create(deployment("chat", 1))
    told(cluster, "chat", "IsolationConflict", f"Job {cluster.namespace}/train")
    cluster.kubelet.succeed(*workers)
    running(cluster, "chat", 1)
    cluster.wait_for(lambda: not cluster.list("Placement"))
    auditor.verify()


def test_a_replacement_rejoins_its_gang(cluster, operator):
    wire(cluster, 2, 5)

    cluster.create(
        job("train", 3, template("train", notes={"required-topology": "leaf"}), backoffLimitPerIndex=1)
    )
    cluster.create(replicated("StatefulSet", "ring", 2, template("ring"), podManagementPolicy="Parallel"))
    workers, ring = running(cluster, "train", 3), by_name(running(cluster, "ring", 2))
    assert (groups_of(workers), groups_of(ring)) == ({"b": 3}, {"a": 2})

    cluster.delete("Pod", "ring-1")
    cluster.wait_for(lambda: uids(running(cluster, "ring", 2)) != uids(ring))
    assert nodes_of(by_name(running(cluster, "ring", 2))) == nodes_of(ring)

    # Rank 0 has finished, rank 1's node has gone, and that of rank 2 is cordoned.
    cluster.kubelet.succeed(workers[0])
    cluster.kubelet.fail(*workers[1:])
    cluster.delete("Node", nodes_of(workers)[1])
    cluster.kubectl("cordon", nodes_of(workers)[2])
    replacements = running(cluster, "train", 2)
    assert groups_of(replacements) == {"b": 2}
    assert not set(nodes_of(replacements)) & set(nodes_of(workers[1:]))
    assert_in_rank_order(cluster, "job.train", replacements)


def test_the_last_rank_is_still_bulk_and_a_grown_gang_becomes_it(cluster, operator):
    wire(cluster, 4, 3)
    cluster.create(job("last", 2))
    first, last = running(cluster, "last", 2)
    cluster.kubelet.succeed(first)
    cluster.kubelet.fail(last)
    cluster.create(deployment("chat", 1))
    assert groups_of(running(cluster, "chat", 1)) == {"a": 1}
    cluster.create(job("grows", 1))
    alone = running(cluster, "grows", 1)
    assert (groups_of(alone), stamped_classes(alone)) == ({"a": 1}, {"Light"})

    (again,) = running(cluster, "last", 1)
    assert (nodes_of([again]), stamped_classes([again])) == (nodes_of([last]), {"Bulk"})
    edit(cluster, "Job", "grows", parallelism=2, completions=2)
    joined = running(cluster, "grows", 2)[1:]
    assert (groups_of(joined), stamped_classes(joined)) == ({"b": 1}, {"Bulk"})


def test_a_gang_that_cannot_be_bound_gives_everything_back_at_no_cost(cluster, stopped_operator):
    wire(cluster, 2)
    stopped_operator.start("--gang-deadline=2")
    pods = cluster.record("Pod")
    cluster.create(job("train", 2, template("train", schedulerName="volcano"), backoffLimit=0))
    assert "volcano" in event(cluster, "train", "DeadlineExceeded")
    cluster.wait_for(lambda: cluster.get("Placement", "job.train")["spec"]["aborts"] >= 2)
    told(cluster, "train", "DeadlineExceeded", "volcano", "Next try")

    cluster.wait_for(lambda: bind(cluster, "train") and state(cluster, "job.train") == "Bound")
    assert_in_rank_order(cluster, "job.train", running(cluster, "train", 2))
    train = cluster.get("Job", "train")
    assert len(uids([each for _, each in pods])) >= 6
    assert not (
        train["status"].get("failed") or train["spec"]["suspend"] or train["metadata"].get("annotations")
    )


def bind(cluster, app):
    """This is all that another scheduler has to do."""
    pods = live_pods(cluster, app)
    for each in pods:
        name, spec = each["metadata"]["name"], each["spec"]
        if not (spec.get("schedulingGates") or "nodeName" in spec):
            (term,) = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
            (node,) = term["matchFields"][0]["values"]
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
            cluster.request("POST", cluster.path("Pod", name) + "/binding", binding)
    return pods


def test_a_rank_that_never_returns_loses_its_node(cluster, stopped_operator):
    wire(cluster, 2)
    stopped_operator.start("--gang-deadline=5")
    for number in range(2):
        cluster.create(gang_member("team", number, 2))
    stays, goes = by_name(running(cluster, "team", 2))
    cluster.create(job("rival", 1))
    told(cluster, "rival", "InsufficientCapacity")
    deleted_at = time.time()
    cluster.delete("Pod", "team-1")
    assert nodes_of(running(cluster, "rival", 1)) == nodes_of([goes])
    assert time.time() >= deleted_at + 5
    cluster.create(gang_member("team", 1, 2))
    told(cluster, "team", "InsufficientCapacity", "rival")
    assert uids([stays]) < uids(live_pods(cluster, "team"))


@pytest.mark.usefixtures("also_harsh")
def test_preemption_and_reclaiming_cost_a_job_no_retry(cluster, operator):
    wire(cluster, 2)
    cluster.create(policy(preemption="LowerPriority"))
    cluster.create(priority_class("urgent", 100))
    cluster.create(job("low", 2, template("low", notes={"preemptible": "true"}), backoffLimit=0))
    running(cluster, "low", 2)
    cluster.create(job("high", 2, template("high", priorityClassName="urgent")))
    high = running(cluster, "high", 2)
    assert f"Job {cluster.namespace}/high" in event(cluster, "low", "Preempted")
    cluster.kubelet.succeed(*high)

    # What it was admitted on counts, whatever its pods say afterwards.
    for each, text in zip(running(cluster, "low", 2), ("false", "never"), strict=True):
        cluster.kubectl(
            "annotate", "pod", each["metadata"]["name"], f"leafwise.dev/preemptible={text}", "--overwrite"
        )
    cluster.create(inference_job("chat", 1))
    running(cluster, "chat", 1)
    assert len(told(cluster, "low", "InsufficientCapacity", "chat")) == 2
    assert not cluster.get("Job", "low")["status"].get("failed")


@pytest.mark.usefixtures("harsh")
@pytest.mark.parametrize("other_jobs", [0, 5], ids=["idle controller", "busy controller"])
def test_a_large_job_is_not_failed_by_its_eviction_at_stock_rate_limits(cluster, operator, other_jobs):
    """The Job controller counts a deleted pod as a failure until it has seen the suspension.

    It has five workers, so five other Jobs that are creating their pods keep it from seeing that for a while.
    """
    wire(cluster, 4)
    borrows = template("low", "bulk", 1, {"preemptible": "true"})
    cluster.create(job("low", 32, borrows, backoffLimit=0))
    before = uids(running(cluster, "low", 32))
    history = cluster.record("Job")

    def failures():
        statuses = [each["status"] for _, each in history]
        conditions = [each for status in statuses for each in status.get("conditions", ())]
        return [status["failed"] for status in statuses if status.get("failed")] + [
            each["reason"] for each in conditions if each["type"] in ("FailureTarget", "Failed")
        ]

    def has_new_pods():
        return len(uids(live_pods(cluster, "low")) - before) == 32

    for number in range(other_jobs):
        gated = template("other", None, 0, schedulingGates=[{"name": "example.com/never"}])
        cluster.create(job(f"other-{number}", 60, gated))
    cluster.create(inference_job("chat", 1))
    running(cluster, "chat", 1, timeout=120)
    cluster.wait_for(lambda: failures() or has_new_pods(), "the Job to fail, or to wait again")
    assert not failures()
    cluster.delete("InferenceJob", "chat")
    assert not uids(running(cluster, "low", 32)) & before
    assert not failures()


@pytest.fixture
def refused_release(cluster):
    """The API server refuses to release rank 1 until the returned function is called."""
    kinds = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods"],
        "operations": ["CREATE", "UPDATE"],
    }
    check = "object.metadata.name != 'crash-1' || has(object.spec.schedulingGates)"
    specs = (
        {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]},
        {"policyName": "hold", "validationActions": ["Deny"]},
    )
    for kind, spec in zip(kinds, specs, strict=True):
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        cluster.create({**header, "metadata": {"name": "hold"}, "spec": spec})

    def is_refused():
        probe = ["run", "crash-1", "--image=x", "--dry-run=server", "-n", "default"]
        return "denied" in cluster.plane.run("kubectl", *probe, check=False).stderr

    def allow():
        cluster.kubectl("delete", ",".join(kinds), "hold", "--ignore-not-found")

    cluster.wait_for(is_refused)
    yield allow
    allow()


def test_an_operator_that_crashes_halfway_finishes_the_same_decision(cluster, operator, refused_release):
    wire(cluster, 2)
    for number in range(2):
        cluster.create(gang_member("crash", number, 2))
    cluster.wait_for(lambda: cluster.get("Pod", "crash-0")["status"]["phase"] == "Running")
    operator.kill()
    decided = cluster.get("Placement", "gang.crash")["spec"]
    assert decided["state"] == "Releasing"
    refused_release()
    cluster.create(job("rival", 1, template("rival", "bulk")))
    operator.start()
    assert nodes_of(by_name(running(cluster, "crash", 2))) == decided["nodes"]
    told(cluster, "rival", "InsufficientCapacity")
    cluster.wait_for(lambda: state(cluster, "gang.crash") == "Bound")
    assert cluster.get("Placement", "gang.crash")["spec"]["attempt"] == 1


def test_bad_input_is_named_holds_no_room_and_stays_in_its_namespace(cluster, operator):
    wire(cluster, 2)
    other = cluster.new_namespace()
    cluster.create(deployment("fast", 1, template("fast", "fastest", 1)))
    cluster.create(job("typo", 2, template("typo", "bluk")))
    cluster.create(gang_member("words", 0, "two"))
    cluster.create(gang_member("split", 0, 2))
    cluster.create(gang_member("split", 1, 3))
    cluster.create(pod("sizeless", template("sizeless"), {"leafwise.dev/gang": "sizeless"}))
    cluster.create(gang_member("team", 0, 2))
    cluster.create(gang_member("team", 1, 2, namespace=other))
    cluster.create(replicated("StatefulSet", "vast", 5001, template("vast")))
    cluster.create(pod("orphan", template("orphan"), {"jobset.sigs.k8s.io/jobset-name": "gone"}))
    told(cluster, "vast", "GangTooLarge", "5000")
    told(cluster, "orphan", "OwnerMissing", "JobSet named gone")
    told(cluster, "fast", "UnknownClass", "'fastest'")
    told(cluster, "typo", "UnknownClass", "'bluk'")
    told(cluster, "words", "InvalidAnnotation", "gang-size is 'two'")
    told(cluster, "split", "MembersDisagree", "'2', '3'")
    told(cluster, "sizeless", "InvalidAnnotation", "gang-size")
    for namespace in (cluster.namespace, other):
        told(cluster, "team", "GangIncomplete", "1 of the 2", namespace=namespace)
    assert cluster.list("Placement", namespace="*") == []

    cluster.create(gang_member("team", 2, 7, namespace=other))
    cluster.create(gang_member("team", 1, 2))
    members = running(cluster, "team", 2)
    told(cluster, "team", "MembersDisagree", namespace=other)
    cluster.create(gang_member("team", 2, 2))
    assert len(told(cluster, "team", "GangFull")) == 1
    assert uids(members) < uids(live_pods(cluster, "team"))

    # A driver's executors are pods of their own.
    cluster.create(pod("driver", template("driver", gpus=0, nodeSelector=on_node("a1"))))
    (driver,) = running(cluster, "driver", 1)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": driver["metadata"]["uid"]}
    cluster.create(
        pod("executor", template("executor", gpus=0), ownerReferences=[{**owner, "controller": True}])
    )
    running(cluster, "executor", 1)
