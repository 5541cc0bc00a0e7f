"""Whose turn it is, who is evicted, and what each is told. Every node has 8 GPUs."""

from leafwise.api.training import Level
from leafwise.placement.inputs import SchedulingInput
from leafwise.placement.snapshot.allocations import Allocation
from tests.placement.builders import (
    LATENCY,
    LIGHT,
    NOW,
    Row,
    borrows,
    gang,
    light,
    requirements,
    runs,
    service,
    table,
)
from tests.teams.builders import job, policy, team

A1, A2, A3, B1, B2, B3, C1, NOBODY = map(job, ["a/1", "a/2", "a/3", "b/1", "b/2", "b/3", "c/1", "other/1"])
FULL, LIMIT, RECLAIMED = "InsufficientCapacity", "TeamLimitReached", "GuaranteeReclaimed"
TERMINATING = "PodsTerminating"
EQUAL = policy(team("a"), team("b"))
HALVES = policy(team("a", 16), team("b", 16))
OVERDUE = NOW - 600


def flood(name, count, size=1):
    return [gang(job(f"{name}/{number}"), size, created=number) for number in range(1, count + 1)]


@table(
    Row(
        "teams take turns, however much older one's jobs are",
        "aaaa",
        [*flood("a", 3), gang(B1, 1, created=10), gang(B2, 1, created=11), gang(B3, 1, created=12)],
        starts={A1: "a1", B1: "a2", A2: "a3", B2: "a4"},
        pending={A3: FULL, B3: FULL},
        says={A3: "beyond team a's guarantee"},
        policy=EQUAL,
    ),
    Row(
        "idle accelerators are lent by weight",
        "aaaa",
        [*flood("a", 3), *flood("b", 3)],
        starts={A1: "a1", B1: "a2", B2: "a3", B3: "a4"},
        pending={A2: FULL, A3: FULL},
        policy=policy(team("a"), team("b", weight=3)),
    ),
    Row(
        "work within a guarantee goes before a borrower of any priority",
        "a",
        [gang(A1, 1, priority=1000), gang(B1, 1, created=5)],
        starts={B1: "a1"},
        pending={A1: FULL},
        policy=policy(team("a"), team("b", 8)),
    ),
    Row(
        "recent borrowing sends a team back",
        "a",
        [gang(A1, 1), gang(B1, 1, created=5)],
        starts={B1: "a1"},
        pending={A1: FULL},
        policy=EQUAL,
        inputs=SchedulingInput(recently_borrowed={"a": 0.5}),
    ),
    Row(
        "within a team it is priority, then age",
        "aa",
        [gang(A1, 1, created=1), gang(A2, 1, created=2), gang(A3, 1, created=3, priority=1)],
        starts={A3: "a1", A1: "a2"},
        pending={A2: FULL},
        policy=EQUAL,
    ),
    Row(
        "reserved accelerators count toward a share",
        "aa bb",
        [service(job("a/chat"), reserved=2), gang(A1, 2), gang(B1, 2, created=5)],
        starts={B1: "b1 b2"},
        pending={A1: "RoomReserved"},
        policy=EQUAL,
    ),
    Row(
        "a namespace in no team borrows like a team of weight 1",
        "aa",
        [*flood("a", 2), gang(NOBODY, 1, created=9)],
        starts={A1: "a1", NOBODY: "a2"},
        pending={A2: FULL},
        policy=EQUAL,
    ),
    Row(
        "a job that can never fit takes none of the guarantee",
        "aa",
        [runs(B1, "a1 a2"), gang(A1, 1, pod=requirements(16)), gang(A2, 2, created=1)],
        nominations={A2: "a1 a2"},
        evicts={B1: RECLAIMED},
        pending={A1: "NeverFits", A2: TERMINATING},
        policy=policy(team("a", 16), team("b")),
    ),
)
def test_turns(row):
    row.check()


def test_positions_interleave_the_teams():
    things = [runs(C1, "a1"), *flood("a", 3), gang(B1, 1, created=10), gang(B2, 1, created=11)]
    pending = Row("", "a", things, policy=policy(team("a"), team("b"), team("c", 8))).plan().pending
    assert sorted(pending, key=lambda ref: pending[ref].position) == [A1, B1, A2, B2, A3]


def reclaiming(name, running, victims, nodes, **fields):
    return Row(
        name,
        "aaaa",
        [*running, gang(A1, len(nodes.split()))],
        nominations={A1: nodes},
        evicts=dict.fromkeys(victims, RECLAIMED),
        pending={A1: TERMINATING},
        **{"policy": HALVES, **fields},
    )


def refused(name, things, says, reason=FULL, **fields):
    return Row(name, "aaaa", things, pending={A1: reason}, says={A1: says}, **{"policy": HALVES, **fields})


