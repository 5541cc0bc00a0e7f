"""The operations page says what to do for every alert in the chart and every waiting reason in the code."""

import re

import yaml

from leafwise.api.reasons import Reason, StopReason
from leafwise.workload.stops import EVICTIONS
from tests.support.paths import CHART, ROOT

# Why an attempt stopped is the reason to wait while the next one is put off. These never put one off.
NO_BACKOFF = {"Completed", "RestartsExhausted", "NoRetryExitCode", "PlacementLost", *EVICTIONS}


def first_cells(heading):
    section = (
        (ROOT / "docs" / "operations.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    )
    return {
        word for cell in re.findall(r"^\| (.*?) \|", section, re.M) for word in re.findall(r"`(\w+)`", cell)
    }


def test_every_alert_has_a_row():
    (group,) = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    assert first_cells("Alerts") == {rule["alert"] for rule in group["rules"]}


def test_every_waiting_reason_has_a_row():
    assert first_cells("Waiting reasons") == {*Reason, *StopReason} - NO_BACKOFF
