"""When many jobs wait, only news rewrites them."""

import pytest

from leafwise.controllers.status.waits import Waits
from tests.placement.builders import Row, gang, runs, service, stranger

LINE = [gang(f"job-{number:02}", 7, created=number) for number in range(12)]
SMALL = [runs("x", "a1"), runs("y", "a2"), runs("z", "a3")]


def plan(*things):
    return Row("", "aaaa bbbb", things).plan()


@pytest.mark.parametrize(
    ("before", "after", "rewritten"),
    [
        pytest.param(SMALL, SMALL, 0, id="nothing changes"),
        pytest.param(SMALL, [*SMALL, stranger("a4")], 0, id="room shrinks"),
        pytest.param(SMALL, [*SMALL, runs("big", "b1 b2")], 0, id="a newcomer is named in another's place"),
        pytest.param([runs("x", "a1 a2 a3")], [runs("x", "a1 a2")], 12, id="room grows"),
        pytest.param([runs("x", "a1 a2")], [runs("y", "a1 a2")], 12, id="a named obstacle goes"),
        pytest.param([runs("x", "a1 a2")], [service("x", on="a1")], 12, id="the reason changes"),
    ],
)
def test_a_change_that_helps_no_waiting_job_rewrites_none(before, after, rewritten):
    waits = Waits()
    assert len(waits.update(plan(*LINE, *before))) == 12
    assert len(waits.update(plan(*LINE, *after))) == rewritten


def test_only_a_noticeable_step_forward_in_a_long_line_is_news():
    line = [gang(f"job-{number:03}", 7, created=number) for number in range(100)]
    waits = Waits()
    waits.update(plan(*line, *SMALL))
    assert waits.update(plan(gang("urgent", 7, priority=1), *line, *SMALL)) == ["urgent"]
    moved = set(waits.update(plan(*line[1:], *SMALL)))
    assert moved == {each.ref for each in line[:20]} | {"urgent"}
