"""The single patch that ungates a pod and pins it to its node.

The API server lets a gated pod's node affinity be narrowed only by appending to each of its terms. Pinning
by `matchFields` is several times quicker for kube-scheduler than by the hostname label.
"""

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition
from leafwise.fabric.labels import label_prefix, node_labels
from leafwise.fabric.names import label_value
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.environment import variable_values
from leafwise.records.pods import Pod
from leafwise.records.stamps import stamps
from leafwise.records.variables import given_variables

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def ungate_patch(
    pod: Pod,
    allocation: Allocation,
    state: ClusterState,
    partition: Partition,
    *,
    displaces: bool = False,
    in_gang: bool = False,
) -> Json:
    """The patch that removes Leafwise's gate, pins the pod to its node, stamps the allocation on it, and
    fills in its network variables.

    It is a merge patch, which costs the API server less than a strategic one. It names the pod's
    resourceVersion, so it cannot drop a gate that it has not seen.

    A pod with constraints that placement does not model only prefers its node. It requires the labels
    of the nodes on the same leaves, unless those would need other values in its variables. Nor does one
    with a hard spread get that choice: kube-scheduler would measure its skew among those nodes alone.
    Nor does one that `displaces` others, or kube-scheduler could take its victims from any of those nodes.
    """
    assert pod.gated is not None
    given = given_variables(pod.annotations)
    values = variable_values(allocation, state.wiring, partition) if given else {}
    is_pinned = pod.pinnable or pod.spread_keys or (values and _named_differently(state, allocation.node))
    alike = {} if is_pinned or displaces else same_leaves(state, allocation.node)
    alike = alike and alike | _settled_domains(allocation, state)
    on_node = _on_node(allocation.node)
    affinity: Json = {}
    if not alike:
        narrowing = on_node
    else:
        narrowing = {"matchExpressions": [_expression(key, value) for key, value in alike.items()]}
        affinity[_PREFERRED] = [
            *pod.gated.node_affinity.get(_PREFERRED, ()),
            {"weight": 100, "preference": on_node},
        ]
    terms = (pod.gated.node_affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms")
    narrowed = [_narrowed(term, narrowing) for term in terms] if terms else [narrowing]
    affinity[_REQUIRED] = {"nodeSelectorTerms": narrowed}
    stale = dict.fromkeys(key for key in pod.annotations if key.startswith(names.STAMP_PREFIX))
    variables = {each.annotation: values.get(each, each.unrestricted) for each in given}
    return {
        "metadata": {
            "uid": pod.uid,
            "resourceVersion": str(pod.version),
            "annotations": stale
            | stamps(allocation)
            | ({names.GANG_STAMP: "true"} if in_gang else {})
            | variables,
            **_group_label(allocation, state),
        },
        "spec": {
            "affinity": {"nodeAffinity": affinity},
            "schedulingGates": [{"name": gate} for gate in pod.gated.gates if gate != names.GATE] or None,
        },
    }


def without_pin(affinity: Json, node: str, state: ClusterState) -> Json:
    """The merge patch that takes out of a node affinity what `ungate_patch` has added to it."""
    preference = {"weight": 100, "preference": _on_node(node)}
    preferred = affinity.get(_PREFERRED) or []
    added = _on_node(node)
    if preference in preferred:
        added = {"matchExpressions": [_expression(*each) for each in same_leaves(state, node).items()]}
    terms = [
        {part: _less(rows, added.get(part, [])) for part, rows in term.items()}
        for term in (affinity.get(_REQUIRED) or {}).get("nodeSelectorTerms") or ()
    ]
    was_absent = len(terms) <= 1 and not any(rows for term in terms for rows in term.values())
    return {
        _PREFERRED: _less(preferred, [preference]) or None,
        _REQUIRED: None if was_absent else {"nodeSelectorTerms": terms},
    }


def _less(rows: list[Json], added: list[Json]) -> list[Json]:
    """Each added row is taken out once, since the pod may have had an equal one of its own."""
    kept = rows[::-1]
    for row in added:
        if row in kept:
            kept.remove(row)
    return kept[::-1]


def _on_node(node: str) -> Json:
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}


def _group_label(allocation: Allocation, state: ClusterState) -> Json:
    if allocation.traffic_class is not TrafficClass.LATENCY:
        return {}
    group = state.wiring.site(allocation.node).reach(allocation.use).group.partition("/")[2]
    return {"labels": {names.LEAF_GROUP_LABEL: label_value(group)}} if group else {}


def same_leaves(state: ClusterState, node: str) -> dict[str, str | None]:
    """The labels of the nodes that are as good as this one: on its leaves, and in its NVLink domain."""
    labels: dict[str, str | None] = {}
    for graph, _ in state.wiring.site(node).ports.values():
        labels |= {f"{label_prefix(graph.role)}rail-{rail}": None for rail in range(len(graph.rails))}
        labels |= node_labels(graph, node)
    if labels and node in state.nodes:
        labels[names.NVLINK_LABEL] = state.nodes[node].labels.get(names.NVLINK_LABEL)
    return labels


def _settled_domains(allocation: Allocation, state: ClusterState) -> dict[str, str | None]:
    """The labels of the domains into which the pod will draw others, which may be smaller than a leaf."""
    constraints, node = allocation.requirements.constraints, state.nodes.get(allocation.node)
    if constraints is None or node is None:
        return {}
    keys = [each.key for each in constraints.exclusive]
    keys += [each.key for each in constraints.affinity[-1:] if constraints.slice]
    return {key: node.labels.get(key) for key in keys}


def _named_differently(state: ClusterState, node: str) -> bool:
    """Whether some node on the same Compute leaves has other names for its devices."""
    graph = state.wiring.compute_graph(node)
    own = graph.find(node) if graph and len(state.wiring.devices.namings) > 1 else None
    if graph is None or own is None:
        return False
    return any(
        each.leaves == own.leaves and each.devices != own.devices for each in graph.attachments.values()
    )


def _expression(key: str, value: str | None) -> Json:
    if value is None:
        return {"key": key, "operator": "DoesNotExist"}
    return {"key": key, "operator": "In", "values": [value]}


def _narrowed(term: Json, narrowing: Json) -> Json:
    if not any(term.values()):
        return term  # It matches no node, and may not be filled.
    return term | {part: [*term.get(part, ()), *added] for part, added in narrowing.items()}
