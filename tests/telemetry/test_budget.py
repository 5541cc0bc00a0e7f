"""Budgeted isolation. The ceiling is 50%, and a gang adds 20% to each of its groups if it is on several."""

from collections.abc import Mapping

from leafwise.placement.demands import Gang
from leafwise.placement.inputs import Budget, SchedulingInput
from tests.placement.builders import Row, fabric, gang, runs, service, table

WAITS = "IsolationConflict"


def load_of(_: Gang, nodes: tuple[str, ...]) -> Mapping[str, float]:
    groups = {f"compute/{node[0]}-r0" for node in nodes}
    return dict.fromkeys(groups, 0.2) if len(groups) > 1 else {}


def budget(predicted: Mapping[str, float] | None = None, **measured: float) -> SchedulingInput:
    def by_group(loads: Mapping[str, float]) -> dict[str, float]:
        return {f"compute/{group}-r0": load for group, load in loads.items()}

    return SchedulingInput(budget=Budget(0.5, by_group(measured), by_group(predicted or {}), load_of))


CHAT = service("chat", on="a1")


@table(
    Row("clear leaves come first", "aaa bb", [CHAT, gang("g", 2)], {"g": "b1 b2"}, inputs=budget(a=0, b=0.9)),
    Row("a quiet leaf is shared", "aaa", [CHAT, gang("g", 2)], {"g": "a2 a3"}, inputs=budget(a=0.49)),
    Row(
        "measured at the ceiling",
        "aaa",
        [CHAT, gang("g", 2)],
        pending={"g": WAITS},
        says={"g": "under 50%"},
        inputs=budget(a=0.5),
    ),
    Row(
        "predicted over it", "aaa", [CHAT, gang("g", 2)], pending={"g": WAITS}, inputs=budget({"a": 0.6}, a=0)
    ),
    Row(
        "the larger, not the sum",
        "aaa",
        [CHAT, gang("g", 2)],
        {"g": "a2 a3"},
        inputs=budget({"a": 0.4}, a=0.4),
    ),
    Row(
        "stale is Strict",
        "aaa",
        [CHAT, gang("g", 2)],
        pending={"g": WAITS},
        says={"g": "as Strict"},
        inputs=budget(),
    ),
    Row("an unmeasured group", "aaa b", [CHAT, gang("g", 2)], pending={"g": WAITS}, inputs=budget(b=0)),
    Row("its own load fits", "aa b", [CHAT, gang("g", 2)], {"g": "a2 b1"}, inputs=budget(a=0.25, b=0.9)),
    Row(
        "its own load does not",
        "aa b",
        [CHAT, gang("g", 2)],
        pending={"g": WAITS},
        inputs=budget(a=0.35, b=0),
    ),
    Row(
        "another leaf can afford it",
        "aa bb c",
        [service("chat", on="a1 b1"), gang("g", 2)],
        {"g": "b2 c1"},
        inputs=budget(a=0.35, b=0.1, c=0),
    ),
    Row(
        "gangs of one plan add up",
        "aaa",
        [CHAT, gang("first", 1, created=1), gang("second", 1, created=2)],
        {"first": "a2"},
        pending={"second": WAITS},
        inputs=SchedulingInput(
            budget=Budget(0.5, {"compute/a-r0": 0.2}, {}, lambda *_: {"compute/a-r0": 0.2})
        ),
    ),
    Row(
        "a replica joins quiet training",
        "aaa bbb",
        [runs("g", "a1 a2 b1 b2"), service("chat", 2)],
        {"chat": "b3"},
        pending={"chat": WAITS},
        inputs=budget(a=0.7, b=0.3),
    ),
    Row(
        "a replica with stale data",
        "aaa",
        [runs("g", "a1 a2"), service("chat", 1)],
        pending={"chat": WAITS},
        inputs=budget(),
    ),
    Row(
        "a leaf in two groups needs room in both",
        [fabric("aaa bbb", {"b3": "b-r0 a-r1"})],
        [runs("g", "a1 a2 b1 b2 b3"), service("chat", 1)],
        pending={"chat": WAITS},
        inputs=budget(a=0.1, b=0.9),
    ),
)
def test_sharing_within_the_budget(row: Row) -> None:
    row.check()
