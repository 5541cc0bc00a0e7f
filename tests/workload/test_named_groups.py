"""Pods that name a PodGroup or a Kueue pod group, on a virtual clock."""

from copy import deepcopy

import pytest

from leafwise.records.objects import timestamp
from leafwise.workload.unlabelled import unlabelled_warning
from tests.integrations.builders import pod, template
from tests.support.jobs import custom
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import STAMP, Stage, described, owned_by
from tests.workload.steps import RIVAL, outranked

KUEUE = "kueue.x-k8s.io/"
VOLCANO = {"annotations": {"scheduling.k8s.io/group-name": NAME}}
GANG = {"gang": {"minCount": 3}}
APIS = {
    "Kubernetes": (
        {"spec": {"schedulingGroup": {"podGroupName": NAME}}},
        "PodGroup",
        {"schedulingPolicy": GANG},
    ),
    "Kubernetes 1.35": (
        {"spec": {"workloadRef": {"name": NAME, "podGroup": "all", "podGroupReplicaKey": "7"}}},
        "Workload",
        {"podGroups": [{"name": "other", "policy": {"basic": {}}}, {"name": "all", "policy": GANG}]},
    ),
    "scheduler-plugins": ({"labels": {"scheduling.x-k8s.io/pod-group": NAME}}, "PodGroup", {"minMember": 3}),
    "Volcano": (VOLCANO, "PodGroup", {"minMember": 3}),
    "Kueue": (
        {"labels": {KUEUE + "pod-group-name": NAME}, "annotations": {KUEUE + "pod-group-total-count": "3"}},
        None,
        None,
    ),
    "Kueue, by annotation": (
        {"annotations": {KUEUE + "pod-group-name": NAME, KUEUE + "pod-group-total-count": "3"}},
        None,
        None,
    ),
}


class Group(Stage):
    def __init__(self, marks=VOLCANO, kind="PodGroup", spec=None, nodes="a1 a2 a3 a4"):
        super().__init__(GANGS["PodGroup"], tuple(nodes.split()))
        self.marks = marks
        if spec is not None:
            # Not by its own kind, or a Workload would be taken for Kueue's.
            self._unwatched[kind, "team", NAME] = self.put(custom("PodGroup", NAME, spec))

    def add(self, *names, stated="auto", labels=None, notes=None, owner=("Workflow", "flow")):
        for name in names:
            made_from = template(NAME, stated, notes=notes, **self.marks.get("spec", {}))
            made_from["metadata"]["annotations"] |= self.marks.get("annotations", {})
            all_labels = self.marks.get("labels", {}) | (labels or {})
            self.put(pod(name, made_from, all_labels, ownerReferences=owned_by(owner)))

    @property
    def assessment(self):
        self.settle()
        (tracked,) = (each for ref, each in self.scheduler.observer.tracked.items() if ref.kind == "PodGroup")
        return tracked.assessment


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_the_minimum_starts_whole_as_bulk_and_further_pods_join(api):
    stage = Group(*api)
    stage.add("p0", "p1")
    stage.now += 3
    assert stage.run() == {}
    assert "Only 2 of the 3 pods" in stage.assessment.demand.held_back.message
    stage.add("p2")
    assert len(stage.run()) == 3
    stage.add("p3", "p4")
    assert len(stage.run()) == 4 and set(stage.classes().values()) == {"Bulk"}


@pytest.mark.parametrize("label", [KUEUE + "pod-group-pod-index", "volcano.sh/task-index"])
def test_ranks_follow_the_groups_own_index(label):
    stage = Group(spec={"minMember": 3})
    for name, index in (("x", 2), ("y", 0), ("z", 1)):
        stage.add(name, labels={label: str(index)})
    assert stage.run() == {"y": "a1", "z": "a2", "x": "a3"}


def test_each_of_volcanos_tasks_has_its_own_minimum_and_the_workers_come_last():
    stage = Group(spec={"minMember": 2, "minTaskMember": {"zero": 1, "worker": 1}})
    stage.add("w0", "w1", labels={"volcano.sh/task-spec": "worker"})
    assert stage.run() == {}
    stage.add("z", labels={"volcano.sh/task-spec": "zero"})
    assert stage.run() == {"z": "a1", "w0": "a2", "w1": "a3"}


def test_an_unlabelled_member_counts_towards_the_minimum_and_is_warned_of():
    stage = Group(spec={"minMember": 3})
    stage.add("p0", "p1")
    assert stage.run() == {}
    stage.add("launcher", stated=None)
    assert stage.run().keys() == {"p0", "p1"}
    warning = unlabelled_warning(stage.assessment.seen.workload, ["nvidia.com/gpu"])
    assert warning.startswith("Pod launcher of its group has accelerators but no label")


