"""Kinds whose pods an earlier release placed one by one."""

from leafwise.api import names
from leafwise.integrations.base import Source
from leafwise.integrations.owned import OwnedGang
from leafwise.integrations.replicas import read_replicas
from leafwise.records.pods import Pod
from leafwise.workload.model import Workload


class NewerGang(OwnedGang):
    """It stays a set of single pods for as long as one that was placed as such runs. As a gang, those pods
    could be evicted, or stopped for a runtime limit that meant nothing when they started."""

    def read(self, source: Source) -> Workload | None:
        active = [pod for pod in source.pods if pod.active]
        is_older = source.placement is None and any(map(_was_placed_alone, active))
        if is_older or any(map(is_service_replica, active)):
            return read_replicas(source, source.pods)
        return super().read(source)


def is_service_replica(pod: Pod) -> bool:
    """Whether it asks for what only single replicas can have, so that a gang would take that from it."""
    asks = names.RESERVED_ANNOTATION in pod.annotations or names.MIN_GROUPS_ANNOTATION in pod.annotations
    return asks and pod.labels.get(names.CLASS_LABEL) == "latency"


def _was_placed_alone(pod: Pod) -> bool:
    return names.NODE_STAMP in pod.annotations and names.GANG_STAMP not in pod.annotations
