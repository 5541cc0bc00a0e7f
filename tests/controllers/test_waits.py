"""When many jobs wait, only news rewrites them."""

import pytest

from leafwise.controllers.status.waits import Waits
from leafwise.placement.pending.reasons import hinted, read_shortage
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
    waits, works = Waits(), {each.ref for each in LINE}
    assert len(waits.update(plan(*LINE, *before), works)) == 12
    assert len(waits.update(plan(*LINE, *after), works)) == rewritten


def test_only_a_noticeable_step_forward_in_a_long_line_is_news():
    line = [gang(f"job-{number:03}", 7, created=number) for number in range(100)]
    waits, works = Waits(), {each.ref for each in line}
    waits.update(plan(*line, *SMALL), works)
    assert waits.update(plan(gang("urgent", 7, priority=1), *line, *SMALL), works) == []
    moved = set(waits.update(plan(*line[1:], *SMALL), works))
    assert moved == {each.ref for each in line[:20]}


@pytest.mark.parametrize("ending", ["", " Last attempt: a worker exited.", " It is number 2 in line."])
def test_the_tally_can_be_read_back_from_a_status(ending):
    wait = plan(*SMALL, runs("w", "a4"), service("chat", on="b1"), gang("job", 2)).pending["job"]
    wait = hinted(wait, "Sharing needs uplinks that are measured.")
    read = read_shortage(wait.message + ending)
    assert [cause.unnamed for cause in read.tally.causes] == [0, 1]
    assert (read.tally.causes, read.summary) == (wait.shortage.tally.causes, wait.shortage.summary + ending)
