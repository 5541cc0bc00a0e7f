"""The operations page says what to do for every alert in the chart and every waiting reason in the code."""

import ast
import re

import yaml

from tests.support.paths import CHART, ROOT

SOURCE = ROOT / "operator" / "leafwise"
# What ends an attempt is the reason to wait while the next one is put off.
CARRIERS = {"Wait", "Unplaceable", "Refused", "Ending"}
FINAL = {"Completed", "RestartsExhausted", "RuntimeExceeded"}


def first_cells(heading):
    section = (
        (ROOT / "docs" / "operations.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    )
    return {
        word for cell in re.findall(r"^\| (.*?) \|", section, re.M) for word in re.findall(r"`(\w+)`", cell)
    }


def camel_case_words(tree):
    strings = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {each for each in strings if re.fullmatch(r"([A-Z][a-z]+)+", str(each)) and isinstance(each, str)}


def reasons_in(module):
    """The first arguments of the carriers, followed through the module's assignments."""
    nodes = list(ast.walk(module))
    calls = (
        node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in CARRIERS
    )
    pending, found, followed = [call.args[0] for call in calls if call.args], set(), set()
    while pending:
        found |= camel_case_words(expression := pending.pop())
        names = {each.id for each in ast.walk(expression) if isinstance(each, ast.Name)} - followed
        followed |= names
        assignments = (node for node in nodes if isinstance(node, ast.Assign))
        pending += (each.value for each in assignments if getattr(each.targets[0], "id", "") in names)
    return found


def test_every_alert_has_a_row():
    (group,) = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    assert first_cells("Alerts") == {rule["alert"] for rule in group["rules"]}


def test_every_waiting_reason_has_a_row():
    reasons = camel_case_words(ast.parse((SOURCE / "placement" / "reasons.py").read_text()))
    for package in ("placement", "controllers"):
        for path in (SOURCE / package).rglob("*.py"):
            reasons |= reasons_in(ast.parse(path.read_text()))
    assert first_cells("Waiting reasons") == reasons - FINAL
