"""What every controller works with, and what the loop expects of one that has workloads."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.api.network import TrafficClass
from leafwise.cluster.client import Client
from leafwise.cluster.membership import colocation
from leafwise.cluster.watch import Post
from leafwise.cluster.writer import Writer
from leafwise.controllers.constraints import Constraints
from leafwise.controllers.ledger import Ledger
from leafwise.controllers.predictions import Predictions, Sender
from leafwise.controllers.releasing import Releaser
from leafwise.controllers.reporting import Remarks, Reporter
from leafwise.controllers.status.isolation import Isolation
from leafwise.placement.demands import (
    Eviction,
    Gang,
    PendingReason,
    QuotaItem,
    Running,
    SchedulingInput,
    SchedulingResult,
    Service,
)
from leafwise.records.store import Index
from leafwise.records.stores import Cache
from leafwise.workload.limits import Limits

# A pass stops making blocking writes after this long, so that a burst of jobs cannot delay a replica.
_WRITING_SECONDS_PER_PASS = 0.25


@dataclass(frozen=True, kw_only=True)
class Settings:
    accelerators: Collection[str] = DEFAULT_ACCELERATORS
    gang_deadline: float = 60
    stuck_after: float = 60
    observe_only: bool = False
    webhook: bool = False
    """Whether this process serves it."""
    read_only: bool = False
    """For commands that only look, with the rights of whoever runs them."""

    def deadline_for(self, pods: int) -> float:
        """It grows with the gang, as the stock controllers make and bind about 20 pods a second."""
        return self.gang_deadline * (1 + (pods - 1) / 400)


class Observer(Protocol):
    def decided(self, seconds: float) -> None:
        """One plan took this long."""

    def bound(self, pods: int, seconds: float) -> None:
        """A gang took this long from its admission until every pod had its node."""


class Context:
    def __init__(
        self, client: Client, settings: Settings, post: Post, clock: Callable[[], float] = time.time
    ) -> None:
        self.client = client
        self.settings = settings
        self.clock = clock
        self.term = 0
        """Of the Lease, if there is one."""
        self.cache = Cache(settings.accelerators, settings.stuck_after)
        self.writer = Writer(post)
        self.ledger = Ledger(self.cache, clock)
        self.limits = Limits(self.cache)
        self.isolation = Isolation(self.ledger.cluster_state)
        self.predictions = Predictions(self.ledger.cluster_state)
        self.reporter = Reporter(client, self.writer, clock)
        self.constraints = Constraints(client, self.ledger.cluster_state, clock)
        self.releaser = Releaser(
            client, self.cache, self.writer, self.ledger, self.constraints, clock, settings.gang_deadline
        )
        self._colocated = Index(self.cache.pods, colocation)
        self.remarks = Remarks()
        self.plan = SchedulingResult()
        """The last one."""
        self.inputs = SchedulingInput()
        """What it was made from."""
        self.uplink_load: Mapping[str, float] = {}
        """Measured, by leaf group, as a fraction of its uplinks' capacity."""
        self.observers: list[Observer] = []
        self._writing_until = 0.0

    def refuses(self, namespace: str, traffic_class: TrafficClass) -> PendingReason | None:
        """Why work is not put before the planner at all."""
        if self.settings.observe_only:
            return PendingReason("ObserveOnly", "Leafwise is installed to observe only, and places nothing.")
        return self.ledger.rules.forbids(namespace, traffic_class)

    def colocated(self, key: str) -> tuple[str, ...]:
        """The nodes of the pods that have this colocation."""
        allocations = (self.ledger.allocation_of(pod) for pod in self._colocated[key] if pod.active)
        return tuple(sorted({allocation.node for allocation in allocations if allocation}))

    @property
    def may_share(self) -> bool:
        """Whether a gang that was planned onto a shared leaf may still be released there."""
        rules = self.ledger.rules
        return rules.policy.may_share or (rules.spec.isolation == "Budgeted" and bool(self.uplink_load))

    def start_writing(self) -> None:
        self._writing_until = time.monotonic() + _WRITING_SECONDS_PER_PASS

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._writing_until


@dataclass
class Requests:
    """What the workloads put before the planner."""

    gangs: list[Gang] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    running: list[Running] = field(default_factory=list)
    senders: list[Sender] = field(default_factory=list)
    held_back: dict[str, PendingReason] = field(default_factory=dict)
    """Why work is not before the planner at all, for the commands that explain it."""
    unbilled: Counter[QuotaItem] = field(default_factory=Counter)
    """The charges of admitted gangs whose pods a ResourceQuota may not have counted yet."""


class Part(Protocol):
    """Anything that has its turn at the end of each pass."""

    @property
    def next_due(self) -> float:
        """When it next needs a pass even if nothing happens."""

    def report(self) -> None: ...


class Workloads(Part, Protocol):
    """The controller of one family of workloads. The loop calls these in this order."""

    def reconcile(self, *, act: bool) -> None:
        """Brings changed workloads up to date. Without `act` it only reads."""

    def request(self, requests: Requests) -> None: ...

    def carry_out(self, plan: SchedulingResult) -> bool:
        """False when some of the plan is left for the next pass."""

    def evict(self, ref: str, eviction: Eviction) -> None:
        """Does nothing for work that is not its own."""

    def revisit(self, refs: Collection[str] | None = None) -> None:
        """The rules, the wiring or the sharing of leaves has changed for these, or for all."""
