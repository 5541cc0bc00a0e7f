"""The integration and the test row in docs/adding-a-kind.md work as they are printed."""

import re

import pytest

from leafwise.integrations import registry
from tests.support.paths import ROOT
from tests.workload import kinds
from tests.workload.stage import described
from tests.workload.steps import ROWS, STOP, staged


@pytest.fixture
def kind(monkeypatch):
    source, row = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-a-kind.md").read_text(), re.DOTALL)
    module = {}
    exec(source, module)
    integration = module["XgboostJob"]()
    monkeypatch.setattr(registry, "INTEGRATIONS", (*registry.INTEGRATIONS, integration))
    monkeypatch.setitem(registry._BY_KIND, integration.kind, integration)
    return eval(f"{{{row}}}", vars(kinds))["XGBoostJob"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_documented_kind_passes_the_table(kind, row):
    assert described(staged(kind, row).step()) == (kind.stops_by if row.then == STOP else row.then)
