"""Which hosts of a fabric are Nodes, and which Nodes are its hosts."""

from collections.abc import Iterable
from typing import NamedTuple

from leafwise.fabric.graph import Attachment, FabricGraph


class Match(NamedTuple):
    nodes: dict[str, Attachment]
    hosts_without_node: list[str]
    nodes_without_host: list[str]


def match_nodes(graph: FabricGraph, nodes: Iterable[str]) -> Match:
    found = {name: graph.find(name) for name in sorted(nodes)}
    matched = {name: attachment for name, attachment in found.items() if attachment}
    absent = sorted(graph.attachments.keys() - {attachment.host for attachment in matched.values()})
    return Match(matched, absent, [name for name in found if name not in matched])
