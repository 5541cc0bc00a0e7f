"""The Deployment of an InferenceJob."""

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.inference import InferenceJobSpec, RollingUpdate, Strategy
from leafwise.records.objects import Object, digest, owned_metadata
from leafwise.records.resources import INFERENCE_JOBS
from leafwise.records.variables import Variable, given_variables
from leafwise.workload.templates import gated_template, marks_of


def replica_template(job: Object, spec: InferenceJobSpec) -> Json:
    """The class, the network and the separation are part of it, so that a change replaces the pods."""
    labels = {names.INFERENCE_JOB_LABEL: job.name, names.CLASS_LABEL: "latency" if spec.slo else "auto"}
    network = {
        names.ROLES_ANNOTATION: spec.network.roles,
        names.RAILS_ANNOTATION: spec.network.rails,
        names.SEPARATION_ANNOTATION: spec.separation and (spec.separation,),
    }
    annotations = {key: ",".join(map(str, values)) for key, values in network.items() if values}
    template = gated_template(spec.template, labels, annotations)
    for key in network.keys() - annotations.keys():
        template["metadata"]["annotations"].pop(key, None)
    return template


def template_variables(
    template: Json, deployment: Object | None, wanted: tuple[Variable, ...]
) -> tuple[Variable, ...]:
    """The network variables to write into a template, where no webhook adds them to its pods.

    Changing them would replace the pods, so a Deployment keeps those that it has until a new image, label or
    annotation replaces the pods anyway.
    """
    if deployment is None:
        return wanted
    stored = deployment.spec["template"]
    marks = zip(marks_of(template), marks_of(stored), strict=True)
    is_same = _images(template) == _images(stored) and all(new.items() <= old.items() for new, old in marks)
    return given_variables(marks_of(stored)[1]) if is_same else wanted


def _images(template: Json) -> list[object]:
    containers = template["spec"].get("containers")
    return (
        [each.get("image") for each in containers if isinstance(each, dict)]
        if isinstance(containers, list)
        else []
    )


def spec_digest(job: Object) -> str:
    """Of what the user wrote, apart from the counts. An upgrade of the operator does not change it."""
    fields = ("template", "network", "strategy", "minReadySeconds")
    separation = [job.spec["separation"]] if "separation" in job.spec else []
    return digest([*(job.spec.get(field) for field in fields), "slo" in job.spec, *separation])


def surge(strategy: Strategy, replicas: int) -> int:
    """How many more pods a Deployment's rollout may make."""
    if strategy.type == "Recreate":
        return 0
    most = (strategy.rolling_update or RollingUpdate()).max_surge
    count = most if isinstance(most, int) else -(-replicas * int(most.removesuffix("%")) // 100)
    return min(count, replicas)


def deployment(job: Object, spec: InferenceJobSpec, template: Json) -> Json:
    labels = {names.INFERENCE_JOB_LABEL: job.name}
    strategy: Json = {"type": spec.strategy.type}
    if spec.strategy.type == "RollingUpdate":
        # Spelled out, because a defaulted field would not be ours to remove on a change to Recreate.
        strategy["rollingUpdate"] = (spec.strategy.rolling_update or RollingUpdate()).to_json()
    marks = {"labels": labels, "annotations": {names.DIGEST_ANNOTATION: spec_digest(job)}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": owned_metadata(INFERENCE_JOBS, job, job.name) | marks,
        "spec": {
            "replicas": spec.replicas,
            "selector": {"matchLabels": labels},
            "strategy": strategy,
            "minReadySeconds": spec.min_ready_seconds,
            "progressDeadlineSeconds": min(spec.min_ready_seconds + 600, 2**31 - 1),
            "template": template,
        },
    }
