"""A pytest plugin that marks `public_data` on every test that can behave differently in a fresh clone.

The README promises that `make test` passes there, and a machine that has the public data cannot see when it
does not. A list of such tests would go stale, so they are found in the source: a test depends on the data if
it reaches the name PUBLIC_DATA through constants, helpers, decorators or fixtures, in any test module.
"""

import ast
from functools import cache
from pathlib import Path

import pytest

from tests.support.paths import ROOT


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if _depends_on_data(item):
            item.add_marker(pytest.mark.public_data)


def _depends_on_data(item: pytest.Function) -> bool:
    own_name = item.cls.__name__ if item.cls else item.originalname
    names = {own_name, "pytestmark", *item.fixturenames}
    conftests = [folder / "conftest.py" for folder in item.path.parents if folder.is_relative_to(ROOT)]
    return any(names & dependent_names(source) for source in (item.path, *conftests))


@cache
def dependent_names(source: Path) -> frozenset[str]:
    """The top-level names of a module whose value or behaviour depends on the public data."""
    if not source.is_file():
        return frozenset()
    statements = ast.parse(source.read_text()).body
    found = {"PUBLIC_DATA"} & set().union(*map(_defined_by, statements))
    for statement in statements:
        if isinstance(statement, ast.ImportFrom):
            found |= _dependent_imports(statement)
    # A function may use a name that is defined below it, so one pass is not enough.
    count = 0
    while count < len(found):
        count = len(found)
        for statement in statements:
            if found & _names_in(statement, ast.Load):
                found |= _defined_by(statement)
    return frozenset(found)


def _dependent_imports(statement: ast.ImportFrom) -> set[str]:
    """An imported module counts if any name in it does."""
    origin = ROOT.joinpath(*(statement.module or "").split("."))
    return {
        alias.asname or alias.name
        for alias in statement.names
        if alias.name in dependent_names(origin.with_suffix(".py"))
        or dependent_names(origin / f"{alias.name}.py")
    }


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    return _names_in(statement, ast.Store)


def _names_in(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and type(node.ctx) is use}
