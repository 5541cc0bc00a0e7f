import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from leafwise.api.network import Role
from leafwise.fabric.labels import is_fabric_label, node_labels
from leafwise.fabric.names import label_value
from tests.fabric.builders import graph_of


@pytest.mark.parametrize(
    ("role", "prefix"),
    [
        (Role.COMPUTE, "leafwise.dev"),
        (Role.STORAGE, "storage.leafwise.dev"),
        (Role.FRONTEND, "frontend.leafwise.dev"),
    ],
)
def test_node_labels(role: Role, prefix: str) -> None:
    graph = graph_of({"n1": "A0 A1", "n2": "- A1"}, {"A0": "s", "A1": "s"}, role)
    labels = node_labels(graph, "n2.example.com")
    assert labels == {
        f"{prefix}/fabric": "test",
        f"{prefix}/leaf": "A0",
        f"{prefix}/spine": "s",
        f"{prefix}/rail-1": "A1",
    }
    assert all(map(is_fabric_label, labels))
    assert node_labels(graph, "stranger") == {}


@pytest.mark.parametrize("key", ["leafwise.dev/class", "leafwise.dev/rail-x", "my.leafwise.dev/leaf", "leaf"])
def test_other_labels_are_not_ours_to_remove(key: str) -> None:
    assert not is_fabric_label(key)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.text(min_size=1, max_size=80), min_size=2))
@example({"a/b", "a:b", "a-b", "a-b\n", "-", "x" * 63, "x" * 64, "x" * 65})
def test_label_values_are_valid_and_distinct(names: set[str]) -> None:
    values = {label_value(name) for name in names}
    assert len(values) == len(names)
    assert all(re.fullmatch(r"(?=.{1,63}$)([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]", v) for v in values)
