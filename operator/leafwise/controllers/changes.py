"""Works out which workloads each change in the cluster concerns, and when to observe them again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from leafwise.api import names
from leafwise.api.placement import GangState
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.controllers.cache import Cache
from leafwise.controllers.resolver import Resolver
from leafwise.controllers.tracked import Tracked
from leafwise.controllers.work_queue import WorkQueue
from leafwise.integrations.base import OwnKind
from leafwise.integrations.named_group import NamedGroup
from leafwise.integrations.registry import OWN_KINDS, ref_of_placement, ref_of_queued
from leafwise.records.kueue import KueueWorkload
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Object
from leafwise.records.pods import Pod, is_routine
from leafwise.records.priorities import PriorityClass
from leafwise.workload.default_class import as_labelled

_SECONDS_PER_POD = 0.002


class Changes:
    def __init__(self, cache: Cache, resolver: Resolver, tracked: dict[WorkloadRef, Tracked]) -> None:
        self.queue = WorkQueue[WorkloadRef]()
        self._cache = cache
        self._resolver = resolver
        self._tracked = tracked
        self._pods: dict[WorkloadRef, dict[str, Pod]] = defaultdict(dict)
        self._ref_of_pod: dict[str, WorkloadRef] = {}
        resolver.on_answer = self.queue.add
        cache.pods.listen(self._pod_changed)
        cache.nodes.listen(self._node_changed)
        cache.placements.on_change(lambda placement: self.queue.add(ref_of_placement(placement)))
        cache.labelled_deployments.listen(self._deployment_changed)
        cache.quotas.listen(self._quota_changed)
        cache.budgets.listen(self._budget_changed)
        cache.limit_ranges.on_change(lambda limits: self._admission_changed(limits.namespace))
        cache.priority_classes.listen(self._priority_changed)
        cache.kueue_workloads.on_change(self._queued_changed)
        cache.admission_checks.on_change(self._kueue_changed)
        cache.flavors.on_change(self._kueue_changed)
        cache.devices.on_outdated = self._revisit_namespace
        cache.on_new_rules(self._rules_changed)
        for kind in OWN_KINDS:
            for store in cache.stores:
                if store.resource in kind.resources or store.labels == kind.label:
                    store.on_change(self._own_object_listener(kind, is_job=not store.labels))

    def pods_of(self, ref: WorkloadRef) -> Collection[Pod]:
        return self._pods[ref].values() if ref in self._pods else ()

    def revisit(self, refs: Iterable[WorkloadRef] | None = None) -> None:
        """Has these workloads, or all, observed again in the next pass."""
        for ref in self._tracked if refs is None else refs:
            self.queue.add(ref)

    def merge(self, part: WorkloadRef, whole: WorkloadRef) -> None:
        """From now on the pods of one workload are those of another. Older merges end with their pods."""
        wholes = self._cache.wholes
        self._cache.wholes = {each: its for each, its in wholes.items() if its in self._pods}
        pods = list(self.pods_of(part))
        self._cache.merge(part, whole, pods)
        for pod in pods:
            self._pod_changed(pod, pod)

    def _own_object_listener(self, kind: OwnKind, *, is_job: bool) -> Callable[[Object], None]:
        def changed(record: Object) -> None:
            name = record.name if is_job else record.labels.get(kind.label, "")
            self.queue.add(workload_ref(kind.kind, record.namespace, name))

        return changed

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before = self._ref_of_pod.pop(old.uid, None) if old else None
        if old and before:
            del self._pods[before][old.uid]
            if not self._pods[before]:
                del self._pods[before]
        new = new and as_labelled(self._cache.rules, new)
        after = (
            self._cache.ref_of(new)
            if new and (new.asks_for_placement or self._cache.rules.classifier(new))
            else None
        )
        if new and after:
            self._ref_of_pod[new.uid] = after
            self._pods[after][new.uid] = new
            self.queue.add(after, self._when_to_look(after, old, new) if before in (None, after) else 0)
        if before and before != after:
            self.queue.add(before)
        for pod in (old, new):
            # The minimum of a group counts its unlabelled pods too.
            group = (
                workload_ref(NamedGroup.kind, pod.namespace, *pod.group.key) if pod and pod.group else None
            )
            if group and group != after and group in self._tracked:
                self.queue.add(group)

    def _when_to_look(self, ref: WorkloadRef, old: Pod | None, new: Pod) -> float:
        """A look at a gang costs time for each of its pods, so a large one's routine news is gathered."""
        tracked = self._tracked.get(ref)
        if tracked is None or not is_routine(old, new):
            return 0
        seen = tracked.assessment.seen
        if tracked.assessment.demand.running and seen.state is not GangState.BOUND:
            return 0  # It is starting, and the planner may evict it.
        size = len(seen.ranks)
        completes_it = old is None and len(self._pods[ref]) >= size
        # The planner is told a running gang's allocations, so it must hear at once when one changes.
        moves_it = seen.state is GangState.BOUND and not (old and old.node)
        if seen.state is GangState.BOUND and old and self._cache.rules.policy.preempts:
            moves_it = moves_it or old.start_time != new.start_time
        return 0 if completes_it or moves_it else self._cache.clock() + size * _SECONDS_PER_POD

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if old and (new is None or _of_concern(old) != _of_concern(new)):
            placements = self._cache.placements
            self.revisit(
                ref_of_placement(each) for each in placements if old.name in each.spec.get("nodes", ())
            )

    def _deployment_changed(self, old: Object | None, new: Object | None) -> None:
        deployment = new or old
        if deployment and names.INFERENCE_JOB_LABEL not in deployment.labels:
            self.queue.add(workload_ref("Deployment", *deployment.key))

    def _queued_changed(self, workload: KueueWorkload) -> None:
        self.revisit(filter(None, [ref_of_queued(workload, self._cache)]))

    def _kueue_changed(self, _: Object) -> None:
        self.revisit()
        for workload in self._cache.kueue.awaiting_answer():
            self._queued_changed(workload)

    def _quota_changed(self, old: Object | None, new: Object | None) -> None:
        """Its usage is read afresh for every plan, so only a new spec or a refused dry run needs a look."""
        quota = new or old
        assert quota is not None
        self._resolver.retry_refused(quota.namespace)
        if not (old and new and old.spec == new.spec):
            self._revisit_namespace(quota.namespace)

    def _budget_changed(self, old: Object | None, new: Object | None) -> None:
        budget = new or old
        if budget and not (old and new and old.spec == new.spec):
            self._revisit_namespace(budget.namespace)

    def _priority_changed(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        if old or (new and new.is_default):
            self._admission_changed("")
        else:
            self._resolver.retry_refused(None)

    def _admission_changed(self, namespace: str) -> None:
        self._cache.admission_changed(namespace)
        self._revisit_namespace(namespace)

    def _revisit_namespace(self, namespace: str) -> None:
        self.revisit(ref for ref in self._tracked if namespace in ("", ref.namespace))

    def _rules_changed(self) -> None:
        for pod in self._cache.pods:
            self._pod_changed(pod, pod)
        self.revisit()


def _of_concern(record: NodeRecord) -> object:
    """What the gangs on a node are looked at again for."""
    node = record.node
    return node.ready, node.taints, node.gpu_type, node.gpu_sharing
