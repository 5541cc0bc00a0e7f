"""One workload at one moment, with the facts that the planner's demand and the state machine both need."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from leafwise.api.network import TrafficClass
from leafwise.api.placement import GangState
from leafwise.api.ref import WorkloadRef
from leafwise.placement.result import PendingReason
from leafwise.placement.serving.demand_history import DemandHistory
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.wiring import NetworkUse
from leafwise.records.bounds import duration_or_forever
from leafwise.records.placements import ADMITTED, STARTING, Placement
from leafwise.records.pods import Pod
from leafwise.workload.model import Counters, Workload
from leafwise.workload.ranks import Rank, assign_ranks
from leafwise.workload.rendezvous import ring_order
from leafwise.workload.stops import is_final
from leafwise.workload.surroundings import ClusterView


@dataclass(frozen=True, kw_only=True)
class Memory:
    """What only the running operator remembers of a workload. Losing it restarts timers, and nothing more."""

    missing_since: Mapping[int, float] = field(default_factory=dict)
    """By rank, since when a rank that has a node has had no pod."""
    empty_since: float = math.inf
    finishing_since: float = math.inf
    """Since when it has been ending, while some of its pods run on."""
    has_queued: bool = False
    """Whether it has had a place in the plan, which no slow look-up may then take from it."""
    spared_until: float = 0
    """The Eviction API has refused to evict it, though its budget seemed to allow that, or a stand-in for
    one of its replicas was refused."""
    refusal: PendingReason | None = None
    """Why the API server last refused an object that was made for it."""
    refused_until: float = 0
    history: DemandHistory | None = None
    """A service's past demand, with what has not been stored yet."""


