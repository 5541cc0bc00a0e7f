"""Filters an overview down to one workload, leaf group, leaf or node."""

from collections.abc import Callable, Iterator

from leafwise.api.base import Json
from leafwise.fabric.names import label_value
from leafwise.views.errors import ViewError
from leafwise.views.lookup import did_you_mean, find_workload, matching
from leafwise.views.overview import total
from leafwise.views.report import parts

_PLACES = ("node", "group", "leaf")


def groups_of(fabric: Json) -> Iterator[Json]:
    return (group for spine in fabric["spines"] for group in spine["groups"])


def on_fabric(whole: Json, name: str) -> Json:
    known = [fabric["name"] for fabric in whole["fabrics"]]
    if name not in known:
        hint = did_you_mean(name, known) or f"; the cluster has {', '.join(known) or 'none'}"
        raise ViewError(f"there is no Fabric {name}{hint}")
    return whole | {"fabrics": [whole["fabrics"][known.index(name)]]}


def narrowed(whole: Json, typed: str, namespace: str) -> Json:
    """The part of the overview about `typed`.

    A bare name is tried as a workload, a node, a leaf group and a leaf, in that order.
    """
    kind, _, name = typed.partition("/")
    kinds, name = ((kind,), name) if kind in _PLACES and name else (_PLACES, typed)
    workloads = [workload["name"] for workload in whole["workloads"]]
    places = _places(whole)
    if name != typed or not matching(workloads, typed, namespace):
        for kind in kinds:
            if name in places[kind]:
                return _only(whole, kind, places[kind][name])
        if name != typed or not ("/" in typed or matching(workloads, typed, None)):
            known = [each for kind in kinds for each in places[kind]] + [parts(w)[2] for w in workloads]
            what = kind if name != typed else f"workload of namespace {namespace}, node, leaf group or leaf"
            raise ViewError(f"no {what} is named {name}{did_you_mean(name, known) or ': see `leafwise map`'}")
    return _only(whole, "workload", find_workload(workloads, typed, namespace))


def _places(whole: Json) -> dict[str, dict[str, str]]:
    """For nodes, groups and leaves, a map from each accepted spelling to the name."""
    groups = [group for fabric in whole["fabrics"] for group in groups_of(fabric)]
    nodes = [node["name"] for node in (*whole["unwiredNodes"], *(n for g in groups for n in g["nodes"]))]
    leaves = [leaf["name"] for fabric in whole["fabrics"] for leaf in fabric["leaves"]]
    return {
        "node": {name: name for name in nodes},
        "group": {group["name"]: group["name"] for group in groups},
        "leaf": {spelling: name for name in leaves for spelling in (label_value(name), name)},
    }


def _only(whole: Json, kind: str, name: str) -> Json:
    tests: dict[str, Callable[[Json, Json], bool]] = {
        "workload": lambda group, node: name in node["workloads"] or name in node["reservedFor"],
        "node": lambda group, node: node["name"] == name,
        "group": lambda group, node: group.get("name") == name,
        "leaf": lambda group, node: name in (node.get("leaves") or group.get("leaves") or ()),
    }
    wanted = tests[kind]
    fabrics = [fabric for each in whole["fabrics"] if (fabric := _of_fabric(each, wanted))["spines"]]
    unwired = [node for node in whole["unwiredNodes"] if wanted({}, node)]
    on_fabrics = (node for fabric in fabrics for group in groups_of(fabric) for node in group["nodes"])
    nodes = {node["name"]: node for node in (*on_fabrics, *unwired)}.values()
    workloads = {name}.union(*(node["workloads"] + node["reservedFor"] for node in nodes))
    return whole | {
        "narrowedTo": {"kind": kind, "name": name},
        "gpus": total(nodes),
        "fabrics": fabrics,
        "unwiredNodes": unwired,
        "workloads": [workload for workload in whole["workloads"] if workload["name"] in workloads],
    }


def _of_fabric(fabric: Json, wanted: Callable[[Json, Json], bool]) -> Json:
    spines, leaves = [], set[str]()
    for spine in fabric["spines"]:
        groups = []
        for group in spine["groups"]:
            if nodes := [node for node in group["nodes"] if wanted(group, node)]:
                groups.append(group | {"nodes": nodes, "gpus": total(nodes)})
                leaves.update(group["leaves"], *(node.get("leaves", ()) for node in nodes))
        if groups:
            spines.append(spine | {"groups": groups, "gpus": total(groups)})
    own = [leaf for leaf in fabric["leaves"] if leaf["name"] in leaves]
    return fabric | {"spines": spines, "gpus": total(spines), "leaves": own}
