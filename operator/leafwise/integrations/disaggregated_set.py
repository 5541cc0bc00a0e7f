"""A DisaggregatedSet. It makes a LeaderWorkerSet for each role of each slice, and those groups are the gangs.

Its placement policy is pod affinity in their templates, so the first group of a slice settles the domain of
all. That group is told of the others, or it would take the smallest domain that holds it alone.
"""

from copy import deepcopy
from dataclasses import replace

from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.reasons import Reason
from leafwise.integrations.base import Source
from leafwise.placement.result import PendingReason
from leafwise.records.resources import Resource
from leafwise.workload.expected import BAD_INPUT
from leafwise.workload.lookups import ReadObject
from leafwise.workload.model import PodSet, Unconfirmed, Workload

DISAGGREGATED_SETS = Resource("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "disaggregatedsets")

_PREFIX = "disaggregatedset.x-k8s.io/"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_POLL_SECONDS = 30


def with_slice(source: Source, gang: Workload) -> Workload:
    """A group that is yet to start, with all the pods of its slice. One whose set cannot be read is placed by
    its pod affinity alone."""
    above = gang.subject.object.owner if gang.subject else None
    is_running = any(pod.active and pod.node for pod in gang.pods)
    if above is None or above.kind != DISAGGREGATED_SETS.kind or is_running:
        return gang
    query = ReadObject((DISAGGREGATED_SETS,), gang.ref.namespace, above.name)
    answer = source.around.lookups.ask(query, above.uid, _POLL_SECONDS)
    if not (answer.known or answer.failure):
        waiting = PendingReason(Reason.CHECKING, f"Its {above.kind} has not been read yet.")
        return replace(gang, unconfirmed=gang.unconfirmed or Unconfirmed(waiting, answer.pending_since))
    try:
        spec = answer.value.raw["spec"] if answer.value else {}
        roles = spec["roles"] if _topology_key(spec) else ()
        return replace(gang, slice=tuple(each for role in roles for each in _pod_sets(role)))
    except BAD_INPUT:
        return gang


def leader_worker_sets(owner: Json) -> list[Json]:
    """The manifests that its controller would make, without the revision in their names."""
    spec, metadata = owner["spec"], owner["metadata"]
    if spec.get("slices", 1) * len(spec["roles"]) > MAX_GANG_SIZE:
        raise ValueError(f"it makes more than {MAX_GANG_SIZE} LeaderWorkerSets")
    above = {"kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": True}
    made = []
    for number in range(spec.get("slices", 1)):
        for role in deepcopy(spec["roles"]):
            group = role["spec"]["leaderWorkerTemplate"]
            for template in filter(None, (group.get("leaderTemplate"), group["workerTemplate"])):
                _add_to_template(template, owner, str(number), role["name"])
            name = f"{metadata['name']}-{number}-{role['name']}"
            own = {"name": name, "namespace": metadata["namespace"], "ownerReferences": [above]}
            kind = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
            made.append({**kind, "metadata": role.get("metadata", {}) | own, "spec": role["spec"]})
    return made


def _topology_key(spec: Json) -> str:
    policy = spec.get("placementPolicy") or {}
    return "" if policy.get("type") in (None, "", "None") else str(policy.get("topology") or "")


def _pod_sets(role: Json) -> list[PodSet]:
    group, groups = role["spec"]["leaderWorkerTemplate"], int(role["spec"].get("replicas", 1))
    if (role.get("scaling") or {}).get("mode") == "External":
        groups = 1  # Its count is in another object.
    leaders = PodSet("leader", groups, group.get("leaderTemplate") or group["workerTemplate"])
    workers = PodSet("rest", groups * (int(group.get("size", 1)) - 1), group["workerTemplate"])
    return [each for each in (leaders, workers) if each.count > 0]


def _add_to_template(template: Json, owner: Json, number: str, role: str) -> None:
    name, key = owner["metadata"]["name"], _topology_key(owner["spec"])
    labels = template.setdefault("metadata", {}).setdefault("labels", {})
    labels |= {_PREFIX + "name": name, _PREFIX + "slice": number, _PREFIX + "role": role}

    def add(kind: str, *expressions: tuple[str, ...]) -> None:
        rows = [{"key": _PREFIX + row[0], "operator": row[1], "values": list(row[2:])} for row in expressions]
        terms = template["spec"].setdefault("affinity", {}).setdefault(kind, {}).setdefault(_REQUIRED, [])
        terms.append({"topologyKey": key, "labelSelector": {"matchExpressions": rows}})

    if key:
        add("podAffinity", ("name", "In", name), ("slice", "In", number))
        add("podAntiAffinity", ("name", "In", name), ("slice", "Exists"), ("slice", "NotIn", number))
    if key and owner["spec"]["placementPolicy"]["type"] == "ExclusiveTopology":
        add("podAntiAffinity", ("name", "Exists"), ("name", "NotIn", name), ("slice", "Exists"))
