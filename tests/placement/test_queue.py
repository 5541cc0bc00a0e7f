import math

from leafwise.api.training import Level
from leafwise.placement.demands import QuotaItem
from leafwise.placement.inputs import Policy, SchedulingInput
from tests.placement.builders import (
    GPU,
    LATENCY,
    LIGHT,
    NOW,
    Row,
    borrows,
    gang,
    light,
    node,
    nvlink,
    runs,
    service,
    table,
    terminating,
)

FULL = "InsufficientCapacity"
HOLDER = gang("big", 3, waiting_since=0)
ENDS_SOON = runs("old", "a1", ends_at=NOW + 100)
GPUS = QuotaItem("team/gpus", GPU)
PREEMPTS = Policy(preempts=True)
URGENT = {"urgent": "PodsTerminating"}


def small(**fields):
    return gang("small", 1, created=1, **fields)


def urgent(size, **fields):
    return gang("urgent", size, priority=10, **fields)


@table(
    Row("priority comes first", "a", [gang("old", 1), gang("vip", 1, priority=1, created=9)],
        {"vip": "a1"}, pending={"old": FULL}),
    Row("then age", "a", [gang("new", 1, created=2), gang("old", 1, created=1)], {"old": "a1"},
        pending={"new": FULL}),
    Row("a small job backfills", "aaa", [ENDS_SOON, gang("big", 3), small()], {"small": "a2"},
        pending={"big": FULL}),
    Row("after its wait, the first in line holds nodes", "aaa", [ENDS_SOON, HOLDER, small()],
        pending={"big": FULL, "small": "NodesHeld"}, says={"small": "held for the first in line (big)"}),
    Row("a job that is gone in time may use them", "aaa", [ENDS_SOON, HOLDER, small(longest_run=100)],
        {"small": "a2"}, pending={"big": FULL}),
    Row("one that is not may not", "aaa", [ENDS_SOON, HOLDER, small(longest_run=101)],
        pending={"big": FULL, "small": "NodesHeld"}),
    Row("nobody is in time for an unknown start", "aaa", [runs("old", "a1"), HOLDER, small(longest_run=1)],
        pending={"big": FULL, "small": "NodesHeld"}),
    Row("a preemptible job may use them", "aaa", [ENDS_SOON, HOLDER, small(preemptible=True)],
        {"small": "a2"}, pending={"big": FULL}),
    Row("and gives way when the rest is free", "aaa",
        [HOLDER, borrows("small", "a2", started=700, created=1)],
        pending={"big": "PodsTerminating"}, nominations={"big": "a1 a2 a3"},
        evicts={"small": "HoldReclaimed"}),
    Row("but not before", "aaa", [ENDS_SOON, HOLDER, borrows("small", "a2", started=700, created=1)],
        pending={"big": FULL}),
    Row("nodes that it does not need are not held", "aaa b",
        [ENDS_SOON, gang("big", 3, waiting_since=0, required=Level.LEAF), small()], {"small": "b1"},
        pending={"big": "TopologyNotMet"}),
    Row("a job that can never fit holds nothing", "aa", [HOLDER, small()], {"small": "a1"},
        pending={"big": "NeverFits"}),
    Row("nor does one that inference keeps out", "aa bb", [service("chat", on="b1"), HOLDER, small()],
        {"small": "a1"}, pending={"big": "IsolationConflict"}),
    Row("a hold does not stop a replica", "aa b", [ENDS_SOON, HOLDER, service("chat", 1)], {"chat": "b1"},
        pending={"big": FULL}),
    Row("quota is for the whole gang", "aaa", [gang("job", 3, charges=((GPUS, 24),)), small()],
        {"small": "a1"}, pending={"job": "QuotaExceeded"}, inputs=SchedulingInput(quota_left={GPUS: 16}),
        says={"job": f"Needs 24 of {GPU}, and ResourceQuota team/gpus has 16 left."}),
    Row("a gang that awaits a look-up keeps its quota from a later one", "aaa",
        [gang("job", 2, charges=((GPUS, 16),), ready=False, awaits_lookup=True), small(charges=((GPUS, 8),))],
        {}, nominations={"job": "a1 a2"}, pending={"job": "PodsTerminating", "small": "QuotaExceeded"},
        inputs=SchedulingInput(quota_left={GPUS: 16})),
    Row("a gang that awaits a look-up keeps no quota that is too small for it", "aaa",
        [gang("job", 2, charges=((GPUS, 16),), ready=False, awaits_lookup=True), small(charges=((GPUS, 8),))],
        {"small": "a3"}, nominations={"job": "a1 a2"}, pending={"job": "PodsTerminating"},
        inputs=SchedulingInput(quota_left={GPUS: 8})),
    Row("quota is not spent twice in one plan", "aaa",
        [gang("job", 2, charges=((GPUS, 16),)), small(charges=((GPUS, 8),))],
        {"job": "a1 a2"}, pending={"small": "QuotaExceeded"}, inputs=SchedulingInput(quota_left={GPUS: 16})),
)  # fmt: skip
def test_waiting(row):
    row.check()


