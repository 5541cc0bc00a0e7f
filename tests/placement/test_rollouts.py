"""Whole rollouts, step by step as the Deployment controller makes them, and where they leave the service."""

from dataclasses import replace

import pytest

from leafwise.placement.inputs import Rollout, SchedulingInput
from leafwise.placement.serving.replicas import keep_order
from leafwise.placement.snapshot.allocations import TERMINATING
from leafwise.workload.rollout import most_unavailable
from tests.placement.builders import (
    EVERY_FABRIC,
    IN_LANE,
    LATENCY,
    ON_RAIL,
    Row,
    runs,
    service,
    table,
    terminating,
)


def roll(topology, on, others, surge, unavailable, **fields):
    """New pods become ready before the old ones have exited, which is the hardest order. Returns the groups
    at the end, and every group that was used on the way."""
    old, new, leaving, used = on.split(), [], [], set()
    size, spec = len(old), service("chat", **fields)
    least = size - unavailable
    for _ in range(10 * size):
        order = keep_order(Row("", topology, others).snapshot(), replace(spec, running=tuple(old)), new)
        kept = max(least - len(new), 0)
        old, leaving = [old[at] for at in order[:kept]], leaving + [old[at] for at in order[kept:]]
        waiting = min(size + surge - len(old), size) - len(new)
        chat = replace(spec, running=(*old, *new), waiting=waiting, replicas=size)
        exiting = spec.allocations(leaving, TERMINATING)
        urgent = 0 if leaving else max(least + 1 - len(chat.running), 0)
        rollouts = {"chat": Rollout((*spec.allocations(old), *exiting), size, urgent)}
        row = Row("", topology, [chat, exiting, *others], inputs=SchedulingInput(rollouts=rollouts))
        started = row.plan().starts.get("chat", ())
        new += started
        used |= {node[0] for node in started}
        if len(new) == size:
            return "".join(sorted({node[0] for node in new})), "".join(sorted(used))
        if not started:
            assert leaving, "the rollout waits for itself"
            leaving.pop(0)
    raise AssertionError("the rollout never ends")


@pytest.mark.parametrize("use", [EVERY_FABRIC, ON_RAIL, IN_LANE], ids=["groups", "rails", "lanes"])
@pytest.mark.parametrize(
    ("topology", "on", "others", "surge", "unavailable", "ends", "uses"),
    [
        pytest.param("aa bb", "a1 a2", [], 1, 0, "b", "b", id="a full group moves whole"),
        pytest.param("aaaa bbbb", "a1 a2 a3", [], 1, 0, "a", "a", id="one spare node is enough"),
        pytest.param("aaaa bb", "a1 a2 a3 a4", [], 1, 1, "a", "a", id="maxUnavailable is enough"),
        pytest.param("aaa b ccc", "a1 a2 a3", [], 1, 0, "c", "c", id="the surge goes where all can follow"),
        pytest.param("aa bb cccc", "a1 a2 b1 b2", [], 1, 0, "c", "c", id="two groups become one"),
        pytest.param("aaaa bbbb", "a1 a2 b1", [], 1, 0, "a", "a", id="a straddle ends"),
        pytest.param("aa b", "a1 a2", [], 1, 0, "ab", "ab", id="it goes on where no group holds all"),
        pytest.param(
            "aa bb cc", "a1 a2", [service("embed", on="b1")], 1, 0, "c", "c", id="another's hole is no home"
        ),
    ],
)
def test_where_a_rollout_ends(topology, on, others, surge, unavailable, ends, uses, use):
    others = [replace(each, use=use) for each in others]
    assert roll(topology, on, others, surge, unavailable, use=use) == (ends, uses)


def test_a_rollout_keeps_the_spread_that_is_asked_for():
    assert len(roll("aaaaa bbbbb", "a1 a2 b1 b2", [], 1, 0, min_groups=2)[0]) == 2


def rolling(urgent):
    outdated = (*service("chat").allocations(["a2"]), *terminating("chat", "a1", LATENCY))
    return SchedulingInput(rollouts={"chat": Rollout(outdated, 3, urgent)})


HALF_WAY = [service("chat", 1, on="a2 a3", replicas=3), terminating("chat", "a1", LATENCY)]


@table(
    Row(
        "a replica waits for its place, and says so",
        "aaa bb",
        HALF_WAY,
        pending={"chat": "AwaitingRollout"},
        says={"chat": "room for 1 replica in a-r0"},
        inputs=rolling(urgent=0),
    ),
    Row("one that is needed now goes anywhere", "aaa bb", HALF_WAY, {"chat": "b1"}, inputs=rolling(urgent=1)),
    Row(
        "it needs no room elsewhere",
        "aaa bb",
        [*HALF_WAY, runs("train", "b1 b2")],
        pending={"chat": "AwaitingRollout"},
        inputs=rolling(urgent=0),
    ),
)
def test_one_step(row):
    row.check()


@pytest.mark.parametrize(
    ("replicas", "strategy", "most"),
    [
        (3, {}, 0),
        (8, {}, 2),
        (4, {"type": "Recreate"}, 4),
        (4, {"rollingUpdate": {"maxUnavailable": 9}}, 4),
        (4, {"rollingUpdate": {"maxUnavailable": "10%", "maxSurge": 0}}, 1),
        (4, {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}}, 0),
    ],
)
def test_how_many_a_rollout_takes_down(replicas, strategy, most):
    assert most_unavailable({"replicas": replicas, "strategy": strategy}) == most
