import pytest

from tests.docs.fresh_clone import dependent_names
from tests.support.paths import ROOT

IMPORTS = """
from tests.discovery.running import discover, needs_data
from tests.support import paths
from tests.support.paths import CHART, SELENE as DUMP
"""
CASES = {
    "a path, under another name": ("def test(): DUMP.read_text()", True),
    "a path in an imported module": ("def test(): paths.SELENE.read_text()", True),
    "a constant that was worked out on import": ("FULL = DUMP.exists()\ndef test(): assert FULL", True),
    "a helper that is defined later": ("def test(): read()\ndef read(): DUMP.read_text()", True),
    "another module's decorator": ("@needs_data\ndef test(): pass", True),
    "other names of the same modules": ("def test(): discover(CHART)", False),
    "only its neighbour": ("def test(): pass\ndef test_other(): DUMP.read_text()", False),
}


@pytest.mark.parametrize(("source", "depends"), CASES.values(), ids=CASES)
def test_what_makes_a_test_depend_on_the_public_data(tmp_path, source, depends):
    module = tmp_path / "test_module.py"
    module.write_text(IMPORTS + source)
    assert ("test" in dependent_names(module)) == depends


def test_the_readmes_walk_is_found_and_the_other_walks_are_not():
    walks = {name for name in dependent_names(ROOT / "tests/docs/test_walks.py") if name.startswith("test_")}
    assert walks == {"test_the_readme_and_the_views_in_the_demo_on_selene"}