def test_a_place_in_line_and_an_estimate_where_runtimes_allow_one():
    queue = [
        gang("never", 9),
        gang("first", 2, created=1, longest_run=50),
        gang("second", 2, created=2),
        gang("third", 2, created=3),
    ]
    answer = Row("", "aa", [ENDS_SOON, *queue]).plan()
    assert {ref: (pending.position, pending.estimated_start) for ref, pending in answer.pending.items()} == {
        "never": (None, None),
        "first": (1, NOW + 100),
        "second": (2, NOW + 150),
        "third": (3, None),
    }


def test_the_plan_says_when_a_hold_will_begin():
    assert Row("", "aaa", [ENDS_SOON, gang("big", 3)]).plan().wake_at == NOW + Policy().hold_after
    assert Row("", "aaa", [ENDS_SOON, HOLDER]).plan().wake_at == math.inf


@table(
    Row("never, by default", "a", [runs("low", "a1"), urgent(1)], pending={"urgent": FULL}),
    Row("the room is kept for the preemptor", "aa", [runs("low", "a1"), urgent(2), small()],
        pending=URGENT | {"small": "RoomReserved"}, nominations={"urgent": "a1 a2"},
        evicts={"low": "Preempted"},
        policy=PREEMPTS),
    Row("and stays kept against a later job of higher priority", "aa",
        [terminating("low", "a1"), urgent(2, nominated="a1 a2"), small(priority=20)],
        pending=URGENT | {"small": "RoomReserved"}, nominations={"urgent": "a1 a2"}, policy=PREEMPTS),
    Row("one gang preempts in a plan", "aa",
        [runs("one", "a1"), runs("two", "a2"), urgent(1), small(priority=5)],
        pending=URGENT | {"small": FULL}, nominations={"urgent": "a1"}, evicts={"one": "Preempted"},
        policy=PREEMPTS),
    Row("and the next gang in the next", "aa",
        [terminating("one", "a1"), runs("two", "a2"), urgent(1, nominated="a1"), small(priority=5)],
        pending=URGENT | {"small": "PodsTerminating"}, nominations={"urgent": "a1", "small": "a2"},
        evicts={"two": "Preempted"}, policy=PREEMPTS),
    Row("not of equal priority", "a", [runs("peer", "a1", priority=10), urgent(1)], pending={"urgent": FULL},
        policy=PREEMPTS),
    Row("not by a job that may not preempt", "a", [runs("low", "a1"), urgent(1, may_preempt=False)],
        pending={"urgent": FULL}, policy=PREEMPTS),
    Row("not in vain", "aa", [runs("low", "a1"), runs("high", "a2", priority=20), urgent(2)],
        pending={"urgent": FULL}, policy=PREEMPTS),
    Row("not of a gang that serves", "aa", [runs("llm", "a1", traffic_class=LATENCY), urgent(2)],
        pending={"urgent": FULL}, policy=PREEMPTS),
    Row("the lowest priority goes", "aaa", [runs("mid", "a1", priority=5), runs("low", "a2 a3"), urgent(1)],
        pending=URGENT, nominations={"urgent": "a2"}, evicts={"low": "Preempted"}, policy=PREEMPTS),
    Row("the smallest set goes", "aaaaa",
        [runs("wide", "a1 a2 a3"), runs("one", "a4"), runs("two", "a5"), urgent(2)],
        pending=URGENT, nominations={"urgent": "a4 a5"}, evicts={"one": "Preempted", "two": "Preempted"},
        policy=PREEMPTS),
    Row("the set must make the topology fit", "a b ccc",
        [runs("one", "a1"), runs("two", "b1"), runs("wide", "c1 c2 c3"), urgent(2, required=Level.LEAF)],
        pending=URGENT, nominations={"urgent": "c1 c2"}, evicts={"wide": "Preempted"}, policy=PREEMPTS),
    Row("among many candidates", "a" * 6 + " " + "b" * 6,
        [*(runs(f"on-{g}{n}", f"{g}{n}", started=n, priority=int(g == "a")) for g in "ab" for n in range(1,
         7)),
         urgent(2, required=Level.LEAF)], pending=URGENT, nominations={"urgent": "b5 b6"},
        evicts={"on-b5": "Preempted", "on-b6": "Preempted"}, policy=PREEMPTS),
    Row("a disruption budget protects the whole gang", "aaaaa",
        [runs("safe", "a1 a2", budget="pdb"), runs("wide", "a3 a4 a5"), urgent(2)],
        pending=URGENT, nominations={"urgent": "a3 a4"}, evicts={"wide": "Preempted"}, policy=PREEMPTS,
        inputs=SchedulingInput(disruptions_allowed={"pdb": 1})),
    Row("two victims do not overspend one budget", "aa",
        [runs("one", "a1", budget="pdb"), runs("two", "a2", budget="pdb"), urgent(2)],
        pending={"urgent": FULL},
        policy=PREEMPTS, inputs=SchedulingInput(disruptions_allowed={"pdb": 1})),
    Row("not for room that is reserved", "aa",
        [service("chat", on="a1", reserved=2), borrows("guest", "a2", traffic_class=LIGHT),
         light("job", priority=9)],
        pending={"job": FULL}, policy=PREEMPTS),
)  # fmt: skip
def test_preemption(row):
    row.check()


