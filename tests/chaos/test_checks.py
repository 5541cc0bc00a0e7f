"""Each check finds its breach in a made-up history, and passes the nearest history that has none."""

import pytest

from tests.chaos.checks import (
    Bystanders,
    Canaries,
    DurableDecisions,
    FreeEvictions,
    Holds,
    Reservations,
    StrandedPods,
)
from tests.chaos.reasons import Reasons
from tests.support.checks import Audit, DoubleBooking, Event, Isolation, WholeGangs

PATIENCE = 60
LATE = PATIENCE + 1
GATES = [{"name": "leafwise.dev/placement"}]


def change(kind, name, at=0, spec=None, status=None, **metadata):
    metadata = {"name": name, "uid": f"{kind}/{name}", "resourceVersion": "10", **metadata}
    return Event(kind, "MODIFIED", {"metadata": metadata, "spec": spec or {}, "status": status or {}}, at)


def pod(name, on=None, *, pinned=None, at=0, phase=None, labels=None, conditions=(), **metadata):
    """A pod of 8 GPUs named APP-NUMBER. It is gated unless it is on a node or pinned to one."""
    app = name.rpartition("-")[0]
    spec = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
    if on:
        spec["nodeName"] = on
    elif pinned:
        terms = {"nodeSelectorTerms": [{"matchFields": [{"values": [pinned]}]}]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    else:
        spec["schedulingGates"] = GATES
    labels = {"app": app, "batch.kubernetes.io/controller-uid": app, **(labels or {})}
    status = {"phase": phase or ("Running" if on else "Pending"), "conditions": conditions}
    return change("Pod", name, at, spec, status, labels=labels, ownerReferences=[{"uid": app}], **metadata)


def terminating(name, on, **fields):
    return pod(name, on, deletionTimestamp="2026-01-01T00:00:00Z", **fields)


def placement(name, state, nodes=(), *, at=0, version=10):
    return change("Placement", name, at, {"state": state, "nodes": nodes}, resourceVersion=str(version))


def job(name, kind="Job", **status):
    return change(kind, name, status=status)


def later(at=LATE):
    return change("Job", "unrelated", at)


def holding(kind, status="True", **fields):
    return [{"type": kind, "status": status, **fields}]


def isolation():
    return Isolation({"a1": ("a",), "a2": ("a",), "b1": ("b",)}, {"chat": "latency", "train": "bulk"})


def double_booking():
    return DoubleBooking({"chat", "train"})


def whole_gangs():
    return WholeGangs(PATIENCE, replacing={"ring"})


def stranded():
    return StrandedPods(PATIENCE)


def durable():
    return DurableDecisions({"train"}, PATIENCE)


def durable_in_an_outage():
    check = durable()
    check.excuse(until=5)
    return check


def canaries():
    return Canaries({"canary"})


def evictions():
    return FreeEvictions({"low"})


def reservation():
    check = Reservations("chat", {"a1", "a2", "a3"}, gpus=16, borrowers={"low"})
    check.begin()
    return check


def hold_to_come():
    return Holds("head", {"a1", "a2"}, allowed={"low"})


def hold():
    check = hold_to_come()
    check.begin()
    return check


def bystanders():
    return Bystanders("web", PATIENCE)


BREACHES = {
    "pinned beside the other class": (
        isolation,
        [pod("chat-0", "a1"), pod("train-0", pinned="a2")],
        "shared leaves: ['a']",
    ),
    "beside a terminating pod": (
        isolation,
        [terminating("train-0", "a1"), pod("chat-0", "a2")],
        "shared leaves: ['a']",
    ),
    "pinned to a full node": (
        double_booking,
        [pod("chat-0", "a1"), pod("train-0", pinned="a1")],
        "double booked: ['a1']",
    ),
    "half bound": (whole_gangs, [pod("train-0", "a1"), pod("train-1"), later()], "half a gang"),
    "whole too late": (
        whole_gangs,
        [pod("train-0", "a1"), pod("train-1"), pod("train-1", "a2", at=LATE)],
        "half a gang",
    ),
    "a labelled gang that was never whole": (
        whole_gangs,
        [pod("ring-1"), pod("ring-0", "a1"), later()],
        "half a gang",
    ),
    "pinned and never bound": (stranded, [pod("chat-0", pinned="a1"), later()], "stranded on a1"),
    "ungated with no Placement": (durable, [pod("train-0", pinned="a1"), later()], "before any Placement"),
    "ungated before its Placement": (
        durable,
        [placement("train", "Releasing", ["a1"], version=11), pod("train-0", pinned="a1"), later()],
        "before any Placement",
    ),
    "ungated to another node": (
        durable,
        [placement("train", "Releasing", ["a2"], version=9), pod("train-0", pinned="a1"), later()],
        "before any Placement",
    ),
    "ungated after an outage": (
        durable_in_an_outage,
        [pod("train-0", pinned="a1", at=6), later(6 + LATE)],
        "before any Placement",
    ),
    "a canary is deleted": (canaries, [pod("canary-0", "a1"), terminating("canary-0", "a1")], "was stopped"),
    "a Job counts a failure": (evictions, [job("low", failed=1)], "Job low lost a retry"),
    "a Job is about to fail": (
        evictions,
        [job("low", conditions=holding("FailureTarget"))],
        "Job low failed",
    ),
    "a TrainingJob restarts": (evictions, [job("low", "TrainingJob", restarts=1)], "lost a retry"),
    "a TrainingJob fails": (
        evictions,
        [job("low", "TrainingJob", conditions=holding("Failed"))],
        "low failed",
    ),
    "reserved GPUs are taken": (
        reservation,
        [pod("train-0", "a1"), pod("train-1", pinned="a2")],
        "of chat taken by ['train']",
    ),
    "a held node is taken": (hold, [pod("late-0", pinned="a2")], "held for head taken by ['late']"),
    "taken from a head that still waits": (
        hold,
        [placement("job.head", "Waiting"), pod("late-0", "a2")],
        "held for head",
    ),
    "a bystander stays gated": (bystanders, [pod("web-0"), later()], "not placed in 60 s"),
}

NO_BREACHES = {
    "on separate leaves": (isolation, [pod("chat-0", "a1"), pod("train-0", "b1")]),
    "beside a pod that has ended": (isolation, [pod("train-0", "a1", phase="Failed"), pod("chat-0", "a2")]),
    "a stranger on a full node": (double_booking, [pod("chat-0", "a1"), pod("stranger-0", "a1")]),
    "whole in time": (
        whole_gangs,
        [pod("train-0", "a1"), pod("train-1"), pod("train-1", "a2", at=PATIENCE), later()],
    ),
    "given back": (
        whole_gangs,
        [pod("train-0", "a1"), pod("train-1"), terminating("train-0", "a1"), later()],
    ),
    "a replacement waits": (whole_gangs, [pod("ring-0", "a1"), pod("ring-1", "a2"), pod("ring-2"), later()]),
    "pinned and then bound": (stranded, [pod("chat-0", pinned="a1"), pod("chat-0", "a1"), later()]),
    "gated for long": (stranded, [pod("chat-0"), later()]),
    "the Placement's event comes second": (
        durable,
        [pod("train-0", pinned="a1"), placement("job.train", "Releasing", ["a1"], version=9), later()],
    ),
    "the scheduler chose the node": (durable, [pod("train-0", "a1"), later()]),
    "ungated in an outage": (durable_in_an_outage, [pod("train-0", pinned="a1"), later()]),
    "a canary starts": (canaries, [pod("canary-0"), pod("canary-0", "a1"), terminating("other-0", "a2")]),
    "a Job is suspended": (evictions, [job("low", conditions=holding("Suspended"))]),
    "a job that faults aim at fails": (evictions, [job("train", failed=1)]),
    "a TrainingJob's own Job fails": (
        evictions,
        [change("Job", "low", status={"failed": 1}, ownerReferences=[{"uid": "low"}])],
    ),
    "only what is not reserved is taken": (
        reservation,
        [pod("chat-0", "a1"), pod("low-0", "a2"), pod("train-0", "a3"), pod("train-1", "b1")],
    ),
    "a preemptible job is backfilled": (hold, [pod("low-0", "a1"), pod("late-0", "b1")]),
    "the hold has not begun": (hold_to_come, [pod("late-0", "a1")]),
    "the head was admitted": (hold, [placement("head", "Reserved", ["a1", "a2"]), pod("late-0", "a1")]),
    "a bystander is placed": (bystanders, [pod("web-0"), pod("web-0", pinned="a1", at=PATIENCE), later()]),
}


def found_in(history, check):
    audit = Audit([check])
    for event in history:
        audit.observe(event)
    return audit.breaches


@pytest.mark.parametrize(("make_check", "history", "words"), BREACHES.values(), ids=BREACHES)
def test_a_breach_is_found_once_with_its_objects(make_check, history, words):
    (breach,) = found_in([*history, history[-1]], make_check())
    assert words in breach.what
    assert breach.objects


@pytest.mark.parametrize(("make_check", "history"), NO_BREACHES.values(), ids=NO_BREACHES)
def test_no_false_alarm(make_check, history):
    assert found_in(history, make_check()) == []


def waiting_workloads(**reason):
    """One of each kind that waits, with these fields in its condition."""
    conditions = holding("Admitted", "False", **reason)
    return [
        job("train", "TrainingJob", phase="Pending", conditions=conditions),
        job("chat", "InferenceJob", conditions=conditions),
        pod("chat-0", labels={"leafwise.dev/inference-job": "chat"}),
        pod("web-0", conditions=holding("leafwise.dev/Admitted", "False", **reason)),
    ]


ALL_WAITING = ["TrainingJob train", "InferenceJob chat", "a pod of web"]
WAITS = {
    "each has a reason": (waiting_workloads(reason="NeverFits", message="No node has 9 GPUs."), []),
    "none has a message": (waiting_workloads(reason="NeverFits"), ALL_WAITING),
    "a job with no status": ([job("train", "TrainingJob")], ["TrainingJob train"]),
    "a Job left suspended": ([change("Job", "low", spec={"suspend": True})], ["Job low"]),
    "nothing waits": ([job("train", "TrainingJob", phase="Running"), pod("web-0", "a1")], []),
}


@pytest.mark.parametrize(("present", "unexplained"), WAITS.values(), ids=WAITS)
def test_a_wait_with_no_reason_is_found(present, unexplained):
    listings = {}
    for event in present:
        listings.setdefault(event.kind, []).append(event.obj)
    check = Reasons()
    check.judge(0, listings)
    assert list(check.breaches) == [f"{name} waits with no reason" for name in unexplained]
