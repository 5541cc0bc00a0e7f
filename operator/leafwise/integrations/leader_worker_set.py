"""A LeaderWorkerSet. Each of its groups is a gang: the leader, then the workers.

Latency groups are also the replicas of one service.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.inference import MAX_REPLICAS
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.disaggregated_set import with_slice
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.annotations import read_options
from leafwise.workload.lookups import Found
from leafwise.workload.model import (
    ALL,
    Options,
    PodSet,
    ReplicaOf,
    Replicas,
    Roster,
    Subgroup,
    Unplaceable,
    Workload,
)
from leafwise.workload.templates import asks_for_placement, marks_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"


class LeaderWorkerSet(OwnedGang):
    kind = "LeaderWorkerSet"
    resources = (Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"),)

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        name, group = pod.labels.get(_PREFIX + "name"), pod.labels.get(_PREFIX + "group-index") or "0"
        return workload_ref(self.kind, pod.namespace, name, group) if name else None

    def gangs_of(self, owner: Json) -> list[WorkloadRef]:
        metadata, groups = owner["metadata"], owner["spec"].get("replicas", 1)
        if groups > MAX_GANG_SIZE:
            raise ValueError(f"it has more than {MAX_GANG_SIZE} groups")
        return [
            workload_ref(self.kind, metadata["namespace"], metadata["name"], str(n)) for n in range(groups)
        ]

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        """A rollout makes the new leader before the old workers are deleted. If it joined them, the group
        would keep its old class and footprint, and could start with no room for its new workers."""
        revisions = {pod.labels.get(_PREFIX + "template-revision-hash") for pod in gang.pods if pod.active}
        is_new = any(pod.active and pod.gated and _position(pod)[0] == "leader" for pod in gang.pods)
        gang = replace(gang, is_being_replaced=is_new and len(revisions) > 1)
        return with_slice(source, super().read_gang(source, gang))

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        spec, group = owner["spec"], owner["spec"]["leaderWorkerTemplate"]
        key = str(marks_of(owner)[1].get(_PREFIX + "exclusive-topology", ""))
        whole = (Subgroup("group", "", _PREFIX + "group-key", key),)
        # With exclusive placement the workers are made once the leader has its node.
        at_once = 0 if key or spec.get("startupPolicy") == "LeaderReady" else ALL
        leader = PodSet("leader", 1, group.get("leaderTemplate") or group["workerTemplate"], subgroups=whole)
        rest = PodSet(
            "rest", group.get("size", 1) - 1, group["workerTemplate"], at_once=at_once, subgroups=whole
        )
        if group.get("subGroupPolicy") and 0 < rest.count < MAX_GANG_SIZE:
            return _in_subgroups(owner, leader, rest)
        return Roster([leader, rest], _position, _host_name)

    def replica_of(self, gang: Workload, owner: Found | None) -> ReplicaOf | None:
        options = _next_options(gang)
        asks = options.reserved_replicas or options.min_leaf_groups > 1 or options.colocate
        if options.stated_class != "latency" or not asks or (owner and owner.object.deleting):
            return None
        replicas = Replicas(reserved=options.reserved_replicas, min_groups=options.min_leaf_groups)
        if owner is None:
            return ReplicaOf(replicas, options)
        # The first group is the last to go, so it keeps the history, and the record of a set with no groups.
        record, is_first = owner.object, gang.ref.part == "0"
        replicas = replicas._replace(
            wanted=_groups(record.spec),
            surge=_surge(record.spec) if replicas.reserved else 0,
            history=record.annotations.get(names.HISTORY_STAMP, "") if is_first else None,
        )
        return ReplicaOf(replicas, options, keeps_placement=is_first and replicas.reserved > 0)

    def is_scaled_away(self, gang: Workload, owner: Object) -> bool:
        if any(pod.active for pod in gang.pods) or gang.is_what_if or not gang.ref.part.isdecimal():
            return False
        # A group of a rollout's surge may be restarting. It keeps its nodes, unless the surge is reserved.
        surge = 0 if gang.replica_of and gang.replica_of.replicas.surge else _surge(owner.spec)
        return int(gang.ref.part) >= _groups(owner.spec) + surge


def _in_subgroups(owner: Json, leader: PodSet, rest: PodSet) -> Roster:
    """A pod set for the workers of each subgroup. Where the workers alone fill whole subgroups, the leader is
    one more in the first, unless the policy leaves it out."""
    policy = owner["spec"]["leaderWorkerTemplate"]["subGroupPolicy"]
    size = int(policy["subGroupSize"])
    if size < 1:
        raise ValueError("its subGroupSize is less than 1")
    key = str(marks_of(owner)[1].get(_PREFIX + "subgroup-exclusive-topology", ""))
    taken_by_leader = 1 if rest.count % size else 0

    def within(number: int) -> tuple[Subgroup, ...]:
        return (*rest.subgroups, Subgroup("subgroup", str(number), _PREFIX + "subgroup-key", key))

    def position(pod: Pod) -> tuple[str, int | None]:
        name, index = _position(pod)
        if name == "leader":
            return name, index
        if index is None or index >= rest.count:
            return "rest/0", None
        number, place = divmod(index + taken_by_leader, size)
        return f"rest/{number}", place if number else index

    def host_name(name: str, place: int) -> str:
        number = int(name.partition("/")[2] or 0)
        return _host_name(name, max(number * size - taken_by_leader, 0) + place)

    if policy.get("subGroupPolicyType") != "LeaderExcluded":
        leader = replace(leader, subgroups=within(0))
    counts = Counter((index + taken_by_leader) // size for index in range(rest.count))
    workers = [
        replace(rest, name=f"rest/{n}", count=count, subgroups=within(n)) for n, count in counts.items()
    ]
    return Roster([leader, *workers], position, host_name)


def _next_options(gang: Workload) -> Options:
    """What the owner's templates ask for now. Where that makes no sense, the group's own pods still count, so
    that a bad edit gives no reservation away."""
    pod_sets = gang.roster.pod_sets if gang.roster else ()
    templates = [each.template for each in pod_sets if each.template and each.count > 0]
    try:
        stated = [marks_of(each) for each in templates if asks_for_placement(each)]
        return read_options(stated) if templates else gang.options
    except Unplaceable:
        return gang.options


def _groups(spec: Json) -> int:
    return max(min(int(spec.get("replicas", 1)), MAX_REPLICAS), 0)


def _surge(spec: Json) -> int:
    """How many more groups a rollout may make. A percentage is rounded up."""
    groups = _groups(spec)
    most = ((spec.get("rolloutStrategy") or {}).get("rollingUpdateConfiguration") or {}).get("maxSurge") or 0
    count = -(-groups * int(most.removesuffix("%")) // 100) if isinstance(most, str) else int(most)
    return max(min(count, groups), 0)


def _host_name(pod_set: str, index: int) -> str:
    return "" if pod_set == "leader" else str(index + 1)


def _position(pod: Pod) -> tuple[str, int | None]:
    index = index_label(pod, _PREFIX + "worker-index", first=1)
    return ("leader", 0) if index == -1 else ("rest", index)
