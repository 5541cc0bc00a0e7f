"""A LeaderWorkerSet as a service: on the virtual clock, and on a control plane."""

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.controllers.status.gang_services import GangServices
from leafwise.controllers.telemetry.inventory import take_inventory
from leafwise.placement.serving.demand_history import HOUR, DemandHistory
from leafwise.sandbox.pace import Pace
from tests.integrations.builders import by_name, leader_worker_set, pod, template, uids
from tests.integrations.simulated import LWS, REVISION
from tests.support.auditor import Auditor
from tests.support.jobs import (
    condition,
    edit,
    groups_of,
    nodes_of,
    reaches,
    running,
    training_job,
    waits,
    wire,
)
from tests.workload.stage import NAMESPACE, Stage, described

SERVICE = "LeaderWorkerSet team/llm"
FIRST = WorkloadRef("LeaderWorkerSet", NAMESPACE, "llm", "0")
RIVAL = "TrainingJob other/rival"
HISTORY = "placed.leafwise.dev/demand-history"


def surging(most):
    return {"rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": most, "maxUnavailable": 0}}}


class Serving(Stage):
    """Groups of two whole nodes, on four leaf groups of two."""

    def __init__(self, replicas=1, notes=None, stated="latency", **spec):
        super().__init__(nodes=[group + number for group in "abcd" for number in "12"])
        self.pods_from = template("llm", stated, notes={"reserved-replicas": "3"} if notes is None else notes)
        self.owner = leader_worker_set("llm", 2, self.pods_from, replicas=replicas, **spec)
        self.put(self.owner)
        for number in range(replicas):
            self.start(number)

    def start(self, number):
        """Makes a group's pods, and carries out the steps that bind them."""
        ref = WorkloadRef(FIRST.kind, NAMESPACE, "llm", str(number))
        made = []
        for index in range(2):
            labels = {LWS + "name": "llm", LWS + "group-index": str(number), LWS + "worker-index": str(index)}
            made.append(
                self.put(pod(f"llm-{number}-{index}", self.pods_from, labels), uid=f"{ref}{index}{self.now}")
            )
        for each, node in zip(made, self.save(ref).nodes, strict=True):
            stamps = {"class": "Latency", "node": node, "work": str(ref)}
            each["metadata"]["annotations"] |= {
                f"placed.leafwise.dev/{key}": it for key, it in stamps.items()
            }
            each["spec"] |= {"schedulingGates": [], "nodeName": node}
            self.put(each | {"status": {"phase": "Running"}}, uid=each["metadata"]["uid"])
        assert self.save(ref).state == "Bound"

    def save(self, ref):
        spec = self.step(ref).save
        metadata = self.scheduler.observer.tracked[ref].assessment.seen.workload.placement_metadata
        self.put({"kind": "Placement", "metadata": metadata, "spec": spec.to_json()})
        return spec

    def scale(self, replicas):
        """Only down."""
        self.owner["spec"]["replicas"] = replicas
        self.put(self.owner)
        for each in list(self.cache.pods):
            if int(each.labels[LWS + "group-index"]) >= replicas:
                self.cache.pods.remove(each)

    @property
    def spare(self):
        self.settle()
        return self.scheduler.result.reserved_capacity.get(SERVICE)

    def says(self):
        self.settle()
        statuses = GangServices(self.scheduler)
        statuses.refresh()
        return {each.type: (each.reason, each.message) for each in statuses.conditions[FIRST]}


@pytest.mark.parametrize(
    ("replicas", "notes", "spec", "spare"),
    [
        (1, {"reserved-replicas": "3"}, {}, 2),
        (2, {"reserved-replicas": "3"}, {}, 1),
        (1, {"reserved-replicas": "9"}, {}, 3),
        (2, {"reserved-replicas": "2"}, surging(1), 1),
        (2, {"reserved-replicas": "2"}, surging("30%"), 1),
        (1, {"reserved-replicas": "1"}, surging(5), 1),
        (2, {"reserved-replicas": "4"}, surging(1), 2),
        (1, {"reserved-replicas": "3"}, {"startupPolicy": "LeaderReady"}, 2),
        (2, {"min-leaf-groups": "2"}, surging(1), 0),
    ],
)
def test_what_is_reserved(replicas, notes, spec, spare):
    assert Serving(replicas, notes, **spec).spare == spare