@pytest.mark.parametrize(
    ("api", "reason", "words"),
    [
        ((VOLCANO,), "OwnerMissing", "PodGroup train of scheduling.volcano.sh, which does not exist"),
        ((VOLCANO, "PodGroup", {"minMember": "many"}), "OwnerInvalid", "many"),
        ((VOLCANO, "PodGroup", {"minMember": 10**9}), "GangTooLarge", "5000"),
        ((APIS["Kubernetes"][0], "PodGroup", {}), "OwnerInvalid", "schedulingPolicy"),
        (({"labels": {KUEUE + "pod-group-name": NAME}},), "InvalidAnnotation", "pod-group-total-count"),
    ],
)
def test_a_group_with_no_usable_size_waits_with_the_cause(api, reason, words):
    stage = Group(*api)
    stage.add("p0")
    held_back = stage.assessment.demand.held_back
    assert held_back.reason == reason and words in held_back.message


def test_a_group_that_is_made_after_its_pods_is_noticed():
    stage = Group()
    stage.add("p0")
    assert stage.run() == {}
    stage.put(custom("PodGroup", NAME, {"minMember": 1}))
    stage.now += 5
    assert stage.run() == {"p0": "a1"}


def test_new_pods_do_not_start_on_the_size_of_an_earlier_group():
    stage = Group(spec={"minMember": 2})
    stage.add("old")
    stage.settle()
    stage.put(custom("PodGroup", NAME, {"minMember": 3}))
    stage.lookups = "fail"
    stage.cache.pods.remove(stage.cache.pods.get(("team", "old")))
    stage.add("p0", "p1")
    assert stage.run() == {}


def test_the_pods_of_a_basic_group_start_one_by_one():
    stage = Group(APIS["Kubernetes"][0], spec={"schedulingPolicy": {"basic": {}}}, nodes="a1 a2")
    stage.add("p0", "p1", "p2")
    assert len(stage.run()) == 2 and set(stage.classes().values()) == {"Light"}


@pytest.mark.parametrize(
    ("owner", "notes", "is_evicted"),
    [
        (None, None, True),
        (("Workflow", "flow"), None, False),
        (("Workflow", "flow"), {"preemptible": "true"}, True),
    ],
)
def test_an_unknown_owner_is_evicted_only_if_it_says_so(owner, notes, is_evicted):
    stage = Group(spec={"minMember": 2}, nodes="a1 a2")
    stage.add("p0", "p1", owner=owner, notes=notes)
    stage.run()
    outranked(stage)
    assert described(stage.step()) == ("Aborting Preempted" if is_evicted else "")


@pytest.mark.parametrize("group_goes", [False, True])
def test_with_no_pod_left_it_keeps_its_nodes_for_a_while_if_its_group_exists(group_goes):
    stage = Group(spec={"minMember": 2}, nodes="a1 a2")
    stage.add("p0", "p1")
    stage.run()
    stage.rival()
    for each in list(stage.cache.pods):
        stage.cache.pods.remove(each)
    if group_goes:
        del stage._unwatched["PodGroup", "team", NAME]
    else:
        assert (described(stage.step()), described(stage.step(RIVAL))) == ("", "")
        stage.now += 60
    assert described(stage.step()) == "discard"


def test_a_kueue_group_keeps_its_nodes_while_its_last_pods_exit():
    stage = Group(*APIS["Kueue"], nodes="a1 a2 a3")
    stage.add("p0", "p1", "p2")
    stage.run()
    stage.rival()
    for each in list(stage.cache.pods):
        raw = stage._unwatched["Pod", "team", each.name]
        stage.put(raw, deletionTimestamp=timestamp(stage.now + 30))
    assert (described(stage.step()), described(stage.step(RIVAL))) == ("", "")


def test_a_pod_that_was_placed_as_something_else_stays_that_and_counts():
    stage = Group(spec={"minMember": 2})
    stage.add("old", "new")
    old = deepcopy(stage._unwatched["Pod", "team", "old"])
    stamps = {"class": "Light", "network": "", "node": "a1", "work": "Workflow team/flow"}
    old["metadata"]["annotations"] |= {STAMP + key: value for key, value in stamps.items()}
    stage.put(old | {"spec": old["spec"] | {"nodeName": "a1", "schedulingGates": []}})
    assert stage.run() == {"old": "a1", "new": "a2"}
    assert [each.name for each in stage.assessment.seen.workload.pods] == ["new"]


def test_a_known_owner_or_a_name_that_no_object_can_have_overrules_the_group():
    stage = Group(spec={"minMember": 2})
    stage.add("known", owner=("StatefulSet", "db"))
    stage.marks = {"annotations": {"scheduling.k8s.io/group-name": "../secrets/x"}}
    stage.add("odd")
    stage.settle()
    assert stage.scheduler.observer.tracked.keys() == {"StatefulSet team/db", "Workflow team/flow"}
