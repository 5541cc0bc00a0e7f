"""Rails and lanes inside a leaf group. The latency rail is rail 1."""

from dataclasses import replace

import pytest

from leafwise.api.network import Role
from leafwise.api.partition import Lane, Separation
from leafwise.placement.inputs import Policy
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.placement.topology.sharing import who_is_kept_apart, who_shares
from tests.placement.builders import (
    BULK_LANE,
    IN_LANE,
    LATENCY,
    NOW,
    OFF_RAIL,
    ON_RAIL,
    UNPROTECTED,
    Row,
    borrows,
    fabric,
    gang,
    light,
    may_narrow,
    node,
    runs,
    service,
    table,
    terminating,
)

BY_RAIL = service("chat", on="a1", gpus=1, use=ON_RAIL)
BY_LANE = service("chat", on="a1", gpus=1, use=IN_LANE)
BY_GROUP = service("chat", on="a1", gpus=1)
CONFLICT = {"job": "IsolationConflict"}
WITH_STORAGE = [fabric("aaa"), fabric("", {"a[1-3]": "disks"}, Role.STORAGE)]
OWN_LIST = "its pods set NCCL_IB_HCA themselves"


@table(
    Row("a gang beside a replica gives up the rail", "aaa", [BY_RAIL, may_narrow("job", 2)], {"job": "a2 a3"},
        narrowed="job"),
    Row("with no service it keeps every rail", "aaa", [may_narrow("job", 2)], {"job": "a1 a2"}),
    Row("it keeps every rail in another group, even a looser one", "aaa b c", [BY_RAIL, may_narrow("job", 2)],
        {"job": "b1 c1"}),
    Row("one node in a serving group narrows it all", "aa bb", [BY_RAIL, may_narrow("job", 3)],
        {"job": "a2 b1 b2"}, narrowed="job"),
    Row("a replica goes beside a gang that gave the rail up", "aaa",
        [runs("job", "a1 a2", use=OFF_RAIL), service("chat", 1, use=ON_RAIL)], {"chat": "a3"}),
    Row("and waits for one that did not", "aaa", [runs("job", "a1 a2"), service("chat", 1, use=ON_RAIL)],
        pending={"chat": "IsolationConflict"}),
    Row("a service that wants its leaf group gets it", "aaa", [BY_GROUP, may_narrow("job", 2)],
        pending=CONFLICT),
    Row("a gang leaves the rail free ahead of a reservation", "aaa",
        [service("chat", reserved=1, use=ON_RAIL), may_narrow("job", 2)], {"job": "a2 a3"}, narrowed="job"),
    Row("so does a preemptible one, which may borrow its GPUs", "aaa",
        [service("chat", reserved=1, use=ON_RAIL), may_narrow("job", 3, preemptible=True)],
        {"job": "a1 a2 a3"}, narrowed="job"),
    Row("a light borrower leaves the whole groups to bulk gangs", "aaa b",
        [service("chat", on="a1", reserved=2, use=ON_RAIL), light("job", preemptible=True)], {"job": "a2"}),
    Row("reserved GPUs stay reserved", "aaa",
        [service("chat", reserved=2, use=ON_RAIL), may_narrow("job", 2)],
        pending={"job": "RoomReserved"}),
    Row("a reservation lies under a borrower, and leaves the idle nodes", "aaaaa",
        [service("chat", on="a1", reserved=3, use=ON_RAIL), borrows("old", "a4 a5", use=OFF_RAIL),
         may_narrow("job", 2)],
        {"job": "a2 a3"}, narrowed="job", capacity={"chat": 2}),
    Row("a restarting gang goes back to its nodes on fewer rails", "aaa",
        [service("chat", 1, use=ON_RAIL), may_narrow("job", 2, nominated="a1 a2")],
        {"chat": "a3", "job": "a1 a2"}, narrowed="job"),
    Row("a terminating replica still has its rail", "aaa",
        [[terminating("chat", "a1", LATENCY)[0]._replace(use=ON_RAIL)], may_narrow("job", 2)],
        {"job": "a2 a3"}, narrowed="job"),
    Row("a dead cable rules no node out",
        [fabric("", {"a1": "x y z", "a2": "x y z", "a3": "- y z"})],
        [service("chat", on="a1", gpus=1, use=ON_RAIL.narrowed_to((2,))),
         gang("job", 2, use=OFF_RAIL.narrowed_to((0, 1)))], {"job": "a2 a3"}),
    Row("rails cannot split a top-of-rack switch", [fabric("", {"a[1-3]": "tor tor"})],
        [BY_RAIL, may_narrow("job", 2)], pending=CONFLICT),
    Row("preemption counts on giving up the rail", "aaa",
        [BY_RAIL, runs("low", "a2 a3", use=OFF_RAIL), may_narrow("job", 2, priority=1)],
        pending={"job": "PodsTerminating"}, nominations={"job": "a2 a3"}, evicts={"low": "Preempted"},
        narrowed="job", policy=Policy(preempts=True)),
    Row("Preferred gives up a rail before it shares a leaf", "aaa", [BY_RAIL, may_narrow("job", 2)],
        {"job": "a2 a3"}, narrowed="job", policy=Policy(may_share=True)),
    Row("and keeps it where that would not help", "aaa",
        [service("chat", on="a1", gpus=1, use=NetworkUse(rails=(0,))), may_narrow("job", 2)],
        {"job": "a2 a3"},
        policy=Policy(may_share=True)),
)  # fmt: skip
def test_rails(row):
    row.check()


