import ast
import sys
from importlib.metadata import packages_distributions

from packaging.utils import canonicalize_name

from tests.install.declared import OPTIONAL, REQUIRED
from tests.support.paths import ROOT


def imported_packages():
    for path in (ROOT / "operator").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_exactly_the_packages_that_are_imported_are_declared():
    foreign = set(imported_packages()) - sys.stdlib_module_names - {"leafwise"}
    distributions = packages_distributions()
    imported = {canonicalize_name(distributions[package][0]) for package in foreign}
    assert imported == {canonicalize_name(each.name) for each in (*REQUIRED, *OPTIONAL)}
