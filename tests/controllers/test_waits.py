"""When many jobs wait, only news rewrites them."""

import pytest

from leafwise.api.ref import WorkloadRef
from leafwise.controllers.status.backlog import MOST_UNDER_WAY, Backlog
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


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        pytest.param(
            [runs("x", "a1 a2", gpus=4)],
            [runs("x", "a1 a2", gpus=4), stranger("a1", 1)],
            True,
            id="a newcomer",
        ),
        pytest.param([runs("x", "a1 a2 a3")], [runs("x", "a1 a2")], False, id="room grows"),
        pytest.param([runs("x", "a1 a2")], [runs("y", "a1 a2")], False, id="a named obstacle goes"),
        pytest.param([*SMALL, gang("first", 7, priority=1)], SMALL, False, id="it moves up"),
    ],
)
def test_a_new_operator_keeps_a_stored_reason_unless_it_has_news(before, after, is_kept):
    stored, new = plan(*LINE, *before).pending, plan(*LINE, *after)
    waits = Waits(stored.get)
    waits.update(new)
    for ref in (each.ref for each in LINE):
        told, expected = waits.get(ref), stored[ref] if is_kept else new.pending[ref]
        assert stored[ref] != new.pending[ref]
        assert (told.message, told.position) == (expected.message, expected.position)


def test_the_names_of_all_obstacles_are_not_kept_for_each_job():
    waits, result = Waits(), plan(*LINE, *SMALL)
    waits.update(result)
    assert result.pending["job-00"].shortage.tally.in_the_way
    assert not waits.get("job-00").shortage.tally.in_the_way


def test_statuses_are_worked_out_as_earlier_writes_end_and_no_namespace_waits_for_another():
    writing = set()
    backlog = Backlog(writing.__contains__)
    many = [WorkloadRef("TrainingJob", "busy", str(number)) for number in range(3 * MOST_UNDER_WAY)]
    other = WorkloadRef("TrainingJob", "quiet", "one")
    for ref in (*many, other):
        backlog.add(ref)

    def write_all():
        return [writing.add(ref) or ref for ref in backlog.take()]

    assert write_all() == [*many[:MOST_UNDER_WAY], other]
    assert write_all() == []
    writing.remove(many[0])
    assert write_all() == [many[MOST_UNDER_WAY]]
    writing.clear()
    assert list(backlog.take()) == many[MOST_UNDER_WAY + 1 :], "those that need no write go in one pass"


def test_only_a_noticeable_step_forward_in_a_long_line_is_news():
    line = [gang(f"job-{number:03}", 7, created=number) for number in range(100)]
    waits = Waits()
    waits.update(plan(*line, *SMALL))
    assert waits.update(plan(gang("urgent", 7, priority=1), *line, *SMALL)) == ["urgent"]
    moved = set(waits.update(plan(*line[1:], *SMALL)))
    assert moved == {each.ref for each in line[:20]} | {"urgent"}
