"""Deployments, and the pods of any kind with no integration: each pod starts by itself."""

from collections.abc import Sequence
from dataclasses import replace

from leafwise.api import names
from leafwise.api.inference import MAX_REPLICAS, Strategy
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Integration, Source
from leafwise.integrations.inference_manifests import surge
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import DEPLOYMENTS
from leafwise.workload.annotations import read_options
from leafwise.workload.expected import expect_pod
from leafwise.workload.lookups import ReadObject
from leafwise.workload.model import Options, Replicas, Subject, Unplaceable, Workload
from leafwise.workload.templates import marks_of

_REREAD_SECONDS = 60


class Deployment(Integration):
    kind = "Deployment"

    def ref_of(self, pod: Pod) -> WorkloadRef | None:
        suffix = pod.labels.get("pod-template-hash")
        if not (suffix and pod.owner and pod.owner.kind == "ReplicaSet"):
            return None
        return workload_ref(self.kind, pod.namespace, pod.owner.name.removesuffix(f"-{suffix}"))

    def read(self, source: Source) -> Workload | None:
        service = read_replicas(source, source.pods, heeds_deletion_cost=True)
        deployment = source.around.cluster.labelled_deployment(source.ref.key)
        if deployment and service is None:
            service = _without_pods(source, deployment)
        if service is None or service.replicas is None or not service.replicas.reserved or source.what_if:
            return service
        # Only one that reserves is read, for its size, its rollouts' surge and its past demand.
        if deployment is None:
            query = ReadObject((DEPLOYMENTS,), source.ref.namespace, source.ref.name)
            pods = frozenset(pod.uid for pod in service.pods)
            found = source.around.lookups.ask(query, pods, _REREAD_SECONDS).value
            if found is None:
                return service
            deployment = found.object
        spec = deployment.spec
        wanted = min(spec.get("replicas", 1), MAX_REPLICAS)
        replicas = service.replicas._replace(
            wanted=wanted,
            surge=surge(Strategy.model_validate(spec.get("strategy") or {}), wanted),
            history=deployment.annotations.get(names.HISTORY_STAMP, ""),
        )
        return replace(service, replicas=replicas, subject=Subject(DEPLOYMENTS, deployment))


def _without_pods(source: Source, deployment: Object) -> Workload | None:
    """The service of a Deployment that has no pod, if its template reserves."""
    template = deployment.spec["template"]
    try:
        options = read_options([marks_of(template)])
    except Unplaceable:
        return None
    replicas = _replicas(options)._replace(template=template)
    if not replicas.reserved:
        return None
    return Workload(ref=source.ref, created=deployment.created, options=options, replicas=replicas)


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
        replicas=_replicas(options)._replace(
            steers_scale_down=heeds_deletion_cost and is_ours and options.stated_class == "latency"
        ),
        problem=problem,
        placement=source.placement,
    )


def _replicas(options: Options) -> Replicas:
    reserved = options.reserved_replicas if options.stated_class == "latency" else 0
    return Replicas(reserved=reserved, min_groups=options.min_leaf_groups)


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
        replicas=Replicas() if problem else _replicas(options)._replace(template=template, wanted=count),
        problem=problem,
        is_what_if=True,
    )
