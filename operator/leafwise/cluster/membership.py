"""Which workload a pod belongs to, from the pod alone."""

from typing import NamedTuple

from leafwise.api import names
from leafwise.records.objects import work_name
from leafwise.records.pods import Pod

LWS = "leaderworkerset.sigs.k8s.io/"
JOBSET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"


class Membership(NamedTuple):
    """The namespace is part of it, so no pod can join or block a gang of another namespace."""

    namespace: str
    kind: str
    name: str
    part: str = ""
    """The index of a LeaderWorkerSet's group, each of which is a gang."""

    @property
    def title(self) -> str:
        return f"{self.name}-{self.part}" if self.part else self.name

    @property
    def ref(self) -> str:
        return work_name(self.kind, (self.namespace, self.title))


def is_generated(pod: Pod) -> bool:
    """Whether it was made for a TrainingJob or an InferenceJob."""
    if pod.owner is None:
        return False
    label = {"Job": names.TRAINING_JOB_LABEL, "ReplicaSet": names.INFERENCE_JOB_LABEL}.get(pod.owner.kind, "")
    return label in pod.labels


def membership(pod: Pod) -> Membership:
    labels, owner, namespace = pod.labels, pod.owner, pod.namespace
    if is_generated(pod):
        if name := labels.get(names.TRAINING_JOB_LABEL):
            return Membership(namespace, "TrainingJob", name)
        return Membership(namespace, "InferenceJob", labels[names.INFERENCE_JOB_LABEL])
    if name := labels.get(names.GANG_LABEL):
        return Membership(namespace, "Gang", name)
    if name := labels.get(LWS + "name"):
        return Membership(namespace, "LeaderWorkerSet", name, labels.get(LWS + "group-index", "0"))
    if name := labels.get(JOBSET + "jobset-name"):
        return Membership(namespace, "JobSet", name)
    if owner is None or owner.kind == "Pod":  # Such as a Spark driver, which says nothing of a gang.
        return Membership(namespace, "Pod", pod.name)
    if owner.kind == "Job" and (name := labels.get(KUBEFLOW + "job-name")):
        return Membership(namespace, "MPIJob", name)  # Its launcher runs in a Job of its own.
    if owner.kind == "ReplicaSet" and (suffix := labels.get("pod-template-hash")):
        return Membership(namespace, "Deployment", owner.name.removesuffix(f"-{suffix}"))
    return Membership(namespace, owner.kind, owner.name)


def colocation(pod: Pod) -> str | None:
    """Pods with the same value stay close."""
    value = pod.annotations.get(names.COLOCATE_ANNOTATION, "").strip()
    return f"{pod.namespace}/{value}" if value else None
