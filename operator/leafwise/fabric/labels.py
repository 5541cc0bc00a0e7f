"""The node labels that show a fabric."""

import re
from collections.abc import Mapping

from leafwise.api.base import GROUP
from leafwise.api.network import MAX_RAILS, Role
from leafwise.fabric.graph import FabricGraph
from leafwise.fabric.names import label_value

_PREFIXES = {
    Role.COMPUTE: f"{GROUP}/",
    Role.STORAGE: f"storage.{GROUP}/",
    Role.FRONTEND: f"frontend.{GROUP}/",
}
_LABEL_NAME = re.compile(r"fabric|leaf|spine|rail-[0-9]+")


def label_prefix(role: Role) -> str:
    """With its slash, as in ``storage.leafwise.dev/``."""
    return _PREFIXES[role]


def node_labels(graph: FabricGraph, node_name: str) -> dict[str, str]:
    """Empty for a node that the fabric does not know."""
    attachment = graph.find(node_name)
    if attachment is None:
        return {}
    labels = {"fabric": label_value(graph.name), "leaf": attachment.group, "spine": attachment.spine}
    labels |= {f"rail-{rail}": label_value(leaf) for rail, leaf in enumerate(attachment.leaves) if leaf}
    return {label_prefix(graph.role) + name: value for name, value in labels.items()}


def labelled_leaves(labels: Mapping[str, str], role: Role) -> tuple[str, ...]:
    """The leaf on each rail that ``node_labels`` once gave, up to the last that is cabled."""
    leaves = [labels.get(f"{_PREFIXES[role]}rail-{rail}", "") for rail in range(MAX_RAILS)]
    while leaves and not leaves[-1]:
        leaves.pop()
    return tuple(leaves)


def is_fabric_label(key: str) -> bool:
    """Whether ``node_labels`` can give this key, and so whether the operator may remove it."""
    prefix, slash, name = key.partition("/")
    return prefix + slash in _PREFIXES.values() and _LABEL_NAME.fullmatch(name) is not None
