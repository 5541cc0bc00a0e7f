"""What bounds a reservation, and what a service is found to keep from training."""

import pytest

from leafwise.placement.demands import GangService, QuotaItem
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import run_cycle
from leafwise.placement.snapshot.wiring import COMPUTE_ONLY
from leafwise.placement.teams.fencing import fenced_by_service
from tests.placement.builders import (
    LATENCY,
    NOW,
    OFF_RAIL,
    ON_RAIL,
    Row,
    borrows,
    gang,
    light,
    runs,
    service,
    table,
)
from tests.teams.builders import job, policy, team

CHAT, EMBED, TRAIN = job("a/chat"), job("a/embed"), job("b/train")
ITEM = QuotaItem("a/gpus", "requests.nvidia.com/gpu")
GROUPS = (f"{CHAT}-0", f"{CHAT}-1")
CHARGES = ((ITEM, 8),)


def group(ref, size=2):
    return gang(ref, size, traffic_class=LATENCY)


def grouped(ref, size, **fields):
    """A service whose replicas are groups of this size."""
    whole = group(ref, size)
    return GangService(
        ref=ref, traffic_class=LATENCY, requirements=whole.main.requirements, gang=whole, **fields
    )


def quota(hard, left=0):
    return SchedulingInput(quota_hard={ITEM: hard}, quota_left={ITEM: left})


@table(
    *(
        Row(
            f"a quota bounds {field}",
            "aa bb",
            [service(CHAT, on="a1", charges=CHARGES, **{field: 4}), gang(TRAIN, 2)],
            starts={TRAIN: "b1 b2"},
            capacity={},
            inputs=quota(8),
        )
        for field in ("reserved", "replicas", "surge")
    ),
    Row(
        "a quota that other pods fill for a while loses nothing",
        "aa bb",
        [service(CHAT, on="a1", reserved=4, charges=CHARGES), gang(TRAIN, 2)],
        pending={TRAIN: "RoomReserved"},
        capacity={CHAT: 3},
        inputs=quota(32, left=0),
    ),
    Row(
        "services share their namespace's quota, the older first",
        "aaaaaaaa",
        [service(CHAT, reserved=3, charges=CHARGES), service(EMBED, reserved=3, charges=CHARGES, created=1)],
        capacity={CHAT: 3, EMBED: 1},
        inputs=quota(32),
    ),
    Row(
        "no reservation takes the quota that another service's replicas need",
        "aaaaaaaa",
        [service(CHAT, reserved=4, charges=CHARGES), service(EMBED, 2, charges=CHARGES, created=1)],
        starts={EMBED: "a3 a4"},
        capacity={CHAT: 2},
        inputs=quota(32),
    ),
    Row(
        "a team's limit bounds it",
        "aaaa",
        [service(CHAT, on="a1", reserved=4)],
        capacity={CHAT: 1},
        policy=policy(team("a", 0, 16)),
    ),
    Row(
        "it gets what running jobs leave of the limit, and no more of them start",
        "aaaa bb",
        [service(CHAT, reserved=2), runs(job("a/1"), "b1"), light(job("a/2"))],
        pending={job("a/2"): "TeamLimitReached"},
        capacity={CHAT: 1},
        policy=policy(team("a", 0, 16)),
    ),
    Row(
        "a replica that the limit stops makes no borrower of its team's job",
        "aa bb",
        [service(CHAT, 1, surge=1), runs(job("a/1"), "b1 b2"), gang(TRAIN, 2)],
        starts={TRAIN: "a1 a2"},
        pending={CHAT: "TeamLimitReached"},
        policy=policy(team("a", 16, 16), team("b", 16)),
    ),
    Row(
        "it leaves the other teams their guarantees",
        "aa bb",
        [service(CHAT, reserved=4), gang(TRAIN, 2)],
        starts={TRAIN: "b1 b2"},
        capacity={CHAT: 2},
        policy=policy(team("a", 8), team("b", 16)),
    ),
    Row(
        "groups are counted whole against a quota",
        "aaaaaaaa",
        [grouped(CHAT, 2, reserved=4, charges=((ITEM, 16),))],
        capacity={CHAT: 2},
        inputs=quota(40),
    ),
    Row(
        "and against a limit, where the last one waits",
        "aaaaaaaa",
        [grouped(CHAT, 2, reserved=4, members=GROUPS), *map(group, GROUPS)],
        starts={GROUPS[0]: "a1 a2"},
        pending={GROUPS[1]: "TeamLimitReached"},
        capacity={CHAT: 0},
        policy=policy(team("a", 0, 24)),
    ),
    Row(
        "a group reclaims its team's guarantee",
        "aa bb",
        [
            grouped(CHAT, 2, reserved=2, members=GROUPS),
            *map(group, GROUPS),
            runs(TRAIN, "a1 a2"),
            runs(job("b/2"), "b1 b2", started=1),
        ],
        nominations={GROUPS[0]: "b1 b2"},
        evicts={job("b/2"): "GuaranteeReclaimed"},
        pending={GROUPS[0]: "PodsTerminating", GROUPS[1]: "InsufficientCapacity"},
        policy=policy(team("a", 16), team("b")),
    ),
    Row(
        "replicas that exist may borrow those",
        "aa bb",
        [service(CHAT, 3)],
        starts={CHAT: "a1 a2 b1"},
        policy=policy(team("a", 8), team("b", 24)),
    ),
)
def test_bounds(row):
    row.check()


@pytest.mark.parametrize(
    ("settings", "replicas", "cause", "bound"),
    [
        ({"inputs": quota(16)}, 2, "LimitedByQuota", "ResourceQuota a/gpus, whose hard limit is 16 of"),
        ({"policy": policy(team("a", 0, 8))}, 1, "LimitedByTeam", "team a's limit of 8"),
        ({"policy": policy(team("b", 8))}, 3, "LimitedByGuarantees", "the other teams' guarantees"),
    ],
)
def test_the_bound_is_named(settings, replicas, cause, bound):
    cap = Row("", "aaaa", [service(CHAT, reserved=4, charges=CHARGES)], **settings).plan().caps[CHAT]
    assert (cap.replicas, cap.cause) == (replicas, cause)
    assert bound in cap.bound


@pytest.mark.parametrize(
    ("things", "bulk", "expected"),
    [
        ([service(CHAT, on="a1", gpus=2)], COMPUTE_ONLY, {CHAT: (0, 22, 22)}),
        ([service(CHAT, on="a1", reserved=2)], COMPUTE_ONLY, {CHAT: (8, 8, 8)}),
        ([service(CHAT, on="a1", reserved=2, use=ON_RAIL)], OFF_RAIL, {CHAT: (8, 0, 0)}),
        (
            [service(CHAT, on="a1"), service(EMBED, on="a2 b1")],
            COMPUTE_ONLY,
            {CHAT: (0, 8, 0), EMBED: (0, 16, 8)},
        ),
        (
            [service(CHAT, on="a1 a2 a3", reserved=5), borrows(TRAIN, "b1 b2")],
            COMPUTE_ONLY,
            {CHAT: (0, 0, 0)},
        ),
    ],
    ids=["a small service", "a reservation", "rails", "two on one group", "a reservation that is lent"],
)
def test_the_idle_accelerators_that_a_service_closes(things, bulk, expected):
    row = Row("", "aaa bb", things)
    services = [each for each in things if hasattr(each, "reserved")]
    running = [each for each in things if each not in services]
    cycle = run_cycle(row.snapshot(), SchedulingInput(services=services, running=running), Policy(), NOW)
    assert fenced_by_service(cycle.snapshot, bulk) == expected