@dataclass(frozen=True)
class Observation:
    workload: Workload
    cluster: ClusterView
    now: float
    all_pods: Sequence[Pod] = ()
    """Including those that its integration leaves out, such as terminating replicas."""

    @property
    def ref(self) -> WorkloadRef:
        return self.workload.ref

    @property
    def placement(self) -> Placement | None:
        return self.workload.placement

    @property
    def state(self) -> GangState | None:
        placement = self.workload.placement
        return placement.spec.state if placement else None

    @property
    def counters(self) -> Counters:
        if self.placement is None:
            return self.workload.counters
        spec = self.placement.spec
        return Counters(spec.attempt, spec.restarts, spec.runtime_seconds)

    @property
    def aborts(self) -> int:
        """How many attempts in a row have failed to start."""
        return self.placement.spec.aborts if self.placement else 0

    @property
    def is_final(self) -> bool:
        return self.placement is not None and is_final(
            self.placement.spec, self.workload.options.max_restarts
        )

    @property
    def runtime_limit(self) -> float:
        """An edit can lower the limit of an admitted gang, but not raise it."""
        recorded = (
            self.placement.spec.max_runtime_seconds if self.placement and self.state in ADMITTED else None
        )
        return min(self.workload.options.max_runtime_seconds or math.inf, recorded or math.inf)

    @property
    def runtime_left(self) -> float:
        """At the start of this attempt."""
        return self.runtime_limit - self.counters.runtime_seconds

    @property
    def longest_run(self) -> float:
        """Seconds from its start until its pods are sure to be gone."""
        options = self.workload.options
        return duration_or_forever(min(self.runtime_left, options.owner_deadline) + options.grace_seconds)

    @property
    def recorded_class(self) -> tuple[TrafficClass, NetworkUse]:
        assert self.placement is not None
        spec = self.placement.spec
        use = NetworkUse.of(spec.network, spec.traffic_class)
        return spec.traffic_class, use._replace(narrowed=bool(spec.narrowed), lane=spec.lane)

    @property
    def is_hooked(self) -> bool:
        """Whether its next pods will pass the webhook. Those that Leafwise makes itself do not."""
        return not self.workload.makes_pods and (self.cluster.settings.webhook or self.workload.is_what_if)

    @cached_property
    def active(self) -> list[Pod]:
        return [pod for pod in self.workload.pods if pod.active]

    @cached_property
    def placed(self) -> list[Pod]:
        """The active pods that have no gate, or are being ungated."""
        return [pod for pod in self.active if not pod.gated or self.cluster.is_assumed(pod)]

    @cached_property
    def gated(self) -> list[Pod]:
        return [pod for pod in self.active if pod.gated and not self.cluster.is_assumed(pod)]

    @property
    def allocations(self) -> list[Allocation]:
        """Those of its placed pods."""
        return list(filter(None, map(self.cluster.allocation_of, self.placed)))

    @property
    def stuck(self) -> list[Pod]:
        """The pods that are still terminating long after their grace period, as on a dead node."""
        return [pod for pod in self.workload.pods if self._is_in_the_way(pod) and self.now >= pod.stuck_at]

    def _is_in_the_way(self, pod: Pod) -> bool:
        """A deleted pod is Failed for a moment before it goes, and some owners would count it."""
        return not pod.ended or (pod.terminating and self.workload.counts_stuck_pods)

    @property
    def is_held_up(self) -> bool:
        """Whether an abort cannot end, since its owner would fail if it were resumed beside a stuck pod."""
        is_due = self.state is GangState.ABORTING and not (self.lingering or self.is_final)
        return is_due and self.workload.counts_stuck_pods and bool(self.stuck)

    @cached_property
    def lingering(self) -> list[Pod]:
        """The pods that the next attempt must wait for. One that is stuck on a dead node is given up on."""
        pods = list(self.workload.earlier_pods)
        if self.state is GangState.ABORTING:
            pods += (pod for pod in self.workload.pods if not pod.gated or self.cluster.is_assumed(pod))
        awaited = (pod for pod in pods if self._is_in_the_way(pod) and self.now < pod.stuck_at)
        return list({pod.uid: pod for pod in awaited}.values())

    @property
    def doomed(self) -> list[Pod]:
        """The pods that are about to be removed. They count as terminating already, so that nobody evicts
        another gang for the same capacity."""
        return self.lingering if self.state is GangState.ABORTING else []

    @cached_property
    def ranks(self) -> list[Rank]:
        roster = self.workload.roster
        recorded = self.placement.spec.nodes if self.placement else ()
        return assign_ranks(roster, self.workload.pods, recorded) if roster else []

    @cached_property
    def ring(self) -> Sequence[Rank]:
        """Its ranks, with those that talk to each other side by side."""
        return ring_order(self.workload.roster, self.ranks) if self.workload.roster else []

    @property
    def ring_nodes(self) -> tuple[str, ...]:
        """The nodes of its Placement in that order."""
        nodes = self.placement.spec.nodes if self.placement else ()
        return tuple(nodes[rank.number] for rank in self.ring) if len(nodes) == len(self.ring) else nodes

    @cached_property
    def _due(self) -> Sequence[Rank]:
        """The ring, without the optional ranks until the gang runs."""
        runs = self.placed and self.state not in (*STARTING, GangState.ABORTING)
        return self.ring if runs else [rank for rank in self.ring if not rank.optional]

    @cached_property
    def needed(self) -> list[Rank]:
        return [rank for rank in self._due if rank.needed]

    @cached_property
    def waiting(self) -> list[Rank]:
        """The ranks whose pod has only our gate left."""
        assumed = self.cluster.is_assumed
        return [rank for rank in self._due if rank.pod and rank.pod.awaits_us and not assumed(rank.pod)]

    @cached_property
    def is_complete(self) -> bool:
        """Whether every pod that can exist before any runs is there, with no gate but ours."""
        return bool(self.ranks) and all(rank.filled if rank.pod else rank.later for rank in self.needed)

    @property
    def is_bound_whole(self) -> bool:
        """Whether every pod that the Placement has a node for has been bound, apart from later stages."""
        assert self.placement is not None
        if not all(pod.node for pod in self.placed):
            return False
        ran = [pod for pod in self.workload.pods if pod.node and not pod.terminating]
        if not self.ranks:
            return len(ran) >= sum(map(bool, self.placement.spec.nodes))
        unbound = [
            rank for rank in self.needed if rank.recorded and not rank.node and (rank.pod or not rank.later)
        ]
        # A pod that has already failed was bound all the same. Its replacement joins a running gang.
        failed = sum(pod.phase == "Failed" for pod in ran)
        return bool(ran) and not any(rank.pod for rank in unbound) and len(unbound) <= failed
