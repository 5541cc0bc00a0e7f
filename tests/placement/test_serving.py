import pytest

from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.serving.replicas import keep_order
from tests.placement.builders import (
    LATENCY,
    LIGHT,
    NOW,
    Row,
    borrows,
    gang,
    light,
    runs,
    service,
    table,
    terminating,
)

RESERVED = {"job": "RoomReserved"}
TERMINATING = {"chat": "PodsTerminating"}
ONE_GROUP = Policy(max_serving_groups=1)


@table(
    Row("reserved room keeps a second group from training", "aa bb",
        [service("chat", on="a1", reserved=3), gang("job", 1)], pending=RESERVED, capacity={"chat": 2},
        says={"job": "2 on leaves reserved for inference (chat)"}),
    Row("room is reserved with no replica", "aa bbb", [service("chat", reserved=2), gang("job", 2)],
        {"job": "b1 b2"}, capacity={"chat": 2}),
    Row("the zone shrinks with the reservation", "aa bb",
        [service("chat", on="a1", reserved=2), gang("job", 2)],
        {"job": "b1 b2"}, capacity={"chat": 1}),
    Row("a rollout's surge has room", "a b", [service("chat", on="a1", surge=1), gang("job", 1)],
        pending=RESERVED, capacity={"chat": 1}),
    Row("a service grows into its room at once", "aa bb cc",
        [service("chat", 3, on="a1", reserved=4), runs("old", "c1 c2"), gang("job", 2)],
        {"chat": "a2 b1 b2"}, pending={"job": "InsufficientCapacity"}),
    Row("one service cannot grow into another's room", "aa",
        [service("chat", 2), service("other", reserved=1)], {"chat": "a2"}, pending={"chat": "RoomReserved"}),
    Row("a replica comes before another service's surge", "aa",
        [service("chat", 1), service("other", on="a1", surge=1)], {"chat": "a2"}),
    Row("light work fills the serving leaves", "aaa b", [service("chat", on="a1"), light("job")],
        {"job": "a2"}),
    Row("light work stays out of the reserved room", "aa",
        [service("chat", on="a1", reserved=2), light("job", gpus=1)], pending=RESERVED,
        says={"job": "1 reserved for inference (chat)"}),
    Row("small replicas leave whole nodes for large ones", "aa bb",
        [runs("old", "a1", 4, traffic_class=LIGHT), runs("train", "b1"),
         service("chat", reserved=1, gpus=4), service("large", reserved=1)],
         capacity={"chat": 1, "large": 1}),
    Row("room for large replicas is found before small ones take it", "a bb",
        [runs("old", "b1", 4, traffic_class=LIGHT), runs("older", "b2", traffic_class=LIGHT),
         service("chat", reserved=1, gpus=4), service("large", reserved=1), service("tiny", on="a1", gpus=0),
         light("job", gpus=4)], pending=RESERVED, capacity={"chat": 1, "large": 1}),
    Row("a waiting replica keeps new training off the group that frees soonest", "aaa bbb",
        [runs("long", "a1", ends_at=NOW + 900), runs("short", "b1", ends_at=NOW + 60), service("chat", 1),
         gang("one", 2), gang("two", 2)],
        {"one": "a2 a3"}, pending={"chat": "IsolationConflict", "two": "RoomReserved"}),
    Row("room that does not exist yet is gathered", "aa",
        [runs("old", "a1"), service("chat", reserved=1), gang("job", 1)],
        pending=RESERVED, capacity={"chat": 0}),
    Row("a replica that can never fit holds nothing back", "aa", [service("chat", 1, gpus=9), gang("job", 2)],
        {"job": "a1 a2"}, pending={"chat": "NeverFits"}),
)  # fmt: skip
def test_reservations(row):
    row.check()


@table(
    Row("a preemptible job borrows the room", "a bb",
        [service("chat", on="a1", reserved=3), gang("job", 2, preemptible=True)], {"job": "b1 b2"},
        capacity={"chat": 2}),
    Row("a light one too", "aa", [service("chat", on="a1", reserved=2), light("job", preemptible=True)],
        {"job": "a2"}),
    Row("a borrower shares no leaf that serves", "aaa",
        [service("chat", on="a1", reserved=3), gang("job", 2, preemptible=True)],
        pending={"job": "IsolationConflict"}),
    Row("nobody borrows without need", "aa bbb",
        [service("chat", reserved=2), gang("job", 2, preemptible=True)],
        {"job": "b1 b2"}),
    Row("borrowed room is still kept from firm work", "aaa",
        [service("chat", reserved=1), borrows("guest", "a1"), gang("job", 2)], pending=RESERVED,
        capacity={"chat": 1}),
    Row("and so is room that a borrower is about to return to", "aaa",
        [service("chat", reserved=1), gang("guest", 1, preemptible=True, nominated="a1"), gang("job", 2)],
        {"guest": "a1"}, pending=RESERVED, capacity={"chat": 1}),
    Row("nobody is evicted while there is free room", "aa b", [borrows("guest", "a1"), service("chat", 1)],
        {"chat": "b1"}),
    Row("the youngest borrower goes", "a b c",
        [borrows("old", "a1", started=1), borrows("young", "b1", started=3), borrows("mid", "c1", started=2),
         service("chat", 1)], pending=TERMINATING, evicts={"young": "RoomReclaimed"}),
    Row("one borrower goes rather than two", "aa bb",
        [borrows("one", "a1", started=5), borrows("two", "a2", started=5), borrows("old", "b1 b2"),
         service("chat", 1)], pending=TERMINATING, evicts={"old": "RoomReclaimed"}),
    Row("not where firm work would remain in the way", "aa",
        [borrows("guest", "a1"), runs("firm", "a2"), service("chat", 1)],
        pending={"chat": "InsufficientCapacity"}),
    Row("not a second time while the first is leaving", "a b",
        [terminating("gone", "a1"), borrows("guest", "b1"), service("chat", 1)], pending=TERMINATING),
    Row("not against its disruption budget", "a", [borrows("guest", "a1", budget="pdb"), service("chat", 1)],
        pending={"chat": "InsufficientCapacity"}, inputs=SchedulingInput(disruptions_allowed={"pdb": 0})),
    Row("a gang that serves reclaims too", "aa",
        [borrows("guest", "a1"), gang("llm", 2, traffic_class=LATENCY)],
        pending={"llm": "PodsTerminating"}, nominations={"llm": "a1 a2"}, evicts={"guest": "RoomReclaimed"}),
    Row("the next group is cleared ahead of demand", "aa bb",
        [service("chat", on="a1 a2", reserved=4), borrows("guest", "b1 b2")],
        evicts={"guest": "RoomReclaimed"}, policy=Policy(headroom_percent=50)),
    Row("and is not lent again", "aa bb",
        [service("chat", on="a1 a2", reserved=4), gang("job", 1, preemptible=True)],
        pending=RESERVED, policy=Policy(headroom_percent=50)),
    Row("but not while there is headroom", "aaa bb",
        [service("chat", on="a1 a2", reserved=5), borrows("guest", "b1 b2")],
        policy=Policy(headroom_percent=50)),
)  # fmt: skip
def test_borrowing(row):
    row.check()


