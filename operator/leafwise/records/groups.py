"""The group that a pod names, in any of the APIs that schedulers and queues have for a gang."""

import re
from enum import Enum
from typing import NamedTuple

from leafwise.api.base import Json

_KUEUE = "kueue.x-k8s.io/"
# An annotation can hold any text, and the name goes into a URL and a stamp.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_LONGEST_SIZE = 20


class GroupApi(Enum):
    KUBERNETES = "Kubernetes"
    WORKLOAD = "Kubernetes 1.35"
    SCHEDULER_PLUGINS = "scheduler-plugins"
    VOLCANO = "Volcano"
    KUEUE = "Kueue"


class Group(NamedTuple):
    api: GroupApi
    name: str
    part: str = ""
    """In Kubernetes 1.35, which group of the Workload of that name it is."""
    copy: str = ""
    """And which copy of that group."""
    size: str = ""
    """Kueue has no object for a group, so each pod says this."""

    @property
    def key(self) -> tuple[str, str]:
        """A name and a part, as a workload has. Neither a part nor a copy can contain a dot."""
        return self.name, f"{self.part}.{self.copy}" if self.copy else self.part


def group_of(raw: Json) -> Group | None:
    """Kueue comes first, since it admits the whole of its group however few pods a scheduler needs."""
    metadata, spec = raw["metadata"], raw["spec"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    reference = spec.get("workloadRef") or {}
    named = (
        (GroupApi.KUEUE, labels.get(_KUEUE + "pod-group-name") or annotations.get(_KUEUE + "pod-group-name")),
        (GroupApi.KUBERNETES, (spec.get("schedulingGroup") or {}).get("podGroupName")),
        (GroupApi.WORKLOAD, reference.get("name")),
        (GroupApi.SCHEDULER_PLUGINS, labels.get("scheduling.x-k8s.io/pod-group")),
        (GroupApi.VOLCANO, annotations.get("scheduling.k8s.io/group-name")),
    )
    for api, name in named:
        if not (name and _NAME.fullmatch(name)):
            continue
        if api is GroupApi.KUEUE:
            return Group(
                api, name, size=annotations.get(_KUEUE + "pod-group-total-count", "")[:_LONGEST_SIZE]
            )
        if api is GroupApi.WORKLOAD:
            return Group(api, name, reference.get("podGroup", ""), reference.get("podGroupReplicaKey", ""))
        return Group(api, name)
    return None
