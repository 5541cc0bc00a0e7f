"""Exclusive topology on the operator's pure path, with pods as their controllers' webhooks leave them."""

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.integrations.job_set import JobSet
from leafwise.records.pinning import ungate_patch
from leafwise.workload.actions import Ungate
from tests.integrations.builders import leader_worker_set, pod, replicated_job, template, workload
from tests.integrations.simulated_exclusive import (
    BY_SELECTOR,
    JOB_NAME,
    JOB_TAINT,
    JOBSET,
    LWS,
    OF_GROUPS,
    OF_JOBS,
    OF_SUBGROUPS,
    admitted,
)
from tests.support.constraints import HOST, REQUIRED, ZONE
from tests.support.jobs import RANK
from tests.workload.stage import NAMESPACE, STAMP, Stage

LEAF = "example.com/leaf"
NODES = ("a1", "a2", "a3", "b1", "b2", "b3", "c1", "c2", "c3")


class Scene(Stage):
    """Three leaves of three nodes. Leaf a is a zone, and the other two are another."""

    def __init__(self):
        super().__init__(None, NODES)
        self.made = {}

    def put_node(self, name, labels=None, **spec):
        labels = {HOST: name, LEAF: name[0], ZONE: "west" if name[0] == "a" else "east", **(labels or {})}
        node = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.put({"kind": "Node", "status": {"allocatable": {"nvidia.com/gpu": 8, "pods": 110}}} | node, "")

    def job_pods(self, owner, *places):
        """Each place is a replicated job, a job index and a completion index: "w-0-1"."""
        parts = {
            each["name"]: each["template"]["spec"]["template"] for each in owner["spec"]["replicatedJobs"]
        }
        for place in places:
            part, job, index = place.split("-")
            marks = {"jobset-name": owner["metadata"]["name"], "replicatedjob-name": part, "job-index": job}
            self._make(owner, place, parts[part], {JOBSET + k: v for k, v in marks.items()} | {RANK: index})

    def group_pods(self, owner, *indexes, group=0):
        for index in indexes:
            marks = {"name": owner["metadata"]["name"], "group-index": str(group), "worker-index": str(index)}
            made_from = owner["spec"]["leaderWorkerTemplate"]["workerTemplate"]
            self._make(owner, f"{group}-{index}", made_from, {LWS + k: v for k, v in marks.items()})

    def _make(self, owner, place, made_from, labels):
        name = f"{owner['metadata']['name']}-{place}"
        made = admitted(pod(name, made_from, labels, namespace=NAMESPACE), owner, self._leader_node)
        self.made[name] = self.put(made, uid=f"{name}-{next(self._versions)}")

    def _leader_node(self, labels):
        (leader,) = (
            each for each in self.made.values() if labels.items() <= each["metadata"]["labels"].items()
        )
        return self.cache.state.nodes[leader["spec"]["nodeName"]].labels

    def lose(self, *names):
        for name in names:
            del self.made[name]
            self.cache.pods.remove(self.cache.pods.get((NAMESPACE, name)))

    def play(self, ref):
        """Stores its Placement and binds its pods, until nothing is left to do. Returns its nodes by rank."""
        while True:
            result = self.step(ref)
            seen = self.scheduler.observer.tracked[WorkloadRef.of(ref)].assessment.seen
            ungating = [each for each in result.actions if isinstance(each, Ungate)]
            if result.save:
                assert result.save.state != "Aborting", result.save.message
                metadata = seen.workload.placement_metadata
                self.put({"kind": "Placement", "metadata": metadata, "spec": result.save.to_json()})
            elif not ungating:
                return " ".join(seen.placement.spec.nodes) if seen.placement else ""
            for each in ungating:
                made, node = self.made[each.pod.name], each.allocation.node
                stamps = {"class": "Bulk", "network": "Compute", "node": node, "work": ref}
                made["metadata"]["annotations"] |= {STAMP + key: value for key, value in stamps.items()}
                made["spec"] |= {"schedulingGates": [], "nodeName": node}
                made["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                self.put(made, uid=each.pod.uid)

    def bound(self):
        return " ".join(each["spec"].get("nodeName", "-") for _, each in sorted(self.made.items()))


def job_set(scene, *parts, name="g", notes=((OF_JOBS, LEAF),)):
    return scene.put(workload("JobSet", name, replicatedJobs=list(parts)), annotations=dict(notes))


def part(name, replicas, pods, notes=None, **spec):
    made = replicated_job(name, pods, template("g", "bulk", **spec), replicas=replicas)
    made["template"]["metadata"] = {"annotations": notes or {}}
    return made


def two_jobs(scene):
    owner = job_set(scene, part("w", 2, 2))
    scene.job_pods(owner, "w-0-0", "w-1-0")
    assert scene.play("JobSet team/g") == "a1 a2 b1 b2"
    return owner


def test_the_other_pods_of_each_job_find_their_nodes_kept_as_they_come():
    scene = Scene()
    owner = two_jobs(scene)
    scene.rival(workers=6)
    for place in ("w-1-1", "w-0-1"):
        assert not scene.step("TrainingJob other/rival").save
        scene.job_pods(owner, place)
        scene.play("JobSet team/g")
    assert scene.bound() == "a1 a2 b1 b2"


@pytest.mark.parametrize(
    ("lost", "cordoned", "nodes"),
    [
        ("w-0-1", "", "a1 a2 b1 b2"),
        ("w-0-1", "a2", "a1 a3 b1 b2"),
        ("w-0-0", "a1", "a3 a2 b1 b2"),
        ("w-0-0", "a1 a3", "- a2 b1 b2"),
        ("w-0-0 w-0-1", "", "a1 a2 b1 b2"),
        ("w-0-0 w-0-1", "a1 a2", "c1 c2 b1 b2"),
        ("w-0-0 w-0-1 w-1-0 w-1-1", "", "a1 a2 b1 b2"),
    ],
)
def test_a_replacement_stays_with_its_job_and_a_whole_job_may_move(lost, cordoned, nodes):
    scene = Scene()
    owner = two_jobs(scene)
    scene.job_pods(owner, "w-0-1", "w-1-1")
    scene.play("JobSet team/g")
    scene.lose(*(f"g-{place}" for place in lost.split()))
    for name in cordoned.split():
        scene.put_node(name, unschedulable=True)
    for index in "01":
        scene.job_pods(owner, *(place for place in lost.split() if place.endswith(index)))
        scene.play("JobSet team/g")
    assert scene.bound() == nodes


def test_a_job_that_is_replaced_whole_is_charged_to_the_quota_once():
    scene = Scene()
    owner = two_jobs(scene)
    scene.job_pods(owner, "w-1-1")
    scene.play("JobSet team/g")
    scene.lose("g-w-0-0")
    scene.job_pods(owner, "w-0-0")
    hard, used = ({"requests.nvidia.com/gpu": gpus} for gpus in ("32", "24"))
    quota = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": {"hard": hard}}
    scene.put(quota | {"status": {"hard": hard, "used": used}})
    scene.play("JobSet team/g")
    assert scene.bound() == "a1 b1 b2"


def test_jobs_that_join_later_get_a_domain_for_all_their_pods():
    scene, after = Scene(), {"dependsOn": [{"name": "fetch", "status": "Complete"}]}
    scene.put_node("b1", unschedulable=True)
    owner = job_set(scene, part("fetch", 1, 1), part("w", 1, 3) | after)
    scene.job_pods(owner, "fetch-0-0")
    assert scene.play("JobSet team/g") == "b2   "
    scene.put_node("a1", unschedulable=True)
    scene.job_pods(owner, "w-0-0")
    assert scene.play("JobSet team/g") == "b2 c1 c2 c3"


def test_a_first_pod_that_is_left_a_choice_of_nodes_has_none_of_domains():
    scene, claims = Scene(), [{"name": "nic", "resourceClaimName": "nic"}]
    scene.job_pods(job_set(scene, part("w", 1, 1, resourceClaims=claims), notes={OF_JOBS: HOST}), "w-0-0")
    admission = scene.step("JobSet team/g").save
    metadata = JobSet().placement_metadata(WorkloadRef.of("JobSet team/g"))
    scene.put({"kind": "Placement", "metadata": metadata, "spec": admission.to_json()})
    (action,) = scene.step("JobSet team/g").actions
    patch = ungate_patch(action.pod, action.allocation, scene.cache.state, scene.cache.rules.spec.partition)
    (narrowed,) = patch["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert {"key": HOST, "operator": "In", "values": list(admission.nodes)} in narrowed["matchExpressions"]


def test_a_replicated_job_overrules_the_job_set():
    scene = Scene()
    owner = job_set(scene, part("w", 2, 1, {OF_JOBS: ZONE}), notes={OF_JOBS: HOST})
    scene.job_pods(owner, "w-0-0", "w-1-0")
    assert scene.play("JobSet team/g") == "a1 b1"


@pytest.mark.parametrize(
    ("notes", "priority", "nodes"), [({OF_JOBS: LEAF}, 0, "c1"), ({}, 0, "c1"), ({}, 5, "a3")]
)
def test_other_job_sets_of_its_priority_keep_out_before_they_have_pods(notes, priority, nodes):
    scene, ready = Scene(), {"dependsOn": [{"name": "head", "status": "Ready"}]}
    two_jobs(scene)
    parts = part("head", 1, 1, gpus=0, priority=9), part("w", 1, 1, priority=priority) | ready
    scene.job_pods(job_set(scene, *parts, name="h", notes=notes), "head-0-0")
    assert scene.play("JobSet team/h").split()[-1] == nodes


def test_under_the_node_selector_strategy_all_pods_come_at_once_to_their_labelled_nodes():
    scene = Scene()
    for name in ("c1", "c2", "a2", "a3"):
        labels = {JOB_NAME: f"team_g-w-{int(name[0] == 'a')}"}
        scene.put_node(name, labels, taints=[{"key": JOB_TAINT, "effect": "NoSchedule"}])
    owner = job_set(scene, part("w", 2, 2), notes={OF_JOBS: LEAF, BY_SELECTOR: "true"})
    scene.job_pods(owner, "w-0-0", "w-1-0")
    assert scene.play("JobSet team/g") == ""
    scene.job_pods(owner, "w-0-1", "w-1-1")
    assert scene.play("JobSet team/g") == "c1 c2 a2 a3"


def groups(scene, size, notes, policy=None, made_from=None, **spec):
    owner = leader_worker_set("g", size, made_from or template("g", "bulk"), **spec)
    owner["spec"]["leaderWorkerTemplate"] |= {"subGroupPolicy": policy} if policy else {}
    return scene.put(owner, annotations=notes)


PAIRS = {"subGroupSize": 2}
BOTH = {OF_GROUPS: ZONE, OF_SUBGROUPS: LEAF}


@pytest.mark.parametrize(
    ("size", "notes", "policy", "nodes"),
    [
        (2, {OF_GROUPS: LEAF}, None, "a1 a2"),
        (4, {OF_GROUPS: ZONE}, PAIRS, "b1 b2 b3 c1"),
        (4, {OF_SUBGROUPS: LEAF}, PAIRS, "a1 a2 b1 b2"),
        (5, {OF_SUBGROUPS: LEAF}, PAIRS, "a1 a2 a3 b1 b2"),
        (5, {OF_SUBGROUPS: LEAF}, PAIRS | {"subGroupPolicyType": "LeaderExcluded"}, "a3 a1 a2 b1 b2"),
        (4, BOTH, PAIRS, "b1 b2 c1 c2"),
        (5, BOTH, PAIRS | {"subGroupPolicyType": "LeaderExcluded"}, "b3 b1 b2 c1 c2"),
    ],
)
def test_a_group_is_planned_from_its_leader_and_its_workers_follow(size, notes, policy, nodes):
    scene = Scene()
    owner = groups(scene, size, notes, policy, startupPolicy="LeaderReady")
    for index in range(size):
        scene.group_pods(owner, index)
        assert scene.play("LeaderWorkerSet team/g-0") == nodes
    assert scene.bound() == nodes


@pytest.mark.parametrize(
    ("notes", "policy", "spare"),
    [
        ({OF_GROUPS: LEAF}, None, 2),
        ({OF_GROUPS: ZONE}, None, 1),
        ({OF_SUBGROUPS: LEAF}, {"subGroupSize": 1}, 2),
    ],
)
def test_reserved_groups_have_domains_of_their_own(notes, policy, spare):
    scene, made_from = Scene(), template("g", "latency", 1, {"reserved-replicas": "9"})
    owner = groups(scene, 2, notes, policy, made_from, startupPolicy="LeaderReady")
    scene.group_pods(owner, 0)
    scene.settle()
    assert scene.scheduler.result.reserved_capacity == {"LeaderWorkerSet team/g": spare}