@table(
    Row("spread over two groups", "aaaa bbbb cccc", [service("chat", 4, min_groups=2)],
        {"chat": "a1 b1 a2 b2"}),
    Row("spread degrades rather than blocks", "aaa bb", [runs("job", "b1"), service("chat", 3, min_groups=2)],
        {"chat": "a1 a2 a3"}),
    Row("at most so many groups serve", "aa bb", [service("chat", 3)], {"chat": "a1 a2"},
        pending={"chat": "LeafGroupLimit"}, says={"chat": "latency.maxLeafGroups"}, policy=ONE_GROUP),
    Row("the limit is for all services together", "a b", [service("old", on="a1"), service("chat", 1)],
        pending={"chat": "LeafGroupLimit"}, policy=ONE_GROUP),
    Row("reserved room keeps to the limit", "aa bb", [service("chat", reserved=4), gang("job", 2)],
        {"job": "b1 b2"}, capacity={"chat": 2}, policy=ONE_GROUP),
    Row("a gang that serves keeps to the limit", "a b", [gang("llm", 2, traffic_class=LATENCY)],
        pending={"llm": "LeafGroupLimit"}, policy=ONE_GROUP),
    Row("a gang that serves may add a group up to the limit", "aaa bbb ccc",
        [service("chat", on="c1"), gang("llm", 5, traffic_class=LATENCY)], {"llm": "a1 a2 a3 c2 c3"},
        policy=Policy(max_serving_groups=2)),
    Row("a gang does not return to a group beyond a limit that is new", "aa bb",
        [service("chat", on="a1", surge=2), gang("llm", 1, traffic_class=LATENCY, nominated="b1")],
        pending={"llm": "RoomReserved"}, policy=ONE_GROUP),
    Row("a closed leaf takes no pod of any class", "aaa b",
        [service("chat", 2), light("job")], {"chat": "b1"},
        pending={"chat": "LeavesClosed", "job": "LeavesClosed"},
        says={"job": "3 on closed leaves (a-r1)"}, policy=Policy(closed_leaves=frozenset({"a-r1"}))),
)  # fmt: skip
def test_spread_and_limits(row):
    row.check()


@pytest.mark.parametrize(
    ("on", "min_groups", "others_on", "expected"),
    [
        pytest.param("b1 a1 a2 b2 a3", 1, "", "a1 a2 a3 b1 b2", id="the smaller group empties first"),
        pytest.param("a1 a2 a2", 1, "", "a2 a2 a1", id="whole nodes empty first"),
        pytest.param("a1 a2 b1", 1, "b2", "b1 a1 a2", id="a group where others serve is kept"),
        pytest.param("a1 a2 b1 b2 c1", 2, "", "a1 b1 a2 b2 c1", id="the spread is kept"),
    ],
)
def test_scale_down_order(on, min_groups, others_on, expected):
    chat = service("chat", on=on, gpus=1, min_groups=min_groups)
    snapshot = Row("", "aaa bbb ccc", [chat, service("other", on=others_on)]).snapshot()
    assert " ".join(chat.running[index] for index in keep_order(snapshot, chat)) == expected


@table(
    Row("the room moves under a borrower, and leaves the idle group to a firm job", "aa bb",
        [service("chat", reserved=2), borrows("guest", "b1 b2"), gang("job", 2)], {"job": "a1 a2"},
        capacity={"chat": 2}),
    Row("but not under one that its disruption budget protects", "aa bb",
        [service("chat", reserved=2), borrows("guest", "a1 a2", budget="pdb"), gang("job", 2)],
        pending=RESERVED, inputs=SchedulingInput(disruptions_allowed={"pdb": 0})),
    Row("light work takes what the room leaves over in its group", "aaa b",
        [service("chat", reserved=2), light("job")], {"job": "a3"}),
)  # fmt: skip
def test_reservations_cost_non_preemptible_jobs_little(row):
    row.check()
