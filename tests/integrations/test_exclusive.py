"""Exclusive topology on a control plane, with the stand-ins or with the real JobSet and LeaderWorkerSet."""

from collections import defaultdict

import pytest

from tests.integrations.builders import (
    by_name,
    disaggregated_set,
    event,
    job,
    leader_worker_set,
    replicated_job,
    template,
    told,
    uids,
    workload,
)
from tests.integrations.simulated_exclusive import (
    BY_SELECTOR,
    JOB_NAME,
    JOB_TAINT,
    JOBSET,
    LWS,
    OF_GROUPS,
    OF_JOBS,
    OF_SUBGROUPS,
    SimulatedWebhooks,
)
from tests.support.constraints import HOST, ZONE
from tests.support.jobs import live_pods, nodes_of, policy, priority_class, running, wire
from tests.views.commands import Commands

LEAF = "leafwise.dev/leaf"
SETS = "disaggregatedset.x-k8s.io"
only_real = pytest.mark.parametrize("controllers", ["real"], indirect=True)


@pytest.fixture
def webhooks(request, cluster, controllers):
    controllers("JobSet", "LeaderWorkerSet")
    if request.node.callspec.params["controllers"] == "real":
        yield
        return
    simulated = SimulatedWebhooks(cluster)
    yield
    simulated.stop()


def annotated(owner, notes):
    return owner | {"metadata": owner.get("metadata", {}) | {"annotations": notes}}


def job_set(name, jobs, pods, key=LEAF, gpus=8, retries=0, **spec):
    part = replicated_job("w", pods, template(name, gpus=gpus, **spec), replicas=jobs)
    part["template"]["spec"]["backoffLimit"] = retries
    made = workload("JobSet", name, replicatedJobs=[part], failurePolicy={"maxRestarts": 1})
    return annotated(made, {OF_JOBS: key})


def groups(name, size, notes, subgroups=None, made_from=None, **spec):
    made = leader_worker_set(name, size, made_from or template(name), **spec)
    made["spec"]["leaderWorkerTemplate"] |= {"subGroupPolicy": subgroups} if subgroups else {}
    return annotated(made, notes)


def zones(cluster, *nodes_of_each):
    for number, nodes in enumerate(nodes_of_each):
        for name in nodes.split():
            cluster.patch("Node", name, {"metadata": {"labels": {ZONE: f"zone-{number}"}}})


def leaves_of(pods, label):
    """The leaf groups of each Job, group or subgroup: "a b" is two that have one each."""
    leaves = defaultdict(set)
    for each in pods:
        leaves[each["metadata"]["labels"].get(label)].add(each["spec"]["nodeName"][0])
    return " ".join(sorted("".join(sorted(its)) for value, its in leaves.items() if value))


def assert_at_the_first_attempt(cluster, pods):
    assert {each["spec"]["attempt"] for each in cluster.list("Placement")} == {1}
    assert not [each["metadata"]["name"] for _, each in pods if "deletionTimestamp" in each["metadata"]]


def test_each_job_group_and_subgroup_starts_in_a_leaf_of_its_own(cluster, webhooks, operator):
    wire(cluster, 4, 4, 4, 4, 4, 4)
    pods, pools = cluster.record("Pod"), {"jobs": "ab", "subgroups": "cd", "groups": "ef"}
    for pool, leaves in pools.items():
        for name in (f"{leaf}{number}" for leaf in leaves for number in range(1, 5)):
            cluster.patch("Node", name, {"metadata": {"labels": {"pool": pool}}})
    within = {pool: template(pool, nodeSelector={"pool": pool}) for pool in pools}
    cluster.create(job_set("jobs", 2, 3, nodeSelector={"pool": "jobs"}))
    cluster.create(groups("subgroups", 4, {OF_SUBGROUPS: LEAF}, {"subGroupSize": 2}, within["subgroups"]))
    cluster.create(groups("groups", 2, {OF_GROUPS: LEAF}, None, within["groups"], replicas=2))
    jobs = by_name(running(cluster, "jobs", 6))
    assert nodes_of(jobs) == ["a1", "a2", "a3", "b1", "b2", "b3"]
    assert [LEAF in each["spec"]["nodeSelector"] for each in jobs] == [False, True, True] * 2
    assert leaves_of(running(cluster, "subgroups", 4), LWS + "subgroup-key") == "c d"
    assert leaves_of(running(cluster, "groups", 4), LWS + "group-key") == "e f"
    assert_at_the_first_attempt(cluster, pods)

    cluster.create(job_set("more", 1, 1, nodeSelector={"pool": "jobs"}))
    told(cluster, "more", "PodConstraintsNotMet", f"1 domain of {LEAF}", "2 taken (JobSet", "/jobs)")


