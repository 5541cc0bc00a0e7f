"""InferenceJob: a Deployment whose gated pods are placed one by one."""

from collections.abc import Collection
from dataclasses import replace

from leafwise.api import names
from leafwise.api.base import Json, Model
from leafwise.api.inference import InferenceJobSpec
from leafwise.api.network import TrafficClass
from leafwise.api.reasons import Reason
from leafwise.integrations import inference_manifests as manifests
from leafwise.integrations.base import OwnKind, Source
from leafwise.integrations.inference_status import inference_status
from leafwise.integrations.own_kinds import TOO_DEEP, colocate_of, leftovers, with_variables_if_valid
from leafwise.placement.result import PendingReason
from leafwise.records.objects import Object
from leafwise.records.resources import DEPLOYMENTS, INFERENCE_JOBS
from leafwise.records.variables import Variable
from leafwise.workload.actions import ApplyOwned, Patch, Request
from leafwise.workload.assessment import Assessment
from leafwise.workload.conditions import Findings
from leafwise.workload.demand import SLOW_SECONDS
from leafwise.workload.expected import Expectation, expect_pod
from leafwise.workload.lookups import refusal_of_replicas
from leafwise.workload.model import Options, Replicas, Subject, Workload
from leafwise.workload.templates import without_gate


class InferenceJob(OwnKind):
    kind = "InferenceJob"
    resources = (INFERENCE_JOBS,)
    label = names.INFERENCE_JOB_LABEL
    pod_owner = "ReplicaSet"

    def read(self, source: Source) -> Workload | None:
        job = self.find(source)
        if job is None:
            return None
        around, subject = source.around, Subject(INFERENCE_JOBS, job)
        has_webhook = around.cluster.settings.webhook
        spec, plain = around.memo.get((job.uid, job.generation), lambda: _parse(job))
        deployment = next(filter(job.owns, around.cluster.made_for(DEPLOYMENTS, source.ref)), None)
        variables = manifests.template_variables(plain, deployment, around.cluster.variables)
        gated, template = around.memo.get(
            (job.uid, job.generation, variables), lambda: _templates(plain, variables, has_webhook)
        )
        applied = deployment.annotations.get(names.DIGEST_ANNOTATION) if deployment else None
        is_outdated = job.too_deep or applied != manifests.spec_digest(job)

        expected = Expectation(None, TOO_DEEP) if job.too_deep else expect_pod(around, source.ref, template)
        unconfirmed = expected.unconfirmed if is_outdated else None
        # A full quota stops one more pod, and must not stop a scale-down or a rollout that frees some.
        is_refused = expected.refusal is not None and expected.refusal.reason is not Reason.QUOTA_EXCEEDED
        traffic_class = TrafficClass.LATENCY if spec.slo else TrafficClass.LIGHT
        refusal = (
            expected.refusal if is_refused else around.cluster.rules.forbids(job.namespace, traffic_class)
        )

        upkeep: list[Request] = list(leftovers(source, subject, DEPLOYMENTS))
        if is_outdated and not (refusal or unconfirmed):
            body = manifests.deployment(job, spec, _as_written(plain, gated, expected, has_webhook))
            upkeep.append(ApplyOwned(DEPLOYMENTS, body, is_new=deployment is None))
        elif deployment and deployment.spec.get("replicas") != spec.replicas:
            scale = {"metadata": {"uid": deployment.uid}, "spec": {"replicas": spec.replicas}}
            upkeep.append(Patch(DEPLOYMENTS, job.key, scale))

        obstacle = source.memory.refusal if is_outdated or upkeep else None
        if unconfirmed and around.now >= unconfirmed.since + SLOW_SECONDS:
            obstacle = unconfirmed.reason
        no_pods = _why_no_pods(deployment) if deployment and not source.pods else None
        # Capacity is reserved for the pods that can be made. While a new template is stopped, those are the
        # Deployment's.
        next_pod: Json | None = template
        if no_pods or is_refused or obstacle:
            next_pod = deployment.spec["template"] if deployment and not no_pods else None
        options = Options(
            stated_class="latency" if spec.slo else "auto",
            network=spec.network,
            separation=spec.separation,
            colocate=colocate_of(spec.template),
            slo=spec.slo,
            reserved_replicas=spec.reserved_replicas,
            reserve_ahead=spec.reserve_ahead,
            min_leaf_groups=spec.min_leaf_groups,
        )
        return Workload(
            ref=source.ref,
            created=job.created,
            subject=subject,
            options=options,
            pods=source.pods,
            replicas=_replicas(job, spec, next_pod),
            problem=refusal or obstacle or no_pods,
            unconfirmed=unconfirmed,
            is_what_if=bool(source.what_if),
            upkeep=upkeep,
        )

    def unreadable(self, source: Source, problem: PendingReason) -> Workload:
        job = self.find(source)
        subject = Subject(INFERENCE_JOBS, job) if job else None
        return replace(super().unreadable(source, problem), subject=subject, replicas=Replicas())

    def status(self, assessment: Assessment, findings: Findings, now: float) -> Model | None:
        return inference_status(assessment.seen, findings, now)


def _parse(job: Object) -> tuple[InferenceJobSpec, Json]:
    spec = InferenceJobSpec.model_validate(job.spec)
    return spec, manifests.replica_template(job, spec)


def _templates(plain: Json, variables: Collection[Variable], has_webhook: bool) -> tuple[Json, Json]:
    """The template that needs no webhook, and the one to try. With a webhook the gate is left out of that, to
    see whether the webhook adds it."""
    gated = with_variables_if_valid(plain, variables)
    return gated, without_gate(gated) if has_webhook else gated


def _replicas(job: Object, spec: InferenceJobSpec, template: Json | None) -> Replicas:
    """Only a service with an SLO has capacity reserved."""
    replicas = Replicas(template, spec.replicas, min_groups=spec.min_leaf_groups)
    if not spec.slo:
        return replicas
    return replicas._replace(
        surge=manifests.surge(spec.strategy, spec.replicas),
        reserved=spec.reserved_replicas,
        steers_scale_down=True,
        history=(job.status.get("forecast") or {}).get("history", ""),
    )


def _as_written(plain: Json, gated: Json, expected: Expectation, has_webhook: bool) -> Json:
    """The Deployment's template. Where the webhook was seen to add the gate it goes without, so that replicas
    can be replaced while no operator runs."""
    gates = expected.pod.spec.get("schedulingGates", ()) if expected.pod else ()
    return without_gate(plain) if has_webhook and {"name": names.GATE} in gates else gated


def _why_no_pods(deployment: Object) -> PendingReason | None:
    refusal = refusal_of_replicas(deployment)
    if refusal:
        return refusal
    progress = deployment.condition("Progressing")
    if progress.get("reason") == "ReplicaSetCreateError":
        return PendingReason(
            Reason.CREATION_REFUSED, f"Its ReplicaSet was refused: {progress.get('message')}"
        )
    return None
