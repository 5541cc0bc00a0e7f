"""Keeps each InferenceJob's Deployment, and puts its pods and its room before the planner."""

from dataclasses import dataclass
from functools import partial

from leafwise.api import names
from leafwise.api.inference import InferenceJobSpec
from leafwise.cluster.client import APPLY, ApiError
from leafwise.controllers.context import Context, Requests
from leafwise.controllers.inference.status import class_of, status_of
from leafwise.controllers.own_kinds import OwnKind
from leafwise.controllers.previews import OVER_QUOTA, Preview, Previews, Refusal, refusal
from leafwise.controllers.replicas import Replicas
from leafwise.integrations import inference_manifests as manifests
from leafwise.placement.demands import Eviction, PendingReason, SchedulingResult, Service
from leafwise.placement.fit.requirements import PodRequirements
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.objects import Key, Object
from leafwise.records.resources import DEPLOYMENTS, INFERENCE_JOBS

_RETRY_SECONDS = 5


@dataclass(kw_only=True)
class _Tracked:
    job: Object
    spec: InferenceJobSpec
    replicas: Replicas | None = None
    refusal: PendingReason | None = None
    """Of its template, by the policy or the API server."""
    obstacle: PendingReason | None = None
    """To writing its Deployment, or to that making any pod."""
    spare: int = 0


