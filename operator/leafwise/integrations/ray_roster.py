"""The pod sets of a Ray cluster: the head, then each worker group by replica and host."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from leafwise.api.base import Json
from leafwise.integrations.labelled import index_label
from leafwise.records.pods import Pod
from leafwise.workload.model import PodSet, Roster

_PREFIX = "ray.io/"
_REPLICA_LABEL = _PREFIX + "worker-group-replica-index"
_HEAD = "headGroupSpec"


def ray_roster(spec: Json, pods: Sequence[Pod]) -> Roster:
    """With autoscaling the gang is the head and each group's `minReplicas`, and otherwise all of them."""
    members = defaultdict(list)
    for pod in pods:
        if pod.active:
            members[_group(pod)].append(pod)
    pod_sets = [PodSet(_HEAD, 1, spec[_HEAD]["template"], min_count=1)]
    first_host: dict[tuple[str, int], int] = {}
    for group in spec.get("workerGroupSpecs") or ():
        name, hosts = group["groupName"], max(int(group.get("numOfHosts") or 1), 1)
        fewest, wanted = _replicas(group)
        indexes = {index_label(pod, _REPLICA_LABEL) for pod in members[name]}
        existing = sorted(index for index in indexes if index is not None)
        # The autoscaler may lower the count long before it removes a pod.
        replicas = max(wanted, len(existing), math.ceil(len(members[name]) / hosts))
        minimum = fewest if spec.get("enableInTreeAutoscaling") else wanted
        pod_sets.append(
            PodSet(name, replicas * hosts, group["template"], min_count=minimum * hosts, hosts=hosts)
        )
        first_host |= {(name, index): place * hosts for index, place in _places(existing, replicas).items()}

    def position(pod: Pod) -> tuple[str, int | None]:
        name, index = _group(pod), index_label(pod, _REPLICA_LABEL)
        if index is None or (name, index) not in first_host:
            return name, None
        return name, first_host[name, index] + (index_label(pod, _PREFIX + "replica-host-index") or 0)

    return Roster(pod_sets, position)


def _group(pod: Pod) -> str:
    return _HEAD if pod.labels.get(_PREFIX + "node-type") == "head" else pod.labels.get(_PREFIX + "group", "")


def _replicas(group: Json) -> tuple[int, int]:
    """The fewest that it may have, and how many KubeRay makes."""
    if group.get("suspend"):
        return 0, 0
    fewest = max(int(group.get("minReplicas") or 0), 0)
    wanted = int(group.get("replicas") or 0)
    return fewest, max(min(wanted, int(group.get("maxReplicas", wanted))), fewest)


def _places(indexes: Sequence[int], replicas: int) -> dict[int, int]:
    """A scale-down can remove any replica, so those past the end fill the gaps."""
    taken = set(indexes)
    gaps = (place for place in count() if place not in taken)
    return {index: index if index < replicas else next(gaps) for index in indexes}
