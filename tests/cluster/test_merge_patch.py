import pytest

from leafwise.records.patches import json_patch, merge_patch, merged


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        ({"a": 1}, {"a": 1}, {}),
        ({"a": 1, "b": 2}, {"a": 0, "c": False}, {"a": 0, "b": None, "c": False}),
        ({"a": {"x": 1, "y": 2}}, {"a": {"x": 1}}, {"a": {"y": None}}),
        ({"a": [1, 2]}, {"a": [1]}, {"a": [1]}),
        ({}, {"a": {}}, {"a": {}}),
    ],
)
def test_a_patch_holds_only_what_differs(old, new, patch):
    assert merge_patch(old, new) == patch
    assert merged(old, patch) == new


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        ({"a": 1, "b": None}, {"a": 1, "b": None}, []),
        ({"a": 1}, {"b": {}}, [("remove", "/a"), ("add", "/b", {})]),
        ({"a": {"x/y~": 1}}, {"a": {"x/y~": 2}}, [("add", "/a/x~1y~0", 2)]),
        ({"a": [1]}, {"a": [1, 2]}, [("add", "/a/-", 2)]),
        ({}, {"a": [1]}, [("add", "/a", [1])]),
        ({"a": [1, 2]}, {"a": [2]}, [("add", "/a", [2])]),
    ],
)
def test_a_json_patch_holds_only_what_differs(old, new, patch):
    assert [tuple(each.values()) for each in json_patch(old, new)] == patch
