"""Which jobs share a dry run."""

import pytest

from leafwise.workload.lookups import DryRun
from tests.integrations.builders import template
from tests.support.jobs import custom
from tests.workload.stage import Stage


class Counting(Stage):
    dry_runs = 0

    def _look_up(self, query):
        self.dry_runs += isinstance(query, DryRun)
        return super()._look_up(query)


SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}


@pytest.mark.parametrize(
    ("first", "second", "namespace", "expected"),
    [
        (template("sweep"), template("sweep"), "team", 1),
        (template("sweep"), template("sweep"), "other", 2),
        (template("sweep"), template("sweep", gpus=4), "team", 2),
        (template("sweep"), template("another"), "team", 2),
        (*[template("sweep", topologySpreadConstraints=[SPREAD])] * 2, "team", 2),
    ],
)
def test_jobs_that_differ_only_in_name_share_one(first, second, namespace, expected):
    stage = Counting()
    stage.put(custom("TrainingJob", "one", {"workers": 1, "template": first}))
    stage.put(custom("TrainingJob", "two", {"workers": 1, "template": second}), namespace)
    stage.settle()
    assert stage.dry_runs == expected and len(stage.scheduler.result.starts) == 2
    stage.cache.admission_changed("")
    stage.settle()
    assert stage.dry_runs == 2 * expected
