"""Gangs that no owner describes: pods with the gang label, and a bare or independent pod by itself."""

from dataclasses import replace

from leafwise.api import names
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Source
from leafwise.integrations.independent import with_its_owner
from leafwise.integrations.labelled import LabelledGang, of_size, with_roster
from leafwise.placement.result import PendingReason
from leafwise.records.pods import Pod
from leafwise.workload.annotations import read_options
from leafwise.workload.model import PodSet, Unplaceable, Workload
from leafwise.workload.templates import marks_of


class PodGroup(LabelledGang):
    kind = "Gang"

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        name = pod.labels.get(names.GANG_LABEL)
        return workload_ref(self.kind, pod.namespace, name) if name else None

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        pods = [pod for pod in gang.pods if pod.active] or gang.pods
        marks = [(pod.labels, pod.annotations) for pod in pods]
        try:
            size = read_options(
                [*marks, *(marks_of(each.template or {}) for each in source.what_if)]
            ).gang_size
        except Unplaceable as error:
            return replace(gang, problem=error.pending)
        if size is None:
            text = f"Pods with the label {names.GANG_LABEL} need the annotation {names.GANG_SIZE_ANNOTATION}."
            return replace(gang, problem=PendingReason(Reason.INVALID_ANNOTATION, text))
        planned = []
        for number, each in enumerate(source.what_if):
            planned.append(PodSet(str(number), min(each.count, size), each.template))
            size -= planned[-1].count
        roster = of_size(size)
        return with_roster(gang, roster._replace(pod_sets=[*roster.pod_sets, *planned]))


class BarePod(LabelledGang):
    kind = "Pod"

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        """A pod that another pod owns, as a Spark driver does its executors, is no part of a gang."""
        is_bare = pod.owner is None or pod.owner.kind == self.kind
        return workload_ref(self.kind, pod.namespace, pod.name) if is_bare else None

    def forms_gang(self, labels: dict[str, str]) -> bool:
        return labels.get(names.CLASS_LABEL) != "latency"

    def read_gang(self, source: Source, gang: Workload) -> Workload:
        roster = of_size(1)
        return with_its_owner(with_roster(gang, roster._replace(pod_sets=source.what_if or roster.pod_sets)))