@pytest.mark.parametrize(("stated", "notes"), [("latency", {}), ("bulk", {"reserved-replicas": "3"})])
def test_one_that_asks_for_nothing_or_does_not_serve_is_only_gangs(stated, notes):
    stage = Serving(1, notes, stated, **surging(1))
    assert stage.spare is None and not stage.scheduler.inputs.services


def test_its_conditions_count_groups():
    says = Serving(2, {"reserved-replicas": "5", "min-leaf-groups": "2"}).says()
    assert says["Reserved"][0] == "RoomShort" and "4 of 5" in says["Reserved"][1]
    assert "in 2 leaf groups" in says["Spread"][1]


def test_a_job_that_waits_is_told_of_the_surge():
    stage = Serving(2, {"reserved-replicas": "2"}, **surging(1))
    stage.rival(workers=4)
    stage.settle()
    assert f"{SERVICE} keeps room for a rollout's surge of 1" in stage.scheduler.result.pending[RIVAL].message


@pytest.mark.parametrize("lookups", ["answer", "fail"])
def test_a_restart_of_the_operator_gives_nothing_away(lookups):
    stage = Serving()
    stage.rival(workers=4)
    stage.lookups = lookups
    stage.restart()
    assert stage.spare == 2 and stage.scheduler.result.pending[RIVAL].reason == "RoomReserved"


@pytest.mark.parametrize("notes", [{"reserved-replicas": "many"}, {"reserve-ahead": "2h"}])
def test_nor_does_a_bad_edit(notes):
    stage = Serving()
    stage.put(leader_worker_set("llm", 2, template("llm", "latency", notes=notes)))
    stage.now += 30
    assert stage.spare == 2


@pytest.mark.parametrize("most", ["lots", [1], {"a": 1}])
def test_a_surge_that_is_no_number_stops_nobody_else(most):
    stage = Serving()
    stage.put(stage.owner | {"spec": stage.owner["spec"] | surging(most)})
    stage.rival(workers=2)
    stage.now += 30
    stage.settle()
    assert RIVAL in stage.scheduler.result.starts


def test_an_edit_counts_before_the_first_group_is_replaced():
    stage = Serving()
    stage.put(leader_worker_set("llm", 2, template("llm", "latency", notes={"reserved-replicas": "2"})))
    stage.now += 30
    assert stage.spare == 1


def test_a_group_that_is_scaled_away_gives_its_nodes_back_at_once():
    stage = Serving(2, {})
    stage.scale(1)
    stage.rival(workers=6)
    assert described(stage.step(FIRST.replace("-0", "-1"))) == "discard"
    assert RIVAL in stage.scheduler.result.starts


def test_one_that_restarts_keeps_them():
    stage = Serving(2, {})
    for each in list(stage.cache.pods):
        stage.cache.pods.remove(each)
    stage.rival(workers=6)
    stage.settle()
    assert RIVAL in stage.scheduler.result.pending


def at_zero():
    stage = Serving()
    stage.scale(0)
    emptied = stage.save(FIRST)
    assert (emptied.state, emptied.nodes) == ("Waiting", ())
    return stage


def test_scaled_to_zero_it_keeps_its_reservation_until_it_is_deleted():
    stage = at_zero()
    stage.now += HOUR
    assert (stage.spare, described(stage.step(FIRST))) == (3, "")
    assert stage.scheduler.next_due == stage.now + 30

    stage.put(stage.owner | {"spec": stage.owner["spec"] | {"replicas": 1}})
    stage.start(0)
    assert stage.spare == 2

    stage.scale(0)
    stage.put(stage.owner, deletionTimestamp="2027-01-15T08:00:00Z")
    assert (stage.spare, described(stage.step(FIRST))) == (None, "discard")


def test_a_new_operator_starts_no_gang_until_it_has_read_a_set_at_zero_or_has_given_up():
    stage = at_zero()
    stage.rival(workers=4)
    stage.lookups = "fail"
    stage.restart()
    assert described(stage.step(RIVAL)) == ""
    stage.now += 5
    assert described(stage.step(RIVAL)) == "Reserved"


