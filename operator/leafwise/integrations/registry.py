"""Every integration, and the way from a pod or a Placement to its workload."""

from leafwise.api import names
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.integrations.base import Integration, OwnKind
from leafwise.integrations.independent import says_independent
from leafwise.integrations.inference_job import InferenceJob
from leafwise.integrations.jax_job import JaxJob
from leafwise.integrations.job import Job
from leafwise.integrations.job_set import JobSet
from leafwise.integrations.labelled import LabelledGang
from leafwise.integrations.leader_worker_set import LeaderWorkerSet
from leafwise.integrations.mpi_job import MpiJob
from leafwise.integrations.named_group import NamedGroup
from leafwise.integrations.pod_group import BarePod, PodGroup
from leafwise.integrations.pytorch_job import PyTorchJob
from leafwise.integrations.ray_cluster import RayCluster
from leafwise.integrations.ray_job import RayJob
from leafwise.integrations.replicas import AnyOtherKind, Deployment
from leafwise.integrations.stateful_set import StatefulSet
from leafwise.integrations.tf_job import TfJob
from leafwise.integrations.training_job import TrainingJob
from leafwise.records.kueue import KueueWorkload
from leafwise.records.moves import stands_in_for
from leafwise.records.objects import Object
from leafwise.records.pods import Pod
from leafwise.records.resources import JOBS
from leafwise.workload.rules import Rules
from leafwise.workload.surroundings import ClusterView
from leafwise.workload.templates import marks_of

INTEGRATIONS: tuple[Integration, ...] = (
    TrainingJob(),
    InferenceJob(),
    PodGroup(),
    LeaderWorkerSet(),
    JobSet(),
    MpiJob(),
    PyTorchJob(),
    TfJob(),
    JaxJob(),
    RayJob(),
    RayCluster(),
    Job(),
    StatefulSet(),
    Deployment(),
    NamedGroup(),
    BarePod(),
)
"""The first that claims a pod has it, so a kind comes before the kinds that it is built from."""

OWN_KINDS = tuple(each for each in INTEGRATIONS if isinstance(each, OwnKind))

_BY_KIND = {each.kind: each for each in INTEGRATIONS}
_ANY_OTHER = AnyOtherKind()


def integration_of(kind: str) -> Integration:
    return _BY_KIND.get(kind, _ANY_OTHER)


def ref_of(pod: Pod) -> WorkloadRef:
    service = stands_in_for(pod)
    if service:
        return service
    for integration in INTEGRATIONS:
        ref = integration.ref_of(pod)
        if ref:
            return ref
    assert pod.owner is not None  # Otherwise it is a bare pod.
    # Anyone can name an owner, so a pod that only says it is of a known kind stands alone.
    if pod.owner.kind in _BY_KIND:
        return workload_ref("Pod", pod.namespace, pod.name)
    return workload_ref(pod.owner.kind, pod.namespace, pod.owner.name)


def leaves_gang(ref: WorkloadRef, labels: dict[str, str], annotations: dict[str, str], rules: Rules) -> bool:
    """Whether a pod with these marks is independent of the gang `ref`. A placed one stays as it is."""
    if names.WORK_STAMP in annotations:
        is_independent = annotations[names.WORK_STAMP].startswith(f"{BarePod.kind} ")
    else:
        is_independent = says_independent(annotations) and rules.may_narrow(ref.namespace)
    if not is_independent or ref.kind == BarePod.kind:
        return False
    kind = integration_of(ref.kind)
    return isinstance(kind, LabelledGang) and kind.forms_gang(labels)


def workloads_relying_on(pod: Pod) -> list[WorkloadRef]:
    """Those that may fail if this pod is evicted."""
    return [ref_of(pod), *filter(None, (each.relying_on(pod) for each in INTEGRATIONS))]


def ref_of_placement(placement: Object) -> WorkloadRef:
    words = placement.annotations.get(names.WORK_STAMP, "").split("/")
    if len(words) == 3:
        return workload_ref(words[0], placement.namespace, words[1], words[2])
    return workload_ref(TrainingJob.kind, *placement.key)


def ref_of_queued(workload: KueueWorkload, cluster: ClusterView) -> WorkloadRef | None:
    """The gang that a Kueue Workload stands for, if it can be told before there are pods."""
    owner, namespace = workload.owner, workload.namespace
    if owner is None or workload.template is None:
        return None
    made = cluster.get(JOBS, (namespace, owner.name)) if owner.kind == JOBS.kind else None
    if made and made.owner and made.owner.kind == TrainingJob.kind:
        return workload_ref(TrainingJob.kind, namespace, made.owner.name)
    kind = next((each.kind for each in INTEGRATIONS if owner.kind in each.queued_as), None)
    labels, annotations = marks_of(workload.template)
    if kind is None or names.GANG_LABEL in labels:
        return None
    ref = workload_ref(kind, namespace, owner.name)
    return None if leaves_gang(ref, labels, annotations, cluster.rules) else ref