@only_real
def test_a_job_set_keeps_its_domains_through_replacements_a_restart_and_an_eviction(
    cluster, webhooks, operator
):
    wire(cluster, 3, 3, 3)
    cluster.apply(policy(preemption="LowerPriority"))
    cluster.apply(priority_class("high", 1000))
    cluster.create(job_set("train", 2, 2, retries=2))

    def replaced(gone):
        cluster.wait_for(lambda: not uids(gone) & uids(live_pods(cluster, "train")), timeout=120)
        return by_name(running(cluster, "train", 4, timeout=120))

    pods = by_name(running(cluster, "train", 4))
    cluster.kubelet.fail(pods[3])
    pods = replaced(pods[3:])
    assert nodes_of(pods) == ["a1", "a2", "b1", "b2"]

    cluster.patch("Node", "a1", {"spec": {"unschedulable": True}})
    cluster.kubelet.fail(pods[0])
    before, pods = pods, replaced(pods[:1])
    assert nodes_of(pods) == ["a3", "a2", "b1", "b2"]
    assert uids(pods[1:]) == uids(before[1:])

    cluster.create(job("waiting", 6))
    cluster.kubelet.fail(*pods[2:])
    pods = replaced(pods)
    assert nodes_of(pods) == ["a3", "a2", "b1", "b2"]
    cluster.delete("Job", "waiting")

    cluster.create(job_set("urgent", 2, 3, priorityClassName="high"))
    urgent = running(cluster, "urgent", 6)
    assert leaves_of(urgent, JOBSET + "job-key") == "b c"
    assert "urgent" in event(cluster, "train", "Preempted")
    cluster.kubelet.succeed(*urgent)
    assert leaves_of(replaced(pods), JOBSET + "job-key") in ("a b", "a c")
    assert cluster.get("JobSet", "train")["status"]["restarts"] == 1
    assert not any(each["status"].get("failed") for each in cluster.list("Job"))


@only_real
def test_any_label_is_a_key_and_plan_agrees(cluster, webhooks, operator):
    wire(cluster, 2, 2, 3, 3)
    zones(cluster, "a1 a2 b1 b2", "c1 c2 c3")
    pods, commands = cluster.record("Pod"), Commands(cluster.plane.kubeconfig, "-n", cluster.namespace)
    in_zones = job_set("zones", 2, 3, ZONE)
    on_hosts = job_set("hosts", 1, 2, HOST, gpus=1)
    on_hosts["spec"]["replicatedJobs"][0] |= {"replicas": 3}
    on_hosts["spec"]["replicatedJobs"][0]["template"]["metadata"] = {
        "annotations": on_hosts["metadata"].pop("annotations")
    }
    cluster.wait_for(lambda: all(LEAF in each["metadata"]["labels"] for each in cluster.list("Node")))
    cluster.wait_for(lambda: not cluster.list("Placement", namespace="*"), "earlier tests' gangs to go")
    for owner in (in_zones, on_hosts):
        (planned,) = commands.json("plan", "-f", "-", given=[owner])["workloads"]
        cluster.create(owner)
        nodes = nodes_of(by_name(running(cluster, owner["metadata"]["name"], 6)))
        assert planned.get("nodes") == nodes, planned
    assert leaves_of(running(cluster, "zones", 6), JOBSET + "job-key") == "ab c"
    assert nodes == ["d1", "d1", "d2", "d2", "d3", "d3"]
    assert_at_the_first_attempt(cluster, pods)


@only_real
def test_the_node_selector_strategy(cluster, webhooks, operator):
    wire(cluster, 3, 3)
    pods = cluster.record("Pod")
    for name in ("b2", "b3", "a1", "a3"):
        labels = {JOB_NAME: f"{cluster.namespace}_train-w-{int(name[0] == 'a')}"}
        taints = [{"key": JOB_TAINT, "value": "true", "effect": "NoSchedule"}]
        cluster.patch("Node", name, {"metadata": {"labels": labels}, "spec": {"taints": taints}})
    cluster.create(annotated(job_set("train", 2, 2), {OF_JOBS: LEAF, BY_SELECTOR: "true"}))
    assert nodes_of(by_name(running(cluster, "train", 4))) == ["b2", "b3", "a1", "a3"]
    assert_at_the_first_attempt(cluster, pods)


