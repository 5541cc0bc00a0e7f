"""A StatefulSet: `replicas` pods, ranked by ordinal. Its latency pods are replicas, and form no gang."""

from collections.abc import Sequence

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.integrations.labelled import index_label
from leafwise.integrations.owned import OwnedGang
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.workload.model import ALL, PodSet, Roster

_INDEX_LABEL = "apps.kubernetes.io/pod-index"


class StatefulSet(OwnedGang):
    kind = "StatefulSet"
    resources = (Resource("apps/v1", "StatefulSet", "statefulsets"),)

    def forms_gang(self, labels: dict[str, str]) -> bool:
        return labels.get(names.CLASS_LABEL) != "latency"

    def place_of_new(self, pod: Pod) -> tuple[str, int | None] | None:
        return ("", index_label(pod, _INDEX_LABEL)) if self.forms_gang(pod.labels) else None

    def roster(self, owner: Json, pods: Sequence[Pod]) -> Roster:
        spec = owner["spec"]
        at_once = ALL if spec.get("podManagementPolicy") == "Parallel" else 1
        first = (spec.get("ordinals") or {}).get("start", 0)
        pod_set = PodSet(
            "", spec.get("replicas", 1), spec["template"], at_once=at_once, is_indexed=first == 0
        )
        return Roster(
            [pod_set],
            lambda pod: ("", index_label(pod, _INDEX_LABEL, first)),
            host_name=lambda _, index: str(first + index),
        )