JOB = may_narrow("job", 2, narrowing_cost=0.25, longest_run=4000)
MANY = [BY_RAIL, *(runs(f"old-{number}", f"b{number}") for number in range(1, 9))]


def beside_a_job_that_ends(seconds, **fields):
    job = may_narrow("job", 2, **{"narrowing_cost": 0.25, "longest_run": 4000} | fields)
    return [BY_RAIL, runs("old", "b1 b2", ends_at=NOW + seconds), job]


@table(
    Row("it waits less than the rail would cost it", "aaa bb", beside_a_job_that_ends(900),
        pending={"job": "AwaitingRails"}, says={"job": "without rail 1, and would then run about 25%"}),
    Row("and not more", "aaa bb", beside_a_job_that_ends(1100), {"job": "a2 a3"}, narrowed="job"),
    Row("a sure wait is worth it however long it has waited", "aaa bb",
        beside_a_job_that_ends(900, waiting_since=0),
        pending={"job": "AwaitingRails"}),
    Row("among many jobs with no limit, one is likely to end soon", "aaa bbbbbbbb", [*MANY, JOB],
        pending={"job": "AwaitingRails"},
        says={"job": "up to 17 minutes in all"}),
    Row("but that wait has a deadline", "aaa bbbbbbbb", [*MANY, replace(JOB, waiting_since=NOW - 1000)],
        {"job": "a2 a3"}, narrowed="job"),
    Row("and evicts nobody", "aaa bbbbbbbb", [*MANY, replace(JOB, priority=9)],
        pending={"job": "AwaitingRails"}, policy=Policy(preempts=True)),
    Row("a gang that loses little does not wait", "aaa bbbbbbbb", [*MANY, replace(JOB, narrowing_cost=0.04)],
        {"job": "a2 a3"}, narrowed="job"),
    Row("it does not wait for one job with no limit", "aaa bb", beside_a_job_that_ends(float("inf")),
        {"job": "a2 a3"}, narrowed="job"),
    Row("two do not wait for the same nodes", "aaa bb",
        [*beside_a_job_that_ends(900), may_narrow("next", 2, created=1, narrowing_cost=0.25,
         longest_run=4000)],
        {"next": "a2 a3"}, {"job": "AwaitingRails"}, narrowed="next"),
)  # fmt: skip
def test_waiting_for_every_rail(row):
    row.check()


def test_the_wait_for_every_rail_has_an_end():
    assert Row("", "aaa bb", beside_a_job_that_ends(900)).plan().pending["job"].estimated_start == NOW + 900
    assert Row("", "aaa bbbbbbbb", [*MANY, JOB], policy=Policy(hold_after=5000)).plan().wake_at == NOW + 1000


