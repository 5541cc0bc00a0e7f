"""The PlacementPolicy's status: shared and closed leaves, the partition, and the teams."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial

from leafwise.api import policy
from leafwise.api.names import LANE_STAMP
from leafwise.api.network import TrafficClass
from leafwise.api.partition import Separation
from leafwise.api.ref import WorkloadRef
from leafwise.controllers.fabric.partition import partitioned
from leafwise.controllers.scheduler import Scheduler
from leafwise.controllers.status.isolation import Isolation
from leafwise.controllers.status.teams import METER_SECONDS, TeamMeters, team_conditions
from leafwise.controllers.status.writer import StatusWriter
from leafwise.controllers.work_queue import WorkQueue
from leafwise.placement.cycle import CycleState
from leafwise.placement.fit.node_filter import NodeFilter
from leafwise.placement.pending.reasons import counted, listed
from leafwise.placement.snapshot.allocations import AS_IT_IS, Allocation
from leafwise.placement.snapshot.snapshot import Snapshot
from leafwise.placement.snapshot.wiring import Footprint, Wiring
from leafwise.placement.topology.sharing import Shared, shared_leaves
from leafwise.records.objects import Key, Object, timestamp
from leafwise.records.resources import POLICIES
from leafwise.workload.conditions import Condition, stored_conditions

_KEY = ("", policy.NAME)
_DELAY_SECONDS = 1


class PolicyStatus:
    def __init__(self, scheduler: Scheduler, isolation: Isolation, writer: StatusWriter) -> None:
        self._scheduler = scheduler
        self._cache = cache = scheduler.cache
        self._meters = TeamMeters(cache)
        self._metered: CycleState | None = None
        self._isolation = isolation
        self._writer = writer
        self._queue = WorkQueue[Key]()
        self._reported_on: Snapshot | None = None
        self._had_neighbours = False
        self._wiring: Wiring | None = None
        cache.policies.on_change(lambda changed: self._queue.add(_KEY))

    @property
    def next_due(self) -> float:
        return self._queue.next_due

    def report(self) -> None:
        cache, now = self._cache, self._cache.clock()
        snapshot = cache.state.snapshot()
        has_neighbours = bool(self._isolation.shared or self._isolation.apart)
        follows_pods = cache.rules.spec.closed_leaves or has_neighbours or self._had_neighbours
        if follows_pods and snapshot is not self._reported_on:
            self._queue.add(_KEY, now + _DELAY_SECONDS)
        if snapshot.wiring is not self._wiring:
            self._wiring = snapshot.wiring
            self._queue.add(_KEY)
        if cache.rules.spec.teams and self._scheduler.cycle is not self._metered:
            self._queue.add(_KEY, now + _DELAY_SECONDS)
        if not self._queue.take(now):
            return
        self._reported_on, self._had_neighbours = snapshot, has_neighbours
        stored = cache.policies.get(_KEY)
        if stored:
            self._metered = self._scheduler.cycle
            self._meters.take_in(stored, self._metered, now)
            if cache.rules.spec.teams:
                self._queue.add(_KEY, self._meters.published_at + METER_SECONDS)
            self._writer.write(
                POLICIES, stored, self._status(stored, snapshot), partial(self._queue.add, _KEY)
            )

    def _status(self, stored: Object, snapshot: Snapshot) -> policy.PlacementPolicyStatus:
        leaves = {name: snapshot.wiring.named([name]) for name in self._cache.rules.spec.closed_leaves}
        closed = tuple(_closed_leaf(snapshot, name, leaf) for name, leaf in leaves.items() if leaf)
        conditions = [Condition("Ready", True, "InUse", "The policy is in use.")]
        if unknown := [name for name, leaf in leaves.items() if not leaf]:
            conditions = [
                Condition("Ready", False, "UnknownLeaf", f"No Fabric has the closed leaf {listed(unknown)}.")
            ]
        if refs := sorted({ref for leaf in closed for ref in leaf.work}):
            text = f"{counted(len(refs), 'workload')} still on closed leaves: {listed(refs)}."
            conditions.append(Condition("Drained", False, "WorkRemains", text))
        elif closed:
            conditions.append(Condition("Drained", True, "Empty", "Nothing runs on the closed leaves."))
        shared, sharing = (
            len(snapshot.wiring.leaves(shared_leaves(snapshot))),
            _sharers(snapshot, self._isolation.shared),
        )
        if sharing:
            names, pods = listed(each.work for each in sharing), sum(each.pods_to_move for each in sharing)
            which = counted(shared, "leaf", "leaves")
            text = f"{which} shared. {counted(pods, 'pod')} of {names} would have to move."
            conditions.append(Condition("Isolated", False, "LeafShared", text + self._old_marks()))
        elif shared:
            conditions.append(Condition("Isolated", False, "LeafShared"))
        else:
            conditions.append(_kept_apart(self._isolation.apart.values()))
        partition = partitioned(snapshot.wiring.graphs, self._cache.rules.spec.partition)
        of_teams = team_conditions(self._cache, self._scheduler.cycle)
        conditions = list({each.type: each for each in (*conditions, *of_teams)}.values())
        teams = self._meters.statuses()
        return policy.PlacementPolicyStatus(
            teams=teams or None,
            teams_metered_at=timestamp(self._meters.published_at) if teams else None,
            closed_leaves=closed,
            shared_leaves=shared,
            sharing=sharing[: policy.MAX_WORK_LISTED],
            conditions=stored_conditions(stored, [*conditions, partition], self._cache.clock()),
        )

    def _old_marks(self) -> str:
        """A sentence, after a space, on the sharers that were in a lane until the policy changed."""
        refs = set()
        for pod in self._cache.pods:
            allocation = self._cache.allocation_of(pod) if LANE_STAMP in pod.annotations else None
            if allocation and allocation.use.lane is None and allocation.ref in self._isolation.shared:
                refs.add(allocation.ref)
        if not refs:
            return ""
        return (
            f" The pods of {listed(sorted(refs))} have marks that partition.lanes no longer has, and so "
            "are in no lane: put those marks back, or have the pods made again."
        )


def _kept_apart(means: Collection[Separation]) -> Condition:
    """The Isolated condition while the promise holds, by the weakest means that it rests on."""
    if Separation.LANE in means:
        return Condition("Isolated", True, "ByLane", "The classes share leaves, each in its own lane.")
    if Separation.RAIL in means:
        return Condition("Isolated", True, "ByRail", "The classes share a leaf group, each on its own rails.")
    return Condition("Isolated", True, "NoSharedLeaf")


def _closed_leaf(snapshot: Snapshot, name: str, leaf: Footprint) -> policy.ClosedLeaf:
    """DaemonSets stay on a node through any maintenance, so they are left out."""
    pods = Counter(
        allocation.ref
        for key, cell in snapshot.cells.items()
        for state in cell.nodes.values()
        for allocation in state.allocations
        if key.site.reach(allocation.use).footprint & leaf
        and WorkloadRef.of(allocation.ref).kind not in ("DaemonSet", "Node")
    )
    return policy.ClosedLeaf(name=name, pods=pods.total(), work=tuple(sorted(pods)[: policy.MAX_WORK_LISTED]))


def _sharers(snapshot: Snapshot, shared: Mapping[str, Shared]) -> tuple[policy.Sharer, ...]:
    """Replicas are cheap to move and gangs are not, so it is the latency pods that would."""
    exposed: dict[str, list[Allocation]] = defaultdict(list)
    for key, cell in snapshot.cells.items() if shared else ():
        for allocation in (
            allocation
            for state in cell.nodes.values()
            for allocation in state.allocations
            if allocation.ref in shared
        ):
            on_shared = key.site.reach(allocation.use).footprint & shared[allocation.ref].leaves
            if on_shared and allocation.traffic_class is TrafficClass.LATENCY:
                exposed[allocation.ref].append(allocation)
    sharers = []
    for ref, allocations in sorted(exposed.items()):
        room = NodeFilter(
            allocations[0].requirements, TrafficClass.LATENCY, allocations[0].use, AS_IT_IS, True
        ).capacity(snapshot)
        others = tuple(sorted(shared[ref].others)[: policy.MAX_WORK_LISTED])
        sharers.append(
            policy.Sharer(
                work=ref,
                shares_with=others,
                pods_to_move=len(allocations),
                pods_with_room=min(room, len(allocations)),
            )
        )
    return tuple(sharers)
