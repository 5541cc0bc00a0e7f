"""A LeaderWorkerSet. Each of its groups is a gang: the leader, then the workers."""

from collections.abc import Sequence

from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import ALL, PodSet, Roster
from leafwise.workload.templates import marks_of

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

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        spec, group = owner["spec"], owner["spec"]["leaderWorkerTemplate"]
        # With exclusive placement the workers are made once the leader has its node.
        later = (
            _PREFIX + "exclusive-topology" in marks_of(owner)[1] or spec.get("startupPolicy") == "LeaderReady"
        )
        leader = PodSet("leader", 1, group.get("leaderTemplate") or group["workerTemplate"])
        rest = PodSet("rest", group.get("size", 1) - 1, group["workerTemplate"], at_once=0 if later else ALL)
        return Roster([leader, rest], _position)


def _position(pod: Pod) -> tuple[str, int | None]:
    index = index_label(pod, _PREFIX + "worker-index", first=1)
    return ("leader", 0) if index == -1 else ("rest", index)