@table(
    Row("lanes share a leaf", "aaa", [BY_LANE, gang("job", 2, use=BULK_LANE)], {"job": "a2 a3"}),
    Row("in either order", "aaa", [runs("job", "a1 a2", use=BULK_LANE), service("chat", 1, use=IN_LANE)],
        {"chat": "a3"}),
    Row("an unmarked gang has no lane", "aaa", [BY_LANE, gang("job", 2)], pending=CONFLICT),
    Row("a lane is too little for a service that wants more", "aaa",
        [BY_GROUP, gang("job", 2, use=BULK_LANE)],
        pending=CONFLICT),
    Row("a marked gang keeps every rail beside a lane", "aaa",
        [service("chat", on="a1", gpus=1, use=IN_LANE.narrowed_to((1,))), may_narrow("job", 2, Lane.BULK)],
        {"job": "a2 a3"}),
    Row("and gives one up for a service that wants a rail", "aaa", [BY_RAIL, may_narrow("job", 2, Lane.BULK)],
        {"job": "a2 a3"}, narrowed="job"),
    Row("the storage fabric has no lanes", WITH_STORAGE,
        [BY_LANE, gang("job", 2, use=BULK_LANE._replace(roles=(Role.COMPUTE, Role.STORAGE)))],
        pending=CONFLICT),
    Row("a closed leaf is closed in every lane", "aa b",
        [service("chat", 1, use=IN_LANE), gang("job", 2, use=BULK_LANE)],
        {"chat": "b1"}, {"job": "LeavesClosed"}, policy=Policy(closed_leaves=frozenset({"a-r0"}))),
)  # fmt: skip
def test_lanes(row):
    row.check()


@table(
    Row("it closes no leaf", "aaa", [service("chat", on="a1", gpus=1, use=UNPROTECTED), gang("job", 2)],
        {"job": "a2 a3"}),
    Row("it keeps its reserved GPUs", "aaa", [service("chat", reserved=2, use=UNPROTECTED), gang("job", 2)],
        pending={"job": "RoomReserved"}),
    Row("it keeps off closed leaves", "a b", [service("chat", 1, use=UNPROTECTED)], {"chat": "b1"},
        policy=Policy(closed_leaves=frozenset({"a-r0"}))),
    Row("it needs no Fabric", [], [node("x1"), service("chat", 1, use=UNPROTECTED)], {"chat": "x1"}),
)  # fmt: skip
def test_a_service_that_accepts_no_separation(row):
    row.check()


@table(
    Row("its own", "aaa", [BY_RAIL, gang("job", 2, obstacle=OWN_LIST)], pending=CONFLICT,
        says={"job": "It cannot run beside inference, because its pods set NCCL_IB_HCA themselves."}),
    Row("a replica's own", "aaa", [runs("job", "a1 a2", use=OFF_RAIL),
        service("chat", 1, obstacle=OWN_LIST)],
        pending={"chat": "IsolationConflict"}, says={"chat": "beside bulk training, because its pods set"}),
    Row("the service's", "aaa", [service("chat", on="a1", gpus=1, closes_group=OWN_LIST),
        may_narrow("job", 2)],
        pending=CONFLICT, says={"job": "chat closes its whole leaf group, because its pods set NCCL_IB_HCA"}),
)  # fmt: skip
def test_the_reason_names_what_keeps_a_pod_from_its_rails(row):
    row.check()


def test_an_obstacle_that_costs_no_node_is_not_named():
    answer = Row("", "aaa", [runs("old", "a1 a2"), gang("job", 2, obstacle=OWN_LIST)]).plan()
    assert "NCCL_IB_HCA" not in answer.pending["job"].message


@pytest.mark.parametrize(
    ("chat", "job", "apart"),
    [
        (BY_RAIL, runs("job", "a2", use=OFF_RAIL), Separation.RAIL),
        (BY_LANE, runs("job", "a2", use=BULK_LANE), Separation.LANE),
        (BY_RAIL, runs("job", "b1"), None),
        (BY_LANE, runs("job", "b1", use=BULK_LANE), None),
    ],
)
def test_what_keeps_two_workloads_apart(chat, job, apart):
    snapshot = Row("", "aa b", [chat, job]).snapshot()
    assert who_is_kept_apart(snapshot) == ({"chat": apart, "job": apart} if apart else {})
    assert not who_shares(snapshot)
