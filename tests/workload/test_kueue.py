"""Gangs that Kueue manages, on a virtual clock."""

import math
from dataclasses import replace

import pytest

from leafwise.api.reasons import Reason
from leafwise.integrations.registry import ref_of_queued
from leafwise.placement.result import PendingReason
from leafwise.records.kueue import KUEUE_WORKLOADS
from leafwise.records.objects import timestamp
from leafwise.workload import actions
from leafwise.workload.kueue import give_back
from leafwise.workload.kueue_check import answer_check, return_at
from leafwise.workload.lookups import QueuesJobs
from tests.integrations.builders import CLASS
from tests.integrations.kueue import QUEUE, kueue_object
from tests.support.jobs import policy
from tests.workload.kinds import GANGS, NAME
from tests.workload.stage import NAMESPACE, STAMP, START, Stage, described
from tests.workload.steps import LATE, PREEMPTED, RIVAL

NO_QUOTA = {"type": "QuotaReserved", "status": "False"}
REFUSED = NO_QUOTA | {"message": "couldn't assign flavors to pod set main: insufficient unused quota"}
MANAGED = ("Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob")
every_kind = pytest.mark.parametrize("name", MANAGED)
STANDING = {"waiting": (), "reserved": ("QuotaReserved",), "admitted": ("QuotaReserved", "Admitted")}
STANDING["refused"] = ()
STANDING["evicted"] = (*STANDING["admitted"], "Evicted")


class KueueStage(Stage):
    has_default_queue = False

    def __init__(self, name, nodes=("a1", "a2")):
        super().__init__(GANGS[name], nodes)
        self.owner = (name, NAME)
        self.put(
            kueue_object("AdmissionCheck", "ours", controllerName="leafwise.dev/placement"), namespace=""
        )
        self.put(kueue_object("ResourceFlavor", "gpus"), namespace="")
        self.submit()

    def queue(self, standing, checks=None, active=True, marked=False, **assigned):
        """Stores its Kueue Workload. `checks` are the states of its admission checks, by name."""
        moment = {"status": "True", "message": "for a reason", "lastTransitionTime": timestamp(START)}
        check = {
            "message": "NeverFits: too large",
            "requeueAfterSeconds": 20,
            "lastTransitionTime": timestamp(START),
        }
        pod_set = {"Job": "main", "JobSet": "all", "TrainJob": "all"}.get(self.owner[0], "worker")
        status = {
            "conditions": [{"type": each, **moment} for each in STANDING[standing]]
            or [moment | (REFUSED if standing == "refused" else NO_QUOTA)],
            "admissionChecks": [
                check | {"name": name, "state": state} for name, state in (checks or {}).items()
            ],
            "admission": {"podSetAssignments": [{"name": pod_set, "flavors": {"gpu": "gpus"}, **assigned}]},
        }
        raw = kueue_object(
            "Workload", "w", queueName="q", active=active, podSets=[{"template": self.template}]
        )
        owner = {
            "kind": self.owner[0],
            "name": self.owner[1],
            "uid": "-".join(self.owner),
            "controller": True,
        }
        marks = {STAMP + "suspended": "true"} if marked else {}
        self.put(raw | {"status": status}, ownerReferences=[owner], annotations=marks)

    def does(self):
        """The step, with what it asks of Kueue in words."""
        result = self.step()
        said = [_said(each) for each in result.actions if getattr(each, "resource", None) == KUEUE_WORKLOADS]
        return ", ".join(said) if said and len(said) == len(result.actions) else described(result)

    def pending(self):
        self.settle()
        demand = self.scheduler.observer.tracked[self.kind.ref].assessment.demand
        return demand.pending(self.scheduler.result.pending.get(self.kind.ref), is_nominated=False)

    def _look_up(self, query):
        return self.has_default_queue if isinstance(query, QueuesJobs) else super()._look_up(query)


def _said(patch):
    if patch.subresource:
        return " ".join(each["state"] for each in patch.body["status"]["admissionChecks"])
    is_marked = patch.body["metadata"]["annotations"][STAMP + "suspended"]
    return "activate" if patch.body["spec"]["active"] else "deactivate" if is_marked else "halt"


@every_kind
def test_the_check_passes_only_once_the_nodes_are_stored(name):
    stage = KueueStage(name)
    stage.queue("reserved", {"ours": "Pending"})
    assert (stage.does(), stage.step().save.nodes) == ("Reserved", ("a1", "a2"))
    stage.placement("Reserved")
    assert stage.does() == "Ready"
    stage.queue("admitted", {"ours": "Ready"})
    stage.rival()
    stage.now += 59
    assert (stage.does(), described(stage.step(RIVAL))) == ("", "")
    stage.pods("gg")
    assert stage.does() == "Releasing"


