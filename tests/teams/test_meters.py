"""The teams' hours and recent borrowing, on a virtual clock, through the policy's status and back."""

import pytest

from leafwise.controllers.status.teams import TeamMeters
from leafwise.placement.teams.meters import HALF_LIFE_SECONDS, Meter
from leafwise.records.objects import timestamp
from tests.support.jobs import policy, team
from tests.workload.stage import Stage


def test_the_past_fades_by_half_however_the_time_is_cut():
    stepwise = Meter(recently_borrowed=64)
    for _ in range(100):
        stepwise = stepwise.after(HALF_LIFE_SECONDS / 100, 10, 0, 2)
    assert stepwise == pytest.approx(Meter(recently_borrowed=64).after(HALF_LIFE_SECONDS, 10, 0, 2))
    assert stepwise == pytest.approx((60, 0, 12, 32))


class Metered(Stage):
    """One team, guaranteed 2 GPUs, whose only pod has 8."""

    def __init__(self):
        super().__init__()
        self.put({"kind": "Namespace", "metadata": {"name": "other", "labels": {"team": "a"}}}, namespace="")
        self.policy = policy(teams=[team("a", 2)])
        self.put(self.policy, namespace="")
        self.stranger("a1")

    def lead(self, meters, minutes):
        """Meters and writes the status each minute, as the operator does. Returns the last that it wrote."""
        for minute in range(minutes + 1):
            self.now += 60 * bool(minute)
            self.settle()
            meters.take_in(self.cache.policies.get(("", "default")), self.scheduler.cycle, self.now)
            rows = [each.to_json() for each in meters.statuses()]
            status = {"teams": rows, "teamsMeteredAt": timestamp(meters.published_at)}
            self.put(self.policy | {"status": status}, namespace="")
        return rows[0]


def test_hours_go_on_under_a_new_leader_and_under_one_that_returns():
    stage = Metered()
    first, second = TeamMeters(stage.cache), TeamMeters(stage.cache)
    row = stage.lead(first, 30)
    assert (row["acceleratorHours"], row["borrowedHours"]) == (4, 3)
    stage.now += 7200  # No operator runs.
    assert stage.lead(second, 30)["acceleratorHours"] == 8
    assert stage.lead(first, 30)["acceleratorHours"] == 12


def test_the_queue_is_given_what_the_status_says():
    stage = Metered()
    row = stage.lead(TeamMeters(stage.cache), 360)
    stage.settle()
    assert stage.scheduler.inputs.recently_borrowed == {"a": row["recentlyBorrowed"]} == {"a": 3}


def test_a_status_is_not_rewritten_for_its_hours_within_a_minute():
    stage = Metered()
    meters = TeamMeters(stage.cache)
    row = stage.lead(meters, 1)
    stage.now += 59
    assert stage.lead(meters, 0) == row


def test_a_namespace_that_is_deleted_leaves_its_team():
    cache = Metered().cache
    assert cache.rules.policy.teams.of_namespace == {"other": "a"}
    cache.namespaces.remove(cache.namespaces.get(("", "other")))
    assert cache.rules.policy.teams.of_namespace == {}
