"""What to add for pods that no node of the cluster would take, even when empty."""

from collections import Counter
from collections.abc import Sequence

from leafwise.placement.fit.requirements import Node, PodRequirements, Requirement, is_selected, tolerates
from leafwise.placement.snapshot.snapshot import Snapshot

_MOST_NAMED = 3
_WORDS = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}


def what_to_add(snapshot: Snapshot, requirements: PodRequirements, pods: int) -> str:
    """Sentences on the nodes or the toleration that these pods lack, or "" if some node is of their kind."""
    question = (what_to_add, requirements, pods)
    return snapshot.remember(question, lambda: _what_to_add(snapshot, requirements, pods))


def _what_to_add(snapshot: Snapshot, requirements: PodRequirements, pods: int) -> str:
    nodes = [state.node for cell in snapshot.cells.values() for state in cell.nodes.values()]
    selected = [node for node in nodes if is_selected(node, requirements)]
    able = [
        node
        for node in selected
        if all(node.allocatable.get(resource, 0) >= amount for resource, amount in requirements.requests)
    ]
    if able:
        return _toleration(able, requirements)
    most = (
        (max((node.allocatable.get(name, 0) for node in nodes), default=0), n)
        for name, n in requirements.requests
    )
    if any(0 < largest < amount for largest, amount in most):
        return ""  # A pod that is larger than any node is more likely a mistake, which `oversize` names.
    # One alternative of a required affinity is enough to name.
    labels = (*requirements.selector, *next((term.labels for term in requirements.affinity or ()), ()))
    if not selected and nodes and not labels:
        return ""
    devices = [
        f"{amount} {resource}" for resource, amount in requirements.requests if "/" in resource and amount
    ]
    wanted = [f"room for {pods} pod{'s' * (pods > 1)}" + f" of {' and '.join(devices)}" * bool(devices)]
    if labels:
        wanted.append(f"the label{'s' * (len(labels) > 1)} {', '.join(map(_in_words, labels))}")
    if nodes and not (labels or devices):
        return ""
    return f"{_unmet(nodes, labels)}Add nodes with {', and '.join(wanted)}."


def _unmet(nodes: Sequence[Node], labels: Sequence[Requirement]) -> str:
    """A sentence on the first label that no node has. It gives the values that exist, to show up a typo."""
    for label in labels:
        values = Counter(node.labels.get(label.key) for node in nodes)
        if not any(map(label.accepts, values)):
            known = sorted(filter(None, values))
            found = ", ".join(known[:_MOST_NAMED]) + " and others" * (len(known) > _MOST_NAMED)
            return f"No node has {_in_words(label)}" + f"; the cluster has {found}" * bool(known) + ". "
    return ""


def _toleration(nodes: Sequence[Node], requirements: PodRequirements) -> str:
    """Kubernetes' own taints tell of a node's trouble, which is not for a job to tolerate."""
    in_the_way = [
        sorted(
            f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
            for taint in node.taints
            if not (tolerates(requirements, taint) or taint.key.startswith("node.kubernetes.io/"))
        )
        for node in nodes
    ]
    fewest = min(in_the_way, key=lambda taints: (len(taints), taints))
    if not fewest:
        return ""
    return (
        f"Every node of its kind is tainted. Add a toleration for {' and '.join(fewest)}, if it may use them."
    )


def _in_words(label: Requirement) -> str:
    if label.operator not in _WORDS:
        return "!" * (label.operator == "DoesNotExist") + label.key
    return label.key + _WORDS[label.operator] + " or ".join(label.values[:_MOST_NAMED])