@every_kind
def test_a_deadline_that_passes_with_no_pod_made_counts(name):
    stage = KueueStage(name)
    stage.queue("reserved", {"ours": "Pending"})
    stage.placement("Reserved")
    stage.queue("admitted", {"ours": "Ready"})
    stage.settle()
    stage.now += 60
    assert (stage.does(), stage.step().save.aborts) == ("Aborting DeadlineExceeded", 1)


@every_kind
@pytest.mark.parametrize(
    ("standing", "checks", "active", "words"),
    [
        ("waiting", {}, True, "waits for quota in the Kueue LocalQueue q"),
        ("reserved", {"ours": "Pending", "provision": "Pending"}, True, "ours, provision"),
        ("reserved", {"provision": "Retry"}, True, "waits for quota"),
        ("waiting", {}, False, "is deactivated"),
    ],
)
def test_a_gang_that_kueue_holds_back_takes_no_nodes(name, standing, checks, active, words):
    stage = KueueStage(name)
    stage.queue(standing, checks, active)
    stage.rival(workers=2)
    assert described(stage.step(RIVAL)) == "Reserved"
    assert stage.pending().reason == "Queued" and words in stage.pending().message


@every_kind
def test_it_is_placed_on_the_nodes_of_its_flavor(name):
    stage = KueueStage(name, ("a1", "a2", "b1", "b2"))
    spot = {"key": "spot", "effect": "NoSchedule"}
    for node in ("b1", "b2"):
        stage.put_node(node, taints=[spot])
        stage.put(stage._unwatched["Node", "", node], namespace="", labels={"pool": "spot"})
    tolerations = [spot | {"operator": "Exists"}]
    stage.put(
        kueue_object("ResourceFlavor", "gpus", nodeLabels={"pool": "spot"}, tolerations=tolerations), ""
    )
    stage.queue("reserved", {"ours": "Pending"})
    assert stage.step().save.nodes == ("b1", "b2")


def test_a_partly_admitted_job_needs_only_that_many_nodes():
    stage = KueueStage("Job")
    stage.queue("reserved", {"ours": "Pending"}, count=1)
    assert len(stage.step().save.nodes) == 1


@every_kind
@pytest.mark.parametrize("why", [PREEMPTED, LATE], ids=["evicted", "late"])
def test_it_is_stopped_through_its_workload_and_activated_once_its_pods_are_gone(name, why):
    stage = KueueStage(name)
    stage.queue("admitted")
    stage.pods("rr")
    stage.placement("Aborting", **why)
    assert stage.does() == "deactivate"
    stage.queue("waiting", active=False, marked=True)
    stage.pods("tt")
    assert stage.does() == ""
    stage.pods("--")
    assert stage.does() == f"Waiting {why['reason']}"
    stage.placement("Waiting", **why | {"nodes": []})
    assert stage.does() == "activate"
    stage.queue("waiting")
    stage.now += 3600
    assert stage.does() == ""


@every_kind
def test_a_runtime_limit_leaves_it_deactivated(name):
    stage = KueueStage(name)
    stage.queue("admitted")
    stage.pods("rr")
    stage.placement("Aborting", reason="RuntimeExceeded", message="It ran on.")
    assert stage.does() == "halt"
    because = stage.step().actions[0].body["metadata"]["annotations"][STAMP + "inactive-because"]
    stage.queue("waiting", active=False)
    stage.pods("--")
    assert stage.does() == "discard"
    stage.cache.placements.remove(next(iter(stage.cache.placements)))
    stage.restart()
    stage.put(stage._unwatched["Workload", NAMESPACE, "w"], annotations={STAMP + "inactive-because": because})
    assert stage.pending().reason == "RuntimeExceeded" and stage.pending().message.startswith("It ran on.")


@every_kind
def test_kueues_own_eviction_frees_its_nodes_and_the_check_waits_for_its_pods(name):
    stage = KueueStage(name)
    stage.queue("admitted", {"ours": "Ready"})
    stage.pods("rr")
    stage.placement("Bound")
    stage.queue("evicted", {"ours": "Pending"})
    assert (stage.does(), stage.step().save.nodes) == ("Aborting Suspended", ())
    stage.pods("tt")
    stage.placement("Aborting", reason="Suspended", nodes=[])
    stage.queue("reserved", {"ours": "Pending"})
    assert stage.does() == ""


def test_a_second_workload_that_waits_for_an_elastic_jobs_growth_stops_nothing():
    stage = KueueStage("Job")
    stage.queue("waiting")
    waiting = stage._unwatched["Workload", NAMESPACE, "w"]
    stage.put(waiting, name="x", uid="x", creationTimestamp=timestamp(START + 1))
    stage.queue("admitted")
    stage.pods("rr")
    stage.placement("Bound")
    assert stage.does() == ""


