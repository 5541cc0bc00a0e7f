"""Keeps the placement snapshot true to the nodes and pods, and to decisions that no watch has shown yet."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.cluster.membership import membership
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, SERVICE, TERMINATING, Allocation
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key
from leafwise.records.pods import Pod
from leafwise.records.stamps import stamped_allocation
from leafwise.records.stores import Cache
from leafwise.workload.rules import Rules

REJECTIONS_BEFORE_AVOIDING = 2
AVOID_SECONDS = 600


class Ledger:
    def __init__(self, cache: Cache, clock: Callable[[], float]) -> None:
        self.cluster_state = ClusterState()
        self.rules = Rules.read(cache)
        self._cache = cache
        self._clock = clock
        self._assumed: dict[str, tuple[int, Allocation]] = {}
        self._auto: dict[str, TrafficClass] = {}
        self._doomed: set[str] = set()
        self._rejections: dict[str, list[float]] = defaultdict(list)
        self._degraded: Mapping[str, str] = {}
        self._pods_due = WorkQueue[Key]()
        self._nodes_due = WorkQueue[str]()
        self._rules_listeners: list[Callable[[], object]] = []
        cache.pods.listen(self._pod_changed)
        cache.nodes.listen(self._node_changed)
        cache.policies.listen(lambda old, new: self._read_rules(bool(old and new and old.spec == new.spec)))
        cache.namespaces.listen(
            lambda old, new: self._namespace_changed(new and new.labels != (old and old.labels))
        )

    @property
    def next_due(self) -> float:
        return min(self._pods_due.next_due, self._nodes_due.next_due)

    def on_new_rules(self, listener: Callable[[], object]) -> None:
        self._rules_listeners.append(listener)

    def catch_up(self) -> None:
        """Applies what has changed by time alone."""
        for key in self._pods_due.take(self._clock()):
            if pod := self._cache.pods.get(key):
                self._enter(pod)
        for name in self._nodes_due.take(self._clock()):
            if record := self._cache.nodes.get(("", name)):
                self._node_changed(record, record)

    def set_degraded(self, causes: Mapping[str, str]) -> None:
        """Keeps new pods off these nodes. Each cause is worded to follow a count of nodes."""
        changed = {name for name, _ in self._degraded.items() ^ causes.items()}
        self._degraded = dict(causes)
        for name in changed:
            self._nodes_due.add(name)

    def allocation_of(self, pod: Pod) -> Allocation | None:
        allocations = self.cluster_state.allocations(pod.uid)
        return allocations[0] if allocations else None

    def assume(self, pod: Pod, allocation: Allocation) -> None:
        """Counts a release from now on. The patch names the pod's version, so once another version is seen
        it has either landed or never can."""
        self._assumed[pod.uid] = (pod.version, allocation)
        self._enter(pod)

    def is_assumed(self, pod: Pod) -> bool:
        return pod.uid in self._assumed

    def classify(self, pod: Pod, traffic_class: TrafficClass) -> None:
        """What `auto` comes to for a pod that started without Leafwise. Only its gang's size can tell."""
        self._auto[pod.uid] = traffic_class
        self._enter(pod)

    def expect_to_leave(self, pod: Pod) -> None:
        """For a pod that is about to be deleted, so that nobody evicts another for the same room."""
        if pod.uid not in self._doomed:
            self._doomed.add(pod.uid)
            self._enter(pod)

    def _namespace_changed(self, relabelled: object) -> None:
        spec = self.rules.spec
        self._read_rules(
            not (relabelled and (spec.latency.namespace_selector or spec.narrowing.namespace_selector))
        )

    def _read_rules(self, unchanged: bool) -> None:
        if unchanged:
            return
        self.rules = Rules.read(self._cache)
        for pod in self._cache.pods:
            self._enter(pod)
        for listener in self._rules_listeners:
            listener()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._assumed.pop(old.uid, None)
            self._auto.pop(old.uid, None)
            self._doomed.discard(old.uid)
            self.cluster_state.set_allocations(old.uid, ())
        if new is None:
            return
        if new.uid in self._assumed and self._assumed[new.uid][0] != new.version:
            del self._assumed[new.uid]
        self._enter(new)
        just_failed = new.failure and old and not old.failure
        if just_failed and new.failure and new.failure.rejected and names.NODE_STAMP in new.annotations:
            self._rejections[new.node].append(self._clock())
            self._nodes_due.add(new.node)

    def _enter(self, pod: Pod) -> None:
        allocation = self._assumed[pod.uid][1] if pod.uid in self._assumed else self._read_claim(pod)
        if allocation and self._clock() >= pod.stuck_at:
            allocation = allocation._replace(kind=SERVICE, ends_at=math.inf)
        elif allocation and (pod.terminating or pod.uid in self._doomed):
            allocation = allocation._replace(kind=TERMINATING, ends_at=pod.grace_ends or self._clock())
            self._pods_due.add(pod.key, pod.stuck_at)
        self.cluster_state.set_allocations(pod.uid, [allocation] if allocation else ())

    def _read_claim(self, pod: Pod) -> Allocation | None:
        if pod.ended or not pod.destination:
            return None
        if allocation := stamped_allocation(pod):
            return allocation
        # A pod that started without Leafwise still has its class, so that sharing is noticed.
        traffic_class, use = self.rules.declared(pod, self._auto.get(pod.uid, TrafficClass.LIGHT))
        if self.rules.forbids(pod.namespace, traffic_class) and not self.rules.classifier(pod):
            traffic_class = TrafficClass.LIGHT
        kind = SERVICE if pod.endless or traffic_class is TrafficClass.LATENCY else NON_PREEMPTIBLE
        return Allocation(pod.destination, pod.requirements, membership(pod).ref, kind, traffic_class, use)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if new is None:
            assert old is not None
            self._rejections.pop(old.name, None)
            self.cluster_state.remove_node(old.name)
            return
        node = new.node
        if recent := [at for at in self._rejections.pop(new.name, ()) if at > self._clock() - AVOID_SECONDS]:
            self._rejections[new.name] = recent
            self._nodes_due.add(new.name, recent[0] + AVOID_SECONDS)
        if len(recent) >= REJECTIONS_BEFORE_AVOIDING:
            node = replace(node, avoided="avoided for rejecting pods")
        elif cause := self._degraded.get(new.name):
            node = replace(node, avoided=cause)
        self.cluster_state.set_node(node)
