"""Deployments, and the pods of any kind with no integration: each pod starts by itself."""

from collections.abc import Sequence

from leafwise.api import names
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Integration, Source
from leafwise.records.pods import Pod
from leafwise.workload.annotations import read_options
from leafwise.workload.expected import expect_pod
from leafwise.workload.model import Options, Replicas, Unplaceable, Workload
from leafwise.workload.templates import marks_of


class Deployment(Integration):
    kind = "Deployment"

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        suffix = pod.labels.get("pod-template-hash")
        if not (suffix and pod.owner and pod.owner.kind == "ReplicaSet"):
            return None
        return workload_ref(self.kind, pod.namespace, pod.owner.name.removesuffix(f"-{suffix}"))

    def read(self, source: Source) -> Workload | None:
        return read_replicas(source, source.pods, heeds_deletion_cost=True)


class AnyOtherKind(Integration):
    kind = ""

    def read(self, source: Source) -> Workload | None:
        return read_replicas(source, source.pods)


def read_replicas(
    source: Source, pods: Sequence[Pod], *, heeds_deletion_cost: bool = False
) -> Workload | None:
    """A service that is known by its pods alone. A pod whose annotations make no sense is left waiting, and
    the others are placed."""
    active = [pod for pod in pods if pod.active]
    if source.what_if:
        return _what_if(source, active)
    if not (active or source.placement):
        return None
    problem, options, invalid = None, Options(), set[str]()
    by_marks: dict[object, list[Pod]] = {}
    for pod in sorted(active, key=lambda pod: (pod.created, pod.name)):
        stated = tuple(each for each in pod.annotations.items() if each[0].startswith("leafwise.dev/"))
        by_marks.setdefault((pod.labels.get(names.CLASS_LABEL), stated), []).append(pod)
    for alike in by_marks.values():
        try:
            options = read_options([(alike[0].labels, alike[0].annotations)])
        except Unplaceable as error:
            gated = {pod.uid for pod in alike if pod.gated}
            problem, invalid = error.pending if gated else problem, invalid | gated
    is_ours = all(pod.awaits_us or names.NODE_STAMP in pod.annotations for pod in active)
    return Workload(
        ref=source.ref,
        created=min((pod.created for pod in active), default=source.first_seen),
        options=options,
        pods=active,
        invalid_pods=invalid,
        replicas=Replicas(
            steers_scale_down=heeds_deletion_cost and is_ours and options.stated_class == "latency"
        ),
        problem=problem,
        placement=source.placement,
    )


def _what_if(source: Source, active: Sequence[Pod]) -> Workload:
    template, count = source.what_if[0].template, source.what_if[0].count
    assert template is not None
    try:
        options, problem = (
            read_options([marks_of(template)]),
            expect_pod(source.around, source.ref, template).refusal,
        )
    except Unplaceable as error:
        options, problem = Options(), error.pending
    return Workload(
        ref=source.ref,
        created=min((pod.created for pod in active), default=source.first_seen),
        options=options,
        pods=active,
        replicas=Replicas() if problem else Replicas(template, count),
        problem=problem,
        is_what_if=True,
    )
