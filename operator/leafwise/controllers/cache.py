"""The cache: every store, and the cluster state that is kept true to them and to our own recent decisions.

Only the loop's thread touches it, except that the webhook calls `variables_in` and reads the rules.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace

from leafwise.api import names
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Partition
from leafwise.api.ref import WorkloadRef, workload_ref
from leafwise.cluster.writes import Deleted, Result
from leafwise.controllers.device_cache import DeviceCache
from leafwise.controllers.work_queue import WorkQueue
from leafwise.integrations.registry import integration_of, leaves_gang, ref_of, workloads_relying_on
from leafwise.placement.snapshot.allocations import NON_PREEMPTIBLE, SERVICE, TERMINATING, Allocation, Removal
from leafwise.placement.snapshot.cluster_state import ClusterState
from leafwise.records.environment import keeps_lane
from leafwise.records.nodes import NodeRecord
from leafwise.records.objects import Key, Object
from leafwise.records.pods import Pod
from leafwise.records.resources import Resource
from leafwise.records.stamps import stamped_allocation
from leafwise.records.standing import removal_of, standing_of
from leafwise.records.store import Index
from leafwise.records.stores import Stores
from leafwise.records.variables import Variable, wanted_variables
from leafwise.workload.kueue import Kueue
from leafwise.workload.limits import Limits
from leafwise.workload.rules import Rules
from leafwise.workload.settings import Settings

REJECTIONS_BEFORE_AVOIDING = 2
AVOID_SECONDS = 600
_MAKERS_OF_GANGS = ("JAXJob", "Job", "MPIJob", "PyTorchJob", "RayCluster", "StatefulSet", "TFJob")
_ANY_RAILS = Partition(latency_rails=(0,))


class Cache(Stores):
    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        super().__init__(settings.accelerators, settings.stuck_after)
        self.settings = settings
        self.clock = clock
        self.state = ClusterState()
        self.rules = Rules.read(self)
        self.limits = Limits(self)
        self.kueue = Kueue(self)
        self.uplink_load: Mapping[str, float] = {}
        """Measured, by leaf group, as a fraction of its uplinks' capacity."""
        self.avoided: dict[WorkloadRef, tuple[float, frozenset[str]]] = {}
        """By workload: until when, and which nodes."""
        self._assumed: dict[str, tuple[int, Allocation]] = {}
        self._auto: dict[str, TrafficClass] = {}
        self._doomed: set[str] = set()
        self._evicted: set[str] = set()
        self._spared_until: dict[str, float] = {}
        self._rejections: dict[str, list[float]] = defaultdict(list)
        self._degraded: Mapping[str, str] = {}
        self._admission_changes = Counter[str]()
        self._pods_due = WorkQueue[Key]()
        self._nodes_due = WorkQueue[str]()
        self._rules_listeners: list[Callable[[], object]] = []
        made = (self.jobs, self.services, self.deployments, self.placements)
        self._made = {store.resource: Index(store, _owner_of) for store in made}
        self._colocated = Index(self.pods, _colocation)
        self._beside_gangs = Index(self.pods, _could_join_a_gang)
        self._in_groups = Index(self.pods, lambda pod: (pod.namespace, pod.group.key) if pod.group else None)
        self.wholes: dict[WorkloadRef, WorkloadRef] = {}
        """For a workload that has proved to be part of another, that one."""
        self._narrowed_gangs = Counter[str]()
        self.devices = DeviceCache(self, self.state, clock)
        self.claim_resolver = self.devices.resolver
        self.placements.listen(self._placement_changed)
        self.pods.listen(self._pod_changed)
        self.nodes.listen(self._node_changed)
        self.policies.listen(self._policy_changed)
        self.namespaces.listen(self._namespace_changed)

    @property
    def next_due(self) -> float:
        return min(self._pods_due.next_due, self._nodes_due.next_due)

    @property
    def may_share(self) -> bool:
        is_budgeted = self.rules.spec.isolation == "Budgeted"
        return self.rules.policy.may_share or (is_budgeted and bool(self.uplink_load))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return wanted_variables(self.rules.spec.partition, self.state.wiring.devices)

    def variables_in(self, namespace: str) -> tuple[Variable, ...]:
        """Those that the webhook adds. A gang that gave up rails needs them for its replacements for as long
        as it runs, even once the policy has no partition."""
        if self.rules.spec.partition.is_set or not self._narrowed_gangs.get(namespace):
            return self.variables
        return wanted_variables(_ANY_RAILS, self.state.wiring.devices)

    def get(self, resource: Resource, key: Key) -> Object | None:
        store = self.store_of(resource)
        return store.get(key) if store is not None else None

    def labelled_deployment(self, key: Key) -> Object | None:
        found = self.labelled_deployments.get(key)
        return None if found is None or found.deleting or names.INFERENCE_JOB_LABEL in found.labels else found

    def made_for(self, resource: Resource, ref: WorkloadRef) -> Collection[Object]:
        return self._made[resource][ref.kind, ref.namespace, ref.name]

    def ref_of(self, pod: Pod) -> WorkloadRef:
        ref = ref_of(pod)
        if leaves_gang(ref, pod.labels, pod.annotations, self.rules):
            return workload_ref("Pod", *pod.key)
        return self.wholes.get(ref, ref)

    def pods_in_group(self, namespace: str, key: tuple[str, str]) -> Collection[Pod]:
        return self._in_groups[namespace, key]

    def allocation_of(self, pod: Pod) -> Allocation | None:
        allocations = self.state.allocations(pod.uid)
        return allocations[0] if allocations else None

    def is_assumed(self, pod: Pod) -> bool:
        return pod.uid in self._assumed

    def colocated(self, namespace: str, value: str) -> tuple[str, ...]:
        allocations = (self.allocation_of(pod) for pod in self._colocated[namespace, value] if pod.active)
        return tuple(sorted({allocation.node for allocation in allocations if allocation}))

    def avoided_by(self, ref: WorkloadRef) -> frozenset[str]:
        return self.avoided[ref][1] if ref in self.avoided else frozenset()

    def admission_version(self, namespace: str) -> Hashable:
        return self._admission_changes[namespace] + self._admission_changes[""]

    def priority_of(self, class_name: str | None) -> int:
        if class_name:
            found = self.priority_classes.get(("", class_name))
            return found.value if found else 0
        return min((each.value for each in self.priority_classes if each.is_default), default=0)

    def on_new_rules(self, listener: Callable[[], object]) -> None:
        self._rules_listeners.append(listener)

    def catch_up(self) -> None:
        """Applies what has changed by time alone, or through DRA's objects."""
        self.devices.catch_up(lambda record: self._node_changed(record, record))
        for key in self._pods_due.take(self.clock()):
            pod = self.pods.get(key)
            if pod:
                self._enter(pod)
        for name in self._nodes_due.take(self.clock()):
            record = self.nodes.get(("", name))
            if record:
                self._node_changed(record, record)

    def accept(self, results: Iterable[Result]) -> None:
        """Takes in the answers to our own writes, so that the next decision sees them."""
        for result in results:
            store = self.store_of(result.resource)
            if store is None:
                continue
            if isinstance(result, Deleted):
                store.remove(result.record)
            else:
                (store.put if result.is_new else store.refresh)(store.read(result.raw))

    def admission_changed(self, namespace: str) -> None:
        """Outdates the dry runs of a namespace, or with "" those of all."""
        self._admission_changes[namespace] += 1

    def avoid(self, ref: WorkloadRef, nodes: frozenset[str]) -> None:
        self.avoided[ref] = (self.clock() + AVOID_SECONDS, self.avoided_by(ref) | nodes)

    def set_degraded(self, causes: Mapping[str, str]) -> None:
        """Keeps new pods off these nodes. Each cause is worded to follow a count of nodes."""
        changed = {name for name, _ in self._degraded.items() ^ causes.items()}
        self._degraded = dict(causes)
        for name in changed:
            self._nodes_due.add(name)

    def assume(self, pod: Pod, allocation: Allocation) -> bool:
        """Counts a pod on its node from the moment it is ungated. False if the pod has changed meanwhile.

        The patch names the pod's version, so once another version is seen it has either landed or never can.
        """
        if self.pods.get(pod.key) is not pod or self.is_assumed(pod):
            return False
        self._assumed[pod.uid] = (pod.version, allocation)
        self._enter(pod)
        return True

    def merge(self, part: WorkloadRef, whole: WorkloadRef, pods: Iterable[Pod]) -> None:
        self.wholes[part] = whole
        for pod in pods:
            self._enter(pod)

    def classify(self, pod: Pod, traffic_class: TrafficClass) -> None:
        """Says what `auto` comes to for a pod that started without Leafwise."""
        self._auto[pod.uid] = traffic_class
        self._enter(self.pods.get(pod.key) or pod)  # Its workload may have a copy with an inherited label.

    def set_doomed(self, pod: Pod, doomed: bool) -> None:
        """A pod that is about to be removed counts as terminating."""
        if doomed != (pod.uid in self._doomed):
            (self._doomed.add if doomed else self._doomed.discard)(pod.uid)
            self._enter(pod)

    def mark_evicted(self, pod: Pod) -> None:
        """A single pod counts as terminating from the moment that its eviction is asked for."""
        self._evicted.add(pod.uid)
        self._enter(pod)

    def spare(self, pod: Pod, until: float) -> None:
        """Takes that back, and keeps the pod from being a victim until then."""
        current = self.pods.get(pod.key)
        if current and current.uid == pod.uid:
            self._evicted.discard(pod.uid)
            self._spared_until[pod.uid] = until
            self._enter(current)

    def _placement_changed(self, old: Object | None, new: Object | None) -> None:
        made_or_gone = None if old and new else old or new
        if made_or_gone and self.rules.policy.preempts:
            for pod in self._beside_gangs[made_or_gone.namespace]:
                self._enter(pod)
        for step, placement in ((1, new), (-1, old)):
            # Only a TrainingJob's has an owner, and none of its pods is ever replaced alone.
            if (
                placement
                and placement.spec.get("narrowed")
                and placement.spec.get("nodes")
                and not placement.owner
            ):
                self._narrowed_gangs[placement.namespace] += step

    def _policy_changed(self, old: Object | None, new: Object | None) -> None:
        if not (old and new and old.spec == new.spec):
            self._read_rules()

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        namespace = new or old
        assert namespace is not None
        self.state.set_namespace(namespace.name, new.labels if new else None)
        spec = self.rules.spec
        relabelled = new is not None and (old is None or new.labels != old.labels)
        defaults = {each.labels.get(names.DEFAULT_CLASS_LABEL) if each else None for each in (old, new)}
        selects = spec.latency.namespace_selector or spec.narrowing.namespace_selector
        if relabelled and (selects or len(defaults) > 1):
            self._read_rules()
        elif spec.teams and (relabelled or new is None):
            # Only the planner knows of teams, so no workload has to be read again.
            self.rules = replace(self.rules)

    def _read_rules(self) -> None:
        self.rules = Rules.read(self)
        for pod in self.pods:
            self._enter(pod)
        for listener in self._rules_listeners:
            listener()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._assumed.pop(old.uid, None)
            self._auto.pop(old.uid, None)
            self._doomed.discard(old.uid)
            self._evicted.discard(old.uid)
            self._spared_until.pop(old.uid, None)
            self.state.set_allocations(old.uid, ())
        if new is None:
            return
        if new.uid in self._assumed and self._assumed[new.uid][0] != new.version:
            del self._assumed[new.uid]
        self._enter(new)
        just_failed = new.failure and old and not old.failure
        if just_failed and new.failure and new.failure.rejected and names.NODE_STAMP in new.annotations:
            self._rejections[new.node].append(self.clock())
            self._nodes_due.add(new.node)

    def _enter(self, pod: Pod) -> None:
        allocation = self._assumed[pod.uid][1] if pod.uid in self._assumed else self._read_allocation(pod)
        if allocation and self.clock() >= pod.stuck_at:
            allocation = allocation._replace(kind=SERVICE, ends_at=math.inf)
        elif allocation and (pod.terminating or pod.uid in self._doomed or pod.uid in self._evicted):
            allocation = allocation._replace(kind=TERMINATING, ends_at=pod.grace_ends or self.clock())
            self._pods_due.add(pod.key, pod.stuck_at)
        if allocation:
            standing = standing_of(pod, self._removal(pod, allocation), preempts=self.rules.policy.preempts)
            allocation = allocation._replace(
                pod=pod.identity, is_deleted=pod.terminating, standing=standing, held=pod.held
            )
        self.state.set_allocations(pod.uid, [allocation] if allocation else ())

    def _removal(self, pod: Pod, allocation: Allocation) -> Removal:
        if pod.terminating and allocation.kind != TERMINATING:
            return Removal.NEVER  # It is stuck.
        if pod.uid in self._spared_until and self.clock() < self._spared_until[pod.uid]:
            self._pods_due.add(pod.key, self._spared_until[pod.uid])
            return Removal.NEVER
        removal = removal_of(pod, allocation.traffic_class, ref_of)
        if removal is Removal.UNPLACED and self.rules.policy.preempts and _could_join_a_gang(pod):
            # A launcher that does not ask for placement still fails its gang's job if it is evicted.
            keys = (integration_of(ref.kind).placement_key(ref) for ref in workloads_relying_on(pod))
            if any(map(self.placements.get, keys)):
                return Removal.NEVER
        return removal

    def _read_allocation(self, pod: Pod) -> Allocation | None:
        if pod.ended or not pod.destination:
            return None
        stamped = stamped_allocation(pod)
        if stamped:
            lane, lanes = stamped.use.lane, self.rules.spec.partition.lanes
            if lane and not keeps_lane(lane, pod.environments, pod.annotations, lanes):
                return stamped._replace(use=stamped.use._replace(lane=None))
            return stamped
        # A pod that started without Leafwise still has its class, so that sharing is noticed.
        traffic_class, use = self.rules.declared(pod, self._auto.get(pod.uid, TrafficClass.LIGHT))
        if self.rules.forbids(pod.namespace, traffic_class) and not self.rules.classifier(pod):
            traffic_class = TrafficClass.LIGHT
        kind = SERVICE if pod.endless or traffic_class is TrafficClass.LATENCY else NON_PREEMPTIBLE
        return Allocation(pod.destination, pod.requirements, self.ref_of(pod), kind, traffic_class, use)

    def _node_changed(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if new is None:
            assert old is not None
            self._rejections.pop(old.name, None)
            self.state.remove_node(old.name)
            return
        node = self.devices.inventory.with_devices(new.node)
        recent = [at for at in self._rejections.pop(new.name, ()) if at > self.clock() - AVOID_SECONDS]
        if recent:
            self._rejections[new.name] = recent
            self._nodes_due.add(new.name, recent[0] + AVOID_SECONDS)
        if len(recent) >= REJECTIONS_BEFORE_AVOIDING:
            node = replace(node, avoided="avoided for rejecting pods")
        elif new.name in self._degraded:
            node = replace(node, avoided=self._degraded[new.name])
        self.state.set_node(node)


def _owner_of(made: Object) -> tuple[str, str, str] | None:
    """With the namespace, since anyone can name a foreign job as the owner of their own Job."""
    return (made.owner.kind, made.namespace, made.owner.name) if made.owner else None


def _could_join_a_gang(pod: Pod) -> str | None:
    """The namespace of a pod that does not ask for placement, though others of its owner might."""
    is_of_a_job = pod.group or (pod.owner is not None and pod.owner.kind in _MAKERS_OF_GANGS)
    return pod.namespace if is_of_a_job and not pod.asks_for_placement else None


def _colocation(pod: Pod) -> Key | None:
    value = pod.annotations.get(names.COLOCATE_ANNOTATION, "").strip()
    return (pod.namespace, value) if value else None
