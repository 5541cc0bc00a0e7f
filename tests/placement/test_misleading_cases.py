"""Where a plausible estimate or reason would be wrong, or would give nothing to act on."""

from leafwise.api.training import Level
from leafwise.placement.inputs import Policy, SchedulingInput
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

FULL = "InsufficientCapacity"
SOON_AND_LATE = [runs("soon", "a1", ends_at=NOW + 100), runs("late", "a2", ends_at=NOW + 9000)]
HOLDER = gang("big", 3, waiting_since=0)
MIDDLING = gang("mid", 1, created=2, longest_run=5000)
BACKFILLED = borrows("polite", "a3", started=NOW, created=1)


@table(
    Row("a borrower that is still starting does not put the holder's start off", "aaaa",
        [*SOON_AND_LATE, list(BACKFILLED.allocations), HOLDER, MIDDLING],
        pending={"big": FULL, "mid": "NodesHeld"}),
    Row("a budget that stops a preemption is named", "aa",
        [runs("low", "a1 a2", budget="team/guard"), gang("vip", 2, priority=9)], pending={"vip": FULL},
        says={"vip": "PodDisruptionBudget team/guard"}, policy=Policy(preempts=True),
        inputs=SchedulingInput(disruptions_allowed={"team/guard": 1})),
    Row("room for a surge is called that", "a bb", [service("chat", on="a1", surge=1), gang("train", 2)],
        pending={"train": "RoomReserved"}, says={"train": "chat keeps room for a rollout's surge of 1"}),
    Row("a closed leaf that also serves is closed", "aa b", [service("chat", on="a1"), gang("train", 2)],
        pending={"train": "LeavesClosed"}, policy=Policy(closed_leaves=frozenset({"a-r0"}))),
    Row("NVLink domains that nobody has labelled", "aa", [gang("train", 2, required=Level.NVLINK_DOMAIN)],
        pending={"train": "NeverFits"}, says={"train": "No node has the label nvidia.com/gpu.clique"}),
)  # fmt: skip
def test_row(row):
    row.check()


@table(
    Row("bound", "aaaa", [*SOON_AND_LATE, BACKFILLED, HOLDER]),
    Row("nominated", "aaaa",
        [*SOON_AND_LATE, HOLDER,
         gang("polite", 1, created=1, preemptible=True, nominated="a3", ready=False)]),
    Row("admitted in this plan", "aaaa",
        [*SOON_AND_LATE, gang("polite", 1, created=1, preemptible=True), HOLDER]),
)  # fmt: skip
def test_the_holders_estimate_leaves_out_who_must_give_way(row):
    assert row.plan().pending["big"].estimated_start == NOW + 100


def restarting(**fields):
    return [terminating("old", "a1"), gang("old", 1, nominated="a1", ready=False, **fields)]


HEAD, LATE = gang("big", 2, created=1, waiting_since=0), gang("late", 1, created=2)
HELD_OFF = {"big": FULL, "late": "NodesHeld"}
COMING_BACK = {"nominations": {"old": "a1"}, "pending": HELD_OFF | {"old": "PodsTerminating"}}


@table(
    Row("a restart", "aa", [*restarting(), HEAD, LATE], **COMING_BACK),
    Row("that of a preemptible gang", "aa", [*restarting(preemptible=True), HEAD, LATE], **COMING_BACK),
    Row("a wait for terminating pods", "aa b", [terminating("gone", "a1 a2"), gang("old", 2), gang("big", 3,
        created=1, waiting_since=0), LATE], nominations={"old": "a1 a2"}, pending=COMING_BACK["pending"]),
    Row("a short job still backfills", "aa", [*restarting(longest_run=500), HEAD, gang("late", 1, created=2,
        longest_run=400)], starts={"late": "a2"}, nominations={"old": "a1"},
        pending={"big": FULL, "old": "PodsTerminating"}),
    Row("a serving gang is there to stay", "aa",
        [terminating("old", "a1", LIGHT), gang("old", 1, nominated="a1", ready=False, traffic_class=LATENCY),
         light("big", 2, created=1, waiting_since=0), light("late", created=2)],
        starts={"late": "a2"}, nominations={"old": "a1"}, pending={"big": FULL, "old": "PodsTerminating"}),
)  # fmt: skip
def test_a_hold_outlasts_the_nomination_of_a_gang_in_its_way(row):
    row.check()