@only_real
def test_a_train_job_has_the_exclusive_topology_of_its_runtime(cluster, controllers, webhooks, operator):
    controllers("TrainJob")
    wire(cluster, 2, 4, 4)
    pods, spec = cluster.record("Pod"), job_set("tune", 1, 1)["spec"]
    node = spec["replicatedJobs"][0]
    node["name"] = node["template"]["spec"]["template"]["spec"]["containers"][0]["name"] = "node"
    node["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    made_from = annotated({"spec": spec}, {OF_JOBS: LEAF})
    cluster.create(workload("TrainingRuntime", "tune", mlPolicy={"torch": {}}, template=made_from))
    runtime = {"name": "tune", "kind": "TrainingRuntime"}
    for name, nodes in (("one", 3), ("two", 1), ("three", 1)):
        cluster.create(workload("TrainJob", name, runtimeRef=runtime, trainer={"numNodes": nodes}))
    assert leaves_of(running(cluster, "tune", 5), JOBSET + "job-key") == "a b c"
    assert_at_the_first_attempt(cluster, pods)


@only_real
@pytest.mark.parametrize("kind", ["LeaderWorker", "LeaderExcluded"])
def test_subgroups_within_the_domain_of_their_group_come_back_to_it(cluster, webhooks, operator, kind):
    wire(cluster, 6, 3, 3)
    zones(cluster, "a1 a2 a3 a4 a5 a6", "b1 b2 b3 c1 c2 c3")
    history, notes = cluster.record("Pod"), {OF_GROUPS: ZONE, OF_SUBGROUPS: LEAF}
    cluster.create(groups("llm", 5, notes, {"subGroupSize": 2, "subGroupPolicyType": kind}))
    pods = by_name(running(cluster, "llm", 5))
    assert (leaves_of(pods, LWS + "group-key"), leaves_of(pods, LWS + "subgroup-key")) == ("bc", "b c")
    assert_at_the_first_attempt(cluster, history)
    cluster.delete("Pod", "llm-0-4")
    cluster.wait_for(lambda: not uids(pods) & uids(live_pods(cluster, "llm")))
    assert nodes_of(by_name(running(cluster, "llm", 5))) == nodes_of(pods)


@only_real
def test_a_reserved_group_has_a_leaf_to_itself_and_training_keeps_off_it(cluster, webhooks, operator):
    wire(cluster, 4, 4, 2)
    made_from = template("llm", "latency", notes={"reserved-replicas": "2"})
    cluster.create(groups("llm", 2, {OF_GROUPS: LEAF}, None, made_from))
    running(cluster, "llm", 2)
    cluster.create(job("large", 5))
    told(cluster, "large", "RoomReserved")
    cluster.patch("LeaderWorkerSet", "llm", {"spec": {"replicas": 2}})
    assert len(leaves_of(running(cluster, "llm", 4), LWS + "group-key").split()) == 2


@only_real
@pytest.mark.parametrize(("kind", "shares"), [("ExclusiveSlice", True), ("ExclusiveTopology", False)])
def test_each_slice_of_a_disaggregated_set_gets_a_leaf_that_holds_it(
    cluster, controllers, operator, kind, shares
):
    controllers("DisaggregatedSet")
    if "placementPolicy" not in str(
        cluster.get("CustomResourceDefinition", "disaggregatedsets." + SETS)["spec"]
    ):
        pytest.skip("its DisaggregatedSet has no placementPolicy")
    wire(cluster, 1, 2, 3, 6)
    history = cluster.record("Pod")
    cluster.create(disaggregated_set("llm", kind, LEAF, template("llm", "latency"), slices=2))

    def pods_of(name, count):
        pods = cluster.list("Pod", labels=f"{SETS}/name={name}", fields="status.phase=Running")
        return len(pods) == count and pods

    assert leaves_of(cluster.wait_for(lambda: pods_of("llm", 6)), f"{SETS}/slice") == "c d"
    cluster.create(disaggregated_set("next", kind, LEAF, template("next", "latency")))
    if shares:
        assert leaves_of(cluster.wait_for(lambda: pods_of("next", 3)), f"{SETS}/slice") == "d"
    else:
        events = cluster.wait_for(lambda: cluster.list("Event", fields="reason=PodConstraintsNotMet"))
        assert f"Its slice of 3 pods must share one domain of {LEAF}" in events[0]["message"]
    assert_at_the_first_attempt(cluster, history)
