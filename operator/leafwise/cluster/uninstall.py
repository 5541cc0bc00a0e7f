"""Uninstalling: leaving Leafwise for good, with no operator running and no pod restarted."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

from leafwise.api import names
from leafwise.api.base import API_VERSION, Json
from leafwise.api.ref import WorkloadRef
from leafwise.api.training import Phase
from leafwise.cluster.client import Client
from leafwise.cluster.errors import NO_ANSWER, ApiError
from leafwise.cluster.writes import perform
from leafwise.integrations.owned import OwnedGang, Suspendable
from leafwise.integrations.registry import INTEGRATIONS
from leafwise.records.devices.aligning import claim_body
from leafwise.records.devices.claims import ClaimRef, read_pod_claims
from leafwise.records.kueue import KUEUE_WORKLOADS, KueueWorkload
from leafwise.records.objects import Object, controller_of
from leafwise.records.patches import STRATEGIC
from leafwise.records.resources import (
    CLAIM_TEMPLATES,
    DEPLOYMENTS,
    JOBS,
    PODS,
    REPLICA_SETS,
    SERVICES,
    TRAINING_JOBS,
    Resource,
)
from leafwise.workload.actions import CreateClaim
from leafwise.workload.kueue import set_active

_GATE = {"name": names.GATE}
_LIFT = {"spec": {"schedulingGates": [{**_GATE, "$patch": "delete"}]}}
_NOTICE_SECONDS = 30
_OWNED = [kind for kind in INTEGRATIONS if isinstance(kind, OwnedGang)]
_SUSPEND_PATHS = {each: kind.suspend_path for kind in _OWNED for each in kind.resources}
_PARENTS = {each: kind for kind in _OWNED for each in kind.suspended_through}
_WITH_TEMPLATES = (
    DEPLOYMENTS,
    Resource("apps/v1", "DaemonSet", "daemonsets"),
    Resource("batch/v1", "CronJob", "cronjobs"),
    *_SUSPEND_PATHS,
    *_PARENTS,
)


@dataclass
class Outcome:
    detached: list[str] = field(default_factory=list)
    released: list[str] = field(default_factory=list)
    resumed: list[str] = field(default_factory=list)
    still_gated: list[str] = field(default_factory=list)
    """Workloads whose own template carries the gate."""
    never_start: list[str] = field(default_factory=list)
    """TrainingJobs that have no pods."""
    still_starting: list[str] = field(default_factory=list)
    """TrainingJobs whose Job has yet to make some pods, which will be gated."""
    failures: list[str] = field(default_factory=list)


class Uninstall:
    def __init__(self, client: Client, namespace: str, *, dry_run: bool) -> None:
        self._client = client
        self._namespace = namespace
        self._dry_run = dry_run
        self._outcome = Outcome()

    def run(self) -> Outcome:
        """Templates come before pods, so that no newly gated pod is missed."""
        generated = {JOBS: names.TRAINING_JOB_LABEL, SERVICES: names.TRAINING_JOB_LABEL}
        for resource, label in (generated | {DEPLOYMENTS: names.INFERENCE_JOB_LABEL}).items():
            for raw in self._list(resource, label):
                self._attempt(resource, raw, self._detach)
        for resource in _WITH_TEMPLATES:
            for raw in self._list(resource):
                self._attempt(resource, raw, self._inspect)
        for raw in self._list(KUEUE_WORKLOADS):
            self._attempt(KUEUE_WORKLOADS, raw, self._activate)
        pods = Counter[str]()
        for raw in self._list(PODS):
            owner = controller_of(raw["metadata"])
            pods[owner.uid if owner else ""] += 1
            if _GATE in raw["spec"].get("schedulingGates", ()):
                self._attempt(PODS, raw, self._ungate)
        self._note_unstarted(pods)
        return self._outcome

    def _note_unstarted(self, pods: Counter[str]) -> None:
        """`pods` are counted by their owner's uid. A job's status may be behind, so its Job is asked."""
        missing = {}
        for made in map(Object.read, self._list(JOBS, names.TRAINING_JOB_LABEL)):
            owner = Suspendable(JOBS, made, ("suspend",))
            if not owner.is_suspended:
                key = (made.namespace, made.labels[names.TRAINING_JOB_LABEL])
                is_short = max(pods[made.uid], made.status.get("succeeded", 0)) < made.spec.get(
                    "completions", 1
                )
                missing[key] = is_short and not owner.has_ended
        for job in map(Object.read, self._list(TRAINING_JOBS)):
            name = WorkloadRef(TRAINING_JOBS.kind, *job.key)
            if job.status.get("phase") in (Phase.RUNNING, Phase.SUCCEEDED, Phase.FAILED):
                continue
            if job.key not in missing:
                self._outcome.never_start.append(name)
            elif missing[job.key]:
                self._outcome.still_starting.append(name)

    def _attempt(self, resource: Resource, raw: Json, action: Callable[[Resource, Json, str], None]) -> None:
        name = WorkloadRef(resource.kind, *Object.read(raw).key)
        try:
            action(resource, raw, name)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                self._outcome.failures.append(f"{name}: {error}")

    def _detach(self, resource: Resource, raw: Json, name: str) -> None:
        if resource is DEPLOYMENTS and _has_gate(raw["spec"]):
            self._ungate_deployment(raw)
        owners = [
            each for each in raw["metadata"].get("ownerReferences", ()) if each["apiVersion"] == API_VERSION
        ]
        if owners:
            removals = [{"uid": each["uid"], "$patch": "delete"} for each in owners]
            self._patch(resource, raw, {"metadata": {"ownerReferences": removals}})
            self._outcome.detached.append(name)

    def _ungate_deployment(self, raw: Json) -> None:
        """Its ReplicaSets get the same edit while it is paused, so it sees nothing to roll out."""
        deployment = Object.read(raw)
        try:
            self._patch_until_noticed(DEPLOYMENTS, raw, {"spec": {"paused": True}})
            selector = f"{names.INFERENCE_JOB_LABEL}={deployment.name}"
            for replica_set in self._list(REPLICA_SETS, selector, deployment.namespace):
                self._patch_until_noticed(REPLICA_SETS, replica_set, {"spec": {"template": _LIFT}})
            self._patch(DEPLOYMENTS, raw, {"spec": {"template": _LIFT}})
        finally:
            self._patch(DEPLOYMENTS, raw, {"spec": {"paused": False}})

    def _inspect(self, resource: Resource, raw: Json, name: str) -> None:
        owner = Suspendable(resource, Object.read(raw), _SUSPEND_PATHS.get(resource, ()))
        if resource in _PARENTS:
            owner = _PARENTS[resource].parent_flag(resource, owner.object, None)
        if owner.by_us:
            if not self._dry_run:
                perform(self._client, owner.set(suspended=False, marked=False))
            self._outcome.resumed.append(name)
        # What Leafwise generated is dealt with: a TrainingJob's Job never replaces a pod.
        generated = {names.TRAINING_JOB_LABEL, names.INFERENCE_JOB_LABEL} & owner.object.labels.keys()
        if _has_gate(owner.object.spec) and not (generated or owner.has_ended):
            self._outcome.still_gated.append(name)

    def _activate(self, resource: Resource, raw: Json, name: str) -> None:
        workload = KueueWorkload.read(raw)
        if workload.is_wanted and not workload.active:
            if not self._dry_run:
                perform(self._client, set_active(workload, active=True))
            self._outcome.resumed.append(name)

    def _ungate(self, resource: Resource, raw: Json, name: str) -> None:
        for ref in read_pod_claims(raw).deferred:
            self._make_claim(Object.read(raw), ref)
        self._patch(resource, raw, _LIFT)
        self._outcome.released.append(name)

    def _make_claim(self, pod: Object, ref: ClaimRef) -> None:
        """A pod with `align-devices` waits for a claim of ours. It gets its template's as it is."""
        template = self._client.get(CLAIM_TEMPLATES, pod.namespace, ref.template)
        if template is None:
            raise ApiError(NO_ANSWER, f"its ResourceClaimTemplate {ref.template} is gone")
        if not self._dry_run:
            perform(self._client, CreateClaim(claim_body(pod, ref.claim, template["spec"], {})))

    def _patch(self, resource: Resource, raw: Json, patch: Json) -> None:
        if not self._dry_run:
            self._client.patch(resource, *Object.read(raw).key, patch, STRATEGIC)

    def _patch_until_noticed(self, resource: Resource, raw: Json, patch: Json) -> None:
        """The controllers watch each kind by itself, and could otherwise see the edits in another order."""
        self._patch(resource, raw, patch)
        gives_up_at = time.monotonic() + _NOTICE_SECONDS
        while not self._dry_run and (now := self._client.get(resource, *Object.read(raw).key)):
            if now["status"].get("observedGeneration") == now["metadata"]["generation"]:
                return
            if time.monotonic() > gives_up_at:
                raise ApiError(NO_ANSWER, "its controller does not answer")
            time.sleep(0.05)

    def _list(self, resource: Resource, labels: str = "", namespace: str = "") -> Iterator[Json]:
        try:
            for page in self._client.pages(resource, namespace or self._namespace, labels):
                yield from page["items"]
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # That only means that its CRD is not installed.
                raise


def _has_gate(value: object) -> bool:
    if isinstance(value, dict):
        return _GATE in (value.get("schedulingGates") or ()) or any(map(_has_gate, value.values()))
    return isinstance(value, list) and any(map(_has_gate, value))
