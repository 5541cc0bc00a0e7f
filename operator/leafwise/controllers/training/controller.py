"""Puts TrainingJobs before the planner, and carries its decisions out."""

from dataclasses import dataclass

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.placement import GangState
from leafwise.api.training import TrainingJobSpec
from leafwise.controllers.context import Context, Requests
from leafwise.controllers.endings import EVICTIONS, SPARED_SECONDS, Ending
from leafwise.controllers.own_kinds import OwnKind
from leafwise.controllers.placements import STARTING, Placement, Placements
from leafwise.controllers.predictions import Sender
from leafwise.controllers.previews import Preview, Previews, Refusal
from leafwise.controllers.training.demand import reserved_claims, running_gang, sender_of, waiting_gang
from leafwise.controllers.training.lifecycle import Lifecycle, is_final
from leafwise.controllers.training.records import Records
from leafwise.controllers.training.status import status_of
from leafwise.controllers.training.view import JobView
from leafwise.integrations.training_manifests import worker_template
from leafwise.placement.demands import Eviction, Gang, PendingReason, QuotaItem, Running, SchedulingResult
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object, timestamp
from leafwise.records.pods import Pod, is_routine
from leafwise.records.resources import TRAINING_JOBS
from leafwise.records.store import Index

_MOST_STEPS = 4
_FINISHING_SECONDS = 3
_SECONDS_PER_POD = 0.002


@dataclass(kw_only=True)
class _Tracked:
    job: Object
    spec: TrainingJobSpec
    template: Json
    gang: Gang | None = None
    """While it is before the planner."""
    wait: PendingReason | None = None
    """While it waits for something that is none of the planner's business."""
    running: Running | None = None
    sender: Sender | None = None
    unbilled: tuple[tuple[QuotaItem, int], ...] = ()
    spared_until: float = 0
    finishing_since: float | None = None