def lost(names):
    return [node(name, ready=False) for name in names.split()]


@table(
    Row("a failed gang returns to its nodes and ranks", "aaa bb", [gang("job", 2, nominated="a3 a1")],
        {"job": "a3 a1"}),
    Row("survivors keep their ranks", "aaaa", [lost("a2"), gang("job", 3, nominated="a1 a2 a3")],
        {"job": "a1 a4 a3"}),
    Row("a survivor waits for its own last pod rather than take the spare", "aaaa",
        [lost("a2"), terminating("job", "a1"), gang("job", 2, nominated="a1 a2", ready=False)],
        pending={"job": "PodsTerminating"}, nominations={"job": "a1 a3"}),
    Row("several are lost at once", "aaa bbb", [lost("a1 b2"), gang("job", 4, nominated="a1 a2 b1 b2")],
        {"job": "a3 a2 b1 b3"}),
    Row("ranks that shared a node share its replacement", "aaa",
        [lost("a1"), gang("job", 4, 4, nominated="a1 a1 a2 a2")], {"job": "a3 a3 a2 a2"}),
    Row("the replacement is in the same NVLink domain", "aaaa",
        [nvlink("a1 a2 a4", "a3"), lost("a2"),
            gang("job", 2, nominated="a1 a2", required=Level.NVLINK_DOMAIN)],
        {"job": "a1 a4"}),
    Row("with no replacement nearby it is placed afresh", "aa bb",
        [lost("a2"), gang("job", 2, nominated="a1 a2")],
        {"job": "b1 b2"}),
    Row("nobody takes its nodes in between", "aaa",
        [lost("a2"), terminating("job", "a1"), gang("job", 2, nominated="a1 a2", ready=False),
            small(priority=9),
         service("chat", 1)], nominations={"job": "a1 a3"},
        pending={"job": "PodsTerminating", "small": "RoomReserved", "chat": "IsolationConflict"}),
    Row("it does not start while an old pod is there", "aa bb",
        [terminating("job", "b1"), gang("job", 2, nominated="a1 a2", ready=False)],
        pending={"job": "PodsTerminating"}, nominations={"job": "a1 a2"}),
    Row("it returns isolated", "aaa bb", [service("chat", on="a3"), gang("job", 2, nominated="a1 a2")],
        {"job": "b1 b2"}),
    Row("one that cannot return gives its nodes up", "aa",
        [lost("a2"), gang("job", 2, nominated="a1 a2"), small()],
        {"small": "a1"}, pending={"job": "NeverFits"}),
    Row("and a replica can have them in the same plan", "aa",
        [lost("a2"), gang("job", 2, nominated="a1 a2"), service("chat", 1)], {"chat": "a1"},
        pending={"job": "NeverFits"}),
)  # fmt: skip
def test_repair(row):
    row.check()