@pytest.mark.parametrize(
    ("separation", "spare", "words"),
    [("None", 0, "for 1 replicas"), ("LeafGroup", 2, "keeps its peak in spite of reserveAhead")],
)
def test_it_learns_its_demand_and_stores_that_on_the_set(separation, spare, words):
    stage = Serving(1, {"reserved-replicas": "3", "reserve-ahead": "2h", "separation": separation})
    [patch] = stage.step(FIRST).actions
    assert patch.resource.kind == FIRST.kind and patch.body["metadata"]["annotations"][HISTORY].endswith(" 1")
    assert stage.spare == 2

    a_quiet_day = DemandHistory(stage.now // HOUR, (1,) * 30).text()
    stage.put(stage.owner, annotations={HISTORY: a_quiet_day})
    stage.restart()
    assert stage.spare == spare and words in stage.says()["Reserved"][1]


def test_the_leader_alone_may_have_the_annotations():
    stage = Serving(1, {})
    leader = template("llm", "latency", notes={"reserved-replicas": "3"})
    stage.put(leader_worker_set("llm", 2, stage.pods_from, leader))
    stage.restart()
    assert stage.spare == 2


def test_each_group_is_checked_against_the_slo():
    stage = Serving(2, {"slo-latency": "250ms"})
    stage.settle()
    checked = [(each.slo.latency, len(each.members)) for each in take_inventory(stage.scheduler).workloads]
    assert checked == [("250ms", 2)] * 2


def test_a_new_leader_does_not_join_the_workers_of_the_last_revision():
    """The garbage collector deletes those only once the old leader has gone, and the new one is made."""
    stage = Serving()
    old = stage.cache.pods.get((NAMESPACE, "llm-0-0"))
    stage.cache.pods.remove(old)
    leader, worker = (template("llm", "latency", notes={"reserved-replicas": "4"}) for _ in range(2))
    stage.put(leader_worker_set("llm", 2, worker, leader))
    stage.put(pod(old.name, leader, old.labels | {REVISION: "new"}), uid="new")
    assert described(stage.step(FIRST)) == ""
    assert stage.spare == 3 and stage.scheduler.result.nominations[FIRST] == ("a1",)


def test_it_reserves_grows_past_a_borrower_rolls_out_and_shrinks_to_zero(cluster, operator, simulated):
    auditor = Auditor(cluster, wire(cluster, 2, 2, 2), {"spot": "bulk", "train": "bulk", "llm": "latency"})
    cluster.kubelet.set_pace(Pace(exit_seconds=0.5))
    pods = template("llm", "latency", notes={"reserved-replicas": "3", "reserve-ahead": "2h"})
    cluster.create(leader_worker_set("llm", 2, pods, replicas=1, **surging(1)))
    running(cluster, "llm", 2)
    cluster.wait_for(
        lambda: "for 3 replicas" in condition(cluster.get("Pod", "llm-0"), "leafwise.dev/Reserved")["message"]
    )
    cluster.create(training_job("train", 2))
    waits(cluster, "train", "RoomReserved", f"{cluster.namespace}/llm")
    cluster.create(training_job("spot", 4, preemptible=True))
    running(cluster, "spot", 4)

    edit(cluster, "LeaderWorkerSet", "llm", replicas=2)
    before = by_name(running(cluster, "llm", 4))
    assert list(groups_of(before).values()) == [2, 2]
    reaches(cluster, "spot", "Pending")
    cluster.delete("TrainingJob", "spot")

    changed = {"workerTemplate": {"metadata": {"annotations": {"leafwise.dev/rails": "1"}}}}
    edit(cluster, "LeaderWorkerSet", "llm", leaderWorkerTemplate=changed)
    cluster.wait_for(lambda: not uids(before) & uids(cluster.list("Pod")))
    cluster.wait_for(
        lambda: len(cluster.list("Placement", fields="metadata.name=leaderworkerset.llm-2")) == 0
    )
    assert nodes_of(by_name(running(cluster, "llm", 4))) == nodes_of(before)
    assert cluster.get("Placement", "leaderworkerset.llm-0")["spec"]["network"]["rails"] == [1]
    cluster.wait_for(
        lambda: cluster.get("LeaderWorkerSet", "llm")["metadata"]["annotations"][HISTORY][-1] == "2"
    )

    edit(cluster, "LeaderWorkerSet", "llm", replicas=0)
    cluster.wait_for(lambda: [each["spec"]["state"] for each in cluster.list("Placement")] == ["Waiting"])
    waits(cluster, "train", "RoomReserved", "6 on leaves reserved")
    auditor.verify()