class TrainingJobs(OwnKind[_Tracked]):
    def __init__(self, context: Context) -> None:
        cache = context.cache
        made = (cache.jobs, cache.services, cache.placements)
        super().__init__(context, cache.training_jobs, names.TRAINING_JOB_LABEL, *made)
        self._previews = Previews(context)
        self._placements = Placements(context)
        self._records = Records(context, self._placements)
        self._lifecycle = Lifecycle(context, self._placements, lambda job, at: self._queue.add(job.key, at))
        # By namespace too, since anyone can name a foreign job as the owner of their own Job.
        self._batch_jobs = Index(cache.jobs, lambda job: job.owner and (job.namespace, job.owner.uid))
        cache.pods.listen(self._pod_changed)
        cache.jobs.on_change(self._labelled_changed)
        cache.services.on_change(self._labelled_changed)
        cache.placements.on_change(self._owned_changed)
        cache.nodes.listen(self._node_changed)
        cache.quotas.listen(self._limit_changed)
        cache.budgets.listen(self._limit_changed)

    def reconcile(self, *, act: bool) -> None:
        """Every job is observed before any acts, so that each sees the others' reservations."""
        keys = self._queue.take(self._context.clock())
        self._context.client.turns.each(keys, self._observe)
        for key in self._write_each(keys if act else (), self._act):
            self._queue.add(key)

    def request(self, requests: Requests) -> None:
        now = self._context.clock()
        for ref, tracked in self._tracked.items():
            if tracked.wait:
                requests.held_back[ref] = tracked.wait
            if tracked.sender:
                requests.senders.append(tracked.sender)
            if tracked.gang:
                requests.gangs.append(tracked.gang)
            elif tracked.running and tracked.spared_until <= now:
                requests.running.append(tracked.running)
            elif tracked.unbilled:
                requests.unbilled.update(dict(tracked.unbilled))

    def carry_out(self, plan: SchedulingResult) -> bool:
        for ref in self._waits.update(plan, self._tracked):
            if ref in self._tracked:
                self._untold.add(self._tracked[ref].job.key)

        def write(tracked: _Tracked) -> None:
            # If the write fails, it stays out of the plan until it is observed again.
            gang, tracked.gang = tracked.gang, None
            assert gang is not None
            if gang.ref in plan.starts:
                self._records.admit(self._view(tracked), gang, plan.starts[gang.ref])
            else:
                self._records.write(self._view(tracked), gang, nodes=plan.nominations.get(gang.ref, ()))
            self._observe(tracked.job.key)

        decided = [
            (t.gang.queue_order, t.job.key)
            for t in self._tracked.values()
            if t.gang and plan.has_news_for(t.gang)
        ]
        return not self._write_each((key for _, key in sorted(decided)), write)

    def evict(self, ref: str, eviction: Eviction) -> None:
        """The first eviction comes before the record of it: if it is refused, nothing has happened."""
        if (tracked := self._tracked.get(ref)) is None:
            return
        view = self._view(tracked)
        first = next((pod for pod in view.pods if pod.active), None)
        if first is None or view.placement is None:
            return
        with self._queue.retrying(tracked.job.key, ref, view.now):
            tracked.spared_until = view.now + SPARED_SECONDS
            self._queue.add(tracked.job.key, tracked.spared_until)
            if not self._context.releaser.evict(first):
                return
            message = EVICTIONS[eviction.reason].format(eviction.for_ref)
            self._lifecycle.abort(view, view.placement, Ending(eviction.reason, message))
            tracked.spared_until = 0
            self._observe(tracked.job.key)

    def report(self) -> None:
        context, now = self._context, self._context.clock()
        for key in self._untold.take(now):
            tracked = self._tracked.get(self._work_of(key))
            if tracked is None or context.reporter.is_writing(tracked.job):
                continue
            with self._untold.retrying(key, self._work_of(key), now):
                view = self._view(tracked)
                wait = tracked.wait or (self._waits.get(view.ref) if tracked.gang else None)
                waiting_as = tracked.gang.traffic_class if tracked.gang else None
                if not view.ended and (status := status_of(context, view, wait, waiting_as)):
                    context.reporter.status(context.cache.training_jobs, view.job, status, self._untold)

    def _view(self, tracked: _Tracked) -> JobView:
        job = tracked.job
        return JobView(
            job=job,
            spec=tracked.spec,
            placement=self._placements.get(job.key, job),
            batch_jobs=list(self._batch_jobs[job.namespace, job.uid]),
            all_pods=list(self._pods[job.key]),
            now=self._context.clock(),
        )

    def _act(self, tracked: _Tracked) -> None:
        self._remove_leftovers(tracked.job)
        for _ in range(_MOST_STEPS):
            view = self._view(tracked)
            try:
                if view.placement is None and view.batch_job and not view.ended:
                    self._records.restore(view)
                self._lifecycle.step(view)
            finally:
                changed = self._placements.get(view.job.key, view.job) is not view.placement
                if changed and view.state in (*STARTING, None):
                    self._forget_preview_if_wrong(tracked)
                if changed or view.state is GangState.RELEASING:
                    self._observe(view.job.key)
            if not changed:
                return

    def _forget_preview_if_wrong(self, tracked: _Tracked) -> None:
        """What stopped it from starting may be a LimitRange or a webhook that came after the dry run."""
        if self._view(tracked).state is GangState.ABORTING:
            self._previews.forget(tracked.job.uid)

    def _observe(self, key: Key) -> None:
        """Works out the job's demand and reservation from the caches. It writes nothing."""
        job, ref = self._context.cache.training_jobs.get(key), self._work_of(key)
        old = self._tracked.get(ref)
        if old and (job is None or job.deleting or job.uid != old.job.uid):
            self._context.ledger.cluster_state.set_allocations(old.job.uid, ())
            self._previews.forget(old.job.uid)
            self._waits.forget(ref)
            del self._tracked[ref]
            old = None
        if job is None or job.deleting:
            return
        with self._queue.retrying(key, ref, self._context.clock()):
            if old:
                old.gang = old.running = None
            same = old and old.job.generation == job.generation
            spec = old.spec if old and same else TrainingJobSpec.model_validate(job.spec)
            template = old.template if old and same else worker_template(job, spec)
            tracked = self._tracked[ref] = _Tracked(job=job, spec=spec, template=template)
            if old:
                tracked.spared_until, tracked.finishing_since = old.spared_until, old.finishing_since
            view = self._view(tracked)
            self._work_out(tracked, view)
            self._untold.add(key, _when_to_tell(view))
            tracked.sender = sender_of(self._context, view)

    def _work_out(self, tracked: _Tracked, view: JobView) -> None:
        context, placement = self._context, view.placement
        if placement and view.state in STARTING:
            self._reserve(tracked, view)
            return
        context.ledger.cluster_state.set_allocations(view.job.uid, ())
        if placement and view.state is GangState.BOUND:
            self._hold_finished_ranks(tracked, view, placement)
            tracked.running = running_gang(context, view, placement)
            if tracked.spared_until > view.now:
                self._queue.add(view.job.key, tracked.spared_until)
            return
        for pod in view.lingering if view.state is GangState.ABORTING else ():
            context.ledger.expect_to_leave(pod)
        if view.lingering:
            self._queue.add(view.job.key, min(pod.stuck_at for pod in view.lingering))
        unaccounted = placement is None and view.batch_job is not None
        if view.ended or view.spec.suspend or view.state is GangState.ENDED or is_final(view) or unaccounted:
            return
        if refusal := self._placements.refusal(view.job.key):
            tracked.wait = refusal.wait
            self._queue.add(view.job.key, refusal.retry_at)
        elif orphan := self._orphan(view):
            text = f"Job {orphan} has no owner, and runs pods under its name. Delete that Job first."
            tracked.wait = PendingReason("NameTaken", text)
        elif placement and view.now < placement.retry_at:
            tracked.wait = PendingReason(
                placement.spec.reason, f"{placement.spec.message} Next try: {timestamp(placement.retry_at)}."
            )
            self._queue.add(view.job.key, placement.retry_at)
        elif isinstance(preview := self._previews.of(view.job, tracked.template), Refusal):
            tracked.wait = preview.wait
            self._queue.add(view.job.key, preview.retry_at)
        else:
            gang = waiting_gang(
                context, view, preview, self._previews.requirements(view.ref, view.job, preview)
            )
            tracked.wait = context.refuses(view.job.namespace, gang.traffic_class)
            tracked.gang = None if tracked.wait else gang

    def _orphan(self, view: JobView) -> str | None:
        """As left by `kubectl delete --cascade=orphan` or `leafwise release`."""
        owners = {pod.owner.name for pod in view.lingering if pod.owner and pod.active}
        found = (self._context.cache.jobs.get((view.job.namespace, name)) for name in sorted(owners))
        return next((job.name for job in found if job and job.owner is None), None)

    def _hold_finished_ranks(self, tracked: _Tracked, view: JobView, placement: Placement) -> None:
        """Workers end moments apart. The next gang gets a more compact place if their nodes free together."""
        done = {rank: pod.requirements for rank, pod in view.by_rank.items() if pod.phase == "Succeeded"}
        if not done or all(pod.ended for pod in view.pods):
            tracked.finishing_since = None
            return
        tracked.finishing_since = tracked.finishing_since or view.now
        if view.now < (until := tracked.finishing_since + _FINISHING_SECONDS):
            self._context.ledger.cluster_state.set_allocations(
                view.job.uid, reserved_claims(view, placement, done).values()
            )
            self._queue.add(view.job.key, until)

    def _reserve(self, tracked: _Tracked, view: JobView) -> None:
        """A rank's reservation gives way to its pod's own claim at the moment of release."""
        assert view.placement is not None
        ledger = self._context.ledger
        requirements = next((pod.requirements for pod in view.pods if pod.gated), None)
        if (requirements is None or view.state is GangState.RESERVED) and isinstance(
            preview := self._previews.of(view.job, tracked.template), Preview
        ):
            requirements = requirements or preview.requirements
            if view.state is GangState.RESERVED:
                tracked.unbilled = self._context.limits.charges(
                    view.job.namespace, preview.spec, view.spec.workers
                )
        released = {rank for rank, pod in view.by_rank.items() if not pod.gated or ledger.is_assumed(pod)}
        shapes = {
            rank: requirements for rank in range(view.spec.workers) if requirements and rank not in released
        }
        ledger.cluster_state.set_allocations(
            view.job.uid, reserved_claims(view, view.placement, shapes).values()
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A look at a gang costs time for each of its pods, so a large one's routine news is gathered."""
        for key in {self._job_of(pod) for pod in (old, new) if pod}:
            if key is None:
                continue
            tracked = self._tracked.get(self._work_of(key))
            workers = tracked.spec.workers if tracked else 0
            completes_it = old is None and len(self._pods[key]) >= workers
            can_wait = is_routine(old, new) and not completes_it
            self._queue.add(key, self._context.clock() + workers * _SECONDS_PER_POD if can_wait else 0)

    def _labelled_changed(self, made: Object) -> None:
        self._queue.add((made.namespace, made.labels.get(names.TRAINING_JOB_LABEL, "")))

    def _owned_changed(self, owned: Object) -> None:
        if owned.owner and owned.owner.kind == TRAINING_JOBS.kind:
            self._queue.add((owned.namespace, owned.owner.name))

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if old and (new is None or (old.node.ready, old.node.taints) != (new.node.ready, new.node.taints)):
            for placement in self._context.cache.placements:
                if old.name in placement.spec.get("nodes", ()):
                    self._owned_changed(placement)

    def _limit_changed(self, old: Object | None, new: Object | None) -> None:
        """Usage is read afresh for every plan. Only a new spec, or a refused dry run, needs another look."""
        limit, edited = new or old, not (old and new and old.spec == new.spec)
        for tracked in self._tracked.values():
            if limit and tracked.job.namespace == limit.namespace and (edited or tracked.wait):
                self._previews.retry_refused(tracked.job.uid)
                self._queue.add(tracked.job.key)


def _when_to_tell(view: JobView) -> float:
    """A gang that is bound within a second goes straight to Running, which saves a write. Once a status says
    that it is starting, little can change in it."""
    if view.state not in STARTING:
        return 0
    knows = view.job.holds("Admitted") and view.job.status.get("attempt") == view.attempt
    return view.now + (10 if knows else 1)
