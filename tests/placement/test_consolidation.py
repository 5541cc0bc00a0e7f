"""Which moves the planner decides on, and which it must not."""

from dataclasses import replace

import pytest

from leafwise.api.training import Level
from leafwise.placement.demands import Running, Service
from leafwise.placement.inputs import Gain, Leaving, Movable, Policy, Replica, SchedulingInput
from tests.placement.builders import (
    BULK_LANE,
    IN_LANE,
    LIGHT,
    NOW,
    ON_RAIL,
    Row,
    borrows,
    gang,
    light,
    may_narrow,
    runs,
    service,
)

REPLICAS = Policy(moves_replicas=True)
JOBS_TOO = Policy(moves_replicas=True, moves_jobs=True)
A_CLOSED = frozenset({"a-r0"})


def planned(topology, things, policy=REPLICAS, moved_at=0, leaving=()):
    """Every service can move, unless it is named `fixed`. A replica is named after its node and number."""
    things = [replace(each, again=each.gang) if isinstance(each, Running) else each for each in things]
    movable = [
        Movable(
            each,
            tuple(
                Replica(f"{pod.node}.{number}", pod, moved_at)
                for number, pod in enumerate(each.allocations(each.running))
                if pod not in [its.allocation for its in leaving]
            ),
        )
        for each in things
        if isinstance(each, Service) and each.ref != "fixed" and policy.moves_replicas
    ]
    row = Row("", topology, things, policy=policy, inputs=SchedulingInput(movable=movable, leaving=leaving))
    result = row.plan()
    assert row.plan(explain=False).moves == result.moves
    return result


def moves(*arguments, **options):
    found = planned(*arguments, **options).moves
    return sorted(f"{each.replica[:2] or each.ref}>{' '.join(each.nodes)}" for each in found)


def case(name, topology, things, expected, policy=REPLICAS):
    return pytest.param(topology, things, policy, expected, id=name)


APART = [service("chat", on="a1"), service("fixed", on="b1")]
BIG = gang("big", 2)