@pytest.mark.parametrize(
    ("standing", "seconds", "then"),
    [("waiting", 59, ""), ("waiting", 60, "Reserved"), ("refused", 0, "Reserved")],
)
def test_a_restart_keeps_its_nodes_only_while_kueue_may_admit_it_at_once(standing, seconds, then):
    stage = KueueStage("Job")
    stage.queue("admitted")
    stage.pods("gg")
    stage.placement("Waiting", **LATE)
    stage.pods("--")
    stage.queue(standing)
    stage.rival()
    stage.now += seconds
    assert described(stage.step(RIVAL)) == then


def gave_back(stage, standing="waiting", active=False):
    """Our check has said Retry, and Kueue has acted on what followed."""
    stage.queue("reserved", {"ours": "Retry"})
    (workload,) = stage.cache.kueue.told_to_retry()
    record = give_back(workload, "no room", START).body["metadata"]["annotations"]
    stage.queue(standing, {"ours": "Pending"}, active=active)
    stored = stage._unwatched["Workload", NAMESPACE, "w"]
    del stored["status"]["admission"]
    stage.put(stored, annotations=record)


@every_kind
def test_a_gang_that_has_given_its_quota_back_keeps_its_place_its_reason_and_its_flavor(name):
    stage = KueueStage(name, ("a1", "a2", "b1", "b2"))
    for node in ("b1", "b2"):
        stage.put(stage._unwatched["Node", "", node], namespace="", labels={"pool": "b"})
    stage.put(kueue_object("ResourceFlavor", "gpus", nodeLabels={"pool": "b"}), "")
    stage.stranger("b1")
    gave_back(stage)
    pending = stage.pending()
    assert (pending.reason, pending.position) == ("InsufficientCapacity", 1)
    assert (
        pending.message.startswith("It has given its Kueue quota back") and "flavor gpus" in pending.message
    )
    stage.cache.pods.remove(next(iter(stage.cache.pods)))
    stage.rival(workers=3)
    assert described(stage.step(RIVAL)) == ""
    assert (stage.does(), stage.step().save.nodes) == ("Waiting", ("b1", "b2"))


@every_kind
def test_an_edit_is_seen_while_it_has_given_its_quota_back(name):
    stage = KueueStage(name)
    stage.submit(nodeSelector={"pool": "none"})
    gave_back(stage)
    assert stage.pending().reason == "NeverFits"
    stage.submit()
    stage.put(stage._unwatched["Workload", NAMESPACE, "w"])  # Kueue copies the edit to it.
    assert stage.does() == "Waiting"


def test_one_that_its_owner_keeps_inactive_has_reached_no_runtime_limit():
    stage = KueueStage("Job")
    gave_back(stage)
    stored = stage._unwatched["Workload", NAMESPACE, "w"]
    del stored["metadata"]["annotations"][STAMP + "gave-back"]
    stage.put(stored)
    pending = stage.pending()
    assert pending.reason == "Queued" and pending.message.startswith("Its Kueue Workload w is deactivated.")


def test_it_evicts_nobody_without_quota_and_leaves_the_plan_once_kueue_refuses_it():
    stage = KueueStage("Job")
    stage.put(policy(preemption="LowerPriority"), namespace="")
    stage.submit(priority=100)
    stage.stranger("a1")
    gave_back(stage)
    stage.settle()
    assert stage.scheduler.inputs.gangs and not stage.scheduler.result.evictions
    gave_back(stage, "refused", active=True)
    assert stage.pending().reason == "Queued" and not stage.scheduler.inputs.gangs


def test_the_head_of_the_queue_holds_nodes_from_behind_the_check():
    stage = KueueStage("Job")
    stage.put(policy(holdAfterSeconds=0), namespace="")
    stage.stranger("a1")
    stage.queue("reserved", {"ours": "Pending"})
    stage.rival()
    assert described(stage.step(RIVAL)) == "" and stage.scheduler.result.holder == stage.kind.ref


@pytest.mark.parametrize(
    "marks",
    [
        {},
        {"labels": {CLASS: "auto", "leafwise.dev/gang": "other"}},
        {"labels": {CLASS: "auto"}, "annotations": {"leafwise.dev/independent": "true"}},
    ],
)
def test_a_job_whose_pods_are_not_its_own_gang_is_not_planned_ahead(marks):
    stage = KueueStage("Job")
    stage.template = {"metadata": marks, "spec": {}}
    stage.queue("reserved", {"ours": "Pending"})
    stage.settle()
    assert not stage.scheduler.observer.tracked


