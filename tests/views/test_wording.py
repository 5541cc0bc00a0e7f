"""Suggestions, durations and notes, which need no cluster."""

from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from leafwise.cli.main import main
from leafwise.records.pods import PodCondition
from leafwise.views.lookup import did_you_mean
from leafwise.views.operator_checks import operator_notes
from leafwise.views.report import WorkloadReport, pod_conditions
from leafwise.views.text import duration


@pytest.mark.parametrize(
    ("typed", "meant"), [("LG5-01", "LG05-01"), ("lg5-1", "LG05-01"), ("L25-01", "LG25-01")]
)
def test_a_name_is_recognised_without_its_zeros_and_capitals(typed, meant):
    assert did_you_mean(typed, ["LG05-01", "LG15-01", "LG25-01", "LG50-01"]) == f": did you mean {meant}?"


def test_a_mistyped_command_gets_a_suggestion():
    result = CliRunner().invoke(main, ["explian"])
    assert result.exit_code == 2 and "Did you mean 'explain'?" in result.stderr


@pytest.mark.parametrize(("minutes", "text"), [(1, "60 s"), (59, "59 min"), (60, "1 h"), (118, "1 h 58 min")])
def test_durations_turn_to_hours_at_one_hour(minutes, text):
    assert duration(minutes * 60) == text


@pytest.mark.parametrize(
    ("conditions", "age", "has_capacity", "words"),
    [
        ([], 1, True, "in the 1 s since it was made. If that lasts, check"),
        ([], 30, False, "in the 30 s since it was made. Check"),
        ([{"type": "Admitted"}], 30, True, "If none does, check"),
        ([{"type": "Admitted"}], 30, False, None),
    ],
)
def test_the_operator_is_doubted_when_it_is_silent_or_leaves_room_unused(
    conditions, age, has_capacity, words
):
    work = WorkloadReport(
        name="TrainingJob a/b", job=SimpleNamespace(created=0, status={"conditions": conditions})
    )
    assert [words in note for note in operator_notes(work, age, has_capacity=has_capacity)] == [True] * bool(
        words
    )


def test_a_gangs_condition_is_read_from_its_first_pod_that_complains():
    def pod(name, status, active=True):
        condition = PodCondition("leafwise.dev/Admitted", status, "Any", f"from {name}")
        return SimpleNamespace(name=name, active=active, conditions=[condition])

    pods = [
        pod("d", "False"),
        pod("c", "False"),
        pod("a", "True"),
        pod("b", "False", False),
        pod("e", "False"),
    ]
    assert [each["message"] for each in pod_conditions(pods)] == ["from c"]