@pytest.mark.parametrize(
    ("topology", "things", "policy", "expected"),
    [
        case("one replica frees a group", "aa bb", [*APART, BIG], ["a1>b2"]),
        case("never by default", "aa bb", [*APART, BIG], [], Policy()),
        case("nobody waits", "aa bb", APART, []),
        case("the gang would still not fit", "aa bb", [*APART, gang("big", 3)], []),
        case("the gang fits as it is", "aa bb cc", [*APART, BIG], []),
        case("no room for the replacement", "aa b", [*APART, BIG], []),
        case("the fewest", "aaaa bbbb", [service("chat", on="a1 a2 b1"), gang("big", 4)], ["b1>a3"]),
        case(
            "the next fewest, where those have nowhere to go",
            "aaaa bbb",
            [service("chat", on="a1 a2"), service("fixed", on="b1"), gang("big", 3)],
            ["a1>b2", "a2>b3"],
        ),
        case(
            "two services of unlike sizes",
            "aa bbb",
            [service("chat", on="a1"), service("embed", on="a2", gpus=2), service("fixed", on="b1"), BIG],
            ["a1>b2", "a2>b3"],
        ),
        case(
            "among many",
            "aaaa bbbb cccc",
            [service("chat", on="a1 a1 a2 a2 a3 b1 b2 c1 c1 c2 c3", gpus=2), gang("big", 4)],
            ["b1>a1", "b2>a1"],
        ),
        case("minLeafGroups holds", "aa bb", [service("chat", on="a1 b1", min_groups=2), BIG], []),
        case("a reservation holds", "aa bb", [service("chat", on="a1", reserved=2), APART[1], BIG], []),
        case(
            "a borrower may have reserved room",
            "aa bb",
            [service("chat", on="a1", reserved=2), APART[1], gang("big", 2, preemptible=True)],
            ["a1>b2"],
        ),
        case(
            "light replicas free a whole node",
            "aa",
            [service("chat", on="a1 a2 a2", gpus=2, traffic_class=LIGHT), light("big")],
            ["a1>a2"],
        ),
        case(
            "under rails, nodes are freed and not groups",
            "aaa",
            [service("chat", on="a1 a2 a2", gpus=2, use=ON_RAIL), may_narrow("big", 2)],
            ["a1>a2"],
        ),
        case(
            "under lanes too",
            "aaa",
            [service("chat", on="a1 a2 a2", gpus=2, use=IN_LANE), gang("big", 2, use=BULK_LANE)],
            ["a1>a2"],
        ),
        case(
            "a lane is no shared leaf",
            "aa bb",
            [service("chat", on="a1", use=IN_LANE), runs("t", "a2", use=BULK_LANE)],
            [],
        ),
        case("a shared leaf", "aa bb", [service("chat", on="a1"), runs("t", "a2")], ["a1>b1"]),
        case("not to another shared leaf", "aa bb", [service("chat", on="a1"), runs("t", "a2 b1")], []),
        case(
            "one small job leaves rather than three replicas",
            "aaaa bbb",
            [service("chat", on="a1 a2 a3"), borrows("t", "a4")],
            ["t>b1"],
            JOBS_TOO,
        ),
        case("a closed leaf", "aa bb", APART, ["a1>b2"], replace(REPLICAS, closed_leaves=A_CLOSED)),
        case(
            "maxLeafGroups holds during a move",
            "aa bb",
            APART[:1],
            [],
            replace(REPLICAS, closed_leaves=A_CLOSED, max_serving_groups=1),
        ),
        *(
            case(
                name,
                "aa bb",
                [job, runs("firm", "b1"), gang("big", 2, required=Level.LEAF)],
                expected,
                policy,
            )
            for name, job, expected, policy in [
                ("a preemptible job", borrows("t", "a1"), ["t>b2"], JOBS_TOO),
                ("not under Replicas", borrows("t", "a1"), [], REPLICAS),
                ("not another job", runs("t", "a1"), [], JOBS_TOO),
                ("not against its budget", borrows("t", "a1", budget="pdb"), [], JOBS_TOO),
                ("not for a lower priority", borrows("t", "a1", priority=1), [], JOBS_TOO),
                ("not soon after its start", borrows("t", "a1", started=NOW - 1), [], JOBS_TOO),
            ]
        ),
        case(
            "not a job that would have no nodes",
            "aa b",
            [borrows("t", "a1 a2")],
            [],
            replace(JOBS_TOO, closed_leaves=A_CLOSED),
        ),
    ],
)
def test_what_moves(topology, things, policy, expected):
    assert moves(topology, things, policy) == expected


def test_a_replica_that_has_moved_stays_for_the_cool_down():
    result = planned("aa bb", [*APART, BIG], moved_at=NOW - 100)
    assert not result.moves and result.wake_at == NOW + 500


def leaving(gain=Gain.STARTS_GANG):
    return [Leaving("old", service("chat").allocations(["a1"])[0], gain, "big" * (gain is Gain.STARTS_GANG))]


UNDER_WAY = [service("chat", on="a1 b2", replicas=1), service("fixed", on="b1")]


def test_the_room_that_a_move_frees_is_kept_for_the_gang():
    result = planned("aa bb", [*UNDER_WAY, BIG, light("later", created=1)], leaving=leaving())
    assert result.nominations == {"big": ("a1", "a2")}
    assert not (result.starts or result.moves or result.called_off)
    assert result.pending["big"].reason == "Consolidating"


@pytest.mark.parametrize("gain", Gain)
def test_a_move_that_has_lost_its_purpose_is_called_off(gain):
    assert planned("aa bb", UNDER_WAY, leaving=leaving(gain)).called_off == [("chat", "old")]


def test_a_move_is_called_off_for_a_replica_that_needs_the_room():
    things = [replace(UNDER_WAY[0], waiting=1, replicas=2), UNDER_WAY[1], gang("big", 1)]
    assert planned("a bb", things, leaving=leaving()).called_off == [("chat", "old")]