def test_kueues_choice_of_nodes_is_named_with_the_fix():
    stage = KueueStage("Job")
    stage.queue("admitted", topologyAssignment={})
    stage.pods("gg", {"kueue.x-k8s.io/workload": "w"})
    stage.stranger("a1")
    assert "no topologyName in place of gpus. Needs" in stage.pending().message


def training_job(labels=None, default_queue=False):
    """It is submitted, and the Job that is made for it is stored."""
    stage = KueueStage("TrainingJob")
    stage.has_default_queue, stage.owner = default_queue, ("Job", "train-1")
    stage.put(stage._unwatched["TrainingJob", NAMESPACE, NAME], labels=labels)
    assert stage.does() == "make Service, make Job"
    for each in stage.step().actions[0].actions:
        made = stage.put(each.body)
    return stage, made


@pytest.mark.parametrize(
    "given", [{"labels": {QUEUE: "q"}}, {"default_queue": True}], ids=["named", "default"]
)
def test_a_training_job_holds_no_nodes_until_kueue_admits_its_job(given):
    stage, made = training_job(**given)
    assert made["spec"]["suspend"] and given.get("labels", {}).items() <= made["metadata"]["labels"].items()
    assert (stage.does(), stage.pending().reason) == ("", "Queued")
    stage.queue("waiting")
    assert (stage.does(), stage.pending().reason) == ("", "Queued")
    assert ref_of_queued(next(iter(stage.cache.kueue_workloads)), stage.cache) == stage.kind.ref
    stage.queue("reserved", {"ours": "Pending"})
    assert (stage.does(), stage.step().save.attempt) == ("Reserved", 1)
    stage.placement("Reserved")
    assert stage.does() == "Ready"


def test_a_training_job_that_kueue_would_not_take_gets_its_nodes_first():
    assert KueueStage("TrainingJob").does() == "Reserved"


@pytest.mark.parametrize("edit", [{"workers": 1}, {"suspend": True}])
def test_an_edit_takes_a_training_jobs_job_out_of_the_queue(edit):
    stage, _ = training_job({QUEUE: "q"})
    job = stage._unwatched["TrainingJob", NAMESPACE, NAME]
    stage.put(job | {"spec": job["spec"] | edit})
    assert [type(each) for each in stage.step().actions] == [actions.Delete]


def test_a_deactivated_training_job_keeps_its_job_and_so_stays_deactivated():
    stage, _ = training_job({QUEUE: "q"})
    stage.placement("Bound")
    stage.queue("evicted", active=False)
    assert stage.does() == "Aborting Suspended"
    stage.placement("Waiting", reason="Suspended", nodes=[])
    assert stage.does() == "" and "is deactivated" in stage.pending().message
    stage.queue("waiting")
    assert stage.does() == "delete Job"


def test_a_training_job_that_kueue_evicts_leaves_its_nodes_to_the_preemptor():
    stage, _ = training_job({QUEUE: "q"})
    stage.pods("tt")
    stage.placement("Aborting", reason="Suspended", nodes=[])
    stage.rival(workers=2)
    stage.settle()
    assert list(stage.scheduler.result.nominations) == [RIVAL]


FULL = PendingReason(Reason.INSUFFICIENT_CAPACITY, "No room.")


@pytest.mark.parametrize(
    ("estimate", "is_kept", "waited", "expected"),
    [
        (None, False, 9, ("Pending", START + 10)),
        (None, False, 10, ("Retry", math.inf)),
        (None, True, 10**6, ("Pending", math.inf)),
        (START + 310, False, 10, ("Pending", math.inf)),
        (START + 311, False, 10, ("Retry", math.inf)),
    ],
)
def test_the_quota_goes_back_unless_a_start_is_in_sight(estimate, is_kept, waited, expected):
    pending = replace(FULL, estimated_start=estimate)
    answer = answer_check(pending, has_nodes_kept=is_kept, quota_since=START, now=START + waited)
    assert (answer.state, answer.wake_at) == expected


NEVER = PendingReason(Reason.NEVER_FITS, "Too large.")


@pytest.mark.parametrize(
    ("then", "pending", "is_kept", "expected"),
    [
        (FULL, FULL, True, 0),
        (FULL, FULL, False, START + 600),
        (FULL, NEVER, False, math.inf),
        (NEVER, NEVER, False, math.inf),
        (NEVER, replace(FULL, position=1), False, 0),
        (NEVER, PendingReason(Reason.CHECKING, ""), False, START + 600),
    ],
)
def test_it_asks_for_its_quota_again_when_it_fits_or_at_last_could(then, pending, is_kept, expected):
    because = answer_check(then, has_nodes_kept=False, quota_since=0, now=START).message
    assert return_at(pending, has_nodes_kept=is_kept, gave_back_at=START, because=because) == expected