@table(
    reclaiming(
        "the youngest goes",
        [runs(B1, "a1 a2"), runs(B2, "a3", started=2), runs(B3, "a4", started=1)],
        [B2],
        "a3",
    ),
    reclaiming(
        "the lowest priority goes before the youngest",
        [runs(B1, "a1 a2", priority=9), runs(B2, "a3", started=2, priority=1), runs(B3, "a4", started=1)],
        [B3],
        "a4",
    ),
    reclaiming(
        "a preemptible job goes before any other",
        [runs(B1, "a1 a2"), runs(B2, "a3", started=2), borrows(B3, "a4", priority=9)],
        [B3],
        "a4",
    ),
    reclaiming("a job that is partly borrowed goes whole", [runs(B1, "a1 a2 a3 a4")], [B1], "a1"),
    reclaiming(
        "a team within its guarantee is spared, though its job is the youngest",
        [borrows(B1, "a1 a2", started=9), runs(NOBODY, "a3 a4", priority=9)],
        [NOBODY],
        "a3 a4",
    ),
    reclaiming(
        "pods that Leafwise did not place use the guarantee first",
        [[Allocation(name, requirements(), "Pod b/notebook") for name in ("a1", "a2")], runs(B1, "a3 a4")],
        [B1],
        "a3",
    ),
    reclaiming(
        "guarantees that exceed the cluster are cut in proportion",
        [runs(B1, "a1 a2"), runs(B2, "a3 a4", started=1)],
        [B2],
        "a3 a4",
        policy=policy(team("a", 64), team("b", 64)),
    ),
    Row(
        "it frees the leaf group that the gang needs, and not the youngest job",
        "aa bb",
        [runs(B1, "a1 a2"), runs(C1, "b1"), runs(B2, "b2", started=9), gang(A1, 2, required=Level.LEAF)],
        nominations={A1: "a1 a2"},
        evicts={B1: RECLAIMED},
        pending={A1: TERMINATING},
        policy=policy(team("a", 16), team("b"), team("c", 8)),
    ),
    Row(
        "several gangs reclaim in one plan, up to the guarantee",
        "aaaa",
        [*(runs(job(f"b/{n}"), f"a{n}", started=n) for n in (1, 2, 3, 4)), *flood("a", 3)],
        nominations={A1: "a4", A2: "a3"},
        evicts={job("b/4"): RECLAIMED, B3: RECLAIMED},
        pending={A1: TERMINATING, A2: TERMINATING, A3: FULL},
        policy=policy(team("a", 16), team("b")),
    ),
    refused(
        "nothing is evicted for a job beyond its guarantee",
        [runs(B1, "a1 a2 a3 a4"), gang(A1, 3, priority=1000)],
        "beyond team a's guarantee",
        policy=policy(team("a", 16), team("b"), preempts=True),
    ),
    refused(
        "a disruption budget holds",
        [runs(B1, "a1 a2 a3 a4", budget="b/keep"), gang(A1, 1)],
        "protected by the PodDisruptionBudget b/keep",
    ),
    refused(
        "serving is not reclaimed",
        [service(job("b/chat"), on="a1 a2 a3 a4"), light(A1)],
        "the services of b have borrowed, and serving is not reclaimed",
    ),
    refused(
        "a latency gang is not reclaimed",
        [runs(B1, "a1 a2 a3 a4", traffic_class=LATENCY), light(A1)],
        "there is room for 0",
    ),
    refused(
        "a job that may not preempt reclaims nothing",
        [runs(B1, "a1 a2 a3 a4"), gang(A1, 1, may_preempt=False)],
        "its preemptionPolicy is Never",
    ),
    refused(
        "a borrower that is still starting does not expose an older job",
        [runs(B1, "a1 a2"), [Allocation(name, requirements(), B2) for name in ("a3", "a4")], gang(A1, 1)],
        "within team a's guarantee, but",
        inputs=SchedulingInput(starting=frozenset({B2})),
    ),
    Row(
        "a replica reclaims",
        "aa bb",
        [runs(B1, "a1 a2"), runs(B2, "b1 b2", started=1), service(A1, 1)],
        evicts={B2: RECLAIMED},
        pending={A1: TERMINATING},
        policy=HALVES,
    ),
    Row(
        "so does one of a light service, for as many replicas as the guarantee covers",
        "aaaa",
        [
            *(runs(job(f"b/{n}"), f"a{n}", started=n) for n in (1, 2, 3, 4)),
            service(A1, 3, traffic_class=LIGHT),
        ],
        evicts={job("b/4"): RECLAIMED, B3: RECLAIMED},
        pending={A1: FULL},
        policy=policy(team("a", 16), team("b")),
    ),
    Row(
        "a reservation alone evicts nobody",
        "aa bb",
        [runs(B1, "a1 a2"), runs(B2, "b1 b2", started=1), service(A1, reserved=2)],
        policy=HALVES,
    ),
)
def test_reclaiming(row):
    row.check()