class InferenceJobs(OwnKind[_Tracked]):
    def __init__(self, context: Context) -> None:
        cache = context.cache
        super().__init__(context, cache.inference_jobs, names.INFERENCE_JOB_LABEL, cache.deployments)
        self._previews = Previews(context, gated_by_webhook=context.settings.webhook)
        cache.deployments.on_change(lambda deployment: self._queue.add(deployment.key))
        cache.pods.on_change(lambda pod: self._queue.add(key) if (key := self._job_of(pod)) else None)

    def reconcile(self, *, act: bool) -> None:
        now = self._context.clock()

        def step(key: Key) -> None:
            with self._queue.retrying(key, self._work_of(key), now):
                if (tracked := self._observe(key)) and act:
                    self._act(tracked)

        self._context.client.turns.each(self._queue.take(now), step)

    def request(self, requests: Requests) -> None:
        for ref, tracked in self._tracked.items():
            if tracked.refusal:
                requests.held_back[ref] = tracked.refusal
            requests.services += self._services(tracked)

    def carry_out(self, plan: SchedulingResult) -> bool:
        owners = {service.ref: each for each in self._tracked.values() for service in self._services(each)}
        for ref in self._waits.update(plan, owners):
            if ref in owners:
                self._untold.add(owners[ref].job.key)
        for ref, tracked in self._tracked.items():
            if tracked.replicas and tracked.replicas.release(plan):
                self._queue.add(tracked.job.key)
            if tracked.spare != plan.reserved_capacity.get(ref, 0):
                tracked.spare = plan.reserved_capacity.get(ref, 0)
                self._untold.add(tracked.job.key)
        return True

    def evict(self, ref: str, eviction: Eviction) -> None:
        """Replicas are never evicted."""

    def report(self) -> None:
        context, now = self._context, self._context.clock()
        for key in self._untold.take(now):
            if (tracked := self._tracked.get(self._work_of(key))) is None:
                continue
            with self._untold.retrying(key, self._work_of(key), now):
                waits = (self._waits.get(service.ref) for service in self._services(tracked))
                wait = tracked.refusal or tracked.obstacle or next(filter(None, waits), None)
                job, pods = tracked.job, list(self._pods[key])
                status = status_of(
                    context, job, tracked.spec, self._deployment(job), pods, wait, tracked.spare
                )
                context.reporter.status(context.cache.inference_jobs, job, status, self._untold)

    def _services(self, tracked: _Tracked) -> list[Service]:
        refuses, namespace = self._context.refuses, tracked.job.namespace
        services = tracked.replicas.services if tracked.replicas else ()
        if tracked.obstacle and not (tracked.replicas and tracked.replicas.pods):
            return []  # No room is kept for pods that cannot be made.
        return [service for service in services if not refuses(namespace, service.traffic_class)]

    def _deployment(self, job: Object) -> Object | None:
        found = self._context.cache.deployments.get(job.key)
        return found if found and job.owns(found) else None

    def _observe(self, key: Key) -> _Tracked | None:
        context, ref = self._context, self._work_of(key)
        job, old = context.cache.inference_jobs.get(key), self._tracked.pop(ref, None)
        if old and (job is None or job.uid != old.job.uid):
            self._previews.forget(old.job.uid)
            old = None
        if job is None or job.deleting:
            return None
        spec = (
            old.spec
            if old and old.job.generation == job.generation
            else InferenceJobSpec.model_validate(job.spec)
        )
        tracked = self._tracked[ref] = _Tracked(job=job, spec=spec, spare=old.spare if old else 0)
        self._untold.add(key)
        pods, traffic_class = list(self._pods[key]), class_of(spec)
        preview = self._previews.of(job, manifests.replica_template(job, spec))
        if isinstance(preview, Refusal):
            self._queue.add(key, preview.retry_at)
            # A full quota stops one more pod, and must not stop a scale-down or a rollout that frees some.
            tracked.refusal = None if preview.wait.reason == OVER_QUOTA else preview.wait
        tracked.refusal = tracked.refusal or context.refuses(job.namespace, traffic_class)
        known = preview if isinstance(preview, Preview) else None
        last = old.replicas.main if old and old.replicas else None
        keeps_room = bool(spec.slo and (known or (last and last.requirements.requests)))
        wanted = Service(
            ref=ref,
            traffic_class=traffic_class,
            use=NetworkUse.of(spec.network, traffic_class),
            priority=known.priority if known else last.priority if last else 0,
            created=job.created,
            requirements=self._previews.requirements(ref, job, known)
            if known
            else last.requirements
            if last
            else PodRequirements(()),
            replicas=spec.replicas if keeps_room or not spec.slo else 0,
            surge=manifests.surge(spec) if keeps_room else 0,
            reserved=spec.reserved_replicas if keeps_room else 0,
            min_groups=spec.min_leaf_groups,
        )
        tracked.replicas = Replicas(context, pods, wanted)
        return tracked

    def _act(self, tracked: _Tracked) -> None:
        job, context = tracked.job, self._context
        self._remove_leftovers(job)
        try:
            tracked.obstacle = self._write_deployment(tracked)
        except ApiError as error:
            if not error.refused:
                raise
            tracked.obstacle = PendingReason("CreationRefused", f"Its Deployment was refused: {error}")
        if tracked.obstacle:
            self._queue.add(job.key, context.clock() + _RETRY_SECONDS)
        if tracked.replicas:
            again = partial(self._queue.add, job.key)
            announce = partial(context.reporter.event, INFERENCE_JOBS, job, "NodeTaken", warning=True)
            tracked.replicas.replace_hopeless(lambda pod, news: announce(news), again)
            if tracked.spec.slo:
                tracked.replicas.steer_scale_down(again)

    def _write_deployment(self, tracked: _Tracked) -> PendingReason | None:
        job, spec = tracked.job, tracked.spec
        client, store = self._context.client, self._context.cache.deployments
        current = self._deployment(job)
        if current is None and (raw := client.get(DEPLOYMENTS, *job.key)) and not job.owns(Object.read(raw)):
            owner = Object.read(raw).owner
            if owner and (owner.kind, owner.name) == (INFERENCE_JOBS.kind, job.name):
                return PendingReason(
                    "PodsTerminating", "The Deployment of an earlier job of this name is still there."
                )
            return PendingReason(
                "NameTaken", f"A Deployment named {job.name} exists already, and is not its own."
            )
        outdated = current is None or current.annotations.get(
            names.DIGEST_ANNOTATION
        ) != manifests.spec_digest(job)
        if outdated and not tracked.refusal:
            template = self._previews.as_written(job, manifests.replica_template(job, spec))
            store.accept(
                client.patch(DEPLOYMENTS, *job.key, manifests.deployment(job, spec, template), APPLY)
            )
        elif current and current.spec.get("replicas") != spec.replicas:
            patch = {"metadata": {"uid": current.uid}, "spec": {"replicas": spec.replicas}}
            store.accept(client.patch(DEPLOYMENTS, *job.key, patch))
        return _why_no_pods(current) if current and not any(self._pods[job.key]) else None


def _why_no_pods(deployment: Object) -> PendingReason | None:
    if deployment.holds("ReplicaFailure"):
        return refusal(deployment.condition("ReplicaFailure").get("message", ""))
    if (progress := deployment.condition("Progressing")).get("reason") == "ReplicaSetCreateError":
        return PendingReason("CreationRefused", f"Its ReplicaSet was refused: {progress.get('message')}")
    return None
