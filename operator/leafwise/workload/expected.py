"""What a pod will ask of its node, where the pod alone cannot tell: its template, and its volumes."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.reasons import Reason
from leafwise.api.ref import WorkloadRef
from leafwise.placement.fit.requirements import (
    AffinityTerm,
    PodRequirements,
    Requirement,
    Toleration,
    within_terms,
)
from leafwise.placement.result import PendingReason
from leafwise.records.devices.aligning import asks_to_align, deferred_claims
from leafwise.records.devices.claims import read_pod_claims
from leafwise.records.objects import digest
from leafwise.records.requirements import full_requirements, volume_claims
from leafwise.records.resources import TRAINING_JOBS
from leafwise.records.variables import Environment, Environments, read_environments, with_variables
from leafwise.workload.lookups import DryRun, ExpectedPod, ReadVolume
from leafwise.workload.model import Unconfirmed
from leafwise.workload.surroundings import Surroundings
from leafwise.workload.templates import marks_of

BAD_INPUT = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What Python raises on JSON of the wrong shape, which the API server stores wherever a schema is open."""

_VOLUME_SECONDS = 30
_NO_DRY_RUN = PendingReason(
    Reason.CHECKING, "A dry run of one pod has no answer yet. Is an admission webhook slow?"
)


class Expectation(NamedTuple):
    """The best that is known of the pods of one template."""

    pod: ExpectedPod | None
    """From the last good dry run, or else from the template. None if that cannot be read."""
    refusal: PendingReason | None = None
    unconfirmed: Unconfirmed | None = None


def expect_pod(
    around: Surroundings, ref: WorkloadRef, template: Json, attempt: Hashable = None
) -> Expectation:
    """A change of `attempt` repeats the dry run."""
    # The template is kept with its query, so that no other object can take its id.
    query = around.memo.get((DryRun, id(template), bool(attempt)), lambda: _query(ref, template, attempt))
    answer = around.lookups.ask(query, (around.cluster.admission_version(ref.namespace), attempt))
    unconfirmed = None
    if not answer.current:
        unconfirmed = Unconfirmed(answer.failure or _NO_DRY_RUN, answer.pending_since)
    if isinstance(answer.value, ExpectedPod):
        return Expectation(_with_claims(around, ref.namespace, answer.value), None, unconfirmed)
    return Expectation(as_stated(around, ref.namespace, template, query.digest), answer.value, unconfirmed)


def as_stated(
    around: Surroundings, namespace: str, template: Json, known_digest: str = ""
) -> ExpectedPod | None:
    """The pod of a template with no dry run, or None if that cannot be read."""
    key = (ExpectedPod, known_digest or digest(template), around.cluster.admission_version(namespace))
    pod = around.memo.get(key, lambda: _from_template(around, namespace, template))
    return pod and _with_claims(around, namespace, pod)


def _with_claims(around: Surroundings, namespace: str, pod: ExpectedPod) -> ExpectedPod:
    if not pod.claims.refs:
        return pod
    requirements = around.cluster.claim_resolver.of_template(namespace, pod.claims, pod.requirements)
    # The pod is kept with the result, so that no other object can take its id.
    return around.memo.get((id(pod), requirements), lambda: (pod, replace(pod, requirements=requirements)))[1]


def _query(ref: WorkloadRef, template: Json, attempt: Hashable) -> DryRun:
    """TrainingJobs that differ only in their names share the dry run of their first attempt.

    Not so where a pod has constraints, which may select by that name.
    """
    labels, annotations = marks_of(template)
    spec = template.get("spec")
    is_generated = ref.kind == TRAINING_JOBS.kind and isinstance(spec, dict)
    if attempt or not (spec and is_generated) or spec.keys() & {"affinity", "topologySpreadConstraints"}:
        return DryRun(ref.namespace, ref.name, digest(template), template)
    nameless = [labels | {names.TRAINING_JOB_LABEL: ""}, annotations, spec | {"subdomain": ""}]
    return DryRun(ref.namespace, "trainingjob", digest(nameless), template, is_shared=True)


def _from_template(around: Surroundings, namespace: str, template: Json) -> ExpectedPod | None:
    """The template with what admission adds on most clusters: a priority, and a toleration for each extended
    resource. Its claims are deferred as our own webhook would defer them."""
    try:
        metadata = {**(template.get("metadata") or {}), "namespace": namespace}
        requirements = full_requirements(
            template | {"metadata": metadata}, around.cluster.settings.accelerators
        )
        tolerations = [
            Toleration(name, "Exists", "", "NoSchedule") for name, _ in requirements.requests if "/" in name
        ]
        requirements = requirements._replace(tolerations=(*requirements.tolerations, *tolerations))
        # Whatever is read from the pod later must fail here, if at all.
        spec = template["spec"]
        if around.cluster.settings.webhook and asks_to_align(marks_of(template)[1]):
            spec = spec | {
                "resourceClaims": deferred_claims(spec.get("resourceClaims") or (), lambda: "0" * 12)
            }
        claims = read_pod_claims(template | {"spec": spec})
        hash((requirements, claims, volume_claims(template["spec"])))
        priority = around.cluster.priority_of(template["spec"].get("priorityClassName"))
        return ExpectedPod(template["spec"] | {"priority": priority}, requirements, claims)
    except BAD_INPUT:
        return None


def expected_environments(
    around: Surroundings, template: Json, pod: ExpectedPod, *, hooked: bool
) -> Environments:
    """Those of the next pod of a template. When the pod is `hooked`, it will pass the webhook, which adds the
    variables of today's policy and not those of the day of the dry run."""
    variables = around.cluster.variables if hooked else ()

    def read() -> tuple[ExpectedPod, Environments]:
        try:
            return pod, read_environments(with_variables(template | {"spec": pod.spec}, variables)["spec"])
        except BAD_INPUT:
            return pod, (Environment(),)

    # The pod is kept with the result, so that no other object can take its id.
    return around.memo.get((Environment, id(pod), variables), read)[1]


def within_reach(
    around: Surroundings, ref: WorkloadRef, requirements: PodRequirements, volume_claims: Iterable[str]
) -> tuple[PodRequirements, Unconfirmed | None]:
    """The requirements, narrowed to the nodes that can reach these volumes and have not refused the pod."""
    unconfirmed = None
    for claim in volume_claims:
        answer = around.lookups.ask(ReadVolume(ref.namespace, claim), max_age=_VOLUME_SECONDS)
        requirements = within_terms(requirements, answer.value)
        if not answer.known:
            waiting = PendingReason(
                Reason.CHECKING, f"The volume of its claim {claim} has not been read yet."
            )
            unconfirmed = Unconfirmed(answer.failure or waiting, answer.pending_since)
    avoided = around.cluster.avoided_by(ref)
    if avoided:
        elsewhere = Requirement("metadata.name", "NotIn", tuple(sorted(avoided)))
        requirements = within_terms(requirements, (AffinityTerm(names=(elsewhere,)),))
    return requirements, unconfirmed
