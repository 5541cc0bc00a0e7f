"""The pods that a workload's own controller would make, marked so that Leafwise's adapters know them."""

from collections.abc import Iterator
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.fields import MAX_GANG_SIZE
from leafwise.api.inference import MAX_REPLICAS, InferenceJobSpec
from leafwise.cluster.membership import JOBSET, KUBEFLOW, LWS
from leafwise.controllers.adopted.kinds import KINDS, PodGroup
from leafwise.integrations.inference_manifests import replica_template
from leafwise.records.objects import Object

MAKE_PODS = {"InferenceJob", "Deployment", "Pod", *KINDS}
_HASH = "planned"


class Foreseen(NamedTuple):
    template: Json
    labels: dict[str, str]
    owner: Json | None
    index_in_part: int = 0


def foreseen_pods(raw: Json) -> list[Foreseen]:
    pods = []
    for pod in _pods(raw):
        pods.append(pod)
        if len(pods) > (most := max(MAX_GANG_SIZE, MAX_REPLICAS)):
            raise ValueError(f"it has more than {most} pods")
    return pods


def asks_for_placement(template: Json) -> bool:
    labels = (template.get("metadata") or {}).get("labels") or {}
    return names.CLASS_LABEL in labels or {"name": names.GATE} in template["spec"].get("schedulingGates", ())


def _pods(raw: Json) -> Iterator[Foreseen]:
    kind, name, spec = raw["kind"], raw["metadata"]["name"], raw["spec"]
    owner = {"kind": kind, "name": name, "uid": raw["metadata"]["uid"], "controller": True}
    if kind == "Pod":
        yield Foreseen(raw, {}, None)
    elif kind in ("Deployment", "InferenceJob"):
        template = spec["template"]
        if kind == "InferenceJob":
            template = replica_template(Object.read(raw), InferenceJobSpec.model_validate(spec))
        replica_set = owner | {"kind": "ReplicaSet", "name": f"{name}-{_HASH}"}
        for _ in range(spec.get("replicas", 1)):
            yield Foreseen(template, {"pod-template-hash": _HASH}, replica_set)
    elif not (spec.get("suspend") or spec.get("runPolicy", {}).get("suspend")):
        for group in range(spec.get("replicas", 1) if kind == "LeaderWorkerSet" else 1):
            for part in KINDS[kind].roster(raw, []).parts:
                for index in range(0 if part.expected == 0 else min(part.size, part.at_once)):
                    yield Foreseen(part.template or {}, _labels(raw, group, part, index), owner, index)


def _labels(raw: Json, group: int, part: PodGroup, index: int) -> dict[str, str]:
    name, ordinal = raw["metadata"]["name"], index + (part.name == "rest")
    match raw["kind"]:
        case "JobSet":
            job, _, number = part.name.partition("/")
            marks = {"jobset-name": name, "replicatedjob-name": job, "job-index": number}
            return {JOBSET + key: value for key, value in marks.items()} | {names.RANK_LABEL: str(index)}
        case "LeaderWorkerSet":
            return {LWS + "name": name, LWS + "group-index": str(group), LWS + "worker-index": str(ordinal)}
        case "StatefulSet":
            return {
                "apps.kubernetes.io/pod-index": str(ordinal + raw["spec"].get("ordinals", {}).get("start", 0))
            }
        case "PyTorchJob" | "MPIJob":
            return {KUBEFLOW + "replica-type": part.name, KUBEFLOW + "replica-index": str(index)}
    return {names.RANK_LABEL: str(index)}