LIMITED = policy(team("a", 0, 16), team("b"))


@table(
    Row(
        "a team stops at its limit, and leaves the rest to others",
        "aaaa",
        [*flood("a", 3), gang(B1, 1, created=9)],
        starts={A1: "a1", B1: "a2", A2: "a3"},
        pending={A3: LIMIT},
        says={A3: "too much of its limit of 16"},
        policy=LIMITED,
    ),
    Row(
        "a job larger than the limit is told so, and holds up no other",
        "aaaa",
        [gang(A1, 3, waiting_since=0), gang(A2, 1, created=1)],
        starts={A2: "a1"},
        pending={A1: LIMIT},
        says={A1: "more than team a's limit of 16"},
        policy=LIMITED,
    ),
    Row(
        "a small job goes ahead of one that the limit stops",
        "aaaa",
        [runs(A3, "a1"), gang(A1, 2), gang(A2, 1, created=1)],
        starts={A2: "a2"},
        pending={A1: LIMIT},
        policy=LIMITED,
    ),
    *(
        Row(
            f"but not once that has waited long, with a guarantee of {guaranteed}",
            "aaaa",
            [runs(A3, "a1"), gang(A1, 2, waiting_since=OVERDUE), gang(A2, 1, created=1)],
            pending={A1: LIMIT, A2: LIMIT},
            says={A2: f"kept for {A1}"},
            policy=policy(team("a", guaranteed, 16)),
        )
        for guaranteed in (0, 16)
    ),
    Row(
        "a job with no accelerator is not limited",
        "aaaa",
        [runs(A3, "a1 a2 a3"), light(A1, gpus=0)],
        starts={A1: "a1"},
        policy=LIMITED,
    ),
    *(
        Row(
            f"{traffic_class} replicas stop at the limit",
            "aaaa",
            [service(A1, 3, traffic_class=traffic_class)],
            starts={A1: "a1 a2"},
            pending={A1: LIMIT},
            says={A1: "1 more replica would take team a past its limit"},
            policy=LIMITED,
        )
        for traffic_class in (LATENCY, LIGHT)
    ),
    Row(
        "a gang that lost its pods gets its nodes back, though the limit is lower by now",
        "aaaa",
        [gang(A1, 3, nominated="a1 a2 a3")],
        starts={A1: "a1 a2 a3"},
        policy=LIMITED,
    ),
    Row(
        "at the limit, priority evicts the team's own work, though nodes are free",
        "aaaa",
        [runs(A2, "a1", priority=1), runs(A3, "a2"), runs(B1, "a3", priority=-1), gang(A1, 1, priority=2)],
        nominations={A1: "a2"},
        evicts={A3: "Preempted"},
        pending={A1: TERMINATING},
        policy=policy(team("a", 0, 16), team("b"), preempts=True),
    ),
)
def test_limits(row):
    row.check()


HEAD = gang(A1, 3, waiting_since=OVERDUE)


@table(
    Row(
        "a hold keeps another team's borrower off",
        "aaa",
        [runs(B1, "a1"), HEAD, gang(B2, 1)],
        pending={A1: FULL, B2: "NodesHeld"},
        policy=EQUAL,
    ),
    Row(
        "but not its guaranteed work",
        "aaaa",
        [runs(C1, "a1 a2", budget="c/keep"), HEAD, gang(B1, 1)],
        starts={B1: "a3"},
        pending={A1: FULL},
        policy=policy(team("a", 24), team("b", 8), team("c")),
    ),
    Row(
        "a borrower that needs what others are guaranteed holds nothing",
        "aaa",
        [runs(B1, "a1"), HEAD, gang(B2, 1)],
        starts={B2: "a2"},
        pending={A1: FULL},
        says={A1: "no nodes are held for it"},
        policy=policy(team("a"), team("b", 8)),
    ),
    Row(
        "a job that overtook it gives way",
        "aaa",
        [borrows(B1, "a1", overtook=A1), HEAD],
        nominations={A1: "a1 a2 a3"},
        evicts={B1: "HoldReclaimed"},
        pending={A1: TERMINATING},
        policy=EQUAL,
    ),
    Row(
        "a younger one that started in its own team's turn does not",
        "aaa",
        [borrows(B1, "a1", started=NOW, created=NOW), HEAD],
        pending={A1: FULL},
        policy=EQUAL,
    ),
)
def test_holds(row):
    row.check()


def test_overtaking_is_recorded_and_survives_a_nomination():
    def overtakes(small):
        return Row("", "aaa", [runs(B1, "a1"), HEAD, small], policy=EQUAL).plan().overtakes

    assert overtakes(gang(B2, 1, preemptible=True)) == {B2: A1}
    assert overtakes(gang(B2, 1, preemptible=True, nominated="a2", overtook=A1)) == {B2: A1}
    assert overtakes(gang(A2, 1, preemptible=True, created=1)) == {}
